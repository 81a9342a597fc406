"""A plan to vacate nodes, as a shell script of `gnt-instance` commands whose comments give the verdict."""

from collections.abc import Iterator

from msgspec import Struct
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.report.outages import warnings_about
from htools.allocator.report.phrases import loss_clause
from htools.backend import Operation, operations
from htools.ganeti.commands import command_line
from htools.ganeti.script import MOVE_FUNCTIONS, comment, guarded_lines, script_lines
from htools.model.cluster import Cluster, home_group
from htools.model.names import listing
from htools.model.outcomes import Move
from htools.model.values import replace
from htools.plans.plan import Bounds
from htools.plans.report.evacuation import CLEAR_FUNCTION, clear_check
from htools.plans.report.reasons import stuck_reasons
from htools.plans.report.summary import PlanReport, UndoneReport, plan_report
from htools.reservations.cluster.vacate import Clearance
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.wording import time_text


class ClearanceReport(Struct, frozen=True):
    clear: bool
    reservation: str | None
    start: str
    end: str
    nodes: tuple[str, ...]
    moves: dict[str, tuple[str, ...]]  # each instance's new nodes
    commands: tuple[str, ...]
    stuck: dict[str, str]
    warnings: tuple[str, ...]
    # The same as `clear`, under the key that every plan has.
    success: bool
    migrate_only: bool
    traffic_mib: int
    steps: tuple[Operation, ...]
    # The instances that need not leave.
    allowed: tuple[str, ...]


def _network_warnings(cluster: Cluster, move: Move) -> Iterator[str]:
    """Only a live cluster says which networks an existing instance uses."""
    source, target = cluster.groups[home_group(cluster, move.instance)], cluster.groups[move.group]
    if source != target and cluster.networks is None:
        lacking = [network for network in source.networks if network not in target.networks]
        lacks = f", which lacks network {listing(lacking)} of group {source.name}" if lacking else ""
        yield (
            f"{move.instance.name} changes to group {target.name}{lacks}; a file need not name an instance's networks, "
            "so check its NICs, or plan with -L"
        )


def _warnings(clearance: Clearance) -> Iterator[str]:
    cluster = clearance.plan.after.cluster
    for move in (each.move for each in clearance.plan.moves):
        yield from warnings_about(cluster, move)
        yield from _network_warnings(cluster, move)
        if not move.instance.auto_balance:
            yield f"{move.instance.name} moves although its auto_balance is off, since one of its nodes is offline"
        if clearance.migrate_only and any(step.action == "replace-secondary" for step in move.steps):
            yield f"{move.instance.name} cannot migrate to its secondary, so its disks are copied, which takes longer"
    if len(cluster.groups) > 1 and any(
        undone.stuck and undone.stuck.cause in ("nodes", "limits") for undone in clearance.plan.undone
    ):
        yield "an instance leaves its node group only for one that --to-group names"
    if clearance.members:
        yield f"the reservation's own instances stay on its nodes: {listing(clearance.members)}"
    for loss in clearance.losses:
        yield f"the rest is not N+1 meanwhile: if {loss.node} failed, {loss.instance} would have nowhere to go"
    for loss in () if clearance.losses else clearance.newly_fatal:
        yield f"the plan makes one more failure fatal: {loss_clause(cluster.nodes[loss.node], loss.instance)}"


def clearance_report(clearance: Clearance, zone: str) -> ClearanceReport:
    plan, cluster, hold = clearance.plan, clearance.plan.after.cluster, clearance.hold
    moves = [each.move for each in plan.moves]
    steps = tuple(step for move in moves for step in operations(cluster, move.instance, move.steps))
    return ClearanceReport(
        clear=plan.success,
        reservation=hold.reservation.name or None,
        start=time_text(hold.window.start, zone),
        end=time_text(hold.window.end, zone),
        nodes=hold.reservation.nodes,
        moves={move.instance.name: move.nodes for move in moves},
        commands=tuple(map(command_line, steps)),
        stuck=stuck_reasons(plan, Bounds()),
        warnings=tuple(unique(_warnings(clearance))),
        success=plan.success,
        migrate_only=clearance.migrate_only,
        traffic_mib=sum(move.traffic_mib for move in moves),
        steps=steps,
        allowed=clearance.allowed,
    )


def _verdict(report: ClearanceReport) -> str:
    nodes, moving = compress(report.nodes) or "no node", f"instances to move: {len(report.moves)}"
    verdict = f"Yes: {nodes} can" if report.clear else f"No: {nodes} cannot"
    wanted = "free of running instances" if report.migrate_only else "clear"
    return f"{verdict} be {wanted} from {report.start} until {report.end}; {moving}"


def _staying(report: ClearanceReport, name: str) -> str:
    return f"{name} {'moves, but cannot leave altogether' if name in report.moves else 'cannot move'}"


def stuck_lines(report: ClearanceReport) -> list[str]:
    return [f"{_staying(report, name)}: {reason}" for name, reason in report.stuck.items()]


def as_plan_report(allocator: Allocator, clearance: Clearance, report: ClearanceReport) -> PlanReport:
    """For the table and the page that every plan has."""
    undone = tuple(UndoneReport("stuck", _staying(report, name), why, "") for name, why in report.stuck.items())
    general = plan_report(allocator, replace(clearance.plan, undone=()), Bounds())
    return replace(general, headline=_verdict(report), undone=undone, warnings=report.warnings)


def clearance_script(report: ClearanceReport) -> str:
    nodes = compress(report.nodes) or "no node"
    comments = [
        f"{_verdict(report)}.",
        *(f"{line}." for line in stuck_lines(report)),
        *(f"Warning: {warning}." for warning in report.warnings),
    ]
    undone = None if report.clear else f"{nodes} is not clear: {listing(report.stuck)} could not move"
    check = [clear_check(report.nodes, report.migrate_only, report.allowed)] * report.clear
    functions = [MOVE_FUNCTIONS] * bool(report.steps) + [CLEAR_FUNCTION] * report.clear
    lines = [*functions, "", *guarded_lines(report.steps), *check] if functions else []
    return "\n".join((*map(comment, comments), *script_lines(lines, undone)))
