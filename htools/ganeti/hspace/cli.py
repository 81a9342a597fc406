"""`htools hspace`: Ganeti's hspace, with its flags and reports."""

import gc
import sys

from returns.curry import partial
from returns.result import Result

from htools.ganeti.flags import add_hspace_hbal_flags, print_nodes, save_cluster, warn_of_fields
from htools.ganeti.hspace.filling import AllocSize, read_alloc
from htools.ganeti.hspace.passes import AllocPass, Question, Space, measure_space
from htools.ganeti.hspace.report import allocation_map, coefficients, human_report, machine_report, notes
from htools.ganeti.node_table import inconsistencies
from htools.model.cluster import Cluster
from htools.model.instance import TEMPLATES, Template
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput, replace
from htools.shell.command import (
    CommandParser,
    Outcome,
    Settings,
    command_parser,
    flag_type,
    parse,
    print_warning,
    unless_misused,
)
from htools.shell.flags import (
    Source,
    Verbosity,
    add_ganeti_flags,
    add_live_flag,
    add_n1_flag,
    whole_number,
)
from htools.shell.loader import load_cluster

NO_LIMIT = -1


class HspaceSettings(Settings, frozen=True):
    source: Source
    verbosity: Verbosity
    machine_readable: str
    no_capacity_checks: bool
    independent_groups: bool
    accept_existing_errors: bool
    offline: tuple[str, ...]
    min_disk: float
    max_cpu: float | None = None
    max_length: int | None = None
    disk_template: Template | None = None
    standard_alloc: AllocSize | None = None
    tiered_alloc: AllocSize | None = None
    spindle_use: int | None = None


def hspace_parser() -> CommandParser:
    parser = command_parser(
        "htools hspace",
        "Count the instances that still fit, as Ganeti's hspace does. For hail's own count, see `htools capacity`.",
        "htools hspace --simulate=p,4,2t,128g,16 --disk-template=drbd --standard-alloc=50g,8g,2",
    )
    sources = parser.add_mutually_exclusive_group()
    add_live_flag(parser, sources, reservations_optional=False)
    add_ganeti_flags(parser, sources)
    add_hspace_hbal_flags(parser, sources)
    flag = parser.add_argument
    described = "print HTS_ keys for a shell: --machine-readable, or --machine-readable=no"
    flag("--machine-readable", nargs="?", const="yes", default="no", choices=("yes", "no"), help=described)
    flag("--disk-template", choices=TEMPLATES, metavar="TEMPLATE", help="default: the first that the policy allows")
    for name, described in (
        ("--standard-alloc", "DISK,MEMORY,CPUS[,SPINDLES] (default: the policy's standard)"),
        ("--tiered-alloc", "the size that the tiers start from (default: the policy's largest)"),
    ):
        flag(name, type=flag_type(partial(read_alloc, name)), metavar="SIZE", help=described)
    flag("--spindle-use", type=whole_number, metavar="N", help="of each instance (default: the policy's standard)")
    flag("-l", "--max-length", type=limit, metavar="N", help="place at most this many in each pass")
    add_n1_flag(parser)
    flag("--independent-groups", action="store_true", help="leave out the groups that are not N+1, and fill the others")
    flag("--accept-existing-errors", action="store_true", help="go on although some nodes are not N+1 already")
    return parser


def limit(text: str) -> int | None:
    return None if int(text) == NO_LIMIT else whole_number(text)


def main(argv: list[str]) -> Outcome:
    # The states that it leaves behind have no cycles, so looking for garbage only costs time.
    gc.disable()
    return Result.do(
        _print_report(settings, space)
        for settings in parse(hspace_parser(), HspaceSettings, argv)
        for cluster in _cluster(settings.source)
        for space in measure_space(cluster, _question(settings))
        for _ in _describe(settings.verbosity, cluster, space)
    )


def _cluster(source: Source) -> Result[Cluster, BadInput]:
    fault = "say where the cluster comes from: -L, -t FILE, -I FILE, --rapi URL or --simulate=SPEC"
    return unless_misused(source, (not source.is_given, fault)).bind(load_cluster)


def _question(settings: HspaceSettings) -> Question:
    return Question(
        template=settings.disk_template,
        spindle_use=settings.spindle_use,
        standard=settings.standard_alloc,
        tiered=settings.tiered_alloc,
        vcpu_ratio=settings.max_cpu,
        most=settings.max_length,
        offline=settings.offline,
        kept_disk_share=settings.min_disk,
        check_n1=not settings.no_capacity_checks,
        independent_groups=settings.independent_groups,
        accept_existing_errors=settings.accept_existing_errors,
    )


def _print_report(settings: HspaceSettings, space: Space) -> int:
    print(machine_report(space) if settings.machine_readable == "yes" else human_report(space), end="")
    return 0


def _describe(verbosity: Verbosity, cluster: Cluster, space: Space) -> Result[None, BadInput]:
    """Write all that goes to stderr or to a file."""
    if verbosity.level >= 0:
        if RESERVATIONS_IN_USE_TAG in cluster.tags:
            print_warning(
                "the cluster has reservations, and hspace counts their nodes as free; `htools capacity` does not"
            )
        sys.stderr.write(inconsistencies(space.before))
        for note in notes(space):
            print_warning(note)
        warn_of_fields(verbosity.print_nodes)
    print_nodes(verbosity.print_nodes, "Initial cluster", space.before)
    if verbosity.level > 1:
        sys.stderr.write(coefficients(space))

    def describe_pass(name: str, done: AllocPass) -> Result[None, BadInput]:
        title = f"{name.capitalize()} allocation"
        if verbosity.level > 0:
            sys.stderr.write(f"{title} map\n{allocation_map(space, done)}")
        print_nodes(verbosity.print_nodes, title, done.after)
        # --max-cpu is no part of the cluster.
        after = replace(done.after.cluster, groups=cluster.groups)
        return save_cluster(verbosity.save, name, f"after {name} allocation", after)

    return describe_pass("tiered", space.tiered).bind(lambda _: describe_pass("standard", space.standard))
