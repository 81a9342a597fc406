"""The command that every plan shares: its flags, its progress, its table, script, JSON and page, and `--apply`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.allocator.report.phrases import counted
from htools.backend import NO_SCRIPT, ClearCheck, ReasonTrail, Snapshot
from htools.ganeti.script import GANETI_COMMANDS
from htools.model.cluster import Cluster
from htools.model.names import listing
from htools.model.requests import Request
from htools.model.values import BadInput, replace
from htools.plans.arguments import keeping_disk_free
from htools.plans.evacuation import instances_on
from htools.plans.plan import Bounds, Plan, Watch, unwatched
from htools.plans.report.goals import ReportedGoal
from htools.plans.report.summary import PlanContext, PlanReport
from htools.plans.report.views import MOVE_VIEWS, Views, as_text, closing_lines
from htools.shell.command import (
    CommandParser,
    Outcome,
    command_parser,
    parse,
    print_json,
    print_warning,
    unless_misused,
)
from htools.shell.files import page_writable, write_file
from htools.shell.flags import Inputs, Output, add_allocator_flags, add_cluster_arguments, add_output_flags
from htools.shell.loader import Inspector, backend_of, cluster_in, inspector_from
from htools.shell.visible import unguarded


class PlanSettings(Inputs, frozen=True):
    """The flags of every plan. A goal's own settings extend these."""

    groups: tuple[str, ...] = ()
    exclude_instances: tuple[str, ...] = ()
    to_group: tuple[str, ...] = ()
    max_moves: str | None = None
    max_traffic: str | None = None
    min_disk: str | None = None
    output: Output = Output()
    apply: bool = False
    yes: bool = False


Given = TypeVar("Given", bound=PlanSettings)
# Any other ending of `--apply` gives 1.
APPLY_STATUSES = {"complete": 0, "interrupted": 130, "abandoned": 130}


class PlanInput(NamedTuple):
    """A goal, and what it is to be planned on."""

    inputs: Inputs
    cluster: Cluster
    bounds: Bounds
    goal: ReportedGoal
    # The instances that will be placed, if any.
    request: Request | None = None
    # What the flags did to `cluster`, which `--apply` must do again each time that it reads it.
    adjust: Callable[[Cluster], Result[Cluster, BadInput]] = Success
    # Sets up the allocator, for the plan and before each set of jobs.
    inspect: Callable[[Inputs, Cluster, Request | None], Result[Inspector, BadInput]] = inspector_from


class PlanCommand(Struct, Generic[Given], frozen=True):
    """One goal's command."""

    name: str
    description: str
    example: str
    settings: type[Given]
    add_flags: Callable[[CommandParser], None]
    # Reads the cluster, and checks the flags against it.
    read: Callable[[Given], Result[PlanInput, BadInput]]
    views: Views = MOVE_VIEWS
    can_apply: bool = True
    # With `--apply`, a failed job stops only the moves that count on it.
    keep_going: bool = False

    def main(self, argv: list[str]) -> Outcome:
        return Result.do(
            status
            for settings in parse(self._parser(), self.settings, argv)
            for _ in page_writable(settings.output.html, settings.source.cluster)
            for status in (self.run_locked(settings) if settings.apply else self._run(settings))
        )

    def _parser(self) -> CommandParser:
        parser = command_parser(f"htools {self.name}", self.description, f"htools {self.name} {self.example}")
        add_cluster_arguments(parser)
        self.add_flags(parser)
        add_min_disk_flag(parser)
        add_output_flags(parser, "script", "json", page=True)
        add_allocator_flags(parser)
        if self.can_apply:
            add_apply_flags(parser)
        return parser

    def _run(self, settings: Given) -> Outcome:
        return Result.do(
            status
            for asked in self.read(settings).bind(partial(_with_min_disk, settings.min_disk))
            for plan, report in _planned(asked)
            for status in (
                self._apply(settings, asked, plan, report) if settings.apply else self._show(settings, report)
            )
        )

    def _show(self, settings: Given, report: PlanReport) -> Outcome:
        return show(settings.output, self.views, report).map(lambda _: int(not report.success))

    def run_locked(self, settings: Given) -> Outcome:
        from htools.plans.cli.apply import ApplySettings, under_lock  # for start-up: only --apply sends jobs

        no_master = "a plan can be carried out only with -L, on the master; neither a file nor RAPI takes jobs"
        twice = "give either --script or --apply, not both: whoever ran the script would make each move again"
        source, output = settings.source, settings.output
        return unless_misused(
            ApplySettings(settings.yes, output.json), (source.luxi is None, no_master), (output.script, twice)
        ).bind(lambda applying: under_lock(backend_of(source), applying, partial(self._run, settings)))

    def _apply(self, settings: Given, asked: PlanInput, plan: Plan, report: PlanReport) -> Outcome:
        """Show the plan and carry it out. JSON comes last, since it says how that ended."""
        from htools.plans.cli.apply import ApplySettings, apply_plan
        from htools.plans.report.execution import ExecutionReport

        output = settings.output

        def carry_out(_: None) -> Result[ExecutionReport, BadInput]:
            print(self.views.text(replace(report, closing="")), file=sys.stderr if output.json else sys.stdout)
            return apply_plan(
                backend_of(asked.inputs.source),
                plan,
                ApplySettings(settings.yes, output.json),
                ReasonTrail("htools", self.name),
                partial(_allocator_now, asked),
                partial(_why_unmet, asked, report.clear) if plan.success else None,
                self.keep_going,
            )

        def status_of(applied: ExecutionReport) -> int:
            if output.json:
                success = report.success and applied.ending == "complete"
                print_json(self.views.json(report) | {"success": success, "applied": applied})
            elif applied.ending == "complete" and report.closing:
                print(f"\n{as_text(closing_lines(report))}")
            return APPLY_STATUSES.get(applied.ending, 1) or int(not report.success)

        return _write_page(output, self.views, report).bind(carry_out).map(status_of)


