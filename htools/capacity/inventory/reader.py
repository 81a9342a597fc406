"""Sheets of nodes and instances as a cluster and what is to go on it. Any fault raises `UnreadableError`."""

import re
from collections.abc import Collection, Iterator, Sequence

from htools.allocator.report.phrases import size
from htools.capacity.demand import Size
from htools.capacity.fill import MAX_COUNT
from htools.capacity.inventory.placing import Listed
from htools.capacity.inventory.sheet import (
    Sheet,
    SheetForm,
    SheetRow,
    count_in,
    is_bare,
    is_blank,
    is_numeric,
    is_remark,
    size_in,
    tags_in,
)
from htools.capacity.sizes import read_template
from htools.model.cluster import MAX_NODES, Cluster, Group, Node, checked_cluster, too_many
from htools.model.instance import LOCAL_STORAGE, Template
from htools.model.names import full_name, listing, unknown
from htools.model.policy import Policy
from htools.model.values import BadInput
from htools.rules.resources import amounts_in
from htools.rules.tags import HAS, TAKEN, USES, stated_amounts
from htools.shell.text import UnreadableError, or_unreadable

MAX_RESOURCES = 16
NODE_SPINDLES = 8
# Ganeti's smallest instance. A figure below it was most likely meant as GiB.
SUSPECT_MIB = {"memory": 128, "disk": 1024}
RESOURCE_NAME = r"[a-z][a-z0-9_]{0,63}"
# Numbers that count nothing. pandas calls a saved index `Unnamed: 0`, which is no resource's name anyway.
LABELS = ("id", "index", "no", "nr", "number")

_COMMON = {
    "memory": ("memory", "ram", "mem"),
    "disk": ("disk", "storage"),
    "group": ("group", "node_group"),
    "tags": ("tags", "tag"),
}
NODES = SheetForm(
    "nodes",
    {
        "name": ("name", "node", "node_name", "hostname", "host_name", "host"),
        "cpus": ("cpus", "cpu", "cores"),
        **_COMMON,
    },
    required=("name", "cpus", "memory"),
    max_rows=MAX_NODES,
)
INSTANCES = SheetForm(
    "instances",
    {
        "name": ("name", "instance", "instance_name", "vm", "vm_name"),
        "vcpus": ("vcpus", "vcpu", "cpus", "cpu", "cores"),
        "template": ("template", "disk_template"),
        "node": ("node", "current_node", "current", "primary", "host"),
        "secondary": ("secondary",),
        **_COMMON,
    },
    required=("name", "vcpus", "memory"),
    max_rows=MAX_COUNT,
)


def countable_columns(nodes: Sheet) -> list[str]:
    """List the columns of the nodes that could be resources."""
    reserved = (*NODES.spellings, *INSTANCES.spellings, *LABELS, *TAKEN)
    named = (column for column in nodes.heads if column not in reserved and re.fullmatch(RESOURCE_NAME, column))
    return [column for column in named if is_numeric(nodes, column)]


def shared_columns(nodes: Sheet, instances: Sheet) -> list[str]:
    """List the resources of both sheets. `Notes` is none, though if empty for the nodes it passes for numeric."""
    both = (column for column in countable_columns(nodes) if column in instances.heads)
    return [
        column
        for column in both
        if not is_remark(instances, column) or any(count_in(nodes, row, column) for row in nodes.rows)
    ]


def resources_in(cluster: Cluster) -> list[str]:
    return sorted(stated_amounts(HAS, {tag for node in cluster.nodes.values() for tag in node.tags}))


def cluster_of(
    sheet: Sheet, resources: Sequence[str], vcpu_ratio: float, host_memory_mib: int, tags: tuple[str, ...]
) -> Cluster:
    """Build a cluster of empty nodes, under a policy that allows any size."""
    if excess := too_many("resources", len(resources), MAX_RESOURCES):
        raise UnreadableError(f"{sheet.source}: {excess}")
    if not sheet.rows:
        raise UnreadableError(f"{sheet.source}: there is no node")
    _check_rows(sheet, NODES, taken=())
    nodes = [_node(sheet, row, order, resources, host_memory_mib) for order, row in enumerate(sheet.rows)]
    policy = Policy(ranges=(), vcpu_ratio=vcpu_ratio)
    names = dict.fromkeys(node.group for node in nodes)
    groups = [Group(name, name, policy=policy, order=order) for order, name in enumerate(names)]
    checked = checked_cluster(groups, nodes, (), tags, policy)
    return or_unreadable(checked.alt(lambda fault: BadInput(f"{sheet.source}: {fault.message}")))


def instances_of(sheet: Sheet, cluster: Cluster) -> tuple[list[Listed], list[str]]:
    """Read the instances, with the warnings. A column is a resource if a node of `cluster` has it."""
    _check_rows(sheet, INSTANCES, taken=cluster.instances)
    listed_too = (name for name in resources_in(cluster) if name.casefold() in sheet.heads)
    resources = [name for name in listed_too if not is_remark(sheet, name.casefold()) or _is_anywhere(cluster, name)]
    has_disk = any(node.total_disk_mib for node in cluster.nodes.values())
    sizes = [_size(sheet, row, cluster, resources, has_disk) for row in sheet.rows]
    listed = [
        Listed(wanted, _hosts(sheet, row, cluster, wanted)) for row, wanted in zip(sheet.rows, sizes, strict=True)
    ]
    warnings = list(sheet_warnings(sheet, INSTANCES, [name.casefold() for name in resources]))
    untyped = (wanted for row, wanted in zip(sheet.rows, sizes, strict=True) if not sheet.cell(row, "template"))
    if not has_disk and any(wanted.disks_mib for wanted in untyped):
        warnings.append(f"{sheet.source}: no node has any disk, so the disks are taken to be on shared storage")
    return listed, warnings


