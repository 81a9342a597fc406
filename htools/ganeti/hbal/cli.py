"""`htools hbal`: Ganeti's hbal, with its flags and output."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TextIO

from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.report.outages import warnings_about
from htools.allocator.report.phrases import loss_clause
from htools.check.findings import instances_on_offline_nodes, unsurvivable_failures
from htools.ganeti.flags import print_completions, print_nodes, save_cluster, warn_of_fields
from htools.ganeti.hbal import report
from htools.ganeti.hbal.flags import hbal_parser
from htools.ganeti.hbal.question import (
    GroupReview,
    allowed_kinds,
    chosen_group,
    fixed_instances,
    group_alone,
    review_of,
    split_instances,
)
from htools.ganeti.hbal.report import command_listing, hbal_script
from htools.ganeti.hbal.source import allocator_as_asked, cluster_at_source, with_loads
from htools.ganeti.node_table import inconsistencies
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.values import replace
from htools.plans.hbal import HbalFlags, hbal_plan
from htools.plans.jobsets import job_sets
from htools.plans.plan import Bounds, MovePlan, PartialPlan, PlannedMove, Watch
from htools.shell.command import fail, or_fail, print_warning, write_output
from htools.version import __version__


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    if not (args.exec and args.luxi is not None):
        if _plan_and_tell(args) and args.exec:
            fail("hbal: Execution of commands possible only on LUXI")
        return 0
    from htools.plans.cli.apply import sole_mover  # for start-up: only -X sends jobs

    with sole_mover(args):
        plan = _plan_and_tell(args)
        return carry_out(args, plan) if plan else 0


def _plan_and_tell(args: argparse.Namespace) -> MovePlan | None:
    """The plan, if it has any moves."""
    loaded = with_loads(args, cluster_at_source(args))
    fixed = or_fail(fixed_instances(loaded, args.select_instances, args.exclude_instances))
    allocator = allocator_as_asked(args, loaded)
    _describe_cluster(args, loaded, allocator.state)
    if not loaded.instances:
        return None
    save_cluster(args.save, "original", "before balancing", loaded)
    review = review_of(allocator.state, or_fail(chosen_group(loaded, args.group)))
    _describe_group(args, allocator.state, review)
    if not review.nodes or review.score - review.optimum < args.min_score:
        _say(report.balanced_lines(review, args.min_score))
        _warn_of_what_is_left(allocator.state, review, moved=False)
        return None

    plan = _search(args, allocator, review, fixed)
    _describe_plan(args, loaded, review, plan)
    return plan if plan.moves else None


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = hbal_parser()
    args: argparse.Namespace
    args, strays = parser.parse_known_args(argv)
    if flags := [word for word in strays if word.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    if args.help_completion:
        print_completions(parser)
        sys.exit(0)
    if strays:
        advice = "A value for -C, -L, -p or --mond is attached, as in -CFILE or --mond=yes"
        fail(f"This program doesn't take any arguments, but got {strays[0]!r}. {advice}")
    args.apply, args.yes = args.exec, True
    args.verbosity = 1 + args.verbose - args.quiet
    return args


def _say(lines: Iterable[str]) -> None:
    """At once, so that a log of both streams has them in order."""
    print("".join(f"{printable(line)}\n" for line in lines), end="", flush=True)


def _describe_cluster(args: argparse.Namespace, loaded: Cluster, state: State) -> None:
    if args.verbosity > 0:
        sys.stderr.write(inconsistencies(state))
        warn_of_fields(args.print_nodes)
    if args.verbosity > 1 and (split := split_instances(loaded)):
        heading, ending = "Found instances belonging to multiple node groups:", "These instances will not be moved."
        print(heading, *(f"  {printable(name)}" for name in split), ending, sep="\n", file=sys.stderr)
    _say(report.cluster_lines(loaded, args.verbosity))


def _describe_group(args: argparse.Namespace, state: State, review: GroupReview) -> None:
    _say(report.group_lines(review, args.verbosity, args.ignore_soft_errors))
    _print_tables(args, "Initial", state, review)
    if args.verbosity > 2:
        _say(report.coefficient_lines("Initial coefficients:", state, review.name))
    else:
        _say([f"Initial score: {review.score:.8f}"])


def _print_tables(args: argparse.Namespace, moment: str, state: State, review: GroupReview) -> None:
    if args.print_instances:
        sys.stderr.write(f"\n{moment} instance map:\n{report.instance_map(review.instances)}")
    print_nodes(args.print_nodes, f"{moment} cluster", state, review.name)


def _search(args: argparse.Namespace, allocator: Allocator, review: GroupReview, fixed: frozenset[str]) -> MovePlan:
    _say(["Trying to minimize the CV..."])
    kinds = allowed_kinds(not args.no_disk_moves, not args.no_instance_moves)
    bounds = Bounds(groups=(review.name,), fixed=fixed, kinds=kinds, max_moves=args.max_length)
    flags = HbalFlags(
        min_score=review.optimum + args.min_score,
        min_gain=args.min_gain,
        min_gain_limit=args.min_gain_limit,
        evac_mode=args.evac_mode,
        restricted_migration=args.restricted_migration,
    )
    wording = report.step_wording(allocator.state.cluster, review)
    # While a counter is shown, `sys.stdout` leads to its terminal.
    out = sys.stdout
    with _progress() as watch:
        return hbal_plan(allocator, bounds, flags, partial(_printed_as_found, wording, out, watch))


def _progress() -> AbstractContextManager[Watch]:
    """On a terminal the moves themselves show progress. If they go to a file, a counter does."""
    if sys.stdout.isatty() or not sys.stderr.isatty():
        return nullcontext(iter)
    from htools.plans.cli.output import watching  # for start-up: it brings every other form of a plan

    return watching()


def _printed_as_found(
    wording: Callable[[int, PlannedMove], str], out: TextIO, watch: Watch, partial_plans: Iterator[PartialPlan]
) -> Iterator[PartialPlan]:
    printed = 0
    for partial_plan in watch(partial_plans):
        for number, move in enumerate(partial_plan.moves[printed:], printed + 1):
            print(printable(wording(number, move)), file=out, flush=True)
        printed = len(partial_plan.moves)
        yield partial_plan


def _describe_plan(args: argparse.Namespace, loaded: Cluster, review: GroupReview, plan: MovePlan) -> None:
    before, final = plan.before.cluster, review_of(plan.after, review.name)
    if not plan.moves:
        _say(["No solution found"])
    elif args.verbosity > 2:
        _say(report.coefficient_lines("Final coefficients:", plan.after, review.name))
    else:
        _say([f"Cluster score improved from {review.score:.8f} to {final.score:.8f}"])
    if args.verbosity > 0:
        _say([f"Solution length={len(plan.moves)}"])
    if args.print_commands is not None:
        _give_commands(args, plan)
    if args.save is not None:
        # --max-cpu and --exclusion-tags are no part of the cluster.
        balanced = replace(group_alone(plan.after.cluster, review.name), groups=loaded.groups, tags=loaded.tags)
        save_cluster(args.save, "balanced", "after balancing", balanced)
    _print_tables(args, "Final", plan.after, final)
    if args.verbosity > 3:
        _say([report.totals_line("Original:", review.nodes), report.totals_line("Final:", final.nodes)])
    for warning in unique(warning for each in plan.moves for warning in warnings_about(before, each.move)):
        print_warning(warning)
    _warn_of_what_is_left(plan.after, review, moved=bool(plan.moves))


def _give_commands(args: argparse.Namespace, plan: MovePlan) -> None:
    cluster, sets = plan.before.cluster, job_sets(plan)[: 1 if args.first_job_group else None]
    if args.print_commands == "-":
        heading = "First set of jobs:" if args.first_job_group else "Commands to run to reach the above solution:"
        _say(["", heading, *command_listing(cluster, sets)])
    else:
        write_output(args.print_commands, hbal_script(cluster, sets))
        _say([f"The commands have been written to file '{args.print_commands}'"])


def _warn_of_what_is_left(state: State, review: GroupReview, moved: bool) -> None:
    for left in instances_on_offline_nodes(state):
        if state.cluster.nodes[node := left.nodes[0]].group == review.name:
            print_warning(f"no move takes {listing(left.instances)} off {node}, which is offline; see `htools repair`")
    # Of bad nodes that stay as they are, Ganeti's own line has told already.
    if not review.nodes or (review.bad_nodes and not moved):
        return
    if fatal := list(unsurvivable_failures(state.columns, review.name)):
        example = loss_clause(state.cluster.nodes[fatal[0].nodes[0]], listing(fatal[0].instances))
        verdict = "will not be N+1 after these moves" if moved else "is not N+1"
        print_warning(f"group {review.name} {verdict}: {example}; see `htools check` and `htools repair`")


# Any other ending is a failure.
STATUSES: dict[str, int] = {"complete": 0, "interrupted": 0, "abandoned": 2}


def carry_out(args: argparse.Namespace, plan: MovePlan) -> int:
    from htools.backend import ReasonTrail
    from htools.plans.cli.apply import apply_parsed

    if args.first_job_group:
        plan = replace(plan, moves=job_sets(plan)[0])
    reason = f"hbal {__version__} called" if args.reason is None else args.reason
    return STATUSES.get(apply_parsed(args, plan, _as_it_is_now, ReasonTrail("hbal", reason, args.priority)).ending, 1)


def _as_it_is_now(args: argparse.Namespace) -> tuple[Allocator, tuple[()]]:
    """Loads bear only on the score, which is not looked at again."""
    return allocator_as_asked(args, cluster_at_source(args)), ()
