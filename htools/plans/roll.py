"""The goal of `roll`: every chosen node is once without running primaries, in few waves, and the instances return."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec import Struct
from returns.curry import partial
from toolz import groupby

from htools.allocator.answer import Allocator
from htools.allocator.moves.n1 import exposure_of, exposure_unless_worse
from htools.allocator.moves.routes import MoveKind, steps_to
from htools.check.findings import exceeded_limits
from htools.kernel.limits import needs_of, room_checks
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import Cluster, home_group, instances_in
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Move
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from htools.model.status import bad_half, may_run, may_run_on, why_location_unknown
from htools.model.tags import TagIndex
from htools.model.values import replace
from htools.plans.evacuation import (
    Evacuation,
    evacuate,
    fit_in_sum,
    instances_on,
    least_choice_first,
    remaining,
    running_on,
    why_left,
)
from htools.plans.feasible import MIGRATIONS, kinds_open_to, move_to, taking
from htools.plans.plan import (
    Bounds,
    PartialPlan,
    Plan,
    PlannedWave,
    Undone,
    Watch,
    empty_plan,
    finished,
    unwatched,
    with_fixed,
    with_move,
)
from htools.plans.waves import replica_sets, wave_limits, waves_for


def _wave_options(options: Options) -> Options:
    """Relax the policy's ratios and N+1 for so short a time. Exclusion tags and promised disk space still hold."""
    kept = Rule("exclusion", _exclusion_tags), Rule("overcommit", _promised_disk)
    return replace(options, check_n1=False, ignore_soft_errors=True, rules=(*options.rules, *kept))


def _exclusion_tags(state: TagIndex, instance: Instance) -> Iterator[Restriction]:
    assert isinstance(state, State), "a plan's rules are given its state"
    columns = state.columns
    for tag in exclusion_tags(columns.layout, instance):
        others = (holder for holder in columns.holders.get(tag, ()) if holder.instance != instance.name)
        if nodes := frozenset(columns.layout.names[holder.position] for holder in others):
            yield Restriction(nodes, f"another instance there has the exclusion tag {tag}", ("primary",), binds=False)


