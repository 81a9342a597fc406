"""The hooks that tags call for. For start-up time, the placement sets are imported only once their tags are met."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import unique

from htools.allocator.admission import groups_in_question, instances_in, moves_in_emergency
from htools.allocator.hooks import Found, Hooks, anywhere
from htools.kernel.state import State
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.names import short_names
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.requests import Allocate, Evacuate, Request
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from htools.model.tag_forms import TagFault, Tagged, ineffective_tags
from htools.model.tags import (
    HOST_MEMORY_STEM,
    MEMORY_RATIO_STEM,
    NODE_RULE_STEMS,
    RULE_STEMS,
    SET_STEMS,
    TOLERATE_STEM,
    VOLUME_GROUP_STEM,
    WITH_HEAD,
    TagIndex,
    cached_per_index,
)
from htools.model.volumes import with_tagged_volumes
from htools.rules.affinity import REPLICA_LIMITS, REQUIREMENTS
from htools.rules.resources import countable_resources, unused_resources, with_host_memory
from htools.rules.tags import domain_faults_in, faults_bearing_on, faults_on, ratio_faults_in
from htools.rules.volume_groups import no_room_from_hidden_disks, volume_resources, warn_of_volumes


def tag_hooks(cluster: Cluster) -> Hooks:
    """Make the hooks of every rule. The tags of the cluster, its groups and its nodes are read only once."""
    nodes, groups = [node for node in in_order(cluster.nodes) if node.tags], in_order(cluster.groups)
    site: list[Tagged] = [cluster, *groups, *nodes]
    host_memory, sets = _any_tagged((HOST_MEMORY_STEM,), nodes), _any_tagged(SET_STEMS, [cluster, *groups])
    bad_nodes = tuple(
        node.name
        for node in nodes
        if _any_tagged((*NODE_RULE_STEMS, VOLUME_GROUP_STEM), [node]) and any(faults_on(node))
    )
    bad_domains = _any_tagged((TOLERATE_STEM,), [cluster, *groups]) and any(domain_faults_in(cluster, groups))
    bad_ratios = _any_tagged((MEMORY_RATIO_STEM,), [cluster, *groups]) and any(ratio_faults_in(cluster, groups))
    volumes = (with_tagged_volumes,) * _any_tagged((VOLUME_GROUP_STEM,), nodes)
    resources, equipment = countable_resources(nodes, unused_resources(cluster))
    idle_on_site = cache(lambda named: list(ineffective_tags(site, named)))
    in_set = Rule("rule", partial(_keep_in_set, sets), at_stake=_keep_with_family)
    return Hooks(
        prepare=(with_host_memory,) * host_memory + volumes,
        admit=(
            partial(_admit, bad_nodes, bad_domains or bad_ratios, sets),
            warn_of_volumes,
            partial(_warn_of_idle_tags, _our_tags(site), idle_on_site),
        ),
        rules=(REQUIREMENTS, REPLICA_LIMITS, equipment, in_set, no_room_from_hidden_disks(cluster)),
        resources=resources + volume_resources(nodes),
        search=partial(_search, sets),
    )


def _any_tagged(stems: tuple[str, ...], holders: Iterable[Tagged]) -> bool:
    return any(tag.startswith(stems) for holder in holders for tag in holder.tags)


def _our_tags(holders: Iterable[Tagged]) -> frozenset[str]:
    return frozenset(tag for holder in holders for tag in holder.tags if tag.startswith("htools:"))


def _warn_of_idle_tags(
    of_site: frozenset[str],
    idle_on_site: Callable[[frozenset[str]], list[TagFault]],
    cluster: Cluster,
    request: Request,
) -> Result[tuple[str, ...], Denied]:
    """Warn once of each tag that has no effect, however many have it."""
    tagged = [instance for instance in instances_in(cluster, request) if instance.tags]
    faults = [*idle_on_site(_our_tags(tagged)), *(ineffective_tags(tagged, of_site) if tagged else ())]
    return Success(tuple(map(str, unique(faults, key=lambda fault: fault.tag))))


def _admit(
    bad_nodes: tuple[str, ...], bad_groups: bool, sets: bool, cluster: Cluster, request: Request
) -> Result[tuple[str, ...], Denied]:
    """Refuse a request that a bad tag bears on, but only warn an evacuation."""
    instances = instances_in(cluster, request)
    faults: list[str] = []
    if bad_nodes or _any_tagged(RULE_STEMS, instances):
        groups = {group.name for group in groups_in_question(cluster, request)}
        suspects = (cluster.nodes[name] for name in bad_nodes if name in cluster.nodes)
        nodes = [node for node in suspects if node.usable and node.group in groups]
        faults += map(str, faults_bearing_on(cluster, instances, nodes))
    for find in (domain_faults_in, ratio_faults_in) if bad_groups else ():
        faults += map(str, find(cluster, list(groups_in_question(cluster, request))))
    if sets or _any_tagged(SET_STEMS, instances):
        from htools.rules.set_choice import set_faults

        faults += set_faults(cluster, request, instances)
    if faults and not isinstance(request, Evacuate) and not moves_in_emergency(cluster, request):
        return Failure(Denied(faults[0]))
    return Success(tuple(faults))


def _keep_in_set(sets: bool, tag_index: TagIndex, instance: Instance) -> Iterable[Restriction]:
    if not instance.nodes or not (sets or _any_tagged(SET_STEMS, [instance]) or _is_anchor(tag_index, instance)):
        return ()
    from htools.rules.sets import keep_in_set

    return keep_in_set(tag_index, instance)


def _keep_with_family(tag_index: TagIndex, instance: Instance) -> Iterable[Restriction]:
    if not (_any_tagged((WITH_HEAD,), [instance]) or _is_anchor(tag_index, instance)):
        return ()
    from htools.rules.sets import keep_with_family

    return keep_with_family(tag_index, instance)


def _is_anchor(tag_index: TagIndex, instance: Instance) -> bool:
    return bool(named := _named_as_anchors(tag_index)) and not named.isdisjoint(short_names(instance.name))


@cached_per_index
def _named_as_anchors(tag_index: TagIndex) -> frozenset[str]:
    return frozenset(
        tag.removeprefix(f"{WITH_HEAD}:") for tag in tag_index.tagged_instances if tag.startswith(f"{WITH_HEAD}:")
    )


def _search(sets: bool, state: State, requests: Sequence[Allocate], options: Options) -> Result[Found, Denied]:
    if sets or _any_tagged(SET_STEMS, (request.instance for request in requests)):
        from htools.rules.set_choice import search_sets

        return search_sets(state, requests, options)
    return anywhere(state, requests, options)
