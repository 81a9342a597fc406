"""What the columns of an inventory may be called, in a hand-made list and in each known export, and what states mean.

A head is spelt here in lower case, with `_` for spaces and dashes, and without its unit.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from htools.capacity.fill import MAX_COUNT
from htools.ganeti.commands import LIST_INSTANCES, LIST_NODES
from htools.model.cluster import MAX_NODES
from htools.model.instance import Status

NodeState: TypeAlias = Literal["online", "drained", "offline"]


class Export(NamedTuple):
    """A program's format. A sheet is in it if it has all the heads of one of `marks`."""

    name: str
    marks: Sequence[str]
    # In place of the form's own.
    spellings: Mapping[str, str]
    # Beyond the form's own, and how to get them.
    required: Sequence[str] = ()
    advice: str = ""
    # The rows that count, by their `type`.
    types: Sequence[str] = ()
    in_bytes: bool = False
    # The columns within which a group's name is unique. A node with no group then stands alone.
    group_scope: Sequence[str] = ()
    # Its nodes refuse an exact fit, and its disks include DRBD's metadata.
    is_ganeti: bool = False
    # Its users add columns, so those that are not known are treated as in a hand-made list.
    is_extensible: bool = False


class SheetForm(NamedTuple):
    """`spellings` has what each known column may be called. Of two that are both there, the earlier counts."""

    what: str
    spellings: Mapping[str, str]
    required: Sequence[str]
    max_rows: int
    # Of a workbook.
    tabs: Sequence[str]
    exports: Sequence[Export]


# Each becomes a tag such as `rack:a`.
PLACES = ("rack", "row", "room", "pod", "chassis", "pdu", "zone", "location", "site", "datacenter", "region", "cluster")
# All of these that a sheet has count.
STATE_COLUMNS = ("state", "status", "power_state", "powerstate")
# A column of yes and no: the answer that takes a node out of use, and to which state.
NODE_FLAGS: dict[str, tuple[bool, NodeState]] = {
    **dict.fromkeys(("offline", "down"), (True, "offline")),
    **dict.fromkeys(("online", "up", "active", "in_service"), (False, "offline")),
    **dict.fromkeys(("drained", "maintenance", "maintenance_mode", "in_maintenance"), (True, "drained")),
    **dict.fromkeys(("in_maintenance_mode", "in_quarantine_mode"), (True, "drained")),
    **dict.fromkeys(("enabled", "vm_capable", "vmcapable"), (False, "drained")),
}
# A row with a yes in one of these is no instance.
INSTANCE_FLAGS = ("is_template", "srm_placeholder")
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(("no", "n", "false", "0"), False)

_UP = "online up on active running powered_on poweredon"
_NODE_WORDS: dict[NodeState, str] = {
    "online": f"{_UP} ok ready enabled connected available in_service in_use production idle allocated mixed m c r",
    "drained": "drained drain draining maintenance in_maintenance disabled cordoned decommissioning d",
    "offline": "offline down off powered_off poweredoff failed dead broken unknown disconnected not_responding "
    "notresponding standby fence gone planned staged inventory retired decommissioned o",
}
NODE_STATES = {word: state for state, words in _NODE_WORDS.items() for word in words.split()}
_INSTANCE_WORDS: dict[Status, str] = {
    "running": f"{_UP} started paused planned staged decommissioning",
    "ADMIN_down": "stopped down off offline powered_off poweredoff suspended shutoff shut_off shutdown halted",
    "ERROR_down": "failed crashed",
    "ERROR_nodedown": "unknown",
}
INSTANCE_STATES: dict[str, Status] = {
    **{word: status for status, words in _INSTANCE_WORDS.items() for word in words.split()},
    **{status.casefold(): status for status in get_args(Status)},
}
# What Ganeti lists in place of the figures of a node that is offline, or does not answer.
NO_ANSWER = frozenset({"*", "?", "(offline)", "(nodata)"})