def _promised_disk(state: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """Keep promised disk space: a new mirror may outlast the wave, and a forthcoming instance be created in it."""
    assert isinstance(state, State), "a plan's rules are given its state"
    if instance.template != "drbd":
        return
    columns, names = state.columns, state.columns.layout.names
    _, planned = needs_of(columns.rows, instance, "secondary", False)
    needs = [need for need in planned if need.resource.mirrored and need.resource.limit == "hard"]
    members = columns.layout.members[home_group(state.cluster, instance)]
    for check in room_checks(columns, "secondary", members, needs):
        short = frozenset(names[at] for at in members[check.broken].tolist())
        if nodes := short.difference(instance.nodes):
            yield Restriction(nodes, "too little of its disk space is free and not promised", binds=False)


def _evacuation_of(state: State, nodes: Sequence[str], staying: Container[str]) -> Evacuation:
    """Describe the evacuation of some of a group. No disk is copied and no bystander moves for a larger wave."""
    leaving = least_choice_first(running_on(state, nodes, staying))
    return Evacuation(frozenset(nodes), leaving, migrate_only=True, temporary=True, optional=len(nodes) > 1)


def _round_trip(
    start: PartialPlan, away: PartialPlan, nodes: Sequence[str], staying: Container[str], options: Options, watch: Watch
) -> tuple[PartialPlan, PartialPlan]:
    """Give `away` and its way home. Those that cannot return choose again, first and under `options`, to keep N+1."""
    home, groups = _way_home(start, away, frozenset(nodes), watch), {planned.move.group for planned in away.moves}
    ends = home.state.cluster.instances
    for_good = [vm for vm in running_on(start.state, nodes, staying) if ends[vm.name].nodes[0] != vm.nodes[0]]
    if not for_good or not _is_worse(home.state, start.state, groups):
        return away, home
    strict = empty_plan(start.state, replace(options, rules=start.options.rules), start.bounds)
    lasting = replace(_evacuation_of(start.state, nodes, staying), leaving=least_choice_first(for_good))
    again = replace(evacuate(lasting, strict, watch), options=start.options, exposure=start.exposure)
    for part in groupby(lambda name: start.state.cluster.nodes[name].group, nodes).values():
        evacuation = _evacuation_of(again.state, part, staying)
        if remaining(evacuation, again := evacuate(evacuation, again, watch)):
            return away, home
    better = _way_home(start, again, frozenset(nodes), watch)
    return (away, home) if _is_worse(better.state, home.state, groups) else (again, better)


def _way_home(start: PartialPlan, away: PartialPlan, nodes: Container[str], watch: Watch) -> PartialPlan:
    """Undo the moves of `away`. A new mirror is kept, which saves a second copy, unless it leaves anything worse."""

    def back(mirrors_too: bool) -> PartialPlan:
        return _retraced(away, nodes, mirrors_too, watch)

    home, groups = back(False), {planned.move.group for planned in away.moves if planned.kind == "ReplaceAndFailover"}
    return back(True) if groups and _is_worse(home.state, start.state, groups) else home


def _is_worse(after: State, before: State, groups: set[str]) -> bool:
    exposures = (exposure_unless_worse(after.columns, group, exposure_of(before.columns, group)) for group in groups)
    return bool(_excess(after) - _excess(before)) or None in exposures


def _excess(state: State) -> Counter[object]:
    found: Counter[object] = Counter()
    for violation in exceeded_limits(state.columns):
        found[violation.kind, violation.nodes] += int(violation.size) + 1
    return found


def _retraced(away: PartialPlan, emptied: Container[str], mirrors_too: bool, watch: Watch) -> PartialPlan:
    """Undo each move that can be undone, from the last to the first."""
    partial_plan = replace(away, moves=())
    for planned in reversed(away.moves):
        instance, old = partial_plan.state.cluster.instances[planned.move.instance.name], planned.move.instance.nodes
        ways: list[tuple[MoveKind, tuple[str, ...]]] = [("FailoverAndReplace", old)] * (
            planned.kind == "ReplaceAndFailover" and mirrors_too
        )
        ways.append(("FailoverToAny", old) if planned.kind == "FailoverToAny" else ("Failover", instance.nodes[::-1]))
        returned = partial(_returned, partial_plan, instance, emptied)
        if home := next(filter(None, (returned(kind, nodes) for kind, nodes in ways if nodes[0] == old[0])), None):
            watch(partial_plan := home)
    return partial_plan


def _returned(
    partial_plan: PartialPlan, instance: Instance, emptied: Container[str], kind: MoveKind, nodes: tuple[str, ...]
) -> PartialPlan | None:
    state, home = partial_plan.state, partial_plan.state.cluster.nodes[nodes[0]]
    # Most instances need only memory of an emptied node, and then the return needs no trial.
    if (
        kind in MIGRATIONS
        and home.name in emptied
        and home.usable
        and home.free_memory_mib >= instance.memory_mib
        and not any(resource.takes(instance, home.exclusive_storage) for resource in state.columns.rows.extras)
        and not state.columns.layout.scheme.migration
        and all(rule.nodes.isdisjoint(nodes) for rule in restrictions_on(partial_plan.options, state, instance))
    ):
        return with_move(
            partial_plan, Move(instance, home.group, nodes, steps_to((kind,), instance, nodes)), kind, "return"
        )
    move = move_to(partial_plan, instance, nodes)
    return taking(partial_plan, move, "return") if move else None


class Rolling(Struct, frozen=True):
    """Which nodes to roll, all of them up, and how."""

    nodes: tuple[str, ...]
    # By default, as many as leave more than half of the cluster up.
    max_nodes: int | None = None
    # Whether a running instance that cannot move is stopped for its node's wave. If not, the node is left out.
    stop_unmovable: bool = False


class Progress(Struct, frozen=True):
    """A roll in the making. `partial_plan` is the cluster between two waves, with no moves."""

    partial_plan: PartialPlan
    # As given, for the moves that outlast a wave.
    options: Options
    # The waves to come, as `waves_for` estimates them.
    upcoming: Sequence[Sequence[str]] = ()
    # The running instances that cannot leave their node even when it is the only one to go down.
    staying: Mapping[str, Undone] = {}
    # The nodes that have been tried alone.
    tried_alone: frozenset[str] = frozenset()
    waves: tuple[PlannedWave, ...] = ()


def roll_plan(allocator: Allocator, bounds: Bounds, rolling: Rolling, watch: Watch = unwatched) -> Plan:
    """Plan the waves. The plan's `undone` has each instance that cannot move, even if it is stopped for its wave."""
    state, options = allocator.state, allocator.options
    first = replace(empty_plan(state, _wave_options(options), bounds), is_scored=False)
    cluster, chosen = state.cluster, frozenset(rolling.nodes)
    running = instances_on(cluster, chosen, migrate_only=True)
    fixed = (
        instance
        for instance in running
        if not {"FailoverToAny", "Failover", "ReplaceAndFailover"}.intersection(kinds_open_to(first, instance))
    )
    progress = _with_stuck(Progress(first, options), {instance.name: _why_alone(first, instance) for instance in fixed})
    for node in rolling.nodes:
        if not fit_in_sum(
            state, _evacuation_of(state, [node], progress.staying), running_on(state, [node], progress.staying)
        ):
            progress = _with_stuck(progress, _stuck_alone(progress, node, watch))
    progress = _with_upcoming(rolling, progress, rolling.nodes)
    while progress.upcoming:
        progress = _next_wave(rolling, progress, watch)
    moves = tuple(move for wave in progress.waves for move in (*wave.out, *wave.back))
    blockers = _blockers(rolling, progress)
    rolled = {name for wave in progress.waves for name in wave.nodes}
    left_out = {name: blockers[name] for name in rolling.nodes if name not in rolled}
    undone = tuple(progress.staying.values())
    plan = finished(replace(first, options=options), progress.partial_plan, undone, success=not left_out)
    return replace(plan, moves=moves, waves=progress.waves, left_out=left_out)


def minority_of(cluster: Cluster) -> int:
    """The most nodes that can go down while more than half answer, which the master's daemons need to start."""
    return (len(cluster.nodes) - 1) // 2 - sum(node.dead for node in cluster.nodes.itervalues())


def runs_from_its_secondary(instance: Instance) -> bool:
    """Whether it may be running with a bad disk on its primary, so that it would die with the other node."""
    half = bad_half(instance)
    return may_run(instance) and half is not None and half[0] == instance.nodes[0]


def _why_alone(partial_plan: PartialPlan, instance: Instance) -> Undone:
    return why_left(_evacuation_of(partial_plan.state, instance.nodes[:1], ()), partial_plan, instance)


def _stuck_alone(progress: Progress, node: str, watch: Watch) -> dict[str, Undone]:
    """Find the instances that cannot leave `node` even when it is the only one to go down."""
    evacuation = _evacuation_of(progress.partial_plan.state, [node], progress.staying)
    away = evacuate(evacuation, progress.partial_plan, watch)
    return {instance.name: why_left(evacuation, away, instance) for instance in remaining(evacuation, away)}


def _with_stuck(progress: Progress, found: Mapping[str, Undone]) -> Progress:
    """Note instances that cannot leave. They stay even where moving them would make way for another."""
    partial_plan = with_fixed(progress.partial_plan, found)
    return replace(progress, partial_plan=partial_plan, staying={**progress.staying, **found})


def _blockers(rolling: Rolling, progress: Progress) -> dict[str, list[Instance]]:
    """Map each node that cannot go down to the instances that stay there and may not be stopped."""
    state, cluster = progress.partial_plan.state, progress.partial_plan.state.cluster
    staying = [cluster.instances[name] for name in progress.staying]
    together = (groupby(lambda vm: vm.nodes[0], replicas).values() for replicas in replica_sets(state, staying))
    crowded = {replica.name for by_node in together for here in by_node if len(here) > 1 for replica in here}
    blockers: dict[str, list[Instance]] = {}
    for instance in staying:
        # A shutdown goes to the primary, which is no use if the instance runs elsewhere or the node does not answer.
        if not rolling.stop_unmovable or instance.name in crowded or why_location_unknown(cluster, instance):
            for node in may_run_on(cluster, instance):
                blockers.setdefault(node, []).append(instance)
    for instance in filter(runs_from_its_secondary, instances_in(cluster)):
        blockers.setdefault(instance.nodes[1], []).append(instance)
    return blockers


def _with_upcoming(rolling: Rolling, progress: Progress, pending: Sequence[str]) -> Progress:
    state, wanted = progress.partial_plan.state, set(pending).difference(_blockers(rolling, progress))
    # The master is the last node of the last wave.
    is_master = {name: state.cluster.nodes[name].master for name in rolling.nodes if name in wanted}
    if not (nodes := sorted(is_master, key=is_master.__getitem__)):
        return replace(progress, upcoming=())
    max_nodes = rolling.max_nodes or max(1, minority_of(state.cluster))
    waves = waves_for(wave_limits(state, progress.partial_plan.options, nodes, progress.staying, max_nodes), nodes)
    return replace(progress, upcoming=sorted(waves, key=lambda wave: (is_master[wave[-1]], -len(wave), wave)))


def _next_wave(rolling: Rolling, progress: Progress, watch: Watch) -> Progress:
    """Plan the next wave, or else find more instances that cannot move. Each group puts off only its own nodes."""
    start, (estimated, *later), hosts = (
        progress.partial_plan,
        progress.upcoming,
        progress.partial_plan.state.cluster.nodes,
    )
    pending, away, put_off = [name for wave in progress.upcoming for name in wave], start, set[str]()
    by_group = groupby(lambda name: hosts[name].group, estimated).values()
    for part in sorted(by_group, key=lambda names: hosts[names[-1]].master):
        # The master waits for whatever another group has put off.
        wanted = [name for name in part if not (put_off and hosts[name].master)]
        for kept, tried, left in _shrinking_tries(away, wanted, progress.staying, watch):
            if not left:
                away, put_off = tried, put_off | set(part).difference(kept)
                break
            untried = {instance.nodes[0] for instance in left} - progress.tried_alone
            progress = replace(progress, tried_alone=progress.tried_alone | untried)
            # Earlier waves may have changed what a node can do alone.
            to_try = kept if len(kept) == 1 else sorted(untried)
            if found := {name: why for node in to_try for name, why in _stuck_alone(progress, node, watch).items()}:
                return _with_upcoming(rolling, _with_stuck(progress, found), pending)
    nodes = tuple(name for name in estimated if name not in put_off)
    away, home = _round_trip(start, away, nodes, progress.staying, progress.options, watch)
    copied = tuple(
        _why_alone(start, planned.move.instance) for planned in away.moves if planned.kind == "ReplaceAndFailover"
    )
    wave = PlannedWave(nodes, away.moves, tuple(running_on(away.state, nodes)), home.moves, copied, away.state)
    progress = replace(progress, partial_plan=replace(home, moves=()), upcoming=later, waves=(*progress.waves, wave))
    return _with_upcoming(rolling, progress, [name for name in pending if name not in nodes]) if put_off else progress


def _shrinking_tries(
    start: PartialPlan, nodes: Sequence[str], staying: Mapping[str, Undone], watch: Watch
) -> Iterator[tuple[Sequence[str], PartialPlan, list[Instance]]]:
    """Try fewer and fewer of `nodes`, down to none. Yield the nodes, their evacuation, and what it leaves there."""
    fewest = 1
    while True:
        evacuation = _evacuation_of(start.state, nodes, staying)
        away = evacuate(evacuation, start, watch)
        yield nodes, away, (left := remaining(evacuation, away))
        # Putting off twice as many each time keeps the tries few.
        nodes, fewest = _thinned(start.state, nodes, left, fewest) if len(nodes) > 1 else [], 2 * fewest


def _thinned(state: State, nodes: Sequence[str], left: Sequence[Instance], fewest: int) -> list[str]:
    """Drop enough nodes to hold what is `left`: the master, if it is there, and those with the most left."""
    unplaced: Counter[str] = Counter()
    for instance in left:
        unplaced[instance.nodes[0]] += instance.memory_mib + 1
    kept, lacking = sorted(nodes, key=lambda name: (state.cluster.nodes[name].master, unplaced[name])), unplaced.total()
    while len(kept) > 1 and (lacking > 0 or len(nodes) - len(kept) < fewest):
        node = state.cluster.nodes[kept.pop()]
        lacking -= node.total_memory_mib * (not node.master or node.name in unplaced)
    return [name for name in nodes if name in kept]
