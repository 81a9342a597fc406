"""`htools hbal`: Ganeti's hbal, with its flags and output."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from returns.result import Failure, Result, Success
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.report.outages import warnings_about
from htools.allocator.report.phrases import loss_clause
from htools.backend import NO_SCRIPT, ReasonTrail, Snapshot
from htools.check.findings import instances_on_offline_nodes, unsurvivable_failures
from htools.ganeti.flags import print_nodes, save_cluster, warn_of_fields
from htools.ganeti.hbal import report
from htools.ganeti.hbal.flags import HbalSettings, hbal_settings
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
from htools.ganeti.hbal.source import allocator_as_asked, cluster_as_listed, loaded_cluster
from htools.ganeti.node_table import inconsistencies
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.values import BadInput, replace
from htools.plans.hbal import HbalFlags, hbal_plan
from htools.plans.jobsets import job_sets
from htools.plans.plan import Bounds, PartialPlan, Plan, Watch, unwatched
from htools.shell.command import Outcome, print_warning
from htools.shell.files import write_file
from htools.shell.loader import backend_of
from htools.version import __version__

# With -X, any other ending is a failure.
STATUSES = {"complete": 0, "interrupted": 0, "abandoned": 2}


def main(argv: list[str]) -> Outcome:
    return hbal_settings(argv).bind(_run)


def _run(settings: HbalSettings) -> Outcome:
    def work() -> Outcome:
        return _plan_and_tell(settings).bind(partial(_carry_out, settings))

    if not settings.exec or settings.source.luxi is None:
        return work()
    from htools.plans.cli.apply import ApplySettings, under_lock  # for start-up: only -X sends jobs

    return under_lock(backend_of(settings.source), ApplySettings(yes=True), work)


def _carry_out(settings: HbalSettings, plan: Plan | None) -> Outcome:
    """With -X, do what `--apply --yes` does, with Ganeti's exit statuses."""
    if not (settings.exec and plan and plan.moves):
        return Success(0)
    if settings.source.luxi is None:
        return Failure(BadInput("hbal: Execution of commands possible only on LUXI"))
    from htools.plans.cli.apply import ApplySettings, apply_plan

    def allocator_now(snapshot: Snapshot) -> Result[Allocator, BadInput]:
        # Loads bear only on the score, which is not looked at again.
        by_the_clock = replace(settings, reserving=replace(settings.reserving, now=None))
        return cluster_as_listed(settings, snapshot).bind(partial(allocator_as_asked, by_the_clock))

    plan = replace(plan, moves=job_sets(plan)[0]) if settings.first_job_group else plan
    reason = f"hbal {__version__} called" if settings.reason is None else settings.reason
    trail = ReasonTrail("hbal", reason, settings.priority)
    applied = apply_plan(backend_of(settings.source), plan, ApplySettings(yes=True), trail, allocator_now)
    return applied.map(lambda execution: STATUSES.get(execution.ending, 1))


def _plan_and_tell(settings: HbalSettings) -> Result[Plan | None, BadInput]:
    """Print all that hbal does, and give the plan if there was anything to balance."""
    return Result.do(
        plan
        for loaded in loaded_cluster(settings)
        for fixed in fixed_instances(loaded, settings.select_instances, settings.exclude_instances)
        for allocator in allocator_as_asked(settings, loaded)
        for plan in _balance_cluster(settings, loaded, allocator, fixed)
    )


def _balance_cluster(
    settings: HbalSettings, loaded: Cluster, allocator: Allocator, fixed: frozenset[str]
) -> Result[Plan | None, BadInput]:
    def balance_group(group: str) -> Result[Plan | None, BadInput]:
        review = review_of(allocator.state, group)
        _describe_group(settings, allocator.state, review)
        if review.nodes and review.score - review.optimum >= settings.min_score:
            return _describe_plan(settings, loaded, review, _search(settings, allocator, review, fixed))
        _say(report.balanced_lines(review, settings.min_score))
        _warn_of_what_is_left(allocator.state, review, moved=False)
        return Success(None)

    _describe_cluster(settings, loaded, allocator.state)
    if not loaded.instances:
        return Success(None)
    saved = save_cluster(settings.verbosity.save, "original", "before balancing", loaded)
    return saved.bind(lambda _: chosen_group(loaded, settings.group)).bind(balance_group)


def _say(lines: Iterable[str]) -> None:
    """Print at once, so that a log of both streams has them in order."""
    print("".join(f"{printable(line)}\n" for line in lines), end="", flush=True)


def _describe_cluster(settings: HbalSettings, loaded: Cluster, state: State) -> None:
    if settings.level > 0:
        sys.stderr.write(inconsistencies(state))
        warn_of_fields(settings.verbosity.print_nodes)
    if settings.level > 1 and (split := split_instances(loaded)):
        heading, ending = "Found instances belonging to multiple node groups:", "These instances will not be moved."
        print(heading, *(f"  {printable(name)}" for name in split), ending, sep="\n", file=sys.stderr)
    _say(report.cluster_lines(loaded, settings.level))


