"""N+1: whether a group could lose any failure domain, which instances are stranded, and which candidates keep N+1."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache

from msgspec import Struct

from htools.kernel.columns import Columns, is_lone_domain, with_instance, without_instance
from htools.kernel.layout import by_domain
from htools.kernel.n1.restarts import beyond_first_fit, find_hosts, overloaded, restarts_after
from htools.kernel.n1.shortcut import failing_pairs, failover_fails, unproven
from htools.kernel.n1.targets import failover_trial, leaving, pinned_instances
from htools.kernel.score import Scope
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.outcomes import Scored
from htools.model.refusals import FailStats, Loss, NodeRefusal
from htools.model.tags import required_tags
from htools.model.values import replace


def doubtful_in(columns: Columns, group: str) -> list[int]:
    """List the domains whose failure is not proved survivable by arithmetic."""
    members = columns.layout.members[group]
    certain: list[int] = members[failover_fails(columns, members)[members]].tolist()
    return list(dict.fromkeys([*certain, *unproven(columns, members)]))


def losses(
    columns: Columns, scope: Scope, group: str, suspect: str | None = None, exact: bool = True
) -> Iterator[Loss]:
    """Yield every way in which `group` is not N+1. The node `suspect` is tried first.

    Unless `exact`, only Ganeti's order of failovers is tried. It has none for nodes that fail together.
    """
    doubtful, first = doubtful_in(columns, group), columns.layout.position.get(suspect or "")
    for failed in ([node for node in doubtful if node == first], [node for node in doubtful if node != first]):
        if failed and (exact or not _each_fails_alone(columns, failed)):
            yield from _lost_in_any_order(columns, scope, group, failed)
        elif failed:
            yield from _lost_in_ganetis_order(columns, scope, group, failed)


def _each_fails_alone(columns: Columns, failed: Iterable[int]) -> bool:
    return columns.layout.shared_domains.keys().isdisjoint(failed)


def _lost_in_ganetis_order(columns: Columns, scope: Scope, group: str, failed: Sequence[int]) -> Iterator[Loss]:
    # For start-up time: arithmetic settles most requests.
    from htools.kernel.n1.simulation import left_over

    return (Loss(instance.nodes[0], instance.name) for instance in left_over(columns, scope, group, failed))


def _lost_in_any_order(columns: Columns, scope: Scope, group: str, failed: Sequence[int]) -> Iterator[Loss]:
    """Yield the losses that no order of failovers avoids. Where instances compete for room, first fit names them."""
    names = columns.layout.names
    for node, instance in _lost_in_failovers(columns, group, failed):
        yield Loss(names[node], instance.name)
    for node, left in zip(failed, beyond_first_fit(columns, group, failed), strict=True):
        if not left:
            continue
        restarts = restarts_after(columns, node)
        yield from (Loss(names[node], instance.name) for instance in restarts.stuck)
        stuck = {instance.name for instance in restarts.stuck}
        if len(left) == len(stuck) or (outcome := find_hosts(restarts)).hosts is not None:
            continue
        # Ganeti's own order may succeed where the search gave up.
        may_succeed = outcome.gave_up and _each_fails_alone(columns, [node])
        if not may_succeed or any(_lost_in_ganetis_order(columns, scope, group, [node])):
            yield from (Loss(names[node], vm.name, outcome.gave_up) for vm in left if vm.name not in stuck)


def _lost_in_failovers(columns: Columns, group: str, failed: Sequence[int]) -> Iterator[tuple[int, Instance]]:
    fails = failover_fails(columns, columns.layout.members[group])
    if departures := [(node, instance) for node in failed if fails[node] for instance in leaving(columns, node)]:
        from htools.kernel.n1.simulation import lost_in_failovers  # for start-up time

        lost = lost_in_failovers(columns, (instance for _, instance in departures))
        yield from (departure for departure in departures if departure[1].name in lost)


def unintended_losses(columns: Columns, scope: Scope, group: str) -> Iterator[Loss]:
    """Yield the `losses`, but for pinned instances. Those are meant to go down, and must not hide others."""
    pinned = cache(lambda: {instance.name for instance in pinned_instances(columns, group)})
    return (loss for loss in losses(columns, scope, group) if loss.instance not in pinned())


def is_never_survivable(columns: Columns, node: str) -> bool:
    """Whether the failure of `node` cannot be survived now, and so cannot be after any further placement."""
    failed = columns.layout.domain.item(columns.layout.position[node])
    return bool(failover_fails(columns)[failed]) or overloaded(columns, failed) or any(_stuck(columns, [failed]))


def stranded(columns: Columns, group: str) -> list[Instance]:
    """List the instances that could not leave a failed node even on their own, other than those pinned to it."""
    pinned = {instance.name for instance in pinned_instances(columns, group)}
    return [
        instance for instance in _stuck(columns, sorted(doubtful_in(columns, group))) if instance.name not in pinned
    ]


def ignorable_stranded(columns: Columns, group: str) -> list[Instance]:
    """List the instances that could not leave even if the other nodes were empty, or not be rebuilt on their own.

    The rest are only short of room, which a new instance would make worse.
    """
    stuck = list(_stuck(columns, sorted(doubtful_in(columns, group))))
    empty = replace(columns, free=columns.hardware.capacity)
    return [instance for instance in stuck if is_rebuilt(instance) or not failover_trial(empty, instance).passed]


def _stuck(columns: Columns, failed: Sequence[int]) -> Iterator[Instance]:
    """Yield the primaries of these domains that have nowhere to go, even if no other instance leaves."""
    layout, (primaries, secondaries) = columns.layout, failing_pairs(columns)
    failing = set(zip(layout.domain[primaries].tolist(), (layout.names[at] for at in secondaries), strict=True))
    blocked = by_domain(layout, columns.confinement.blocked)
    for node in failed:
        escapes: dict[Hashable, bool] = {}
        for instance in leaving(columns, node):
            if instance.template != "drbd" or (node, instance.nodes[-1]) in failing or blocked[node]:
                kind = columns.rows.shape_of(instance), instance.nodes, required_tags(instance.tags)
                if kind not in escapes:
                    escapes[kind] = bool(failover_trial(columns, instance).passed)
                if not escapes[kind]:
                    yield instance


class N1Check(Struct, frozen=True):
    """The N+1 check of one group, for the candidates of one allocation."""

    columns: Columns
    scope: Scope
    group: str
    active: bool = True
    # What it ignores, since that was so before the placement.
    stranded: tuple[str, ...] = ()
    lone_node: bool = False
    # The new instance's tags allow it in one failure domain only, so it need not leave that.
    pinned: bool = False
    # Any order of failovers will do, and not only Ganeti's.
    exact: bool = False


def ignoring_stranded(n1_check: N1Check) -> N1Check:
    """Let the `ignorable_stranded` keep their room without moving, and exempt a group with one failure domain."""
    columns = n1_check.columns
    if is_lone_domain(columns, n1_check.group):
        return replace(n1_check, active=False, lone_node=True)
    ignored = ignorable_stranded(columns, n1_check.group)
    for instance in ignored:
        columns = with_instance(without_instance(columns, instance), replace(instance, exempt_from_n1=True))
    return replace(n1_check, columns=columns, stranded=tuple(sorted(instance.name for instance in ignored)))


def n1_refusal(
    n1_check: N1Check, instance: Instance, nodes: tuple[str, ...], suspect: str | None = None
) -> NodeRefusal | None:
    if not n1_check.active:
        return None
    after = _with_candidate(n1_check, instance, nodes)
    for loss in losses(after, n1_check.scope, n1_check.group, suspect, n1_check.exact):
        return NodeRefusal("n+1", nodes[0], source=loss.node, instance=loss.instance)
    return None


def first_survivor(
    n1_check: N1Check, instance: Instance, ranking: Iterable[Scored], count: int
) -> tuple[Scored | None, tuple[FailStats, ...]]:
    """Find the first of `count` candidates that leaves the group N+1, and count the ones before it that do not."""
    first: NodeRefusal | None = None
    # The failure that ruled out the last candidate is the likeliest to rule out the next.
    suspect: str | None = None
    for turned_down, candidate in enumerate(ranking):
        if suspect and _overloads(n1_check, instance, candidate.nodes, suspect):
            continue
        refusal = n1_refusal(n1_check, instance, candidate.nodes, suspect)
        if refusal is None:
            return candidate, (FailStats(turned_down, first),) if first else ()
        if refusal.source != suspect and is_never_survivable(n1_check.columns, refusal.source):
            return None, (FailStats(count, refusal),)
        first, suspect = first or refusal, refusal.source
    return None, (FailStats(count, first),) if first else ()


def refusal_lasts(n1_check: N1Check, instance: Instance, refused: Iterable[tuple[str, ...]]) -> bool:
    """Whether the candidates that break N+1 will do so whatever is placed in other groups.

    Other groups have a say only in where an instance is rebuilt, and none if every order is tried, or none would do.
    """
    columns, members = n1_check.columns, n1_check.columns.layout.members[n1_check.group]
    leavers = (hosted for node in members.tolist() for hosted in columns.primaries[node] if must_leave(hosted))
    if n1_check.exact or not (is_rebuilt(instance) or any(map(is_rebuilt, leavers))):
        return True
    suspect: int | None = None
    for nodes in refused:
        after = _with_candidate(n1_check, instance, nodes)
        if (suspect is None or not overloaded(after, suspect)) and not failover_fails(after, members)[members].any():
            suspect = next((node for node in doubtful_in(after, n1_check.group) if overloaded(after, node)), None)
            if suspect is None:
                return False
    return True


def _with_candidate(n1_check: N1Check, instance: Instance, nodes: tuple[str, ...]) -> Columns:
    return with_instance(
        n1_check.columns, replace(instance, nodes=nodes, exempt_from_n1=instance.exempt_from_n1 or n1_check.pinned)
    )


def _overloads(n1_check: N1Check, instance: Instance, nodes: tuple[str, ...], failed: str) -> bool:
    after = _with_candidate(n1_check, instance, nodes)
    return overloaded(after, after.layout.position[failed])
