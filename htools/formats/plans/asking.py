"""What a plan may do, and what it is to make room for, as a user gives them in Python or on the command line."""

from collections.abc import Iterable, Iterator, Sequence

from returns.result import Result

from htools.formats.capacity.figures import Figure, connected, names_from, optional
from htools.formats.units import read_count, read_size
from htools.model.cluster import Cluster, in_order
from htools.model.faults import collected, unless
from htools.model.mirror import STALE, with_mirrors
from htools.model.names import full_name, unused_names
from htools.model.requests import Allocate
from htools.model.status import is_cut_off
from htools.model.values import BadInput, replace
from htools.planning.capacity.changes import group_fault
from htools.planning.capacity.demand import Size, request_for
from htools.plans.plan import Bounds


def bounds_from(
    cluster: Cluster,
    groups: Iterable[str],
    excluded: Iterable[str],
    max_moves: Figure | None,
    max_traffic: Figure | None,
) -> Result[Bounds, BadInput]:
    """No `groups` means all. A group may be given by its UUID, and an instance without its domain."""
    return Result.do(
        Bounds(groups=known or None, fixed=frozenset(fixed), max_moves=moves, max_traffic_mib=traffic_mib)
        for words in names_from(groups)
        for known in collected(_group_called(cluster, word) for word in words)
        for names in names_from(excluded)
        for fixed in collected(full_name("instance", name, cluster.instances) for name in names)
        for moves in optional(read_count, "the most moves", max_moves)
        for traffic_mib in optional(read_size, "the most traffic", max_traffic)
    )


def with_stale_accepted(cluster: Cluster, names: Iterable[str]) -> Result[Cluster, BadInput]:
    """Consent counts only where the primary is dead and the secondary may be stale."""

    def accepted(known: Iterable[str]) -> Cluster:
        cut_off = (cluster.instances[name] for name in known if is_cut_off(cluster, cluster.instances[name]))
        stale = {
            instance.name: replace(instance.mirror, accepted=True)
            for instance in cut_off
            if instance.mirror and instance.mirror.secondary in STALE
        }
        return with_mirrors(cluster, stale)

    return Result.do(
        accepted(known)
        for words in names_from(names)
        for known in collected(full_name("instance", word, cluster.instances) for word in words)
    )


def requests_for(cluster: Cluster, sizes: Sequence[Size]) -> Result[tuple[Allocate, ...], BadInput]:
    """One instance of each size."""
    return Result.do(
        tuple(map(request_for, ready, _names_for(cluster, sizes)))
        for known in unless((group_fault(cluster, size.group) for size in sizes if size.group is not None), sizes)
        for ready in collected(connected(cluster, size) for size in known)
    )


def confined(cluster: Cluster, bounds: Bounds, requests: Sequence[Allocate]) -> Result[tuple[Allocate, ...], BadInput]:
    """Whoever names groups wants the room there, even if another group has some."""
    groups = bounds.groups or ()
    inside = [node.name for node in in_order(cluster.nodes) if node.group in groups]

    def confine(request: Allocate) -> Allocate:
        if not groups or request.group is not None:
            return request
        if len(set(groups)) == 1:
            return replace(request, group=groups[0])
        allowed = inside if request.only_nodes is None else [name for name in request.only_nodes if name in inside]
        return replace(request, only_nodes=tuple(allowed))

    outside = (each for each in requests if groups and each.group not in (None, *groups))
    faults = (f"{each.instance.name} asks for group {each.group}, which the plan does not cover" for each in outside)
    return unless(faults, tuple(map(confine, requests)))


def _names_for(cluster: Cluster, sizes: Sequence[Size]) -> Iterator[str]:
    """A size's own name will do if it is one word, and free."""
    taken = set(cluster.instances)
    for size in sizes:
        is_fit = " " not in size.name and size.name not in taken
        taken.add(name := size.name if is_fit else next(unused_names(taken, "new")))
        yield name


def _group_called(cluster: Cluster, word: str) -> Result[str, BadInput]:
    by_uuid = {group.uuid: group.name for group in in_order(cluster.groups)}
    name = word if word in cluster.groups else by_uuid.get(word, word)
    return unless([group_fault(cluster, name)], name)
