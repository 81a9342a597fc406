"""`htools place`: a list of instances on a list of nodes, with no Ganeti at all."""

import argparse
import gc
from collections.abc import Iterator, Sequence
from functools import partial

from htools.allocator.report.phrases import counted, size
from htools.capacity.inventory.api import VCPU_RATIO, Allotment, empty_cluster, place_sheet
from htools.capacity.inventory.reader import INSTANCES, NODES, shared_columns, sheet_warnings
from htools.capacity.inventory.sheet import MAX_SHEET_MIB, Sheet, SheetForm, sheet_of_csv
from htools.errors import InputError
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.ganeti.node_table import aligned
from htools.model.names import listing, printable
from htools.model.values import replace
from htools.shell.command import command_parser, fail, misused, print_json, print_warning, read_input
from htools.shell.progress import with_progress
from htools.shell.tables import Row, csv_table
from htools.shell.text import UnreadableError


def allotment_json(allotment: Allotment) -> dict[str, object]:
    return {
        "placed": allotment.placed,
        "left_out": allotment.left_out,
        "resources": allotment.resources,
        "nodes": allotment.node_rows(),
        "warnings": allotment.warnings,
    }


def allotment_text(allotment: Allotment) -> str:
    """The verdict comes last, where it stays on the screen."""
    return "\n".join(printable(line).rstrip() for line in _lines(allotment))


def _lines(allotment: Allotment) -> Iterator[str]:
    rows, resources = allotment.rows(), allotment.resources
    if placed := [_cells(row, resources) for row in rows if row["node"]]:
        heads = ["Instance", "vCPUs", "Memory", "Disk", *resources, "Nodes"]
        spaced = [[name, *(f" {cell}" for cell in cells)] for name, *cells in (heads, *placed)]
        table = aligned(spaced, numeric=[head not in ("Instance", "Nodes") for head in heads])
        yield from (line.removeprefix(" ") for line in table.split("\n"))
    if allotment.left_out:
        yield from ("Left out:", *(f"  {name}: {reason}" for name, reason in allotment.left_out.items()), "")
    used = {node for nodes in allotment.placed.values() for node in nodes}
    counting = f", counting {listing(resources, len(resources))}" if resources else ""
    extent = f"{len(used)} of {counted(len(allotment.cluster.nodes), 'node')}"
    yield f"{len(allotment.placed)} of {counted(len(rows), 'instance')} placed, on {extent}{counting}."


def _cells(row: Row, resources: Sequence[str]) -> list[str]:
    figures = [row["vcpus"], size(row["memory_mib"]), size(row["disk_mib"]) if row["disk_mib"] else "-"]
    nodes = ", ".join(filter(None, (row["node"], row["secondary"]))) + " (kept)" * (row["fate"] == "kept")
    return [printable(str(cell)) for cell in (row["name"], *figures, *(row[name] for name in resources), nodes)]


def place_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools place",
        "Place a list of instances on a list of nodes. Both are CSV files, and no Ganeti is needed.\n"
        "Any further numeric column that both have, such as gpu, is a resource.",
        "htools place examples/nodes.csv examples/instances.csv",
    )
    flag = parser.add_argument
    flag("nodes", metavar="NODES.csv", help="name, cpus, memory; and optionally disk, group, tags; - for stdin")
    described = "name, vcpus, memory; and optionally disk, template, group, tags, node, secondary; - for stdin"
    flag("instances", metavar="INSTANCES.csv", help=described)
    flag("--pack", action="store_true", help="fit as many as possible, in place of one by one in the list's order")
    flag("--vcpu-ratio", default=VCPU_RATIO, metavar="RATIO", help="vCPUs for each CPU (default: %(default)g)")
    described = "memory that each node keeps for itself, in MiB or with a unit (default: %(default)s)"
    flag("--host-memory", default=STATIC_KVM_MEMORY_MIB, metavar="SIZE", help=described)
    flag("--no-capacity-checks", action="store_true", help="keep no room for the failure of a node")
    described = "a tag of the cluster, such as htools:iextags:service; repeatable"
    flag("--cluster-tag", action="append", default=[], metavar="TAG", help=described)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON in place of the table")
    form("--csv", action="store_true", help="print a row for each instance, which this command can read again")
    return parser


def main(argv: list[str]) -> int:
    # The states that it leaves behind have no cycles, so looking for garbage only costs time.
    gc.disable()
    args = place_parser().parse_args(argv)
    if args.nodes == args.instances == "-":
        misused("only one of the two lists can be stdin")
    try:
        allotment = _allotment(args, _sheet(NODES, args.nodes), _sheet(INSTANCES, args.instances))
    except (UnreadableError, InputError) as error:
        fail(str(error))
    if args.json:
        print_json(allotment_json(allotment))
    elif args.csv:
        print(csv_table(allotment.rows()), end="", flush=True)
    else:
        print(allotment_text(allotment), flush=True)
    for warning in allotment.warnings:
        print_warning(warning)
    return 0


def _sheet(form: SheetForm, path: str) -> Sheet:
    return sheet_of_csv(form, "stdin" if path == "-" else path, read_input(path, MAX_SHEET_MIB))


def _allotment(args: argparse.Namespace, nodes: Sheet, instances: Sheet) -> Allotment:
    resources = shared_columns(nodes, instances)
    cluster = empty_cluster(nodes, resources, args.vcpu_ratio, args.host_memory, args.cluster_tag)
    progress = partial(with_progress, "packing" if args.pack else "placing")
    found = place_sheet(cluster, instances, args.pack, "cluster", not args.no_capacity_checks, progress)
    return replace(found, warnings=(*sheet_warnings(nodes, NODES, resources), *found.warnings))
