"""The verbs that look ahead: when there is room, and how to clear a reservation's nodes. They change nothing."""

import sys

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result

from htools.allocator.report.reasons import warnings_of
from htools.capacity.demand import mix_of, request_for
from htools.capacity.sizes import connected, read_weighted_size, resources_known
from htools.ganeti.iallocator.reply import reply_to
from htools.model.names import printable, unused_names
from htools.model.outcomes import Allocation
from htools.model.values import replace
from htools.plans.arguments import bounds_from
from htools.plans.cli.output import watching, write_page
from htools.plans.report.views import plan_text
from htools.reservations.book import find
from htools.reservations.changes import outage
from htools.reservations.cli.invocation import Invocation, warn, warn_of
from htools.reservations.cluster.hooks import Reserved, reservation_hooks
from htools.reservations.cluster.opening import earliest_placement
from htools.reservations.cluster.vacate import vacate as plan_vacating
from htools.reservations.earliest import earliest_window
from htools.reservations.jobs import next_hold
from htools.reservations.loader import mistyped
from htools.reservations.records import Refusal, Reservation
from htools.reservations.report.vacate import as_plan_report, clearance_report, clearance_script, stuck_lines
from htools.reservations.request import Request
from htools.reservations.schedule import in_range
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.scontrol.parser import CLAIM_KEYS, WINDOW_KEYS
from htools.reservations.upkeep import vanished
from htools.reservations.wording import time_text
from htools.shell.clock import with_way_out
from htools.shell.command import check_page_path, fail, misused, or_fail
from htools.shell.legacy import allocator_with


def _print_never(call: Invocation, reason: str) -> None:
    call.report({"start": None, "nodes": [], "reason": reason}, printable(f"Never: {reason}"))


def _print_opening(call: Invocation, start: int, nodes: tuple[str, ...], warnings: list[str]) -> None:
    time = time_text(start, call.zone)
    lines = (f"StartTime={time} Nodes={compress(nodes)}", *(f"Warning: {warning}" for warning in warnings))
    call.report({"start": time, "nodes": nodes, "warnings": warnings}, *map(printable, lines))


def _when_nodes(call: Invocation) -> None:
    request = call.request(("StartTime", "Duration", *CLAIM_KEYS))
    found = earliest_window(call.reserved().book, call.site, request, call.now)
    if (refusal := found.swap().value_or(None)) and (refusal.kind == "nodes_busy" or refusal.hold):
        _print_never(call, with_way_out(refusal, call.zone))
    else:
        draft = call.granted(found)
        _print_opening(call, draft.schedule.start, draft.nodes, [])


def _when_instance(call: Invocation) -> None:
    asked, (size, _) = call.request(("StartTime", "Duration")), or_fail(read_weighted_size(call.args.size))
    or_fail(resources_known(call.cluster, mix_of({size: 1})))
    networked = connected(call.cluster, size)
    if not is_successful(networked):
        _print_never(call, networked.failure().message)
        return
    allocate = request_for(networked.unwrap(), next(unused_names(call.cluster.instances, "new")))
    since, seconds = max(call.now, asked.start_or(call.now)), asked.seconds
    if seconds is not None and not (seconds and in_range(since + seconds)):
        fail("invalid_time: the duration must be above 0, and end before the year 3000")
    allocator = partial(allocator_with, call.args)
    start, answer = earliest_placement(allocator, call.reserved(), call.cluster, allocate, since, seconds)
    if isinstance(answer.outcome, Allocation):
        _print_opening(call, start, answer.outcome.placement.nodes, warnings_of(answer))
    else:
        _print_never(call, reply_to(answer).info.removeprefix("Request failed: "))


def when(call: Invocation) -> None:
    if call.args.size is None:
        _when_nodes(call)
    else:
        _when_instance(call)


def _to_vacate(reserved: Reserved, request: Request) -> Result[Reservation, Refusal]:
    if request.name is None:
        return outage(reserved.site, request, reserved.now)
    if replace(request, name=None) != Request():
        return Failure(Refusal("not_supported", "give a reservation's name, or nodes and a time, but not both"))
    return find(reserved.book, request.name)


def vacate(call: Invocation) -> None:
    if call.args.json + call.args.script + call.args.table > 1:
        misused("give only one of --script, --table and --json")
    check_page_path(call.args)
    request = call.request(("ReservationName", *WINDOW_KEYS, "Nodes", "PartitionName", "Features"))
    if fault := mistyped("--state", call.args.state):
        fail(fault.message)
    reserved = call.reserved()
    hold = call.granted(_to_vacate(reserved, request).bind(partial(next_hold, call.now)))
    allocator = allocator_with(
        call.args, call.cluster, reservation_hooks(replace(reserved, planned_for=hold.window.start))
    )
    to_groups = or_fail(bounds_from(call.cluster, call.args.to_group, (), None, None)).groups or ()
    with watching() as watch:
        clearance = plan_vacating(allocator, reserved, hold, call.args.migrate_only, to_groups, watch)
    report = clearance_report(clearance, call.zone)
    general = as_plan_report(allocator, clearance, report) if call.args.table or call.args.html else None
    if general:
        write_page(call.args, general)
    call.report(report, plan_text(general) if general and call.args.table else clearance_script(report))
    if not (call.args.json or call.args.table or sys.stdout.isatty()):
        # Whoever pipes the script to a shell or a file does not see its comments.
        for line in (*report.warnings, *stuck_lines(report)):
            warn(line)
    warn_of(vanished(reserved.site, hold.reservation))
