"""What a user asks of a plan, in Python or on the command line, checked against the cluster."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from returns.result import Failure, Result, Success

from htools.ganeti.overrides import with_overrides
from htools.model.cluster import Cluster, groups_meant, in_order
from htools.model.names import full_name
from htools.model.requests import Allocate
from htools.model.status import STALE, primary_is_down, with_mirrors
from htools.model.values import BadInput, collected, replace, unless
from htools.plans.feasible import MIGRATIONS
from htools.plans.plan import Bounds
from htools.plans.roll import Rolling
from htools.shell.text import Figure, names_from, optional, read_count, read_size


def rolling_from(
    cluster: Cluster,
    bounds: Bounds,
    nodes: Iterable[str] | None,
    tags: Iterable[str] | None,
    max_wave: Figure | None,
    stop_unmovable: bool,
) -> Result[Rolling, BadInput]:
    """Choose the nodes that are up, in one of the groups, among `nodes` and with one of `tags`, where given."""
    return Result.do(
        rolling
        for named in _choice("nodes", nodes).bind(partial(_full_names, "node", cluster.nodes))
        for wanted in _choice("node tags", tags)
        for most in optional(read_count, "the most nodes in a wave", max_wave)
        for chosen in Success(Rolling(_chosen(cluster, bounds, named, wanted), most, stop_unmovable))
        for rolling in unless(_faults(cluster, named, wanted, chosen), chosen)
    )


def _full_names(kind: str, known: Collection[str], names: Iterable[str]) -> Result[tuple[str, ...], BadInput]:
    return names_from(names).bind(lambda words: collected(full_name(kind, word, known) for word in words))


def _choice(what: str, names: Iterable[str] | None) -> Result[tuple[str, ...], BadInput]:
    """Refuse an empty list, as from an unset shell variable, which must not have the whole cluster rebooted."""
    if names is None:
        return Success(())
    fault = f"the list of {what} is empty; leave it out to take every node"
    return names_from(names).bind(lambda words: unless([] if words else [fault], words))


def _chosen(cluster: Cluster, bounds: Bounds, named: Sequence[str], tags: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        node.name
        for node in in_order(cluster.nodes)
        if not node.offline
        and (bounds.groups is None or node.group in bounds.groups)
        and (not named or node.name in named)
        and (not tags or not set(tags).isdisjoint(node.tags))
    )


def _faults(cluster: Cluster, named: Sequence[str], tags: Sequence[str], rolling: Rolling) -> Iterator[str]:
    if rolling.max_nodes == 0:
        yield "the most nodes in a wave must be at least 1"
    in_use = {tag for node in cluster.nodes.itervalues() for tag in node.tags}
    yield from (f"no node has the tag {tag}" for tag in tags if tag not in in_use)
    for name in (name for name in named if name not in rolling.nodes):
        yield f"{name} is offline" if cluster.nodes[name].offline else f"{name} is outside the groups or tags given"
    if not rolling.nodes:
        yield "no node that is up is among those chosen"


def bounds_from(
    cluster: Cluster,
    groups: Iterable[str],
    excluded: Iterable[str],
    max_moves: Figure | None,
    max_traffic: Figure | None,
    to_groups: Iterable[str] = (),
) -> Result[Bounds, BadInput]:
    """Check the bounds. No `groups` means all. An instance may be given without its domain."""
    return Result.do(
        Bounds(
            groups=known or None,
            fixed=frozenset(fixed),
            max_moves=moves,
            max_traffic_mib=traffic_mib,
            to_groups=tuple(dict.fromkeys(others)),
        )
        for words in names_from(groups)
        for known in groups_meant(cluster, words)
        for others in names_from(to_groups).bind(partial(groups_meant, cluster))
        for fixed in _full_names("instance", cluster.instances, excluded)
        for moves in optional(read_count, "the most moves", max_moves)
        for traffic_mib in optional(read_size, "the most traffic", max_traffic)
    )


def with_disk_moves(allowed: bool, bounds: Bounds) -> Bounds:
    return bounds if allowed else replace(bounds, kinds=MIGRATIONS)


def keeping_disk_free(cluster: Cluster, min_disk: Figure | None) -> Result[Cluster, BadInput]:
    """Let no move leave a node less than this share of its disk. None changes nothing."""
    if min_disk is None:
        return Success(cluster)
    if not re.fullmatch(r"0|0?\.[0-9]+|1(\.0*)?", text := str(min_disk).strip()):
        return Failure(BadInput(f"the share of disk to keep free: {text!r} is not between 0 and 1"))
    return with_overrides(cluster, (), None, float(text))


def nodes_from(cluster: Cluster, targets: Iterable[str], verb: str) -> Result[frozenset[str], BadInput]:
    """Resolve nodes that are named as `capacity --lose` names them: by name, group or tag."""
    from htools.capacity.scenario import target_nodes  # for start-up: only two goals take such names

    no_nodes = f"say which nodes to {verb}, by name, group or tag; the list is empty"
    return Result.do(
        nodes
        for words in names_from(targets)
        for _ in unless([] if words else [no_nodes], None)
        for nodes in target_nodes(cluster, words, verb)
    )


def with_stale_accepted(cluster: Cluster, names: Iterable[str]) -> Result[Cluster, BadInput]:
    """Let these instances fail over to a copy that may be stale, but only off a dead primary."""

    def accepted(known: Iterable[str]) -> Cluster:
        cut_off = (cluster.instances[name] for name in known if primary_is_down(cluster, cluster.instances[name]))
        stale = {
            instance.name: replace(instance.mirror, accepted=True)
            for instance in cut_off
            if instance.mirror and instance.mirror.secondary in STALE
        }
        return with_mirrors(cluster, stale)

    return _full_names("instance", cluster.instances, names).map(accepted)


def confined(cluster: Cluster, bounds: Bounds, requests: Sequence[Allocate]) -> Result[tuple[Allocate, ...], BadInput]:
    """Confine the requests to the plan's groups: the room is wanted there, even if another group has some."""
    groups = bounds.groups or ()
    inside = [node.name for node in in_order(cluster.nodes) if node.group in groups]

    def confine(request: Allocate) -> Allocate:
        if not groups or request.group is not None:
            return request
        if len(set(groups)) == 1:
            return replace(request, group=groups[0])
        allowed = inside if request.only_nodes is None else [name for name in request.only_nodes if name in inside]
        return replace(request, only_nodes=tuple(allowed))

    outside = (request for request in requests if groups and request.group not in (None, *groups))
    faults = (
        f"{request.instance.name} asks for group {request.group}, which the plan does not cover" for request in outside
    )
    return unless(faults, tuple(map(confine, requests)))
