"""How a dependent follows a primary that already has its nodes."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import groupby

from htools.clones.placement.state import PlacementState
from htools.clones.resources import Clone, Instance, Primitive, Resource, ResourceGroup, Role
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, add_on, clamp, confine, has_usable, is_mandatory
from htools.clones.working_set import WorkingSet


def follow(state: PlacementState, dependent: Primitive, table: Table, colocation: Colocation) -> Table:
    """The dependent's table once the colocation is applied."""
    primary = state.cluster.resources[colocation.primary]
    if not state.is_settled(primary):
        return table
    if isinstance(primary, Clone):
        followed = _follow_clone(state, dependent, table, primary, colocation)
    else:
        followed = _follow_instances(state, dependent, table, [primary], colocation)
    may_yield = colocation.dependent_role == "Promoted" or -INFINITY < colocation.score < 0
    return table if may_yield and not has_usable(followed, state.cluster.available) else followed


def followed_parts(primary: Instance, score: int) -> Sequence[Primitive]:
    """The parts that a dependent follows. A mandatory one needs the whole of a group, and so its last member."""
    if not isinstance(primary, ResourceGroup):
        return (primary,)
    if not primary.colocated:
        return primary.members if score < INFINITY else ()
    return (primary.members[-1 if score >= INFINITY else 0],)


def hosts(state: PlacementState, clone: Clone, role: Role | None = None) -> dict[str, Instance]:
    """For each node, the first instance that will run there, in this role if one is given."""
    followable = reversed(state.followable[clone.name])
    return {
        assigned.node: instance
        for instance, assigned in followable
        if assigned and assigned.node and role in (None, assigned.role)
    }


def _follow_instances(
    state: PlacementState, dependent: Primitive, table: Table, primaries: Iterable[Instance], colocation: Colocation
) -> Table:
    if colocation.dependent_role not in (None, dependent.ceiling) or colocation.dependent_role == "Promoted":
        return table
    assignments = (
        state.assignments[part.name] for primary in primaries for part in followed_parts(primary, colocation.score)
    )
    nodes = [assigned.node for assigned in assignments if colocation.primary_role in (None, assigned.role)]
    if colocation.score >= INFINITY:
        return reduce(confine, ((node,) if node else () for node in nodes), table)
    if colocation.score <= -INFINITY:
        return add_on(table, dict.fromkeys(filter(None, nodes), -INFINITY))
    return _lean_towards(state.cluster, table, nodes, colocation.score)


def _lean_towards(cluster: WorkingSet, table: Table, nodes: Sequence[str | None], score: int) -> Table:
    """Add a finite score on each node in turn. A step that would leave no usable node is skipped."""
    for is_stopped, run in groupby(nodes, key=lambda node: node is None):
        if not is_stopped:
            table = _add_while_usable(cluster, table, filter(None, run), score)
        elif score > 0:
            table = _subtract_while_usable(cluster, table, len(list(run)), score)
    return table


def _add_while_usable(cluster: WorkingSet, table: Table, nodes: Iterable[str], score: int) -> Table:
    scores = dict(table)
    usable = {node for node, own in scores.items() if own >= 0 and node in cluster.available}
    for node in (node for node in nodes if node in scores):
        total = add(scores[node], score)
        if total >= 0 and node in cluster.available:
            usable.add(node)
        elif usable <= {node}:
            continue
        else:
            usable.discard(node)
        scores[node] = total
    return scores


def _subtract_while_usable(cluster: WorkingSet, table: Table, times: int, score: int) -> Table:
    """Wanting to be with something that is stopped counts against every node."""
    best = max((own for node, own in table.items() if node in cluster.available), default=-1)
    penalty = score * (times if best >= INFINITY else min(times, best // score))
    if penalty <= 0:
        return table
    return {node: own if is_mandatory(own) else clamp(own - penalty) for node, own in table.items()}


def _follow_clone(
    state: PlacementState, dependent: Primitive, table: Table, primary: Clone, colocation: Colocation
) -> Table:
    if primary.promotable and colocation.primary_role:
        return _follow_role(state, table, primary, colocation)
    if _interleaves(state.cluster.resources[colocation.dependent], primary):
        partner = _partner(state, table, primary)
        if partner is None:
            return confine(table, ()) if colocation.score >= INFINITY else table
        return _follow_instances(state, dependent, table, [partner], colocation)
    if colocation.score >= INFINITY:
        return confine(table, hosts(state, primary))
    return _follow_instances(state, dependent, table, state.sorted_children[primary.name], colocation)


def _follow_role(state: PlacementState, table: Table, primary: Clone, colocation: Colocation) -> Table:
    assignments = (state.assignment_of(instance) for instance in state.sorted_children[primary.name])
    in_role = [
        (assigned.node, assigned.score)
        for assigned in assignments
        if assigned and assigned.node and assigned.role == colocation.primary_role
    ]
    if colocation.score < INFINITY:
        for node, _ in in_role:
            table = add_on(table, {node: colocation.score})
        return table
    if colocation.dependent_role == colocation.primary_role == "Promoted":
        return table
    scores = dict(in_role)
    return add_on(confine(table, scores), scores)


def _interleaves(dependent: Resource, primary: Clone) -> bool:
    return isinstance(dependent, Clone) and dependent.interleave and dependent.node_max == primary.node_max


def _partner(state: PlacementState, table: Table, primary: Clone) -> Instance | None:
    """The primary's instance on the best of the dependent's nodes that has one."""
    partners = hosts(state, primary)

    def rank(node: str) -> tuple[int, int, str]:
        return -table[node] if node in state.cluster.available else INFINITY, state.load[node], node

    best = min((node for node in table if node in partners), key=rank, default=None)
    return None if best is None else partners[best]
