"""`htools capacity`: what fits, under what-ifs."""

from collections.abc import Sequence
from datetime import date, datetime
from functools import partial
from zoneinfo import ZoneInfo

from returns.result import Result, Success

from htools.allocator.answer import Allocator
from htools.capacity.changes import NodeSpec
from htools.capacity.cheapest import Model
from htools.capacity.demand import Mix, one_of_each
from htools.capacity.question import Question, capacities, validated
from htools.capacity.report import report_csv, report_json, report_page, report_text
from htools.capacity.results import Capacity
from htools.capacity.scenario import Drained, WhatIf
from htools.capacity.sizes import (
    NODE_KEYS,
    SIZE_KEYS,
    WHAT_IF_KEYS,
    positive_count,
    positive_number,
    read_mix,
    read_nodes,
    read_what_if,
    resources_known,
    what_if_from,
)
from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, as_master
from htools.model.cluster import Cluster, groups_meant
from htools.model.values import BadInput, collected, replace
from htools.shell.command import CommandParser, Outcome, command_parser, parse, print_json, unless_misused
from htools.shell.files import page_writable, write_file
from htools.shell.flags import (
    Inputs,
    Output,
    add_allocator_flags,
    add_cluster_arguments,
    add_group_flag,
    add_output_flags,
    add_size_flag,
)
from htools.shell.loader import cluster_from, inspector_from, named_database
from htools.shell.progress import with_progress
from htools.shell.text import optional, or_unreadable, readable


class CapacitySettings(Inputs, frozen=True):
    groups: tuple[str, ...] = ()
    size: tuple[str, ...] = ()
    pack: bool = False
    need: str | None = None
    growth: str | None = None
    add_nodes: str | None = None
    node: tuple[str, ...] = ()
    drain: tuple[str, ...] = ()
    lose: tuple[str, ...] = ()
    vcpu_ratio: str | None = None
    # `placing.memory_ratio` is that of the master's allocator, which holds for the cluster as it is.
    other_memory_ratio: str | None = None
    spindle_ratio: str | None = None
    compare: tuple[str, ...] = ()
    output: Output = Output()


def capacity_parser() -> CommandParser:
    parser = command_parser(
        "htools capacity",
        "Count the instances that hail would still place, on the cluster as it is or under what-ifs.",
        "htools capacity examples/datacenter.data --size memory=8g,vcpus=2,disk=50g,template=drbd --lose rack:1",
    )
    add_cluster_arguments(parser)
    add_group_flag(parser)
    questions = parser.add_argument_group("questions")
    ask = questions.add_argument
    described = f"the instance to count, by {', '.join(SIZE_KEYS)} and resources such as gpu; give several for a mix"
    add_size_flag(questions, described, required=True)
    ask("--pack", action="store_true", help="how many would fit if placed together, and not one by one?")
    ask("--need", metavar="N", help="how many nodes must be bought for N more instances?")
    ask("--growth", metavar="N", help="at N more instances a week, on which date is it full?")

    what_if = parser.add_argument_group("what-ifs").add_argument
    what_if("--add-nodes", metavar="N", help="add N empty nodes, like the first unless --node says otherwise")
    described = f"the node to add or buy, by {', '.join(NODE_KEYS)}; give several, each with a price and a name, "
    what_if(
        "--node", action="append", metavar="KEY=VALUE,...", help=described + "for the cheapest mix that meets --need"
    )
    described = "empty a node, a group or a tag as `htools drain` would, and count without it; repeatable"
    what_if("--drain", action="append", default=[], metavar="NAME", help=described)
    what_if("--lose", action="append", default=[], metavar="NAME", help="lose a node, a group or a tag; repeatable")
    what_if("--at", dest="now", metavar="TIME", help="count under the reservations that hold at that time")
    what_if("--vcpu-ratio", metavar="RATIO", help="change the policy's vCPU ratio")
    described = "let each node give out this many times its memory"
    what_if("--memory-ratio", dest="other_memory_ratio", metavar="RATIO", help=described)
    what_if("--spindle-ratio", metavar="RATIO", help="change the policy's spindle ratio")
    described = f"another scenario, by {', '.join(WHAT_IF_KEYS)} and the keys of --node; repeatable"
    what_if("--compare", action="append", default=[], metavar="KEY=VALUE,...", help=described)

    add_output_flags(parser, "json", "csv", page=True)
    add_allocator_flags(parser, memory_ratio=False)
    return parser


