"""N+1: whether a group could lose any one node, and which instances could not leave theirs."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache

from htools.kernel.columns import Columns
from htools.kernel.n1.outage import escape_trial, leaving
from htools.kernel.n1.shortcut import failing_pairs, failover_fails, overloaded, unproven
from htools.kernel.n1.targets import pinned_instances
from htools.kernel.score import Scope
from htools.model.instance import Instance, is_rebuilt
from htools.model.refusals import Loss
from htools.model.tags import required_tags
from htools.model.values import replace


def doubtful_in(columns: Columns, group: str) -> list[int]:
    members = columns.layout.members[group]
    certain: list[int] = members[failover_fails(columns, members)[members]].tolist()
    return list(dict.fromkeys([*certain, *unproven(columns, members)]))


def losses(columns: Columns, scope: Scope, group: str, suspect: str | None = None) -> Iterator[Loss]:
    """Every way in which `group` is not N+1, lazily. The node `suspect` is tried first."""
    doubtful, first = doubtful_in(columns, group), columns.layout.position.get(suspect or "")
    if not doubtful:
        return
    # For start-up time: arithmetic settles most requests.
    from htools.kernel.n1.simulation import left_over

    for failed in ([node for node in doubtful if node == first], [node for node in doubtful if node != first]):
        yield from (Loss(each.nodes[0], each.name) for each in left_over(columns, scope, group, failed))


def unintended_losses(columns: Columns, scope: Scope, group: str) -> Iterator[Loss]:
    """The `losses`, but for pinned instances. Those are meant to go down, and must not hide others on their node."""
    pinned = cache(lambda: {instance.name for instance in pinned_instances(columns, group)})
    return (loss for loss in losses(columns, scope, group) if loss.instance not in pinned())


def is_hopeless(columns: Columns, node: str) -> bool:
    """Whether the failure of `node` cannot be survived now, and so cannot be after any further placement."""
    failed = columns.layout.position[node]
    return bool(failover_fails(columns)[failed]) or overloaded(columns, failed) or any(_stuck(columns, [failed]))


def stranded(columns: Columns, group: str) -> list[Instance]:
    """The instances that could not leave a failed node even on their own, other than those pinned to it."""
    pinned = {instance.name for instance in pinned_instances(columns, group)}
    return [
        instance for instance in _stuck(columns, sorted(doubtful_in(columns, group))) if instance.name not in pinned
    ]


def old_damage(columns: Columns, group: str) -> list[Instance]:
    """The instances that could not leave even if the other nodes were empty, or could not be rebuilt on their own.

    The rest are only short of room, which a new instance would make worse.
    """
    stuck = list(_stuck(columns, sorted(doubtful_in(columns, group))))
    empty = replace(columns, free=columns.hardware.capacity)
    return [instance for instance in stuck if is_rebuilt(instance) or not escape_trial(empty, instance).passed]


def _stuck(columns: Columns, failed: Sequence[int]) -> Iterator[Instance]:
    """The primaries of these nodes that have nowhere to go, even if no other instance leaves."""
    names, (primaries, secondaries) = columns.layout.names, failing_pairs(columns)
    failing = {(names[one], names[other]) for one, other in zip(primaries.tolist(), secondaries.tolist(), strict=True)}
    for node in failed:
        escapes: dict[Hashable, bool] = {}
        for instance in leaving(columns, node):
            if instance.template != "drbd" or instance.nodes in failing or columns.confinement.blocked[node]:
                kind = columns.rows.shape_of(instance), instance.nodes, required_tags(instance.tags)
                if kind not in escapes:
                    escapes[kind] = bool(escape_trial(columns, instance).passed)
                if not escapes[kind]:
                    yield instance
