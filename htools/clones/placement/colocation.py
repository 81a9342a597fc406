"""Apply colocations to node scores: a dependent follows its primary, and a primary weighs its dependents' scores."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import filterfalse, groupby

from msgspec import Struct
from toolz import concat, keyfilter

from htools.clones.placement.state import Assignment, PlacementState, with_locations
from htools.clones.scenario import (
    Clone,
    Colocation,
    Group,
    Instance,
    Primitive,
    Resource,
    Role,
    primitives,
    representative,
)
from htools.clones.scores import (
    INFINITY,
    NodeScores,
    add,
    add_on,
    clamp,
    confine,
    has_usable,
    is_mandatory,
    weaken,
    weigh,
)
from htools.clones.working_set import WorkingSet
from htools.model.values import replace

# Marks a node that a nonnegative merge would have forbidden. It is forbidden until the merge ends, and then scores 1.
_KEPT_USABLE = -100 * INFINITY


class MergeMode(Struct, frozen=True):
    """How `add_colocated_scores` merges."""

    # A nonnegative merge forbids no node that was allowed.
    nonnegative: bool = False
    # A binding merge stands even if it leaves no usable node.
    binding: bool = False
    # The resources that it has come through, and will not enter again.
    path: frozenset[str] = frozenset()
    factor: float = 1.0
    # It goes on through each resource's primaries, in place of its dependents.
    towards_primaries: bool = False


def add_colocated_scores(
    state: PlacementState, table: NodeScores, source_name: str, colocation: Colocation, mode: MergeMode
) -> NodeScores:
    """Add the scores of one end of a colocation to the table, and then, ever more weakly, those of its dependents."""
    source = representative(state.cluster.resources[source_name])
    if source.name in mode.path:
        return table
    factor = weaken(mode.factor, colocation.score)
    merged = _add_weighed(state, table, source, colocation, factor, mode.nonnegative)
    if has_usable(merged, state.cluster.available):
        onward = replace(mode, binding=False, path=mode.path | {source.name}, factor=factor)
        for further in (state.cluster.primaries if mode.towards_primaries else state.cluster.dependents)[source.name]:
            other = further.primary if mode.towards_primaries else further.dependent
            merged = add_colocated_scores(state, merged, other, further, onward)
    elif not mode.binding:
        return table
    return (
        {node: 1 if score == _KEPT_USABLE else score for node, score in merged.items()} if mode.nonnegative else merged
    )


def _add_weighed(
    state: PlacementState, table: NodeScores, source: Resource, colocation: Colocation, factor: float, nonnegative: bool
) -> NodeScores:
    theirs = _offered(state, source, colocation)
    scores = {node: theirs.get(node, -INFINITY) if node in state.cluster.available else -INFINITY for node in table}
    if colocation.node_attribute:
        reachable = keyfilter(state.cluster.available.__contains__, theirs)
        scores = {
            node: max(reachable.get(other, -INFINITY) for other in state.cluster.alike(node, colocation))
            for node in table
        }
    deltas = weigh(factor, set(scores.values()))
    if factor < 0 and min(deltas, default=0) < 0:
        # A node that the dependent avoids attracts the primary only if that frees the one node that the dependent has.
        has_one_node = sum(score >= 0 for score in state.tables[colocation.dependent].values()) == 1
        stickiness = state.cluster.resources[colocation.primary].stickiness
        deltas = {
            score: delta if score >= 0 or (has_one_node and stickiness < -score) else 0
            for score, delta in deltas.items()
        }
    combine = _add_nonnegative if nonnegative else add
    return {node: combine(score, delta) if (delta := deltas[scores[node]]) else score for node, score in table.items()}


def _offered(state: PlacementState, source: Resource, colocation: Colocation) -> NodeScores:
    """The scores that a resource brings to a colocation.

    A later member of a group has none of the group's scores, but brings them to a colocation of its own.
    """
    table, group = state.tables[source.name], state.cluster.parents.get(source.name)
    if not isinstance(group, Group) or source is group.members[0]:
        return table
    is_own = colocation.dependent == source.name and colocation.id != group.resource
    return with_locations(table, state.cluster.locations[group.name]) if is_own else table


def _add_nonnegative(score: int, delta: int) -> int:
    if score == _KEPT_USABLE:
        return score
    total = add(score, delta)
    if total >= 0 or score < 0:
        return total
    return _KEPT_USABLE if score else 0


def follow(state: PlacementState, dependent: Primitive, table: NodeScores, colocation: Colocation) -> NodeScores:
    """The dependent's table once the colocation is applied."""
    primary = state.cluster.resources[colocation.primary]
    if not state.is_assigned(primary):
        return table
    if isinstance(primary, Clone):
        after = _follow_clone(state, dependent, table, primary, colocation)
    else:
        after = _follow_instances(state, dependent, table, followed(state, primary, colocation.score), colocation)
    may_yield = colocation.dependent_role == "Promoted" or -INFINITY < colocation.score < 0
    return table if may_yield and not has_usable(after, state.cluster.available) else after