def sheet_warnings(sheet: Sheet, form: SheetForm, resources: Collection[str]) -> Iterator[str]:
    yield from sheet.warnings
    for column, head in sheet.heads.items():
        is_read = column in form.spellings or column in resources
        if not is_read and any(sheet.cell(row, column) for row in sheet.rows):
            yield f"{sheet.source}: column {head.written} is ignored"
    for column, least in SUSPECT_MIB.items():
        bare = (row for row in sheet.rows if is_bare(sheet, row, column))
        if tiny := [sheet.cell(row, "name") for row in bare if 0 < size_in(sheet, row, column) < least]:
            yield f"{sheet.source}: a bare number is MiB, which gives {listing(tiny)} under {size(least)} of {column}"


def _is_anywhere(cluster: Cluster, resource: str) -> bool:
    return any(amounts_in(HAS, node.tags).get(resource) for node in cluster.nodes.values())


def _check_rows(sheet: Sheet, form: SheetForm, taken: Collection[str]) -> None:
    first: dict[str, SheetRow] = {}
    for row in sheet.rows:
        if empty := [column for column in form.required if is_blank(sheet.cell(row, column))]:
            raise UnreadableError(f"{sheet.place(row, empty[0])}: the cell is empty")
        name = sheet.cell(row, "name")
        if name in taken:
            raise UnreadableError(f"{sheet.place(row, 'name')}: the cluster already has an instance called {name!r}")
        if first.setdefault(name, row) is not row:
            earlier = first[name].place.rpartition(", ")[2]
            raise UnreadableError(f"{sheet.place(row, 'name')}: {name!r} is in {earlier} too")


def _node(sheet: Sheet, row: SheetRow, order: int, resources: Sequence[str], host_memory_mib: int) -> Node:
    memory_mib, disk_mib = size_in(sheet, row, "memory"), size_in(sheet, row, "disk")
    if memory_mib <= host_memory_mib:
        raise UnreadableError(
            f"{sheet.place(row, 'memory')}: {size(memory_mib)} leaves nothing beyond the {size(host_memory_mib)} of "
            "host memory; a bare number is MiB, so give a unit, or less host memory"
        )
    return Node(
        name=sheet.cell(row, "name"),
        group=sheet.cell(row, "group") or "default",
        total={
            "memory": memory_mib,
            "disk": disk_mib,
            "vcpus": count_in(sheet, row, "cpus"),
            "spindles": NODE_SPINDLES,
        },
        free={"memory": memory_mib - host_memory_mib, "disk": disk_mib, "spindles": 0},
        host_memory_mib=host_memory_mib,
        tags=(*tags_in(sheet, row), *(f"{HAS.head}:{name}:{count_in(sheet, row, name)}" for name in resources)),
        order=order,
    )


def _size(sheet: Sheet, row: SheetRow, cluster: Cluster, resources: Sequence[str], has_disk: bool) -> Size:
    disk_mib, group = size_in(sheet, row, "disk"), sheet.cell(row, "group")
    if group and group not in cluster.groups:
        raise UnreadableError(f"{sheet.place(row, 'group')}: {unknown('group', group, cluster.groups)}")
    amounts = ((name, count_in(sheet, row, name.casefold())) for name in resources)
    return Size(
        name=sheet.cell(row, "name"),
        memory_mib=size_in(sheet, row, "memory"),
        vcpus=count_in(sheet, row, "vcpus"),
        disks_mib=(disk_mib,) if disk_mib else (),
        template=_template(sheet, row, bool(disk_mib), has_disk),
        # An inventory says nothing of spindles, so they must not limit it. Ganeti's policies want its default of 1.
        spindles=int(any(known.policy.ranges for known in cluster.groups.values())),
        tags=(*tags_in(sheet, row), *(f"{USES.head}:{name}:{amount}" for name, amount in amounts if amount)),
        group=group or None,
    )


def _template(sheet: Sheet, row: SheetRow, needs_disk: bool, has_disk: bool) -> Template:
    name, place = sheet.cell(row, "template").casefold(), sheet.place(row, "template")
    if not name:
        return "diskless" if not needs_disk else "plain" if has_disk else "rbd"
    if name in LOCAL_STORAGE and not has_disk:
        raise UnreadableError(f"{place}: {name} needs local disk, but no node has any")
    return or_unreadable(read_template(name, needs_disk).alt(lambda fault: BadInput(f"{place}: {fault.message}")))


def _hosts(sheet: Sheet, row: SheetRow, cluster: Cluster, listed: Size) -> tuple[str, ...]:
    hosts = tuple(_host(sheet, row, column, cluster) for column in ("node", "secondary") if sheet.cell(row, column))
    mirrored = listed.template == "drbd"
    if hosts and not (sheet.cell(row, "node") and len(set(hosts)) == len(hosts) == 1 + mirrored):
        needs = "a node and another as its secondary" if mirrored else "a node and no secondary"
        raise UnreadableError(f"{sheet.place(row, 'secondary')}: a {listed.template} instance has {needs}")
    return hosts


def _host(sheet: Sheet, row: SheetRow, column: str, cluster: Cluster) -> str:
    named = full_name("node", sheet.cell(row, column), cluster.nodes)
    return or_unreadable(named.alt(lambda fault: BadInput(f"{sheet.place(row, column)}: {fault.message}")))
