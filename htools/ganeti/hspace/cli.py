"""`htools hspace`: Ganeti's hspace, with its flags and reports."""

import argparse
import gc
import sys

from htools.ganeti.flags import (
    fraction,
    offline_cluster,
    print_completions,
    print_nodes,
    ratio,
    save_cluster,
    warn_of_fields,
)
from htools.ganeti.hspace.filling import read_alloc
from htools.ganeti.hspace.passes import Question, Space, measure_space
from htools.ganeti.hspace.report import allocation_map, coefficients, human_report, machine_report, notes
from htools.ganeti.node_table import inconsistencies
from htools.model.cluster import Cluster
from htools.model.instance import TEMPLATES
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import replace
from htools.shell.command import CommandParser, command_parser, misused, or_fail, print_warning
from htools.shell.flags import add_ganeti_flags, add_host_memory_flag, add_live_flag, is_live, whole_number
from htools.shell.legacy import cluster_from

NO_LIMIT = -1


def hspace_parser() -> CommandParser:
    parser = command_parser(
        "htools hspace",
        "Count the instances that still fit, as Ganeti's hspace does. For hail's own count, see `htools capacity`.",
        "htools hspace --simulate=p,4,2t,128g,16 --disk-template=drbd --standard-alloc=50g,8g,2",
    )
    sources = parser.add_mutually_exclusive_group()
    add_live_flag(parser, sources, reservations_optional=False)
    sources.add_argument("-I", "--ialloc-src", dest="cluster", metavar="FILE", help="read an iallocator message")
    sources.add_argument("-m", "--master", dest="rapi", metavar="ADDRESS", help="the same as --rapi")
    add_ganeti_flags(parser, sources)
    flag = parser.add_argument
    flag("-q", "--quiet", action="count", default=0, help="print no warnings")
    described = "print HTS_ keys for a shell: --machine-readable, or --machine-readable=no"
    flag("--machine-readable", nargs="?", const="yes", default="no", choices=("yes", "no"), help=described)
    flag("--disk-template", choices=TEMPLATES, metavar="TEMPLATE", help="default: the first that the policy allows")
    flag("--standard-alloc", metavar="SIZE", help="DISK,MEMORY,CPUS[,SPINDLES] (default: the policy's standard)")
    flag("--tiered-alloc", metavar="SIZE", help="the size that the tiers start from (default: the policy's largest)")
    flag("--spindle-use", type=whole_number, metavar="N", help="of each instance (default: the policy's standard)")
    flag("-l", "--max-length", type=limit, metavar="N", help="place at most this many in each pass")
    flag("-O", "--offline", action="append", default=[], metavar="NODE", help="take it as offline; may be repeated")
    flag("--max-cpu", type=ratio, metavar="RATIO", help="vCPUs per CPU, in place of the policy's ratio")
    flag("--min-disk", type=fraction, default=0.0, metavar="RATIO", help="the share of each node's disk to keep free")
    flag("--no-capacity-checks", action="store_true", help="skip the N+1 simulation")
    flag("--independent-groups", action="store_true", help="leave out the groups that are not N+1, and fill the others")
    flag("--accept-existing-errors", action="store_true", help="go on although some nodes are not N+1 already")
    add_host_memory_flag(parser)
    return parser


def limit(text: str) -> int | None:
    return None if int(text) == NO_LIMIT else whole_number(text)


def main(argv: list[str]) -> int:
    # The states that it leaves behind have no cycles, so looking for garbage only costs time.
    gc.disable()
    parser = hspace_parser()
    args = parser.parse_args(argv)
    if args.help_completion:
        print_completions(parser)
        return 0
    question, cluster = _question(args), _cluster(args)
    space = or_fail(measure_space(cluster, question))
    _describe(args, cluster, space)
    print(machine_report(space) if args.machine_readable == "yes" else human_report(space), end="")
    return 0


def _question(args: argparse.Namespace) -> Question:
    standard, tiered = args.standard_alloc, args.tiered_alloc
    return Question(
        template=args.disk_template,
        spindle_use=args.spindle_use,
        standard=None if standard is None else or_fail(read_alloc("--standard-alloc", standard)),
        tiered=None if tiered is None else or_fail(read_alloc("--tiered-alloc", tiered)),
        vcpu_ratio=args.max_cpu,
        most=args.max_length,
        offline=tuple(args.offline),
        kept_disk_share=args.min_disk,
        check_n1=not args.no_capacity_checks,
        independent_groups=args.independent_groups,
        accept_existing_errors=args.accept_existing_errors,
    )


def _cluster(args: argparse.Namespace) -> Cluster:
    if args.text_data is not None or args.simulate:
        return offline_cluster(args)
    if args.cluster is None and not is_live(args):
        misused("say where the cluster comes from: -L, -t FILE, -I FILE, --rapi URL or --simulate=SPEC")
    return cluster_from(args)


def _describe(args: argparse.Namespace, cluster: Cluster, space: Space) -> None:
    """All that goes to stderr or to a file."""
    verbosity = args.verbose - args.quiet
    if verbosity >= 0:
        if RESERVATIONS_IN_USE_TAG in cluster.tags:
            print_warning(
                "the cluster has reservations, and hspace counts their nodes as free; `htools capacity` does not"
            )
        sys.stderr.write(inconsistencies(space.before) + "".join(f"Warning: {note}\n" for note in notes(space)))
        warn_of_fields(args.print_nodes)
    print_nodes(args.print_nodes, "Initial cluster", space.before)
    if verbosity > 1:
        sys.stderr.write(coefficients(space))
    for name, done in (("tiered", space.tiered), ("standard", space.standard)):
        title = f"{name.capitalize()} allocation"
        if verbosity > 0:
            sys.stderr.write(f"{title} map\n{allocation_map(space, done)}")
        print_nodes(args.print_nodes, title, done.after)
        # --max-cpu is no part of the cluster.
        save_cluster(args.save, name, f"after {name} allocation", replace(done.after.cluster, groups=cluster.groups))
