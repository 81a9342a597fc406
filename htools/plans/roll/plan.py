"""A rolling reboot: every chosen node is once without running primaries, in few waves."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from toolz import groupby

from htools.kernel.state import State
from htools.model.cluster import Cluster, instances_in
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.status import bad_half, may_run, may_run_on, why_location_unknown
from htools.model.values import replace
from htools.plans.evacuation import evacuate, fit_in_sum, is_in_the_way, remaining, why_left
from htools.plans.feasible import kinds_open_to
from htools.plans.plan import Bounds, MovePlan, PlannedMove, Undone
from htools.plans.roll.trip import during_a_wave, round_trip, running_on, way_out
from htools.plans.roll.waves import crowding_of, replica_sets, waves_for
from htools.plans.search import PartialPlan, Watch, empty_plan


class Rolling(Struct, frozen=True):
    """What is asked. The `nodes` are up."""

    nodes: tuple[str, ...]
    # By default, as many as leave more than half of the cluster up.
    most_nodes: int | None = None
    # Whether a running instance that cannot move is stopped for its node's wave. If not, the node is left out.
    stop_unmovable: bool = False


class PlannedWave(Struct, frozen=True):
    nodes: tuple[str, ...]
    out: tuple[PlannedMove, ...]
    stopped: tuple[Instance, ...]
    back: tuple[PlannedMove, ...]
    # For each instance whose disks are copied, what kept it from its secondary.
    copied: tuple[Undone, ...]
    # While its nodes are down.
    meanwhile: State


class RollPlan(Struct, frozen=True):
    # All the moves in order. `undone` has each instance that cannot move, even if it is stopped.
    plan: MovePlan
    waves: tuple[PlannedWave, ...]
    # Each node that is in no wave, with the instances that keep it up.
    left_out: Mapping[str, Sequence[Instance]]


class Progress(Struct, frozen=True):
    """`partial_plan` is the cluster between two waves, with no moves."""

    partial_plan: PartialPlan
    # As given, for the moves that outlast a wave.
    options: Options
    # The waves to come, as arithmetic would have them.
    sketch: Sequence[Sequence[str]] = ()
    # The running instances that cannot leave their node even when it is the only one to go down.
    staying: Mapping[str, Undone] = {}
    # The nodes that have been tried alone.
    rehearsed: frozenset[str] = frozenset()
    waves: tuple[PlannedWave, ...] = ()


def plan_roll(state: State, options: Options, bounds: Bounds, rolling: Rolling, watch: Watch = iter) -> RollPlan:
    first, cluster, chosen = empty_plan(state, during_a_wave(options), bounds), state.cluster, frozenset(rolling.nodes)
    running = (instance for instance in instances_in(cluster) if is_in_the_way(cluster, chosen, True, instance))
    fixed = (
        instance
        for instance in running
        if not {"FailoverToAny", "Failover", "ReplaceAndFailover"}.intersection(kinds_open_to(first, instance))
    )
    progress = _knowing(Progress(first, options), {instance.name: _why_alone(first, instance) for instance in fixed})
    for node in rolling.nodes:
        if not fit_in_sum(state, way_out(state, [node], progress.staying), running_on(state, [node], progress.staying)):
            progress = _knowing(progress, _stuck_alone(progress, node, watch))
    progress = _sketched(rolling, progress, rolling.nodes)
    while progress.sketch:
        progress = _advanced(rolling, progress, watch)
    moves = tuple(move for wave in progress.waves for move in (*wave.out, *wave.back))
    blockers = _blockers(rolling, progress)
    rolled = {name for wave in progress.waves for name in wave.nodes}
    left_out = {name: blockers[name] for name in rolling.nodes if name not in rolled}
    undone = tuple(progress.staying.values())
    plan = MovePlan(state, progress.partial_plan.state, options, first.groups, moves, undone, success=not left_out)
    return RollPlan(plan, progress.waves, left_out)


def minority_of(cluster: Cluster) -> int:
    """The most nodes that can go down while more than half answer, which the master's daemons need to start."""
    return (len(cluster.nodes) - 1) // 2 - sum(node.dead for node in cluster.nodes.itervalues())


def runs_from_its_secondary(instance: Instance) -> bool:
    """Whether it may be running with a bad disk on its primary, so that it would die with the other node."""
    half = bad_half(instance)
    return may_run(instance) and half is not None and half[0] == instance.nodes[0]


def _why_alone(partial_plan: PartialPlan, instance: Instance) -> Undone:
    return why_left(way_out(partial_plan.state, instance.nodes[:1], ()), partial_plan, instance)


def _stuck_alone(progress: Progress, node: str, watch: Watch) -> dict[str, Undone]:
    """The instances that cannot leave `node` even when it is the only one to go down."""
    evacuation = way_out(progress.partial_plan.state, [node], progress.staying)
    away = evacuate(evacuation, progress.partial_plan, watch)
    return {instance.name: why_left(evacuation, away, instance) for instance in remaining(evacuation, away)}