def add_min_disk_flag(parser: CommandParser) -> None:
    described = "the share of its disk that a node must keep free when it gains a disk, such as 0.1"
    parser.add_argument("--min-disk", metavar="RATIO", help=described)


def add_apply_flags(parser: CommandParser) -> None:
    parser.add_argument("--apply", action="store_true", help="show the plan, ask, and carry it out; needs -L")
    parser.add_argument("--yes", action="store_true", help="with --apply, do not ask")


def add_evacuation_flags(parser: CommandParser) -> None:
    described = "move only what runs there; mirrors and stopped instances stay"
    parser.add_argument("--migrate-only", action="store_true", help=described)
    described = "also move instances on local disks, each stopped while it is copied"
    parser.add_argument("--allow-downtime", action="store_true", help=described)


def show(output: Output, views: Views, report: PlanReport) -> Result[None, BadInput]:
    """Write the page, and print the form that the flags ask for."""

    def print_report(_: None) -> None:
        if output.json:
            print_json(views.json(report))
            return
        print(views.script(report, GANETI_COMMANDS) if output.script else views.text(report), flush=True)
        # Whoever pipes a script to a shell or a file does not see its comments.
        for line in views.asides(report) if output.script and not sys.stdout.isatty() else ():
            print_warning(line)

    if output.script and report.is_inventory:
        return Failure(BadInput(NO_SCRIPT))
    return _write_page(output, views, report).map(print_report)


@contextmanager
def watching() -> Iterator[Watch]:
    """Count the moves on a terminal. No search knows in advance how many there will be."""
    if not sys.stderr.isatty():
        yield unwatched
        return
    from rich.console import Console  # for start-up: only a terminal needs rich

    with Console(file=unguarded(sys.stderr)).status("Planning") as status:
        yield lambda partial_plan: status.update(f"Planning: {counted(len(partial_plan.moves), 'move')} so far")


def _write_page(output: Output, views: Views, report: PlanReport) -> Result[None, BadInput]:
    return write_file(output.html, views.page(report)) if output.html else Success(None)


def _with_min_disk(share: str | None, asked: PlanInput) -> Result[PlanInput, BadInput]:
    def adjust(cluster: Cluster) -> Result[Cluster, BadInput]:
        return asked.adjust(cluster).bind(partial(keeping_disk_free, min_disk=share))

    return keeping_disk_free(asked.cluster, share).map(lambda cluster: asked._replace(cluster=cluster, adjust=adjust))


def _planned(asked: PlanInput) -> Result[tuple[Plan, PlanReport], BadInput]:
    def plan(inspector: Inspector) -> tuple[Plan, PlanReport]:
        with watching() as watch:
            context = PlanContext(inspector.allocator, GANETI_COMMANDS, asked.bounds, inspector.inspections, watch)
            return asked.goal(context)

    return asked.inspect(asked.inputs, asked.cluster, asked.request).map(plan)


def _allocator_now(asked: PlanInput, snapshot: Snapshot) -> Result[Allocator, BadInput]:
    """Set up the allocator on a fresh reading. Reservations are judged by the clock, whatever --now says."""
    inputs = replace(asked.inputs, reserving=replace(asked.inputs.reserving, now=None))
    return Result.do(
        inspector.allocator
        for cluster in cluster_in(inputs, snapshot).bind(asked.adjust)
        for inspector in asked.inspect(inputs, cluster, asked.request)
    )


def _why_unmet(asked: PlanInput, clear: ClearCheck | None, snapshot: Snapshot) -> Result[list[str], BadInput]:
    """Say what keeps the goal from holding on a fresh reading. It holds if a plan with no moves reaches it."""

    def problems(report: PlanReport) -> list[str]:
        named = [undone.problem for undone in report.undone if undone.problem]
        return named or [f"the allocator says: {report.refusal}" if report.refusal else report.headline]

    def arrivals(cluster: Cluster) -> list[str]:
        found = instances_on(cluster, frozenset(clear.nodes), clear.migrate_only) if clear else []
        return [f"{vm.name} is on {listing(vm.nodes)}" for vm in found if clear and vm.name not in clear.allowed]

    return Result.do(
        arrivals(cluster) if report.success else problems(report)
        for cluster in cluster_in(asked.inputs, snapshot).bind(asked.adjust)
        for _, report in _planned(asked._replace(cluster=cluster, bounds=replace(asked.bounds, max_moves=0)))
    )
