"""The verbs that look ahead: when there is room, and how to clear a reservation's nodes. They change nothing."""

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.report.reasons import warnings_of
from htools.backend import Commands, Script
from htools.capacity.demand import Size, mix_of, request_for
from htools.capacity.sizes import connected, read_weighted_size, resources_known
from htools.ganeti.iallocator.reply import reply_text
from htools.ganeti.script import GANETI_COMMANDS
from htools.model.cluster import Cluster, groups_meant
from htools.model.names import listing, printable, unused_names
from htools.model.outcomes import Allocation
from htools.model.values import BadInput, replace
from htools.plans.arguments import keeping_disk_free
from htools.plans.cli.command import PlanCommand, PlanInput, show, watching
from htools.plans.plan import Bounds, Plan
from htools.plans.report.nodes import evacuation_goal
from htools.plans.report.summary import PlanContext, PlanReport, by_cause
from htools.plans.report.views import MOVE_VIEWS, Views, stuck_and_warnings, warning_lines
from htools.reservations.book import find
from htools.reservations.changes import outage
from htools.reservations.cli.invocation import Invocation, ReservationSettings, warn_of
from htools.reservations.clock import time_from
from htools.reservations.cluster.hooks import Reserved, reservation_hooks, reserved_at
from htools.reservations.cluster.plans import earliest_placement, evacuation_for
from htools.reservations.earliest import earliest_window
from htools.reservations.jobs import next_hold
from htools.reservations.loader import mistyped, read_book_of
from htools.reservations.records import Hold, Refusal, Reservation
from htools.reservations.request import Request
from htools.reservations.schedule import in_range
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.scontrol.parser import CLAIM_KEYS, WINDOW_KEYS
from htools.reservations.upkeep import vanished
from htools.reservations.wording import time_text
from htools.shell.command import Outcome, unless_misused
from htools.shell.files import page_writable
from htools.shell.flags import Inputs
from htools.shell.loader import Inspector, allocator_with, cluster_from


def when(call: Invocation) -> Outcome:
    if not call.settings.size:
        return Result.do(
            status
            for request in call.request(("StartTime", "Duration", *CLAIM_KEYS))
            for reserved in call.reserved()
            for site in call.site
            for status in _print_window(call, earliest_window(reserved.book, site, request, call.now))
        )
    return Result.do(
        status
        for request in call.request(("StartTime", "Duration"))
        for size, _ in read_weighted_size(call.settings.size[0])
        for cluster in call.cluster
        for _ in resources_known(cluster, mix_of({size: 1}))
        for status in _when_instance(call, cluster, request, connected(cluster, size))
    )


def _print_never(call: Invocation, reason: str) -> int:
    return call.report({"start": None, "nodes": [], "reason": reason}, printable(f"Never: {reason}"))


def _print_opening(call: Invocation, start: int, nodes: tuple[str, ...], warnings: list[str]) -> int:
    time = time_text(start, call.zone)
    lines = (f"StartTime={time} Nodes={compress(nodes)}", *(f"Warning: {warning}" for warning in warnings))
    return call.report({"start": time, "nodes": nodes, "warnings": warnings}, *map(printable, lines))


def _print_window(call: Invocation, found: Result[Reservation, Refusal]) -> Outcome:
    """A lack of room is an answer. Any other refusal is an error."""
    if (refusal := found.swap().value_or(None)) and (refusal.kind == "nodes_busy" or refusal.hold):
        return Success(_print_never(call, call.refusal_text(refusal)))
    return call.granted(found).map(lambda draft: _print_opening(call, draft.schedule.start, draft.nodes, []))


def _when_instance(call: Invocation, cluster: Cluster, request: Request, size: Result[Size, BadInput]) -> Outcome:
    if not is_successful(size):
        return Success(_print_never(call, size.failure().message))
    allocate = request_for(size.unwrap(), next(unused_names(cluster.instances, "new")))
    since, seconds = max(call.now, request.start_or(call.now)), request.seconds
    if seconds is not None and not (seconds and in_range(since + seconds)):
        return Failure(BadInput("invalid_time: the duration must be above 0, and end before the year 3000"))

    def print_earliest(reserved: Reserved) -> int:
        allocator = partial(allocator_with, call.settings.placing)
        start, answer = earliest_placement(allocator, reserved, cluster, allocate, since, seconds)
        if isinstance(answer.outcome, Allocation):
            return _print_opening(call, start, answer.outcome.placement.nodes, warnings_of(answer))
        return _print_never(call, reply_text(answer))

    return call.reserved().map(print_earliest)


def _to_vacate(reserved: Reserved, request: Request) -> Result[Reservation, Refusal]:
    if request.name is None:
        return outage(reserved.site, request, reserved.now)
    if replace(request, name=None) != Request():
        return Failure(Refusal("not_supported", "give a reservation's name, or nodes and a time, but not both"))
    return find(reserved.book, request.name)


def vacate(call: Invocation) -> Outcome:
    settings, output = call.settings, call.settings.output
    forms, absent = output.json + output.script + settings.table, mistyped("--state", settings.state)
    return Result.do(
        status
        for _ in unless_misused(None, (forms > 1, "give only one of --script, --table and --json"))
        for _ in page_writable(output.html, settings.source.cluster)
        for request in call.request(("ReservationName", *WINDOW_KEYS, "Nodes", "PartitionName", "Features"))
        for reserved in (Failure(absent) if absent else call.reserved())
        for hold in call.granted(_to_vacate(reserved, request).bind(partial(next_hold, call.now)))
        for cluster in call.cluster.bind(partial(keeping_disk_free, min_disk=settings.min_disk))
        for to_groups in groups_meant(cluster, settings.to_group)
        for status in (_apply_vacate if settings.apply else _print_vacate)(call, cluster, reserved, hold, to_groups)
    )