_COMMON = {
    "memory": "max_memory max_mem memory_max total_memory memory_total memory_size memory ram mem",
    "disk": "max_disk total_disk disk_total disk_size disk_capacity provisioned disk storage disk_space",
    "group": "group node_group cluster",
    "tags": "tags tag",
    **{column: column for column in ("details", *STATE_COLUMNS)},
}
_RVTOOLS, _NETBOX = "RVTools' export", ("status site role tenant",)
_PROXMOX = {"memory": "maxmem", "is_template": "template", "template": "", "id": "vmid"}

NODES = SheetForm(
    "nodes",
    {
        "name": "name node node_name hostname host_name host",
        "cpus": "cpus cores cpu_cores cpu",
        "host_memory": "host_memory",
        "vcpu_ratio": "vcpu_ratio",
        **{column: column for column in (*PLACES, *NODE_FLAGS)},
        **_COMMON,
        "datacenter": "datacenter data_center datacentre",
    },
    required=("name", "cpus", "memory"),
    max_rows=MAX_NODES,
    tabs=("vhost", "tabvhost", "nodes", "hosts"),
    exports=(
        Export(
            _RVTOOLS,
            ("#_memory", "#_cores", "vm powerstate"),
            {"name": "host", "cpus": "#_cores", "memory": "#_memory", "disk": "", "vcenter": "vi_sdk_server"},
            advice="give the vHost tab first, and then vInfo",
            group_scope=("vcenter", "datacenter"),
        ),
        Export(
            "Proxmox's resources",
            ("maxmem",),
            # A node's `maxdisk` is its root file system.
            {"name": "node name", "cpus": "maxcpu cpus", "memory": "maxmem", "disk": "", "state": "hastate"},
            types=("node",),
            in_bytes=True,
        ),
        Export(
            LIST_NODES,
            ("mtotal", "ctotal"),
            {"cpus": "ctotal", "memory": "mtotal", "disk": "dtotal", "state": "role"},
            required=("disk",),
            advice=f"use {LIST_NODES} --units=m -o name,ctotal,mtotal,dtotal,group,role,tags",
            is_ganeti=True,
        ),
        Export(
            "NetBox's export", _NETBOX, {}, advice="give the devices custom fields of those names", is_extensible=True
        ),
    ),
)
INSTANCES = SheetForm(
    "instances",
    {
        "name": "name instance instance_name vm vm_name",
        "vcpus": "vcpus vcpu cpus cpu cores",
        "template": "disk_template template",
        "node": "node current_node current primary primary_node host",
        "secondary": "secondary secondary_node",
        **{column: column for column in INSTANCE_FLAGS},
        **_COMMON,
    },
    required=("name", "vcpus", "memory"),
    max_rows=MAX_COUNT,
    tabs=("vinfo", "tabvinfo", "instances", "vms"),
    exports=(
        Export(
            _RVTOOLS,
            ("vm powerstate",),
            # `Provisioned` counts the swap file too.
            {"name": "vm", "disk": f"total_disk_capacity {_COMMON['disk']}", "id": "vm_id"},
        ),
        Export(
            "Proxmox's resources",
            ("maxmem",),
            {"vcpus": "maxcpu cpus vcpus", "disk": "maxdisk", **_PROXMOX},
            types=("qemu", "lxc", "openvz"),
            in_bytes=True,
        ),
        Export(
            LIST_INSTANCES,
            ("configmaxmem", "configvcpus", "diskusage", "instance hypervisor os primary_node"),
            {
                "vcpus": "configvcpus vcpus",
                "memory": "configmaxmem memory",
                "disk": "diskusage",
                "secondary": "secondary_nodes",
                "state": "instancestate",
            },
            required=("disk", "template"),
            advice=f"use {LIST_INSTANCES} --units=m -o name,be/vcpus,be/maxmem,disk_usage,disk_template,pnode,snodes,"
            "status,tags",
            is_ganeti=True,
        ),
        Export("NetBox's export", _NETBOX, {"node": "device node host", "id": "id"}, is_extensible=True),
    ),
)