def main(argv: list[str]) -> Outcome:
    return Result.do(
        status
        for settings in parse(capacity_parser(), CapacitySettings, argv)
        for hardware, models in read_nodes(settings.node)
        for what_ifs in _what_ifs(settings, hardware)
        for _ in page_writable(settings.output.html, *settings.source.files)
        for question in _question(settings, models)
        for _ in resources_known(
            question.cluster,
            question.mix,
            [*(what_if.hardware for what_if in what_ifs), *(model.hardware for model in models)],
        )
        # Each allocator reads the reservations, which may fail at any time.
        for answered in readable(partial(capacities, question, what_ifs))
        for found in answered
        for status in _report(settings.output, found)
    )


def _what_ifs(settings: CapacitySettings, hardware: NodeSpec) -> Result[list[WhatIf], BadInput]:
    """List the cluster as it is, then what the flags ask about, then each `--compare`."""

    def consistent(*what_ifs: WhatIf) -> Result[list[WhatIf], BadInput]:
        unused = any(what_if.hardware != what_ifs[0].hardware and not what_if.new_nodes for what_if in what_ifs)
        is_bought = settings.need or any(what_if.new_nodes for what_if in what_ifs)
        return unless_misused(
            list(what_ifs),
            (
                len(settings.node) > 1
                and (
                    not settings.need or any(what_if.new_nodes and what_if.hardware == hardware for what_if in what_ifs)
                ),
                "several --node are models for --need to choose from; to add nodes, describe them in --compare",
            ),
            (unused, "--compare describes a node, but adds none; give it add-nodes=N"),
            (
                settings.node and not is_bought,
                "--node describes a node to add or buy, so give --add-nodes or --need as well",
            ),
        )

    fields = {key: key.replace("-", "_") for key in WHAT_IF_KEYS} | {"memory-ratio": "other_memory_ratio"}
    flags = {key: getattr(settings, field) for key, field in fields.items()}
    return Result.do(
        what_ifs
        for flagged in what_if_from(flags, hardware)
        for compared in collected(read_what_if(text, hardware) for text in settings.compare)
        for what_ifs in consistent(WhatIf(hardware=hardware), flagged, *compared)
    )


def _question(given: CapacitySettings, models: Sequence[Model]) -> Result[Question, BadInput]:
    return Result.do(
        question
        for mix in read_mix(given.size)
        for need in optional(positive_count, "--need", given.need)
        for per_week in optional(positive_number, "--growth", given.growth)
        for settings in as_master(given, PLACEMENT_FLAGS)
        for _ in named_database(settings)
        for growth in (_growth(per_week, settings.reserving.now) if per_week else Success(None))
        for cluster in cluster_from(settings)
        # The cluster has the master's ratio now, and a what-if may change it.
        for inputs in Success(replace(settings, placing=replace(settings.placing, memory_ratio=None)))
        for groups in groups_meant(cluster, given.groups)
        for question in validated(
            Question(
                cluster=cluster,
                make_allocator=partial(_allocator, inputs, mix),
                mix=mix,
                groups=groups,
                pack=given.pack,
                need=need,
                models=models,
                growth=growth,
                drain=partial(_drained, inputs),
                progress=lambda name: partial(with_progress, name),
            )
        )
    )


def _allocator(inputs: Inputs, mix: Mix, cluster: Cluster) -> Allocator:
    """Set up hail's allocator for such instances, which may count on the nodes of their own maintenance reservation."""
    return or_unreadable(inspector_from(inputs, cluster, one_of_each(mix))).allocator


def _drained(inputs: Inputs, cluster: Cluster, nodes: frozenset[str]) -> Drained:
    from htools.plans.api import drained  # for start-up: only --drain needs a plan

    return drained(or_unreadable(inspector_from(inputs, cluster)).allocator, cluster, nodes)


def _growth(per_week: float, now: str | None) -> Result[tuple[float, date], BadInput]:
    from htools.reservations.clock import reading_zone, time_from  # for start-up: only --growth needs a date

    zone = reading_zone()
    return time_from(now, zone).map(lambda instant: (per_week, datetime.fromtimestamp(instant, ZoneInfo(zone)).date()))


def _report(output: Output, found: Sequence[Capacity]) -> Outcome:
    main, scenarios = found[1], list({capacity.scenario: capacity for capacity in found}.values())

    def print_report(_: None) -> int:
        if output.json:
            print_json(report_json(main, scenarios))
        elif output.csv:
            print(report_csv(scenarios), end="")
        else:
            print(report_text(main, scenarios))
        return 0

    return (write_file(output.html, report_page(main, scenarios)) if output.html else Success(None)).map(print_report)
