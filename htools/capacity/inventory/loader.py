"""From an inventory's files or sheets to a cluster with its instances on it."""

from collections.abc import Iterator, Sequence
from functools import partial

from returns.result import Failure, Result
from toolz import unique

from htools.allocator.answer import allocator_for
from htools.allocator.report.phrases import counted
from htools.backend import Snapshot
from htools.capacity.inventory.files import sheet_in, sheets_in
from htools.capacity.inventory.forms import INSTANCES, NODES
from htools.capacity.inventory.placing import Listed, all_at_once, with_running
from htools.capacity.inventory.reader import Defaults, Reading, cluster_of, instances_of
from htools.capacity.inventory.resources import countable_columns, refuse_unread_disks, shared_columns
from htools.capacity.inventory.sheet import MAX_SHEET_MIB, Sheet, sheet_of_records
from htools.kernel.state import state_of
from htools.model.cluster import Cluster, in_order
from htools.model.names import listing, unknown
from htools.model.options import Options
from htools.model.values import BadInput, replace
from htools.rules.resources import in_demand
from htools.shell.command import Misuse
from htools.shell.files import read_file
from htools.shell.text import UnreadableError, readable


def read_sheets(path: str, data: bytes, instance_list: str | None) -> Result[tuple[Sheet, Sheet | None], BadInput]:
    """Read the nodes in `data`, which is the file at `path`, and the instances from there or from their own."""
    if path == instance_list == "-":
        return Failure(Misuse("only one of the two lists can be stdin"))
    if instance_list is None:
        return readable(partial(sheets_in, _source(path), data))
    return Result.do(
        (nodes, instances)
        for listed in read_file(instance_list, MAX_SHEET_MIB)
        for nodes in readable(partial(sheet_in, NODES, _source(path), data))
        for instances in readable(partial(sheet_in, INSTANCES, _source(instance_list), listed))
    )


def _source(path: str) -> str:
    return "stdin" if path == "-" else path


def read_inventory(
    path: str, data: bytes, instance_list: str | None, host_memory_mib: int | None
) -> Result[Snapshot, BadInput]:
    """Read a cluster for a command. Its warnings say what was assumed too."""

    def snapshot(nodes: Sheet, instances: Sheet | None) -> Snapshot:
        sheet = instances or sheet_of_records(INSTANCES, [])
        cluster, unplaced, warnings = inventory_of(nodes, sheet, Defaults(host_memory_mib=host_memory_mib))
        if unplaced:
            cluster = _with_places_found(cluster, unplaced, sheet.source)
        if instances is None:
            cluster = _assuming(cluster, "no list of instances was given, so the nodes are taken to be empty")
        return Snapshot(cluster, (*warnings, *cluster.assumed, *overfull(cluster)))

    return read_sheets(path, data, instance_list).bind(lambda sheets: readable(partial(snapshot, *sheets)))


def nodes_for(
    nodes: Sheet, instances: Sheet, defaults: Defaults, named: Sequence[str] | None = None, keep_unused: bool = True
) -> tuple[Cluster, list[str]]:
    """Build the empty cluster for these instances. Its resources are those `named`, or else the columns of both."""
    countable = countable_columns(nodes)
    if absent := [name for name in named or () if name not in countable]:
        raise UnreadableError(unknown("numeric column", absent[0], countable))
    resources = shared_columns(nodes, instances) if named is None else named
    if "disk" in instances.heads and not all(instances.cell(row, "template") == "rbd" for row in instances.rows):
        refuse_unread_disks(nodes, resources)
    unused = [column for column in countable if column in nodes.own_heads and column not in resources]
    # Most of an export's columns are empty.
    unused = [column for column in unused if not nodes.export or any(nodes.text(row, column) for row in nodes.rows)]
    return cluster_of(nodes, defaults, resources, unused if keep_unused and named is None else ())


def inventory_of(
    nodes: Sheet, instances: Sheet, defaults: Defaults, named: Sequence[str] | None = None
) -> tuple[Cluster, list[Listed], list[str]]:
    """Give the cluster with each instance on the node that it names, those that name none, and the warnings."""
    empty, warnings = nodes_for(nodes, instances, defaults, named)
    reading = instances_of(instances, empty)
    cluster = with_running(state_of(as_read(empty, reading)), reading.listed).cluster
    return cluster, [listed for listed in reading.listed if not listed.nodes], [*warnings, *reading.warnings]


def as_read(cluster: Cluster, reading: Reading) -> Cluster:
    """Note what a list of instances asks for, and what was assumed of it."""
    return _assuming(in_demand(cluster, (listed.size.tags for listed in reading.listed)), *reading.assumed)


def _assuming(cluster: Cluster, *assumed: str) -> Cluster:
    return replace(cluster, assumed=tuple(unique((*cluster.assumed, *assumed))))


def _with_places_found(cluster: Cluster, unplaced: Sequence[Listed], source: str) -> Cluster:
    """Spread the instances that name no node. They exist already, so no room is kept for N+1."""
    *_, last = all_at_once(allocator_for(cluster, Options(check_n1=False)), [listed.request for listed in unplaced])
    if left_out := [listed.size.name for listed in unplaced if listed.size.name not in last.after.cluster.instances]:
        raise UnreadableError(
            f"{source}: no node is named for {listing(left_out)}, and none has room; htools place says why"
        )
    where = f"the list names no node for {counted(len(unplaced), 'instance')}, so the allocator has chosen"
    return _assuming(last.after.cluster, where)


def overfull(cluster: Cluster) -> Iterator[str]:
    for what in ("memory", "disk"):
        if nodes := [node.name for node in in_order(cluster.nodes) if node.free[what] < 0 and not node.offline]:
            yield f"the instances on {listing(nodes)} take more {what} than is there"
