"""A plan to vacate nodes, as a shell script of `gnt-instance` commands whose comments give the verdict."""

from collections.abc import Iterator

from msgspec import Struct
from toolz import unique

from htools.formats.phrases import listing
from htools.formats.reasons import move_warnings, why_stuck
from htools.formats.reservations.hostlist import compress
from htools.formats.script import comment, move_commands, move_outages, script_lines
from htools.model.cluster import Cluster
from htools.model.outcomes import Move, Stuck
from htools.model.values import replace
from htools.planning.reservations.vacate import Clearance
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


def _network_warnings(cluster: Cluster, move: Move) -> Iterator[str]:
    """Only a live cluster says which networks an existing instance uses."""
    source, target = cluster.groups[cluster.nodes[move.instance.nodes[0]].group], cluster.groups[move.group]
    if source != target and cluster.networks is None:
        lacking = [network for network in source.networks if network not in target.networks]
        lacks = f", which lacks network {listing(lacking)} of group {source.name}" if lacking else ""
        yield (
            f"{move.instance.name} changes to group {target.name}{lacks}; a file need not name an instance's networks, "
            "so check its NICs, or plan with -L"
        )


def _warnings(clearance: Clearance) -> Iterator[str]:
    for move in clearance.moves.moved:
        yield from move_outages(clearance.after, move.instance, move.steps)
        yield from _network_warnings(clearance.after, move)
        # What will hold every node would be repeated for every move, and says nothing about this plan.
        avoidable = tuple(restriction for restriction in move.avoided if restriction.steers)
        yield from move_warnings(clearance.after, replace(move, avoided=avoidable))
    if clearance.members:
        yield f"the reservation's own instances stay on its nodes: {listing(clearance.members)}"
    for loss in clearance.losses:
        yield f"the rest is not N+1 meanwhile: if {loss.node} failed, {loss.instance} would have nowhere to go"


def _reason(cluster: Cluster, stuck: Stuck) -> str:
    if stuck.cause == "immovable":
        return f"{why_stuck(cluster, stuck)}; `gnt-instance move` copies them, with the instance stopped"
    return why_stuck(cluster, stuck) + ("; no other group can take it" if len(cluster.groups) > 1 else "")


def clearance_report(clearance: Clearance, zone: str) -> ClearanceReport:
    cluster, moves, hold = clearance.after, clearance.moves, clearance.hold
    return ClearanceReport(
        clear=not moves.stuck,
        reservation=hold.reservation.name or None,
        start=time_text(hold.window.start, zone),
        end=time_text(hold.window.end, zone),
        nodes=hold.reservation.nodes,
        moves={move.instance.name: move.nodes for move in moves.moved},
        commands=tuple(line for move in moves.moved for line in move_commands(cluster, move.instance, move.steps)),
        stuck={stuck.instance.name: _reason(cluster, stuck) for stuck in moves.stuck},
        warnings=tuple(unique(_warnings(clearance))),
    )


def clearance_script(report: ClearanceReport) -> str:
    nodes, moving = compress(report.nodes) or "no node", f"instances to move: {len(report.moves)}"
    verdict = f"Yes: {nodes} can" if report.clear else f"No: {nodes} cannot"
    comments = [
        f"{verdict} be clear from {report.start} until {report.end}; {moving}.",
        *(f"{name} cannot move: {reason}." for name, reason in report.stuck.items()),
        *(f"Warning: {warning}." for warning in report.warnings),
    ]
    undone = None if report.clear else f"{nodes} is not clear: {listing(report.stuck)} could not move"
    return "\n".join((*map(comment, comments), *script_lines(report.commands, undone)))
