"""`htools capacity` and `htools place`."""

import argparse
import sys
from datetime import date, datetime
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct
from returns.curry import partial

from htools.allocator.answer import Allocator
from htools.capacity.api import one_of_each
from htools.capacity.changes import NodeSpec, model_node, suited_to
from htools.capacity.demand import Mix
from htools.capacity.fill import fill, pack_fill
from htools.capacity.purchase import smallest_offer
from htools.capacity.report import CapacityReport, ScenarioResult, name_of, report_csv, report_json
from htools.capacity.results import Capacity, capacity_of, packed_capacity_of, purchase_of, survival_of
from htools.capacity.scenario import Ready, WhatIf, WhatIfCluster, scenario_of
from htools.capacity.sizes import (
    NODE_KEYS,
    SIZE_KEYS,
    WHAT_IF_KEYS,
    allowed_on,
    mix_from,
    optional,
    positive_count,
    positive_number,
    read_hardware,
    read_weighted_size,
    read_what_if,
    resources_known,
    what_if_from,
)
from htools.check.cli import inspector_from
from htools.errors import InputError
from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, master_flags, with_master_flags
from htools.model.cluster import Cluster
from htools.model.values import replace
from htools.reservations.clock import reading_zone, time_from
from htools.shell.command import check_page_path, command_parser, fail, misused, or_fail, print_json, write_output
from htools.shell.flags import add_allocator_flags, add_cluster_arguments
from htools.shell.legacy import cluster_from
from htools.shell.progress import with_progress
from htools.shell.visible import unguarded

# Off a terminal no line should wrap.
UNLIMITED_WIDTH = 10_000


class Questions(Struct, frozen=True):
    """What is asked of every scenario."""

    mix: Mix
    hardware: NodeSpec
    need: int | None
    growth_per_week: float | None


def capacity_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools capacity",
        "Count the instances that hail would still place, on the cluster as it is or under what-ifs.",
        "htools capacity examples/datacenter.data --size memory=8g,vcpus=2,disk=50g,template=drbd --lose rack:1",
    )
    add_cluster_arguments(parser)
    ask = parser.add_argument_group("questions").add_argument
    described = f"the instance to count, by {', '.join(SIZE_KEYS)} and resources such as gpu; give several for a mix"
    ask("--size", action="append", required=True, metavar="KEY=VALUE,...", help=described)
    ask("--pack", action="store_true", help="how many would fit if placed together, and not one by one?")
    ask("--need", metavar="N", help="how many nodes must be bought for N more instances?")
    ask("--growth", metavar="N", help="at N more instances a week, on which date is it full?")

    what_if = parser.add_argument_group("what-ifs").add_argument
    what_if("--add-nodes", metavar="N", help="add N empty nodes, like the first unless --node says otherwise")
    what_if("--node", default="", metavar="KEY=VALUE,...", help=f"the node to add or buy, by {', '.join(NODE_KEYS)}")
    what_if("--lose", action="append", default=[], metavar="NAME", help="lose a node, a group or a tag; repeatable")
    what_if("--at", dest="now", metavar="TIME", help="count under the reservations that hold at that time")
    what_if("--vcpu-ratio", metavar="RATIO", help="change the policy's vCPU ratio")
    what_if("--spindle-ratio", metavar="RATIO", help="change the policy's spindle ratio")
    described = f"another scenario, by {', '.join(WHAT_IF_KEYS)} and the keys of --node; repeatable"
    what_if("--compare", action="append", default=[], metavar="KEY=VALUE,...", help=described)

    output = parser.add_argument_group("output")
    form = output.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON in place of the tables")
    form("--csv", action="store_true", help="print a row for each scenario and group")
    output.add_argument("--html", type=Path, metavar="FILE", help="also write one self-contained page with charts")
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    args = capacity_parser().parse_args(argv)
    questions = questions_from(args)
    described = what_ifs_from(args, questions.hardware)
    if args.html:
        check_page(args)
    args = with_master_flags(capacity_parser(), argv, args, or_fail(master_flags(args, PLACEMENT_FLAGS)))
    cluster, ready = cluster_from(args), partial(allocator_for_mix, args, questions.mix)
    questions = replace(questions, mix=or_fail(allowed_on(cluster, questions.mix)))
    or_fail(resources_known(cluster, questions.mix, [each.hardware for each in described]))
    what_ifs = [replace(each, hardware=suited_to(cluster, questions.mix, each.hardware)) for each in described]
    # Every scenario is set up first, so that a mistake in the last does not wait for the counts.
    scenarios = {name_of(each): or_fail(scenario_of(ready, cluster, each)) for each in what_ifs}
    findings = {name: finding_for(args, ready, questions, cluster, scenario) for name, scenario in scenarios.items()}
    _, asked, *_ = what_ifs
    report = CapacityReport(findings[name_of(asked)], tuple(findings.values()))
    if args.html:
        from htools.capacity.page import page_of  # for start-up: matplotlib

        write_output(args.html, page_of(report))
    if args.json:
        print_json(report_json(report))
    elif args.csv:
        print(report_csv(report), end="")
    else:
        print_tables(report)
    return 0