def _knowing(progress: Progress, found: Mapping[str, Undone]) -> Progress:
    """These stay even where moving them would make way for another."""
    partial_plan = progress.partial_plan
    bounds = replace(partial_plan.bounds, fixed=partial_plan.bounds.fixed.union(found))
    return replace(progress, partial_plan=replace(partial_plan, bounds=bounds), staying={**progress.staying, **found})


def _blockers(rolling: Rolling, progress: Progress) -> dict[str, list[Instance]]:
    """For each node that cannot go down, the instances that stay there and may not be stopped."""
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


def _sketched(rolling: Rolling, progress: Progress, pending: Sequence[str]) -> Progress:
    state, wanted = progress.partial_plan.state, set(pending).difference(_blockers(rolling, progress))
    # The master is the last node of the last wave.
    is_master = {name: state.cluster.nodes[name].master for name in rolling.nodes if name in wanted}
    if not (nodes := sorted(is_master, key=is_master.__getitem__)):
        return replace(progress, sketch=())
    most_nodes = rolling.most_nodes or max(1, minority_of(state.cluster))
    waves = waves_for(crowding_of(state, progress.partial_plan.options, nodes, progress.staying, most_nodes), nodes)
    return replace(progress, sketch=sorted(waves, key=lambda wave: (is_master[wave[-1]], -len(wave), wave)))


def _advanced(rolling: Rolling, progress: Progress, watch: Watch) -> Progress:
    """One wave further; or wiser, by more instances that cannot move. Each group puts off only its own nodes."""
    start, (sketched, *later), hosts = progress.partial_plan, progress.sketch, progress.partial_plan.state.cluster.nodes
    pending, away, put_off = [name for wave in progress.sketch for name in wave], start, set[str]()
    by_group = groupby(lambda name: hosts[name].group, sketched).values()
    for part in sorted(by_group, key=lambda names: hosts[names[-1]].master):
        # The master waits for whatever another group has put off.
        wanted = [name for name in part if not (put_off and hosts[name].master)]
        for kept, tried, left in _ever_fewer(away, wanted, progress.staying, watch):
            if not left:
                away, put_off = tried, put_off | set(part).difference(kept)
                break
            untried = {instance.nodes[0] for instance in left} - progress.rehearsed
            progress = replace(progress, rehearsed=progress.rehearsed | untried)
            # Earlier waves may have changed what a node can do alone.
            suspects = kept if len(kept) == 1 else sorted(untried)
            if found := {name: why for node in suspects for name, why in _stuck_alone(progress, node, watch).items()}:
                return _sketched(rolling, _knowing(progress, found), pending)
    nodes = tuple(name for name in sketched if name not in put_off)
    away, home = round_trip(start, away, nodes, progress.staying, progress.options, watch)
    copied = tuple(
        _why_alone(start, planned.move.instance) for planned in away.moves if planned.kind == "ReplaceAndFailover"
    )
    wave = PlannedWave(nodes, away.moves, tuple(running_on(away.state, nodes)), home.moves, copied, away.state)
    progress = replace(progress, partial_plan=replace(home, moves=()), sketch=later, waves=(*progress.waves, wave))
    return _sketched(rolling, progress, [name for name in pending if name not in nodes]) if put_off else progress


def _ever_fewer(
    start: PartialPlan, nodes: Sequence[str], staying: Mapping[str, Undone], watch: Watch
) -> Iterator[tuple[Sequence[str], PartialPlan, list[Instance]]]:
    """Tries with fewer and fewer of `nodes`, down to none: the nodes, their evacuation, and what it leaves there."""
    fewest = 1
    while True:
        evacuation = way_out(start.state, nodes, staying)
        away = evacuate(evacuation, start, watch)
        yield nodes, away, (left := remaining(evacuation, away))
        # Putting off twice as many each time keeps the tries few.
        nodes, fewest = _thinned(start.state, nodes, left, fewest) if len(nodes) > 1 else [], 2 * fewest


def _thinned(state: State, nodes: Sequence[str], left: Sequence[Instance], fewest: int) -> list[str]:
    """Without enough nodes to hold what is `left`: the master, if it is there, and those with the most left."""
    unplaced: Counter[str] = Counter()
    for instance in left:
        unplaced[instance.nodes[0]] += instance.memory_mib + 1
    kept, lacking = sorted(nodes, key=lambda name: (state.cluster.nodes[name].master, unplaced[name])), unplaced.total()
    while len(kept) > 1 and (lacking > 0 or len(nodes) - len(kept) < fewest):
        node = state.cluster.nodes[kept.pop()]
        lacking -= node.total_memory_mib * (not node.master or node.name in unplaced)
    return [name for name in nodes if name in kept]