def followed(state: PlacementState, primary: Instance, score: int) -> Sequence[Assignment]:
    """The assignments that a dependent follows. A mandatory one needs the whole of a group, and so its last member."""
    parts = primitives(primary)
    if isinstance(primary, Group) and not primary.colocated:
        parts = parts if score < INFINITY else ()
    else:
        parts = (parts[-1 if score >= INFINITY else 0],)
    return [state.assignments[part.name] for part in parts]


def hosts(state: PlacementState, clone: Clone, role: Role | None = None) -> dict[str, Instance]:
    """For each node, the first instance that will run there, in this role if one is given."""
    followable = reversed(state.followable[clone.name])
    return {
        assigned.node: instance
        for instance, assigned in followable
        if assigned and assigned.node and role in (None, assigned.role)
    }


def _follow_instances(
    state: PlacementState,
    dependent: Primitive,
    table: NodeScores,
    assignments: Iterable[Assignment],
    colocation: Colocation,
) -> NodeScores:
    if colocation.dependent_role not in (None, dependent.max_role) or colocation.dependent_role == "Promoted":
        return table
    alike, role = state.cluster.domains[colocation.node_attribute], colocation.primary_role
    places = [
        alike[assigned.node] if assigned.node else ()
        for assigned in assignments
        if role is None or assigned.role == role
    ]
    if colocation.score >= INFINITY:
        return reduce(confine, places, table)
    if colocation.score <= -INFINITY:
        return add_on(table, dict.fromkeys(concat(places), -INFINITY))
    return _add_finite(state.cluster, table, places, colocation.score)


def _add_finite(cluster: WorkingSet, table: NodeScores, places: Sequence[Sequence[str]], score: int) -> NodeScores:
    """Add a finite score on each place in turn. A step that would leave no usable node is skipped."""
    for is_running, run in groupby(places, key=bool):
        if is_running:
            table = _add_while_usable(cluster, table, run, score)
        elif score > 0:
            table = _subtract_while_usable(cluster, table, len(list(run)), score)
    return table


def _add_while_usable(
    cluster: WorkingSet, table: NodeScores, places: Iterable[Sequence[str]], score: int
) -> NodeScores:
    scores = dict(table)
    usable = sum(own >= 0 and node in cluster.available for node, own in scores.items())
    for place in filterfalse(scores.keys().isdisjoint, places):
        totals, left = {}, usable
        for node in place:
            if (own := scores.get(node, -INFINITY)) > -INFINITY:
                totals[node] = add(own, score)
                left += (totals[node] >= 0) - (own >= 0) if node in cluster.available else 0
        if left:
            scores.update(totals)
            usable = left
    return scores


def _subtract_while_usable(cluster: WorkingSet, table: NodeScores, times: int, score: int) -> NodeScores:
    """Lower every node's score, for a colocation with stopped instances, while a node stays usable."""
    best = max((own for node, own in table.items() if node in cluster.available), default=-1)
    penalty = score * (times if best >= INFINITY else min(times, best // score))
    if penalty <= 0:
        return table
    return {node: own if is_mandatory(own) else clamp(own - penalty) for node, own in table.items()}


def _follow_clone(
    state: PlacementState, dependent: Primitive, table: NodeScores, primary: Clone, colocation: Colocation
) -> NodeScores:
    if primary.promotable and colocation.primary_role:
        return _follow_role(state, table, primary, colocation)
    if interleaves(state.cluster.resources[colocation.dependent], primary):
        partner = _partner(state, table, primary)
        if partner is None:
            return confine(table, ()) if colocation.score >= INFINITY else table
        return _follow_instances(state, dependent, table, followed(state, partner, colocation.score), colocation)
    if colocation.score >= INFINITY:
        return confine(table, hosts(state, primary))
    return _follow_instances(state, dependent, table, state.followed[primary.name], colocation)


def _follow_role(state: PlacementState, table: NodeScores, primary: Clone, colocation: Colocation) -> NodeScores:
    assignments = (state.assignment_of(instance) for instance in state.sorted_children[primary.name])
    in_role = [
        (assigned.node, assigned.score)
        for assigned in assignments
        if assigned and assigned.node and assigned.role == colocation.primary_role
    ]
    if colocation.score < INFINITY:
        for node, _ in in_role:
            table = add_on(table, dict.fromkeys(state.cluster.alike(node, colocation), colocation.score))
        return table
    if colocation.dependent_role == colocation.primary_role == "Promoted":
        return table
    scores = dict(in_role)
    return add_on(confine(table, scores), scores)


def interleaves(dependent: Resource, primary: Clone) -> bool:
    return isinstance(dependent, Clone) and dependent.interleave and dependent.node_max == primary.node_max


def _partner(state: PlacementState, table: NodeScores, primary: Clone) -> Instance | None:
    """The primary's instance on the best of the dependent's nodes that has one."""
    partners = hosts(state, primary)

    def rank(node: str) -> tuple[int, int, str]:
        return -table[node] if node in state.cluster.available else INFINITY, state.load[node], node

    best = min((node for node in table if node in partners), key=rank, default=None)
    return None if best is None else partners[best]
