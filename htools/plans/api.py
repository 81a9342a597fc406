"""The public functions that plan moves, and the plan that they give."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import asdict
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.api import ready_for
from htools.backend import NO_SCRIPT, Wave
from htools.capacity.demand import Size
from htools.capacity.results import notebook_view
from htools.capacity.scenario import Drained
from htools.capacity.sizes import requests_for
from htools.errors import InputError, or_raise
from htools.ganeti.script import GANETI_COMMANDS
from htools.kernel.state import move_instance, state_of
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.requests import MultiAllocate
from htools.model.status import once_synced
from htools.model.tags import tolerating
from htools.model.values import FrozenDict
from htools.model.volumes import with_tagged_volumes
from htools.plans import plan as core
from htools.plans.arguments import (
    bounds_from,
    confined,
    keeping_disk_free,
    nodes_from,
    rolling_from,
    with_disk_moves,
    with_stale_accepted,
)
from htools.plans.consolidate import Consolidation
from htools.plans.plan import with_drained
from htools.plans.report.goals import balance_goal, repair_goal, room_goal
from htools.plans.report.nodes import consolidate_goal, drain_goal
from htools.plans.report.roll import WAVE_VIEWS, roll_goal
from htools.plans.report.summary import PlanContext, PlanReport, extent_of, warnings_of_moves
from htools.plans.report.views import MOVE_VIEWS, Views
from htools.reservations.api import inspections_for
from htools.shell.tables import Row
from htools.shell.text import Figure


class _Reported(Struct, frozen=True, kw_only=True):
    """What can be shown in the forms that its command has."""

    _views: ClassVar[Views]
    _report: PlanReport

    def script(self) -> str:
        """Give what `--script` prints."""
        if self._report.is_inventory:
            raise InputError(NO_SCRIPT)
        return self._views.script(self._report, GANETI_COMMANDS) + "\n"

    def html(self) -> str:
        """Give the page that `--html` writes."""
        return self._views.page(self._report)

    def __str__(self) -> str:
        return self._views.text(self._report)


class Plan(_Reported, frozen=True):
    """`commands` lead to `cluster`. Unless it is a `success`, `undone` says what is left, why, and what to do."""

    success: bool
    cluster: Cluster
    commands: tuple[str, ...]
    traffic_mib: int
    score_before: float
    score_after: float
    violations_before: tuple[str, ...]
    violations_after: tuple[str, ...]
    undone: tuple[str, ...]
    warnings: tuple[str, ...]
    # Only from `make_room`: the nodes that the allocator then gives each new instance, or its reason to refuse.
    placements: Mapping[str, tuple[str, ...]]
    refusal: str | None
    # Only from `consolidate`: the nodes that end up empty, and how many at most any plan could free.
    freed: tuple[str, ...]
    bound: int
    # The commands that are left to the operator afterwards.
    next_steps: tuple[str, ...]
    _views = MOVE_VIEWS

    def rows(self) -> list[Row]:
        """List a row for each move, in order."""
        return [
            {"instance": move.instance, "group": move.group}
            | _roles("old_", move.old_nodes)
            | _roles("", move.new_nodes)
            | {"traffic_mib": move.traffic_mib, "score": move.score, "gain": move.gain, "reason": move.reason}
            for move in self._report.moves
        ]

    def node_rows(self) -> list[Row]:
        """List a row for each node of the groups that the plan covers, with its figures before and after."""
        report, changing = self._report, ("primaries", "free_memory_mib", "reserve_mib", "free_disk_mib")
        snapshots = {"before": report.before, "after": report.after}
        return [
            {"node": name, **asdict(label)}
            | {key: getattr(report.before.nodes[name], key) for key in ("memory_mib", "disk_mib")}
            | {
                f"{key}_{when}": getattr(snapshot.nodes[name], key)
                for key in changing
                for when, snapshot in snapshots.items()
            }
            | {
                f"free_{column}_{when}": use.free
                for when, snapshot in snapshots.items()
                for column, use in snapshot.nodes[name].resources.items()
            }
            for name, label in report.nodes.items()
        ]

    def __repr__(self) -> str:
        violations = f"violations {len(self.violations_before)} to {len(self.violations_after)}"
        figures = f"score {self.score_before:.3f} to {self.score_after:.3f}, {violations}"
        return f"<Plan: {extent_of(self._report.moves)}; {figures}{'' if self.success else '; goal not reached'}>"

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), *filter(None, [self.refusal]), *self.undone, *self.warnings)


def balance(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    to_groups: Iterable[str] = (),
    check_n1: bool = True,
    tolerate: str | None = None,
    min_disk: float | None = None,
    disk_moves: bool = True,
) -> Plan:
    """Plan the moves that even out use for each node's size, and are worth their traffic.

    The instances in `exclude` stay. Without `disk_moves`, instances only migrate.
    """
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic, to_groups))
    bounds = with_disk_moves(disk_moves, bounds)
    return plan_of(cluster, *balance_goal(_context(cluster, bounds, check_n1, tolerate, min_disk)))


def repair(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    to_groups: Iterable[str] = (),
    check_n1: bool = True,
    tolerate: str | None = None,
    min_disk: float | None = None,
    accept_stale: Iterable[str] = (),
) -> Plan:
    """Plan the moves that repair what `htools check` reports and clear offline nodes, by moving few instances.

    The instances in `accept_stale` leave a dead primary even for a copy that may be stale.
    """
    # The consent is for this plan, and does not go into the cluster that it returns.
    accepted = or_raise(with_stale_accepted(cluster, accept_stale))
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic, to_groups))
    return plan_of(cluster, *repair_goal(_context(accepted, bounds, check_n1, tolerate, min_disk)))


def make_room(
    cluster: Cluster,
    *sizes: Size,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    to_groups: Iterable[str] = (),
    check_n1: bool = True,
    tolerate: str | None = None,
    min_disk: float | None = None,
) -> Plan:
    """Plan the fewest moves after which `hail` accepts one instance of each size. The plan does not add them."""
    if not sizes or not all(isinstance(size, Size) for size in sizes):
        raise InputError("make_room takes one or more of what htools.size(...) returns, each as an argument")
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic, to_groups))
    requests = or_raise(confined(cluster, bounds, or_raise(requests_for(cluster, sizes))))
    return plan_of(
        cluster, *room_goal(requests, _context(cluster, bounds, check_n1, tolerate, min_disk, MultiAllocate(requests)))
    )


def drain(
    cluster: Cluster,
    *targets: str,
    migrate_only: bool = False,
    allow_downtime: bool = False,
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    to_groups: Iterable[str] = (),
    check_n1: bool = True,
    tolerate: str | None = None,
    min_disk: float | None = None,
) -> Plan:
    """Plan the moves that empty nodes, each given by its name, group or tag. The plan's cluster has them drained."""
    nodes = or_raise(nodes_from(cluster, targets, "drain"))
    bounds = or_raise(bounds_from(cluster, (), exclude, max_moves, max_traffic, to_groups))
    planned = drain_goal(nodes, migrate_only, allow_downtime, _context(cluster, bounds, check_n1, tolerate, min_disk))
    return plan_of(with_drained(cluster, nodes), *planned)


