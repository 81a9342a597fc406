"""The one report: a plan in words and numbers. The table, the script, the JSON and the page all show this."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct
from toolz import groupby, unique

from htools.allocator.answer import Allocator
from htools.allocator.moves.n1 import n1_cost
from htools.allocator.report.outages import warnings_about
from htools.allocator.report.phrases import condition, counted, loss_clause, rounded_size
from htools.backend import ClearCheck, Commands, Operation, Wave, operations
from htools.check.findings import Inspection, findings_in, is_within
from htools.check.report import finding_text
from htools.kernel.figures import gauge_of
from htools.kernel.state import State, rebuilt
from htools.model.cluster import Cluster, home_group, in_order
from htools.model.names import listing
from htools.model.status import may_run
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans.plan import Bounds, Obstacle, Plan, Undone, Watch, group_score, unwatched
from htools.plans.report.reasons import CANNOT_FINISH, CANNOT_MOVE, group_advice, purpose_text, undone_text
from htools.rules.volume_groups import hidden_disk_warnings

# The problems that are named beside one cause.
MAX_NAMED = 10


class PlanContext(Struct, frozen=True):
    """What every goal is given."""

    allocator: Allocator
    commands: Commands
    bounds: Bounds = Bounds()
    # As for `findings_in`.
    inspections: Sequence[Inspection] = ()
    watch: Watch = unwatched


class MoveReport(Struct, frozen=True):
    """One move. Nodes come primary first. `score` is its group's afterwards, and `gain` is how much that fell."""

    instance: str
    group: str
    old_nodes: tuple[str, ...]
    new_nodes: tuple[str, ...]
    reason: str
    steps: tuple[Operation, ...]
    commands: tuple[str, ...]
    traffic_mib: int
    score: float
    gain: float


class UndoneReport(Struct, frozen=True):
    obstacle: Obstacle
    # What is left wrong, if this is about one violation; else empty.
    problem: str
    why: str
    # Empty if there is nothing to do about it.
    next_step: str
    # The same as `why`, but worded alike for all that stay for one reason. Empty is the same as `why`.
    cause: str = ""
    instances: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The whole of it, without the last full stop."""
        cause = f"{self.problem}. Cause: {self.why}" if self.problem else self.why
        return f"{cause}. Next: {self.next_step}" if self.next_step else cause


class ViolationReport(Struct, frozen=True):
    kind: str
    nodes: tuple[str, ...]
    instances: tuple[str, ...]
    text: str


class ResourceUse(Struct, frozen=True):
    total: int
    free: int


class NodeUse(Struct, frozen=True, omit_defaults=True):
    """A node's figures. Memory counts stopped instances too, and `reserve_mib` is what DRBD failovers may need."""

    primaries: int
    memory_mib: int
    free_memory_mib: int
    reserve_mib: int
    disk_mib: int
    free_disk_mib: int
    # Those that are not built in, by the name of their column.
    resources: dict[str, ResourceUse] = {}


class GroupsReport(Struct, frozen=True):
    """The groups that a plan covers, before or after it. `score` is the sum of theirs."""

    score: float
    group_scores: dict[str, float]
    violations: tuple[ViolationReport, ...]
    nodes: dict[str, NodeUse]


class NodeLabel(Struct, frozen=True):
    group: str
    state: str


class PlanReport(Struct, frozen=True, kw_only=True):
    success: bool
    # One sentence, without its full stop.
    headline: str
    commands: tuple[str, ...]
    moves: tuple[MoveReport, ...]
    traffic_mib: int
    undone: tuple[UndoneReport, ...]
    warnings: tuple[str, ...]
    # For make-room: the nodes that the allocator then gives each new instance, or its reason to refuse.
    placements: dict[str, tuple[str, ...]] = {}
    refusal: str | None = None
    nodes: dict[str, NodeLabel]
    before: GroupsReport
    after: GroupsReport
    # For an evacuation or a roll: why each instance that has to leave cannot.
    stuck: dict[str, str]
    # For an evacuation: what holds of its nodes if it succeeds.
    clear: ClearCheck | None = None
    # For a consolidation: the nodes that end up empty, and how many at most any plan could free.
    freed: tuple[str, ...] = ()
    bound: int = 0
    # What is left to the operator afterwards: a sentence without its end, and the commands, which are never sent.
    closing: str = ""
    next_steps: tuple[str, ...] = ()
    # For a roll: the waves, the same `moves` by wave, the nodes that are in none, and the master if it is in one.
    waves: tuple[Wave, ...] = ()
    wave_moves: tuple[tuple[MoveReport, ...], ...] = ()
    left_out: tuple[str, ...] = ()
    master: str | None = None
    # An inventory's plan has no commands, and its page says what was `assumed` of the lists.
    is_inventory: bool = False
    assumed: tuple[str, ...] = ()