def _describe_group(settings: HbalSettings, state: State, review: GroupReview) -> None:
    _say(report.group_lines(review, settings.level, settings.placing.ignore_soft_errors))
    _print_tables(settings, "Initial", state, review)
    if settings.level > 2:
        _say(report.coefficient_lines("Initial coefficients:", state, review.name))
    else:
        _say([f"Initial score: {review.score:.8f}"])


def _print_tables(settings: HbalSettings, moment: str, state: State, review: GroupReview) -> None:
    if settings.print_instances:
        sys.stderr.write(f"\n{moment} instance map:\n{report.instance_map(review.instances)}")
    print_nodes(settings.verbosity.print_nodes, f"{moment} cluster", state, review.name)


def _search(settings: HbalSettings, allocator: Allocator, review: GroupReview, fixed: frozenset[str]) -> Plan:
    _say(["Trying to minimize the CV..."])
    kinds = allowed_kinds(not settings.no_disk_moves, not settings.no_instance_moves)
    bounds = Bounds(groups=(review.name,), fixed=fixed, kinds=kinds, max_moves=settings.max_length)
    flags = HbalFlags(
        min_score=review.optimum + settings.min_score,
        min_gain=settings.min_gain,
        min_gain_limit=settings.min_gain_limit,
        evac_mode=settings.evac_mode,
        restricted_migration=settings.restricted_migration,
    )
    wording = report.step_wording(allocator.state.cluster, review)
    # While a counter is shown, `sys.stdout` leads to its terminal.
    out, printed = sys.stdout, 0

    def print_new_moves(partial_plan: PartialPlan) -> None:
        nonlocal printed
        watch(partial_plan)
        for number, move in enumerate(partial_plan.moves[printed:], printed + 1):
            print(printable(wording(number, move)), file=out, flush=True)
        printed = len(partial_plan.moves)

    with _progress() as watch:
        return hbal_plan(allocator, bounds, flags, print_new_moves)


def _progress() -> AbstractContextManager[Watch]:
    """Show a counter if the moves go to a file. On a terminal they themselves show progress."""
    if sys.stdout.isatty() or not sys.stderr.isatty():
        return nullcontext(unwatched)
    from htools.plans.cli.command import watching  # for start-up: it brings every other form of a plan

    return watching()


def _describe_plan(
    settings: HbalSettings, loaded: Cluster, review: GroupReview, plan: Plan
) -> Result[Plan | None, BadInput]:
    final = review_of(plan.after, review.name)
    if not plan.moves:
        _say(["No solution found"])
    elif settings.level > 2:
        _say(report.coefficient_lines("Final coefficients:", plan.after, review.name))
    else:
        _say([f"Cluster score improved from {review.score:.8f} to {final.score:.8f}"])
    if settings.level > 0:
        _say([f"Solution length={len(plan.moves)}"])

    def save(_: None) -> Result[None, BadInput]:
        if settings.verbosity.save is None:
            return Success(None)
        # --max-cpu and --exclusion-tags are no part of the cluster.
        balanced = replace(group_alone(plan.after.cluster, review.name), groups=loaded.groups, tags=loaded.tags)
        return save_cluster(settings.verbosity.save, "balanced", "after balancing", balanced)

    def conclude(_: None) -> Plan | None:
        _print_tables(settings, "Final", plan.after, final)
        if settings.level > 3:
            _say([report.totals_line("Original:", review.nodes), report.totals_line("Final:", final.nodes)])
        cluster = plan.before.cluster
        for warning in unique(warning for planned in plan.moves for warning in warnings_about(cluster, planned.move)):
            print_warning(warning)
        _warn_of_what_is_left(plan.after, review, moved=bool(plan.moves))
        return plan

    return _give_commands(settings, plan).bind(save).map(conclude)


def _give_commands(settings: HbalSettings, plan: Plan) -> Result[None, BadInput]:
    if (path := settings.print_commands) is None:
        return Success(None)
    cluster, sets = plan.before.cluster, job_sets(plan)[: 1 if settings.first_job_group else None]
    if cluster.is_inventory:
        return Failure(BadInput(NO_SCRIPT))
    if path != "-":
        written = write_file(path, hbal_script(cluster, sets))
        return written.map(lambda _: _say([f"The commands have been written to file '{path}'"]))
    heading = "First set of jobs:" if settings.first_job_group else "Commands to run to reach the above solution:"
    _say(["", heading, *command_listing(cluster, sets)])
    return Success(None)


def _warn_of_what_is_left(state: State, review: GroupReview, moved: bool) -> None:
    for left in instances_on_offline_nodes(state):
        if state.cluster.nodes[node := left.nodes[0]].group == review.name:
            print_warning(f"no move takes {listing(left.instances)} off {node}, which is offline; see `htools repair`")
    # Of bad nodes that stay as they are, Ganeti's own line has told already.
    if not review.nodes or (review.bad_nodes and not moved):
        return
    if failures := list(unsurvivable_failures(state.columns, review.name)):
        example = loss_clause(state.cluster, failures[0].nodes[0], listing(failures[0].instances))
        verdict = "will not be N+1 after these moves" if moved else "is not N+1"
        print_warning(f"group {review.name} {verdict}: {example}; see `htools check` and `htools repair`")