def drained(allocator: Allocator, cluster: Cluster, nodes: frozenset[str]) -> Drained:
    """Drain nodes for a what-if. Instances on local disks move too, with a warning."""
    plan, report = drain_goal(nodes, False, True, PlanContext(allocator, GANETI_COMMANDS))
    stopping = [planned.move.instance.name for planned in plan.moves if planned.kind == "Move"]
    downtime = [f"the drain needs --allow-downtime, for the local disks of {listing(stopping)}"] if stopping else []
    of_moves = set(warnings_of_moves(plan))
    warnings = (*(left.text for left in report.undone), *downtime, *(w for w in report.warnings if w not in of_moves))
    return Drained(_with_moves(with_drained(cluster, nodes), plan), report.headline, warnings)


def consolidate(
    cluster: Cluster,
    *sizes: Size,
    nodes: Iterable[str] | None = None,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    check_n1: bool = True,
    tolerate: str | None = None,
    min_disk: float | None = None,
) -> Plan:
    """Plan the moves that free the most `nodes`, with room left for each size. The plan's cluster has them drained."""
    if not all(isinstance(size, Size) for size in sizes):
        raise InputError("consolidate takes what htools.size(...) returns, each as an argument; give nodes as nodes=")
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic))
    requests = or_raise(confined(cluster, bounds, or_raise(requests_for(cluster, sizes))))
    asked = Consolidation(None if nodes is None else or_raise(nodes_from(cluster, nodes, "free")), requests)
    plan, report = consolidate_goal(
        asked, _context(cluster, bounds, check_n1, tolerate, min_disk, MultiAllocate(requests))
    )
    return plan_of(with_drained(cluster, plan.freed), plan, report)


