"""The cluster's options and its nodes."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.scenario import NodeState
from htools.formats.cib.document import FALSE, CibError, Values, flag, integer, required, seconds, unsupported, values

# Options that bring in a feature beyond the engine, with the value that leaves it off.
_FEATURES = {
    "placement-strategy": ("utilization", ("default",)),
    "node-health-strategy": ("node health", ("none",)),
    "shutdown-lock": ("shutdown locking", FALSE),
}


class CibNode(Struct, frozen=True):
    name: str
    state: NodeState
    attributes: Values
    # Its `lrm_resource` elements.
    histories: Sequence[Element]


class CibCluster(Struct, frozen=True):
    options: Values
    # In the order of the status section, by which anonymous instances are numbered.
    nodes: Mapping[str, CibNode]
    # Whether the cluster fences: that is enabled, and there is a device.
    fences: bool
    # Whether it manages resources at all.
    manages: bool
    now: float


def read_cluster(root: Element, now: float) -> CibCluster:
    options = values(root.find("configuration/crm_config"), "cluster_property_set")
    for option, (feature, harmless) in _FEATURES.items():
        if options.get(option, harmless[0]).lower() not in harmless:
            raise unsupported(feature, f"{option} is {options[option]}")
    wants_fencing = flag(options.get("stonith-enabled"), default=True)
    has_device = root.find("configuration/resources//*[@class='stonith']") is not None
    fences = wants_fencing and (has_device or flag(options.get("have-watchdog")))
    manages = fences == wants_fencing and not flag(options.get("maintenance-mode"))
    return CibCluster(
        options, _nodes(root, options, fences), fences, manages, integer(root.get("execution-date")) or now
    )


def _nodes(root: Element, options: Values, fences: bool) -> dict[str, CibNode]:
    statuses = {each.get("id"): each for each in root.iterfind("status/node_state")}
    position = {node_id: number for number, node_id in enumerate(statuses)}
    nodes = []
    for node in sorted(root.iterfind("configuration/nodes/node"), key=lambda each: position.get(each.get("id"), -1)):
        name, status = required(node, "uname"), statuses.get(required(node, "id"))
        if node.get("type") == "remote":
            raise unsupported("a remote node", name)
        if status is None and fences and flag(options.get("startup-fencing"), default=True):
            raise unsupported("fencing", f"the cluster has not yet seen node {name}")
        nodes.append(_host(root, node, Element("node_state") if status is None else status, fences))
    for remote in root.iterfind("status/node_state[@remote_node='true']/lrm/lrm_resources/lrm_resource/../../.."):
        raise unsupported("a remote node", remote.get("uname", "with no name"))
    joining = [host.name for host in nodes if host.state == "joining"]
    if joining and seconds(options.get("node-pending-timeout")):
        raise unsupported("fencing", f"node {joining[0]} is joining, and node-pending-timeout is set")
    if len(by_name := {host.name: host for host in nodes}) < len(nodes):
        raise CibError("two nodes have the same uname")
    return by_name


def _host(root: Element, node: Element, status: Element, fences: bool) -> CibNode:
    name, node_id = required(node, "uname"), required(node, "id")
    attributes = {
        **values(node, "instance_attributes"),
        **values(status.find("transient_attributes"), "instance_attributes"),
        "#uname": name,
        "#id": node_id,
        "#kind": "cluster",
        "#is_dc": str(root.get("dc-uuid") == node_id).lower(),
    }
    is_leaving = attributes.get("shutdown", "0") != "0"
    if fences and not is_leaving and _is_lost(status, attributes):
        raise unsupported("fencing", f"node {name} is unclean")
    state = _state(status, attributes, is_leaving, fences)
    # Without fencing, what ran on a node that is gone is taken to have stopped.
    is_heard = state != "offline" or fences
    return CibNode(name, state, attributes, status.findall("lrm/lrm_resources/lrm_resource") if is_heard else ())


def _is_up(status: Element, layer: str) -> bool:
    """Since 2.1.7, a layer's state is the time at which it came up, or 0."""
    return status.get(layer) == "online" or flag(status.get(layer)) or integer(status.get(layer)) > 0


def _is_lost(status: Element, attributes: Values) -> bool:
    is_present = _is_up(status, "in_ccm") and _is_up(status, "crmd")
    is_doomed = flag(attributes.get("terminate")) or integer(attributes.get("terminate")) > 0
    if is_doomed:
        return _is_up(status, "in_ccm") or _is_up(status, "crmd")
    return status.get("join") == "banned" or (status.get("expected") == "member" and not is_present)


def _state(status: Element, attributes: Values, is_leaving: bool, fences: bool) -> NodeState:
    layers = [_is_up(status, "in_ccm"), _is_up(status, "crmd")]
    is_member = all(layers) and status.get("join") == "member"
    if fences and is_leaving:
        return "shutting down" if layers[1] else "offline"
    if fences and any(layers) and not (is_member and status.get("expected") == "member"):
        return "joining"
    if not is_member:
        return "offline"
    if flag(attributes.get("maintenance")):
        return "maintenance"
    if is_leaving:
        return "shutting down"
    return "standby" if flag(attributes.get("standby")) else "online"
