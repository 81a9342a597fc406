"""`reservation vacate`: the evacuation of a reservation's nodes, with its verdict, its script and its JSON."""

from collections.abc import Container
from functools import partial

from htools.backend import Commands, Script
from htools.model.names import listing
from htools.model.values import replace
from htools.plans.plan import Plan
from htools.plans.report.goals import evacuation_goal
from htools.plans.report.summary import PlanContext, PlanReport
from htools.plans.report.views import MOVE_VIEWS, Views, stuck_and_warnings, warning_lines
from htools.reservations.cluster.hooks import Reserved
from htools.reservations.cluster.vacate import evacuation_for
from htools.reservations.records import Hold
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.wording import time_text


def vacate_goal(
    reserved: Reserved, hold: Hold, zone: str, migrate_only: bool, to_groups: Container[str], context: PlanContext
) -> tuple[Plan, PlanReport]:
    evacuation, members = evacuation_for(context.allocator.state, reserved, hold, migrate_only, to_groups)
    plan, report = evacuation_goal(evacuation, context)
    verdict = f"Yes: {_nodes(hold)} can" if plan.success else f"No: {_nodes(hold)} cannot"
    wanted = "free of running instances" if migrate_only else "clear"
    window = f"from {time_text(hold.window.start, zone)} until {time_text(hold.window.end, zone)}"
    headline = f"{verdict} be {wanted} {window}; instances to move: {len({move.instance for move in report.moves})}"
    staying = [f"the reservation's own instances stay on its nodes: {listing(members)}"] if members else []
    clear = report.clear and replace(report.clear, nodes=hold.reservation.nodes)
    return plan, replace(report, headline=headline, warnings=(*report.warnings, *staying), clear=clear)


def vacate_views(hold: Hold, zone: str) -> Views:
    return MOVE_VIEWS._replace(
        script=partial(_script, hold), json=partial(_json, hold, zone), asides=stuck_and_warnings
    )


def _nodes(hold: Hold) -> str:
    return compress(hold.reservation.nodes) or "no node"


def _script(hold: Hold, report: PlanReport, commands: Commands) -> str:
    stuck = (f"{undone.problem}: {undone.why}." for undone in report.undone)
    comments, moves = (
        (f"{report.headline}.", *stuck, *warning_lines(report)),
        tuple(("", move.steps) for move in report.moves),
    )
    if report.success:
        return commands.script(Script(comments, moves, clear=report.clear))
    return commands.script(
        Script(comments, moves, f"{_nodes(hold)} is not clear: {listing(report.stuck)} could not move")
    )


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
