"""Holding the candidates of one allocation to N+1, best first."""

from collections.abc import Iterable

from msgspec import Struct

from htools.kernel.columns import Columns, usable_nodes, with_instance, without_instance
from htools.kernel.n1.redundancy import doubtful_in, is_hopeless, losses, old_damage
from htools.kernel.n1.shortcut import failover_fails, overloaded
from htools.kernel.score import Scope
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.outcomes import Scored
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.values import replace


class Guard(Struct, frozen=True):
    columns: Columns
    scope: Scope
    group: str
    active: bool = True
    # The damage that it overlooks.
    stranded: tuple[str, ...] = ()
    lone_node: bool = False
    # The new instance's tags allow it on one node only, so it need not leave that.
    pinned: bool = False


def overlooking_damage(guard: Guard) -> Guard:
    """The `old_damage` keeps its room but need not move, and a group with one usable node is exempt."""
    columns = guard.columns
    if len(usable_nodes(columns, guard.group)) == 1:
        return replace(guard, active=False, lone_node=True)
    overlooked = old_damage(columns, guard.group)
    for instance in overlooked:
        columns = with_instance(without_instance(columns, instance), replace(instance, anchored=True))
    return replace(guard, columns=columns, stranded=tuple(sorted(instance.name for instance in overlooked)))


def n1_refusal(
    guard: Guard, instance: Instance, nodes: tuple[str, ...], suspect: str | None = None
) -> NodeRefusal | None:
    if not guard.active:
        return None
    after = _with_candidate(guard, instance, nodes)
    for loss in losses(after, guard.scope, guard.group, suspect):
        return NodeRefusal("n+1", nodes[0], source=loss.node, instance=loss.instance)
    return None


def first_survivor(
    guard: Guard, instance: Instance, ranking: Iterable[Scored], count: int
) -> tuple[Scored | None, tuple[FailStats, ...]]:
    """The first of `count` candidates that leaves the group N+1, and the ones before it that do not."""
    first: NodeRefusal | None = None
    # The failure that ruled out the last candidate is the likeliest to rule out the next.
    suspect: str | None = None
    for turned_down, candidate in enumerate(ranking):
        if suspect and _overloads(guard, instance, candidate.nodes, suspect):
            continue
        refusal = n1_refusal(guard, instance, candidate.nodes, suspect)
        if refusal is None:
            return candidate, (FailStats(turned_down, first),) if first else ()
        if refusal.source != suspect and is_hopeless(guard.columns, refusal.source):
            return None, (FailStats(count, refusal),)
        first, suspect = first or refusal, refusal.source
    return None, (FailStats(count, first),) if first else ()


def refusal_lasts(guard: Guard, instance: Instance, refused: Iterable[tuple[str, ...]]) -> bool:
    """Whether the candidates that break N+1 will do so whatever is placed in other groups.

    Other groups have a say only in where an instance is rebuilt, and none if no order at all would do.
    """
    columns, members = guard.columns, guard.columns.layout.members[guard.group]
    residents = (each for node in members.tolist() for each in columns.primaries[node] if must_leave(each))
    if not (is_rebuilt(instance) or any(map(is_rebuilt, residents))):
        return True
    suspect: int | None = None
    for nodes in refused:
        after = _with_candidate(guard, instance, nodes)
        if (suspect is None or not overloaded(after, suspect)) and not failover_fails(after, members)[members].any():
            suspect = next((node for node in doubtful_in(after, guard.group) if overloaded(after, node)), None)
            if suspect is None:
                return False
    return True


def _with_candidate(guard: Guard, instance: Instance, nodes: tuple[str, ...]) -> Columns:
    return with_instance(guard.columns, replace(instance, nodes=nodes, anchored=instance.anchored or guard.pinned))


def _overloads(guard: Guard, instance: Instance, nodes: tuple[str, ...], failed: str) -> bool:
    after = _with_candidate(guard, instance, nodes)
    return overloaded(after, after.layout.position[failed])
