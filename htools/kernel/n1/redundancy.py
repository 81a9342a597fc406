"""N+1: whether a group could lose any one node, and which instances could not leave theirs."""

from collections.abc import Iterator

from htools.kernel.columns import Columns
from htools.kernel.n1.outage import escape_trial, leaving
from htools.kernel.n1.shortcut import failover_fails, overloaded, unproven
from htools.kernel.score import Scope
from htools.model.instance import Instance
from htools.model.refusals import Loss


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


def is_hopeless(columns: Columns, node: str) -> bool:
    """Whether the failure of `node` cannot be survived now, and so cannot be after any further placement."""
    failed = columns.layout.position[node]
    return bool(failover_fails(columns)[failed]) or overloaded(columns, failed) or any(_stranded_on(columns, failed))


def stranded(columns: Columns, group: str) -> list[Instance]:
    """The instances that could not leave a failed node even on their own."""
    return [instance for failed in sorted(doubtful_in(columns, group)) for instance in _stranded_on(columns, failed)]


def _stranded_on(columns: Columns, failed: int) -> Iterator[Instance]:
    return (instance for instance in leaving(columns, failed) if not escape_trial(columns, instance).passed)
