"""How the preferences of one resource sway another that it is colocated with."""

from msgspec import Struct
from toolz import keyfilter

from htools.clones.placement.state import PlacementState, with_locations
from htools.clones.resources import Resource, ResourceGroup
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, has_usable, weaken, weigh
from htools.model.values import replace

# Marks a node that a gentle merge would have forbidden. It counts as forbidden until the merge ends, and then as 1.
_SPARED = -100 * INFINITY


class MergeMode(Struct, frozen=True):
    # A gentle merge forbids no node that was allowed.
    gentle: bool = False
    # A binding merge stands even if it leaves no usable node.
    binding: bool = False
    # The resources that it has come through, and will not enter again.
    path: frozenset[str] = frozenset()
    factor: float = 1.0
    # It goes on through each resource's primaries, in place of its dependents.
    towards_primaries: bool = False


def add_colocated_scores(
    state: PlacementState, table: Table, source_name: str, colocation: Colocation, mode: MergeMode
) -> Table:
    """Add the scores of one end of a colocation to the table, and then, ever more weakly, those of its dependents."""
    source = representative(state.cluster.resources[source_name])
    if source.name in mode.path:
        return table
    factor = weaken(mode.factor, colocation.score)
    merged = _add_weighed(state, table, source, colocation, factor, mode.gentle)
    if has_usable(merged, state.cluster.available):
        onward = replace(mode, binding=False, path=mode.path | {source.name}, factor=factor)
        for further in (state.cluster.primaries if mode.towards_primaries else state.cluster.dependents)[source.name]:
            other = further.primary if mode.towards_primaries else further.dependent
            merged = add_colocated_scores(state, merged, other, further, onward)
    elif not mode.binding:
        return table
    return {node: 1 if score == _SPARED else score for node, score in merged.items()} if mode.gentle else merged


def representative(resource: Resource) -> Resource:
    """A group speaks through its first member, on which the others depend."""
    return resource.members[0] if isinstance(resource, ResourceGroup) else resource


def _add_weighed(
    state: PlacementState, table: Table, source: Resource, colocation: Colocation, factor: float, gentle: bool
) -> Table:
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
        # Being shunned by one that it shuns attracts the primary only if that frees the dependent's one node.
        is_cornered = sum(score >= 0 for score in state.tables[colocation.dependent].values()) == 1
        stickiness = state.cluster.resources[colocation.primary].stickiness
        deltas = {
            score: delta if score >= 0 or (is_cornered and stickiness < -score) else 0
            for score, delta in deltas.items()
        }
    combine = _add_gently if gentle else add
    return {node: combine(score, delta) if (delta := deltas[scores[node]]) else score for node, score in table.items()}


def _offered(state: PlacementState, source: Resource, colocation: Colocation) -> Table:
    """A later member of a group has none of the group's scores, but brings them to a colocation of its own."""
    table, group = state.tables[source.name], state.cluster.parents.get(source.name)
    if not isinstance(group, ResourceGroup) or source is group.members[0]:
        return table
    is_own = colocation.dependent == source.name and colocation.id != group.resource
    return with_locations(table, state.cluster.locations[group.name]) if is_own else table


def _add_gently(score: int, delta: int) -> int:
    if score == _SPARED:
        return score
    total = add(score, delta)
    if total >= 0 or score < 0:
        return total
    return _SPARED if score else 0