def plan_report(context: PlanContext, plan: Plan) -> PlanReport:
    """Report on a plan. The headline gives only its extent: each goal has a better one."""
    groups = tuple(unique((*plan.groups, *(planned.move.group for planned in plan.moves))))
    before = _groups_report(context, plan.before, groups)
    after = _groups_report(context, plan.after, groups) if plan.moves else before
    moves, cluster = tuple(_moves_of(context.commands, plan, before)), plan.before.cluster
    undone = _undone_reports(plan)
    return PlanReport(
        success=plan.success,
        is_inventory=cluster.is_inventory,
        assumed=cluster.assumed,
        headline=extent_of(moves),
        commands=tuple(command for move in moves for command in move.commands),
        moves=moves,
        traffic_mib=plan.traffic_mib,
        undone=undone,
        warnings=tuple(unique((*warnings_of_moves(plan), *n1_warnings(plan), *hidden_disk_warnings(cluster)))),
        nodes={name: NodeLabel(cluster.nodes[name].group, condition(cluster.nodes[name])) for name in before.nodes},
        before=before,
        after=after,
        stuck={
            left.stuck.instance.name: told.why
            for left, told in zip(plan.undone, undone, strict=True)
            if left.stuck and not left.violation
        },
    )


def _undone_reports(plan: Plan) -> tuple[UndoneReport, ...]:
    """Word what is left. Instances that the same limits hold back share a cause, with the figures of the smallest."""
    reports = {}
    for alike in groupby(lambda at: _cause_of(plan.undone[at]), range(len(plan.undone))).values():
        texts = {at: undone_text(plan, plan.undone[at]) for at in alike}
        first = min(alike, key=lambda at: stuck.instance.memory_mib if (stuck := plan.undone[at].stuck) else 0)
        example, advice = plan.undone[first], group_advice(plan, plan.undone[first])
        for at, (problem, why, next_step) in texts.items():
            left, cause = plan.undone[at], why
            if example.stuck and len({why for _, why, _ in texts.values()}) > 1:
                cause = (
                    "for example, " if example.violation else f"for {example.stuck.instance.name}, as an example, "
                ) + texts[first][1]
            names = left.violation.instances if left.violation else (left.stuck.instance.name,) if left.stuck else ()
            next_step = "; or ".join(filter(None, (advice, next_step)))
            reports[at] = UndoneReport(left.obstacle, problem, why, next_step, cause, names)
    return tuple(reports[at] for at in sorted(reports))


def _cause_of(undone: Undone) -> Hashable:
    if not (stuck := undone.stuck):
        return undone.obstacle, undone.group
    if undone.obstacle != "stuck" or stuck.cause == "mirror":
        return undone.obstacle, stuck.instance.name
    limits = frozenset(stats.nearest.rule for stats in stuck.fail_stats)
    rules = frozenset(rule.reason if isinstance(rule.reason, str) else rule.reason.tag for rule in stuck.closed)
    return undone.group, stuck.cause, limits, rules, undone.violation is None


def causes_of(undone: Sequence[UndoneReport]) -> list[tuple[list[str], UndoneReport]]:
    """Join the entries that have one cause and one next step. Give the lines of their problems, and the whole."""

    def joined(alike: Sequence[UndoneReport]) -> tuple[list[str], UndoneReport]:
        first, names = alike[0], tuple(unique(name for left in alike for name in left.instances))
        problems = [left.problem for left in alike if left.problem]
        if len(problems) < 2:
            return problems, first
        if all(problem.endswith((CANNOT_MOVE, CANNOT_FINISH)) for problem in problems):
            problems = [f"{listing(names, MAX_NAMED)} cannot leave"]
        elif len(problems) > MAX_NAMED:
            problems[MAX_NAMED:] = [f"and {len(problems) - MAX_NAMED} more"]
        return problems, replace(first, problem="; ".join(problems), why=first.cause or first.why, instances=names)

    causes = groupby(lambda left: (left.cause or left.why, left.next_step, bool(left.problem)), undone)
    return [joined(alike) for alike in causes.values()]


def by_cause(undone: Sequence[UndoneReport]) -> tuple[UndoneReport, ...]:
    return tuple(whole for _, whole in causes_of(undone))