def _context(
    cluster: Cluster,
    bounds: core.Bounds,
    check_n1: bool,
    tolerate: str | None,
    min_disk: float | None,
    request: MultiAllocate | None = None,
) -> PlanContext:
    allocator = ready_for("cluster", check_n1, request)(
        or_raise(tolerating(or_raise(keeping_disk_free(cluster, min_disk)), tolerate))
    )
    return PlanContext(allocator, GANETI_COMMANDS, bounds, inspections_for(cluster))


def plan_of(cluster: Cluster, plan: core.Plan, report: PlanReport) -> Plan:
    return Plan(
        success=report.success,
        cluster=_with_moves(cluster, plan),
        commands=report.commands,
        traffic_mib=report.traffic_mib,
        score_before=report.before.score,
        score_after=report.after.score,
        violations_before=tuple(violation.text for violation in report.before.violations),
        violations_after=tuple(violation.text for violation in report.after.violations),
        undone=tuple(undone.text for undone in report.undone),
        warnings=report.warnings,
        placements=FrozenDict(report.placements),
        refusal=report.refusal,
        freed=report.freed,
        bound=report.bound,
        next_steps=report.next_steps,
        _report=report,
    )


def _with_moves(cluster: Cluster, plan: core.Plan) -> Cluster:
    """Make the moves on the caller's cluster. The plan's own has what the hooks prepared, which is for one call."""
    state = state_of(with_tagged_volumes(cluster))
    for name in unique(planned.move.instance.name for planned in plan.moves):
        moved = plan.after.cluster.instances[name]
        state = move_instance(state, moved, moved.nodes)
    return state.cluster


def _roles(prefix: str, nodes: tuple[str, ...]) -> Row:
    return {f"{prefix}primary": nodes[0], f"{prefix}secondary": nodes[1] if len(nodes) > 1 else None}


class Roll(_Reported, frozen=True):
    """The `waves` lead to `cluster`. Unless it is a `success`, nodes are `left_out` for what is `stuck` there."""

    success: bool
    cluster: Cluster
    waves: tuple[Wave, ...]
    stuck: Mapping[str, str]
    left_out: tuple[str, ...]
    traffic_mib: int
    warnings: tuple[str, ...]
    _views = WAVE_VIEWS

    def rows(self) -> list[Row]:
        """List a row for each node that is in a wave, in order."""
        return [
            {"wave": number, "node": name, "group": self.cluster.nodes[name].group}
            for number, wave in enumerate(self.waves, 1)
            for name in wave.nodes
        ]

    def __repr__(self) -> str:
        return printable(f"<Roll: {self._report.headline}>")

    def _repr_html_(self) -> str:
        stuck = (f"{name} cannot move: {why}" for name, why in self.stuck.items())
        return notebook_view(self, self.rows(), *stuck, *self.warnings)


def roll(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    nodes: Iterable[str] | None = None,
    node_tags: Iterable[str] | None = None,
    max_wave: int | None = None,
    exclude: Iterable[str] = (),
    stop_unmovable: bool = False,
    tolerate: str | None = None,
    min_disk: float | None = None,
) -> Roll:
    """Plan waves of nodes that can be down together, each with the commands before and after it."""
    bounds = or_raise(bounds_from(cluster, groups, exclude, None, None))
    rolling = or_raise(rolling_from(cluster, bounds, nodes, node_tags, max_wave, stop_unmovable))
    allocator = ready_for("cluster", True)(
        once_synced(or_raise(tolerating(or_raise(keeping_disk_free(cluster, min_disk)), tolerate)))
    )
    plan, report = roll_goal(rolling, PlanContext(allocator, GANETI_COMMANDS, bounds))
    figures = report.waves, FrozenDict(report.stuck), report.left_out, report.traffic_mib, report.warnings
    return Roll(report.success, _with_moves(cluster, plan), *figures, _report=report)
