"""A rolling reboot: every chosen node is once without running primaries, in few waves."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.values import replace
from htools.plans.emptying import evenly, tightly
from htools.plans.lawful import kinds_open_to
from htools.plans.plan import Bounds, MovePlan, PlannedMove, Undone
from htools.plans.roll_trip import fit_in_sum, still_running_on, way_home, way_out, why_staying
from htools.plans.roll_waves import crowding_of, waves_for
from htools.plans.search import Draft, Watch, first_draft


class Rolling(Struct, frozen=True):
    """What is asked. The `nodes` are up."""

    nodes: tuple[str, ...]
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
    left_out: tuple[str, ...]


class Progress(Struct, frozen=True):
    """`draft` is the cluster between two waves, with no moves."""

    draft: Draft
    # The waves to come, as arithmetic would have them.
    sketch: Sequence[Sequence[str]] = ()
    # The running instances that cannot leave their node even when it is the only one to go down.
    staying: Mapping[str, Undone] = {}
    # The nodes that have been tried alone.
    rehearsed: frozenset[str] = frozenset()
    waves: tuple[PlannedWave, ...] = ()


def plan_roll(state: State, options: Options, bounds: Bounds, rolling: Rolling, watch: Watch = iter) -> RollPlan:
    # For the short time of a wave only the hard limits and the rules bind.
    first = first_draft(state, replace(options, check_n1=False, ignore_soft_errors=True), bounds)
    fixed = (each for each in still_running_on(first, rolling.nodes, ()) if not kinds_open_to(first, each))
    progress = _knowing(Progress(first), {each.name: why_staying(first, each) for each in fixed})
    for node in rolling.nodes:
        if not fit_in_sum(state, node, still_running_on(first, [node], progress.staying)):
            away = way_out(progress.draft, [node], progress.staying, tightly, watch)
            left = still_running_on(away, [node], progress.staying)
            progress = _knowing(progress, {each.name: why_staying(away, each) for each in left})
    progress = _sketched(rolling, progress, rolling.nodes)
    while progress.sketch:
        progress = _advanced(rolling, progress, watch)
    waves, rolled = progress.waves, {name for wave in progress.waves for name in wave.nodes}
    moves = tuple(each for wave in waves for each in (*wave.out, *wave.back))
    left_out, undone = tuple(name for name in rolling.nodes if name not in rolled), tuple(progress.staying.values())
    plan = MovePlan(state, progress.draft.state, options, first.groups, moves, undone, success=not left_out)
    return RollPlan(plan, waves, left_out)


def _knowing(progress: Progress, found: Mapping[str, Undone]) -> Progress:
    """These stay even where moving them would make way for another."""
    draft = progress.draft
    bounds = replace(draft.bounds, fixed=draft.bounds.fixed.union(found))
    return replace(progress, draft=replace(draft, bounds=bounds), staying={**progress.staying, **found})


def _sketched(rolling: Rolling, progress: Progress, pending: Sequence[str]) -> Progress:
    state = progress.draft.state
    blocked = {state.cluster.instances[name].nodes[0] for name in progress.staying if not rolling.stop_unmovable}
    wanted = set(pending) - blocked
    # The master is the last node of the last wave.
    is_master = {name: state.cluster.nodes[name].master for name in rolling.nodes if name in wanted}
    if not (nodes := sorted(is_master, key=is_master.__getitem__)):
        return replace(progress, sketch=())
    waves = waves_for(crowding_of(state, progress.draft.options, nodes, progress.staying, rolling.most_nodes), nodes)
    return replace(progress, sketch=sorted(waves, key=lambda wave: (is_master[wave[-1]], -len(wave), wave)))


def _advanced(rolling: Rolling, progress: Progress, watch: Watch) -> Progress:
    """One wave further; or wiser, by more instances that cannot move."""
    start, staying, (nodes, *later) = progress.draft, progress.staying, progress.sketch
    pending, fewest = [name for wave in progress.sketch for name in wave], 1
    while True:
        away, left = _best_way_out(start, nodes, staying, watch)
        if not left:
            break
        untried = {each.nodes[0] for each in left} - progress.rehearsed
        progress = replace(progress, rehearsed=progress.rehearsed | untried)
        alone = (_best_way_out(start, [node], staying, watch) for node in sorted(untried))
        tries = [(away, left)] if len(nodes) == 1 else alone
        if found := {each.name: why_staying(draft, each) for draft, stuck in tries for each in stuck}:
            return _sketched(rolling, _knowing(progress, found), pending)
        # Putting off twice as many each time keeps the tries few.
        nodes, fewest = _thinned(start.state, nodes, left, fewest), 2 * fewest
    home = way_home(start, away, frozenset(nodes), watch)
    copied = tuple(why_staying(start, each.move.instance) for each in away.moves if each.kind == "rf")
    stopped = tuple(still_running_on(away, nodes, ()))
    wave = PlannedWave(tuple(nodes), away.moves, stopped, home.moves, copied, away.state)
    progress = replace(progress, draft=replace(home, moves=()), sketch=later, waves=(*progress.waves, wave))
    rest = [name for name in pending if name not in nodes]
    return progress if len(rest) == sum(map(len, later)) else _sketched(rolling, progress, rest)


def _best_way_out(
    start: Draft, nodes: Sequence[str], staying: Mapping[str, Undone], watch: Watch
) -> tuple[Draft, list[Instance]]:
    """With those that it leaves running there. The load is spread, unless only packing makes room for all."""
    tried = []
    for preference in (evenly, tightly):
        away = way_out(start, nodes, staying, preference, watch)
        tried.append((away, left := still_running_on(away, nodes, staying)))
        if all(each.template == "drbd" for each in left):
            break
    return min(tried, key=lambda each: len(each[1]))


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