def warnings_of_moves(plan: Plan) -> Iterator[str]:
    cluster, regrouped = plan.before.cluster, dict[str, list[str]]()
    for planned in plan.moves:
        move, name = planned.move, planned.move.instance.name
        yield from warnings_about(cluster, move)
        if planned.kind == "Move" and may_run(move.instance):
            disks = rounded_size(move.instance.disk_mib)
            yield f"{name} will stop while its {disks} of disks are copied to {move.nodes[0]}"
        source, target = cluster.groups[home_group(cluster, move.instance)], cluster.groups[move.group]
        # Only a live cluster says which networks an existing instance uses.
        if source != target and cluster.networks is None:
            lacking = [network for network in source.networks if network not in target.networks]
            lacks = f", which lacks network {listing(lacking)} of group {source.name}" if lacking else ""
            regrouped.setdefault(f"group {target.name}{lacks}", []).append(name)
    for destination, names in regrouped.items():
        change, their = ("changes", "its") if len(names) == 1 else ("change", "their")
        yield (
            f"{listing(names)} {change} to {destination}; a file need not name an instance's networks, "
            f"so check {their} NICs, or plan with -L"
        )


def extent_of(moves: Sequence[MoveReport]) -> str:
    """Word the size of a plan, as in "3 moves and 24 GiB of traffic"."""
    traffic = rounded_size(sum(move.traffic_mib for move in moves))
    return f"{counted(len(moves), 'move')} and {traffic} of traffic" if moves else "no moves"


def _groups_report(context: PlanContext, state: State, groups: Sequence[str]) -> GroupsReport:
    findings = findings_in(replace(context.allocator, state=state), context.inspections)
    scores = {group: group_score(state, group) for group in groups}
    # What --min-disk keeps is free.
    kept = [node for node in state.cluster.nodes.itervalues() if node.kept_disk_mib]
    unkept = state.cluster.nodes.update({node.name: replace(node, kept_disk_mib=0) for node in kept})
    shown = rebuilt(state, replace(state.cluster, nodes=unkept)) if kept else state
    return GroupsReport(
        score=sum(scores.values()),
        group_scores=scores,
        violations=tuple(
            _violation_report(state.cluster, found) for found in findings if is_within(state, groups, found)
        ),
        nodes={node.name: _use_of(shown, node.name) for node in in_order(state.cluster.nodes) if node.group in scores},
    )


def _violation_report(cluster: Cluster, violation: Violation) -> ViolationReport:
    return ViolationReport(violation.kind, violation.nodes, violation.instances, finding_text(cluster, violation))


def _use_of(state: State, node: str) -> NodeUse:
    gauge, hosted = gauge_of(state.columns, [node]), state.columns.primaries[state.columns.layout.position[node]]
    # A node that is down reports nothing, and what its instances give back is no measure of it.
    reports = bool(state.cluster.nodes[node].total_memory_mib)
    uses = {
        column: ResourceUse(int(total) * reports, int(gauge.free[column]) * reports)
        for column, total in gauge.capacity.items()
        if column != "vcpus"
    }
    memory, disk = uses.pop("memory_mib"), uses.pop("disk_mib")
    return NodeUse(len(hosted), memory.total, memory.free, gauge.reserve_mib * reports, disk.total, disk.free, uses)


def _moves_of(commands: Commands, plan: Plan, before: GroupsReport) -> Iterator[MoveReport]:
    cluster, scores = plan.before.cluster, dict(before.group_scores)
    for planned in plan.moves:
        move, instance = planned.move, planned.move.instance
        steps = tuple(operations(cluster, instance, move.steps))
        yield MoveReport(
            instance=instance.name,
            group=move.group,
            old_nodes=instance.nodes,
            new_nodes=move.nodes,
            reason=purpose_text(cluster, planned),
            steps=steps,
            commands=() if cluster.is_inventory else tuple(map(commands.line, steps)),
            traffic_mib=move.traffic_mib,
            score=planned.score,
            gain=scores.get(move.group, planned.score) - planned.score,
        )
        scores[move.group] = planned.score
        # A reason speaks of the cluster as it is when the move's turn comes.
        cluster = replace(cluster, instances=cluster.instances.set(instance.name, replace(instance, nodes=move.nodes)))


def n1_warnings(plan: Plan) -> Iterator[str]:
    """Say what N+1 the moves cost, which only a move off a node that is down or being emptied may."""
    groups = sorted({planned.move.group for planned in plan.moves}) if plan.options.check_n1 else []
    cost, cluster = n1_cost(plan.before.columns, plan.after.columns, groups), plan.after.cluster
    for loss in cost.failures:
        yield f"the plan makes one more node failure unsurvivable: {loss_clause(cluster, loss.node, loss.instance)}"
    for loss in cost.stranded:
        clause = loss_clause(cluster, loss.node, loss.instance)
        yield f"the plan strands one more instance, on a node whose failure is unsurvivable already: {clause}"
