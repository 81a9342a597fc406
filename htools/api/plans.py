"""The public functions that plan moves, and the plan that they give."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import asdict
from toolz import unique

from htools.api.library import ready_for
from htools.api.reserved import inspections_for
from htools.api.results import InputError, notebook_view, or_raise
from htools.formats.capacity.figures import Figure
from htools.formats.plans.asking import bounds_from, confined, requests_for, with_stale_accepted
from htools.formats.plans.goals import balance_report, repair_report, room_report
from htools.formats.plans.page import plan_page
from htools.formats.plans.report import PlanReport, extent_of
from htools.formats.plans.text import plan_script, plan_text
from htools.formats.tables import Row
from htools.kernel.state import move_instance, state_of
from htools.model.cluster import Cluster
from htools.model.requests import MultiAllocate
from htools.planning.capacity.demand import Size
from htools.planning.moving import balance_plan, repair_plan, room_plan
from htools.plans.plan import MovePlan


class ClusterPlan(Struct, frozen=True):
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
    placements: dict[str, tuple[str, ...]]
    refusal: str | None
    _report: PlanReport

    def rows(self) -> list[Row]:
        """One a move, in order."""
        return [
            {"instance": move.instance, "group": move.group}
            | _roles("old_", move.old_nodes)
            | _roles("", move.new_nodes)
            | {"traffic_mib": move.traffic_mib, "score": move.score, "gain": move.gain, "reason": move.reason}
            for move in self._report.moves
        ]

    def node_rows(self) -> list[Row]:
        """One for each node of the groups that the plan covers, with its figures before and after."""
        report, changing = self._report, ("primaries", "free_memory_mib", "reserve_mib", "free_disk_mib")
        return [
            {"node": name, **asdict(label)}
            | {key: getattr(report.before.nodes[name], key) for key in ("memory_mib", "disk_mib")}
            | {
                f"{key}_{when}": getattr(snapshot.nodes[name], key)
                for key in changing
                for when, snapshot in (("before", report.before), ("after", report.after))
            }
            for name, label in report.nodes.items()
        ]

    def script(self) -> str:
        """What `--script` prints."""
        return plan_script(self._report) + "\n"

    def html(self) -> str:
        """The page that `--html` writes."""
        return plan_page(self._report)

    def __str__(self) -> str:
        return plan_text(self._report)

    def __repr__(self) -> str:
        violations = f"violations {len(self.violations_before)} to {len(self.violations_after)}"
        figures = f"score {self.score_before:.3f} to {self.score_after:.3f}, {violations}"
        return f"<Plan: {extent_of(self._report.moves)}; {figures}{'' if self.success else '; goal not reached'}>"

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), *filter(None, [self.refusal]), *self.undone, *self.warnings)


# The class has another name because `htools.clones.Plan` has this one.
Plan = ClusterPlan


def balance(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    check_n1: bool = True,
) -> Plan:
    """The moves that lower Ganeti's score the most for their traffic. The instances in `exclude` stay."""
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic))
    plan = balance_plan(allocator := ready_for("cluster", check_n1)(cluster), bounds)
    return plan_of(cluster, plan, balance_report(allocator, plan, bounds, inspections_for(cluster)))


def repair(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    check_n1: bool = True,
    accept_stale: Iterable[str] = (),
) -> Plan:
    """The moves that mend what `htools check` reports and clear offline nodes, by moving few instances.

    The instances in `accept_stale` leave a dead primary even for a copy that may be stale.
    """
    cluster = or_raise(with_stale_accepted(cluster, accept_stale))
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic))
    allocator, inspections = ready_for("cluster", check_n1)(cluster), inspections_for(cluster)
    plan = repair_plan(allocator, bounds, inspections)
    return plan_of(cluster, plan, repair_report(allocator, plan, bounds, inspections))


def make_room(
    cluster: Cluster,
    *sizes: Size,
    groups: Iterable[str] = (),
    exclude: Iterable[str] = (),
    max_moves: int | None = None,
    max_traffic: Figure | None = None,
    check_n1: bool = True,
) -> Plan:
    """The fewest moves after which `hail` accepts one instance of each size. The plan does not add them."""
    if not sizes or not all(isinstance(size, Size) for size in sizes):
        raise InputError("make_room takes one or more of what htools.size(...) returns, each as an argument")
    bounds = or_raise(bounds_from(cluster, groups, exclude, max_moves, max_traffic))
    requests = or_raise(confined(cluster, bounds, or_raise(requests_for(cluster, sizes))))
    plan = room_plan(allocator := ready_for("cluster", check_n1, MultiAllocate(requests))(cluster), bounds, requests)
    return plan_of(cluster, plan, room_report(allocator, plan, bounds, requests, inspections_for(cluster)))


def plan_of(cluster: Cluster, plan: MovePlan, report: PlanReport) -> Plan:
    return ClusterPlan(
        success=report.success,
        cluster=with_moves(cluster, plan),
        commands=report.commands,
        traffic_mib=report.traffic_mib,
        score_before=report.before.score,
        score_after=report.after.score,
        violations_before=tuple(each.text for each in report.before.violations),
        violations_after=tuple(each.text for each in report.after.violations),
        undone=tuple(each.text for each in report.undone),
        warnings=report.warnings,
        placements=dict(report.placements),
        refusal=report.refusal,
        _report=report,
    )


def with_moves(cluster: Cluster, plan: MovePlan) -> Cluster:
    """Made on the caller's cluster. The plan's own has what the hooks prepared, which a later call must do afresh."""
    state = state_of(cluster)
    for name in unique(each.move.instance.name for each in plan.moves):
        moved = plan.after.cluster.instances[name]
        state = move_instance(state, moved, moved.nodes)
    return state.cluster


def _roles(prefix: str, nodes: tuple[str, ...]) -> Row:
    return {f"{prefix}primary": nodes[0], f"{prefix}secondary": nodes[1] if len(nodes) > 1 else None}
