"""`htools place`: a list of instances on a list of nodes, with no Ganeti at all."""

import gc
from collections.abc import Iterator, Sequence
from functools import partial

from returns.result import Failure, Result, Success

from htools.allocator.report.phrases import counted, size
from htools.capacity.changes import with_memory_ratio
from htools.capacity.inventory.api import Allotment, defaults_from, place_sheet
from htools.capacity.inventory.loader import nodes_for, read_sheets
from htools.capacity.inventory.sheet import MAX_SHEET_MIB, Sheet
from htools.capacity.sizes import read_memory_ratio
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.names import listing, printable
from htools.model.records import LISTED_POLICY
from htools.model.tags import RESERVATIONS_IN_USE_TAG, tolerating
from htools.model.values import BadInput, replace
from htools.shell.command import (
    CommandParser,
    Misuse,
    Outcome,
    Settings,
    command_parser,
    parse,
    print_json,
    print_warning,
)
from htools.shell.files import read_file
from htools.shell.flags import Output, add_n1_flag, add_output_flags, add_tolerate_flag
from htools.shell.progress import with_progress
from htools.shell.tables import Row, csv_table, text_table
from htools.shell.text import optional, readable


class PlaceSettings(Settings, frozen=True):
    nodes: str
    pack: bool
    no_capacity_checks: bool
    cluster_tag: tuple[str, ...]
    output: Output
    instances: str | None = None
    vcpu_ratio: str | None = None
    memory_ratio: str | None = None
    host_memory: str | None = None
    tolerate: str | None = None


def allotment_json(allotment: Allotment) -> dict[str, object]:
    return {
        "placed": allotment.placed,
        "left_out": allotment.left_out,
        "resources": allotment.resources,
        "nodes": allotment.node_rows(),
        "warnings": allotment.warnings,
    }


def _lines(allotment: Allotment) -> Iterator[str]:
    """Give the table, and last the verdict, where it stays on the screen."""
    rows, resources = allotment.rows(), allotment.resources
    if placed := [_cells(row, resources) for row in rows if row["node"]]:
        yield from (*text_table(placed, numeric=("vCPUs", "Memory", "Disk", *resources)), "")
    if allotment.left_out:
        yield from ("Left out:", *(f"  {name}: {reason}" for name, reason in allotment.left_out.items()), "")
    used = {node for nodes in allotment.placed.values() for node in nodes}
    counting = f", counting {listing(resources, len(resources))}" if resources else ""
    extent = f"{len(used)} of {counted(len(allotment.cluster.nodes), 'node')}"
    yield f"{len(allotment.placed)} of {counted(len(rows), 'instance')} placed, on {extent}{counting}."


def _cells(row: Row, resources: Sequence[str]) -> Row:
    return {
        "Instance": row["name"],
        "vCPUs": row["vcpus"],
        "Memory": size(row["memory_mib"]),
        "Disk": size(row["disk_mib"]) if row["disk_mib"] else "-",
        **{name: row[name] for name in resources},
        "Nodes": ", ".join(filter(None, (row["node"], row["secondary"]))) + " (kept)" * (row["fate"] == "kept"),
    }


def place_parser() -> CommandParser:
    parser = command_parser(
        "htools place",
        "Place a list of instances on a list of nodes. No Ganeti is needed.\n"
        "They are two CSV files, or one workbook or JSON list with both, such as RVTools' or Proxmox's.\n"
        "Any further numeric column that both have, such as gpu, is a resource.",
        "htools place examples/nodes.csv examples/instances.csv",
    )
    flag = parser.add_argument
    flag("nodes", metavar="NODES.csv", help="name, cpus, memory; and optionally disk, group, tags; - for stdin")
    described = "name, vcpus, memory; and optionally disk, template, group, tags, node, secondary; - for stdin"
    flag("instances", nargs="?", metavar="INSTANCES.csv", help=described)
    flag("--pack", action="store_true", help="fit as many as possible, in place of one by one in the list's order")
    flag("--vcpu-ratio", metavar="RATIO", help=f"vCPUs for each CPU (default: {LISTED_POLICY.vcpu_ratio:g})")
    flag("--memory-ratio", metavar="RATIO", help="let each node give out this many times its memory (default: 1)")
    described = f"memory that each node keeps for itself, in MiB or with a unit (default: {STATIC_KVM_MEMORY_MIB})"
    flag("--host-memory", metavar="SIZE", help=described)
    add_n1_flag(parser, "keep no room for the failure of a node")
    add_tolerate_flag(parser)
    described = "a tag of the cluster, such as htools:iextags:service; repeatable"
    flag("--cluster-tag", action="append", default=[], metavar="TAG", help=described)
    add_output_flags(parser, "json", "csv")
    return parser


def main(argv: list[str]) -> Outcome:
    # The states that it leaves behind have no cycles, so looking for garbage only costs time.
    gc.disable()
    return Result.do(
        _print(settings.output, allotment)
        for settings in parse(place_parser(), PlaceSettings, argv)
        for data in read_file(settings.nodes, MAX_SHEET_MIB)
        for nodes, listed in read_sheets(settings.nodes, data, settings.instances)
        for instances in (
            Success(listed)
            if listed
            else Failure(Misuse(f"{nodes.source} has only nodes; give the list of instances too"))
        )
        for allotment in _allotment(settings, nodes, instances)
    )


def _allotment(settings: PlaceSettings, nodes: Sheet, instances: Sheet) -> Result[Allotment, BadInput]:
    progress = partial(with_progress, "packing" if settings.pack else "placing")
    # These nodes have no reservation database, so the tag that calls for one does not apply.
    tags = [tag for tag in settings.cluster_tag if tag != RESERVATIONS_IN_USE_TAG]
    return Result.do(
        replace(found, warnings=(*warnings, *cluster.assumed, *found.warnings))
        for defaults in defaults_from(settings.vcpu_ratio, settings.host_memory, tags)
        for empty, warnings in readable(partial(nodes_for, nodes, instances, defaults, keep_unused=False))
        for ratio in optional(read_memory_ratio, "--memory-ratio", settings.memory_ratio)
        for cluster in tolerating(with_memory_ratio(empty, ratio), settings.tolerate)
        for found in place_sheet(
            cluster, instances, settings.pack, "cluster", not settings.no_capacity_checks, progress
        )
    )


def _print(output: Output, allotment: Allotment) -> int:
    if output.json:
        print_json(allotment_json(allotment))
    elif output.csv:
        print(csv_table(allotment.rows()), end="", flush=True)
    else:
        print(*(printable(line).rstrip() for line in _lines(allotment)), sep="\n", flush=True)
    for warning in allotment.warnings:
        print_warning(warning)
    return 0