def _apply_vacate(call: Invocation, _: Cluster, reserved: Reserved, hold: Hold, to_groups: tuple[str, ...]) -> Outcome:
    """Carry the plan out as `drain --apply` does: on the cluster and the reservations as they are under the lock."""
    settings = call.settings

    def inspect(inputs: Inputs, cluster: Cluster, _: object) -> Result[Inspector, BadInput]:
        return Result.do(
            Inspector(
                allocator_with(inputs.placing, cluster, reservation_hooks(replace(then, planned_for=hold.window.start)))
            )
            for book in read_book_of(call.path, cluster)
            for now in time_from(inputs.reserving.now, call.zone)
            for then in Success(reserved_at(book, cluster, call.zone, now))
        )

    def read(given: ReservationSettings) -> Result[PlanInput, BadInput]:
        goal = partial(vacate_goal, reserved, hold, call.zone, given.migrate_only, given.allow_downtime)
        bounds = Bounds(to_groups=to_groups)
        return cluster_from(given, "plan").map(lambda cluster: PlanInput(given, cluster, bounds, goal, inspect=inspect))

    views = vacate_views(hold, call.zone)
    return PlanCommand("reservation vacate", "", "", ReservationSettings, lambda _: None, read, views).run_locked(
        settings
    )


def _print_vacate(
    call: Invocation, cluster: Cluster, reserved: Reserved, hold: Hold, to_groups: tuple[str, ...]
) -> Outcome:
    settings, hooks = call.settings, reservation_hooks(replace(reserved, planned_for=hold.window.start))
    with watching() as watch:
        context = PlanContext(
            allocator_with(settings.placing, cluster, hooks), GANETI_COMMANDS, Bounds(to_groups=to_groups), watch=watch
        )
        _, report = vacate_goal(reserved, hold, call.zone, settings.migrate_only, settings.allow_downtime, context)
    shown = show(replace(settings.output, script=not settings.table), vacate_views(hold, call.zone), report)
    return shown.map(lambda _: warn_of(vanished(reserved.site, hold.reservation))).map(lambda _: 0)


def vacate_views(hold: Hold, zone: str) -> Views:
    return MOVE_VIEWS._replace(
        script=partial(_script, hold), json=partial(_json, hold, zone), asides=stuck_and_warnings
    )


def vacate_goal(
    reserved: Reserved, hold: Hold, zone: str, migrate_only: bool, allow_downtime: bool, context: PlanContext
) -> tuple[Plan, PlanReport]:
    evacuation, members = evacuation_for(context.allocator.state, reserved, hold, migrate_only)
    bounds = replace(context.bounds, may_stop=frozenset(evacuation.leaving if allow_downtime else ()))
    plan, report = evacuation_goal(evacuation, replace(context, bounds=bounds))
    verdict = f"Yes: {_nodes(hold)} can" if plan.success else f"No: {_nodes(hold)} cannot"
    wanted = "free of running instances" if migrate_only else "clear"
    window = f"from {time_text(hold.window.start, zone)} until {time_text(hold.window.end, zone)}"
    headline = f"{verdict} be {wanted} {window}; instances to move: {len({move.instance for move in report.moves})}"
    staying = [f"the reservation's own instances stay on its nodes: {listing(members)}"] if members else []
    clear = report.clear and replace(report.clear, nodes=hold.reservation.nodes)
    return plan, replace(report, headline=headline, warnings=(*report.warnings, *staying), clear=clear)


def _nodes(hold: Hold) -> str:
    return compress(hold.reservation.nodes) or "no node"


def _script(hold: Hold, report: PlanReport, commands: Commands) -> str:
    stuck = (
        f"{undone.problem}: {undone.why}." + f" Next: {undone.next_step}." * bool(undone.next_step)
        for undone in by_cause(report.undone)
    )
    comments = (f"{report.headline}.", *stuck, *warning_lines(report))
    moves = tuple(("", move.steps) for move in report.moves)
    if report.success:
        return commands.script(Script(comments, moves, clear=report.clear))
    failure = f"{_nodes(hold)} is not clear: {listing(report.stuck)} could not move"
    return commands.script(Script(comments, moves, failure))


def _json(hold: Hold, zone: str, report: PlanReport) -> dict[str, object]:
    assert report.clear, "an evacuation says what it leaves on its nodes"
    return {
        "clear": report.success,
        "reservation": hold.reservation.name or None,
        "start": time_text(hold.window.start, zone),
        "end": time_text(hold.window.end, zone),
        "nodes": hold.reservation.nodes,
        "moves": {move.instance: move.new_nodes for move in report.moves},
        "commands": report.commands,
        "stuck": report.stuck,
        "warnings": report.warnings,
        "success": report.success,
        "migrate_only": report.clear.migrate_only,
        "traffic_mib": report.traffic_mib,
        "steps": [step for move in report.moves for step in move.steps],
        "allowed": report.clear.allowed,
    }