def allocator_for_mix(args: argparse.Namespace, mix: Mix, cluster: Cluster) -> Allocator:
    """As hail's for such instances, which may count on the nodes of their own maintenance reservation."""
    return inspector_from(args, cluster, one_of_each(mix))[0]


def questions_from(args: argparse.Namespace) -> Questions:
    return Questions(
        mix=or_fail(mix_from([or_fail(read_weighted_size(text)) for text in args.size])),
        hardware=or_fail(read_hardware(args.node)),
        need=or_fail(optional(positive_count, "--need", args.need)),
        growth_per_week=or_fail(optional(positive_number, "--growth", args.growth)),
    )


def what_ifs_from(args: argparse.Namespace, hardware: NodeSpec) -> list[WhatIf]:
    """The cluster as it is, then what the flags ask about, then each `--compare`."""
    flagged = what_if_from({key: getattr(args, key.replace("-", "_")) for key in WHAT_IF_KEYS}, hardware)
    compared = [or_fail(read_what_if(text, hardware)) for text in args.compare]
    what_ifs = [WhatIf(hardware=hardware), or_fail(flagged), *compared]
    if any(each.hardware != hardware and not each.new_nodes for each in what_ifs):
        misused("--compare describes a node, but adds none; give it add-nodes=N")
    if args.node and not (args.need or any(each.new_nodes for each in what_ifs)):
        misused("--node describes a node to add or buy, so give --add-nodes or --need as well")
    return what_ifs


def finding_for(
    args: argparse.Namespace, ready: Ready, questions: Questions, today: Cluster, scenario: WhatIfCluster
) -> ScenarioResult:
    name, cluster, need = name_of(scenario.what_if), scenario.cluster, questions.need
    watch = partial(with_progress, name)
    filled, purchase = or_fail(fill(allocator := ready(cluster), questions.mix, watch)), None
    if args.pack:
        (packed,) = with_progress(f"{name}, packed", map(partial(pack_fill, allocator, questions.mix), [filled]), 1)
    capacity = packed_capacity_of(packed) if args.pack else capacity_of(filled)
    if need:
        # The model is one of today's nodes, so that a loss does not change what is bought.
        hardware = scenario.what_if.hardware
        model = or_fail(model_node(today, hardware))
        offer = smallest_offer(ready, cluster, questions.mix, need, model, hardware, watch)
        purchase = purchase_of(cluster, need, or_fail(offer))
    return ScenarioResult(
        name=name,
        capacity=capacity,
        readings=filled.readings,
        survival=survival_of(scenario.aftermath) if scenario.aftermath else None,
        purchase=purchase,
        full_on=date_when_full(args, capacity, questions.growth_per_week) if questions.growth_per_week else None,
    )


def date_when_full(args: argparse.Namespace, capacity: Capacity, per_week: float) -> date:
    zone = reading_zone()
    today = datetime.fromtimestamp(or_fail(time_from(args.now, zone)), ZoneInfo(zone)).date()
    try:
        return capacity.full_on(per_week, today)
    except InputError as error:
        fail(str(error))


def print_tables(report: CapacityReport) -> None:
    # For start-up: JSON and CSV do not need rich.
    from rich.console import Console

    from htools.capacity.report import renderables

    console = Console(width=None if sys.stdout.isatty() else UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(*renderables(report), sep="\n")
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n", file=unguarded(sys.stdout))


def check_page(args: argparse.Namespace) -> None:
    if find_spec("matplotlib") is None:
        fail("--html draws with matplotlib; install it with: pip install 'htools-allocator[plot]'")
    check_page_path(args)
