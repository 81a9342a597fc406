"""The hooks that tags call for. The code behind them is imported only once such a tag is met."""

from collections.abc import Iterable, Sequence

from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import unique

from htools.kernel.state import State
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.requests import Allocate, Evacuate, Request
from htools.model.restriction import Restriction
from htools.model.spelling import idle_tags
from htools.model.tag_forms import Tagged
from htools.model.tags import HOST_MEMORY_STEM, RULE_STEMS, SET_STEMS
from htools.planning.admission import allocations_in, instances_moved_by, moves_in_emergency
from htools.planning.hooks import BatchAllocator, Found, Hooks, anywhere


def tag_hooks(cluster: Cluster) -> Hooks:
    """Instances come and go, but the tags of the cluster, its groups and its nodes are looked through only once."""
    host_memory = _any_tagged((HOST_MEMORY_STEM,), cluster.nodes.itervalues())
    sets = _any_tagged(SET_STEMS, [cluster, *cluster.groups.itervalues()])
    site: list[Tagged] = [cluster, *in_order(cluster.groups), *(node for node in in_order(cluster.nodes) if node.tags)]
    return Hooks(
        prepare=(_keep_host_memory,) if host_memory else (),
        admit=(
            partial(_admit, _badly_tagged_nodes(cluster) if host_memory else (), sets),
            partial(_warn_of_idle_tags, site, _idle_tag_warnings(site)),
        ),
        restrict=(partial(_restrict, sets),),
        search=partial(_search, sets),
    )


def _any_tagged(stems: tuple[str, ...], holders: Iterable[Cluster | Group | Node | Instance]) -> bool:
    return any(tag.startswith(stems) for holder in holders for tag in holder.tags)


def _keep_host_memory(cluster: Cluster) -> Cluster:
    from htools.rules.host_memory import with_host_memory

    return with_host_memory(cluster)


def _badly_tagged_nodes(cluster: Cluster) -> tuple[str, ...]:
    from htools.rules.tags import faults_on

    return tuple(node.name for node in in_order(cluster.nodes) if any(faults_on(node)))


def _idle_tag_warnings(holders: Sequence[Tagged]) -> tuple[str, ...]:
    """One for each tag, however many have it."""
    return tuple(map(str, unique(idle_tags(holders), key=lambda fault: fault.tag)))


def _warn_of_idle_tags(
    site: Sequence[Tagged], of_site: tuple[str, ...], cluster: Cluster, request: Request
) -> Result[tuple[str, ...], Denied]:
    tagged = [instance for instance in _instances_in(cluster, request) if instance.tags]
    return Success(_idle_tag_warnings([*site, *tagged]) if tagged else of_site)


def _instances_in(cluster: Cluster, request: Request) -> list[Instance]:
    new = [allocation.instance for allocation in allocations_in(request)]
    return new + [cluster.instances[name] for name in instances_moved_by(request)]


def _admit(
    bad_nodes: tuple[str, ...], sets: bool, cluster: Cluster, request: Request
) -> Result[tuple[str, ...], Denied]:
    """A bad tag refuses the requests that it bears on, but an evacuation only warns."""
    instances = _instances_in(cluster, request)
    faults: list[str] = []
    if bad_nodes or _any_tagged(RULE_STEMS, instances):
        from htools.planning.tagged_rules import rule_faults

        faults += rule_faults(cluster, request, instances, bad_nodes)
    if sets or _any_tagged(SET_STEMS, instances):
        from htools.planning.tagged_sets import set_faults

        faults += set_faults(cluster, request, instances)
    if faults and not isinstance(request, Evacuate) and not moves_in_emergency(cluster, request):
        return Failure(Denied(faults[0]))
    return Success(tuple(faults))


def _restrict(sets: bool, cluster: Cluster, instance: Instance) -> tuple[Restriction, ...]:
    restrictions: list[Restriction] = []
    if _any_tagged(RULE_STEMS, [instance]):
        from htools.planning.tagged_rules import rule_restrictions

        restrictions += rule_restrictions(cluster, instance)
    if instance.nodes and (sets or _any_tagged(SET_STEMS, [instance])):
        from htools.sets.staying import keep_in_set

        restrictions += keep_in_set(cluster, instance)
    return tuple(restrictions)


def _search(
    sets: bool, allocate: BatchAllocator, state: State, requests: Sequence[Allocate], options: Options
) -> Result[Found, Denied]:
    if sets or _any_tagged(SET_STEMS, (request.instance for request in requests)):
        from htools.planning.tagged_sets import search_sets

        return search_sets(allocate, state, requests, options)
    return anywhere(allocate, state, requests, options)
