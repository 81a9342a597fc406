"""What `htools check` finds wrong with rules and sets: `hbal` and `gnt-instance add -n` know nothing of them."""

from collections.abc import Iterator

from toolz import groupby

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.spelling import idle_tags
from htools.model.tag_forms import BrokenRule, TagFault, Tagged, everything_tagged, holder_name
from htools.rules import tags as rule_tags
from htools.rules.host_memory import squeezed_hosts
from htools.rules.replicas import exceeded_limits
from htools.rules.require import unmet_requirements
from htools.sets import tags as set_tags
from htools.sets.job import request_faults
from htools.sets.staying import parted_families


def broken_rules(cluster: Cluster) -> Iterator[BrokenRule]:
    for find in (unmet_requirements, exceeded_limits, squeezed_hosts, parted_families):
        yield from find(cluster)


def unusable_tags(cluster: Cluster) -> Iterator[BrokenRule]:
    holders = everything_tagged(cluster)
    idle = groupby(lambda fault: fault.holder, idle_tags(holders))
    for holder in holders:
        nodes = (holder.name,) if isinstance(holder, Node) else ()
        instances = (holder.name,) if isinstance(holder, Instance) else ()
        faults = [*_faults_on(cluster, holder), *idle.get(holder_name(holder), ())]
        yield from (BrokenRule(fault.tag, nodes, instances, str(fault)) for fault in faults)


def _faults_on(cluster: Cluster, holder: Tagged) -> Iterator[TagFault]:
    yield from rule_tags.faults_on(holder)
    yield from set_tags.faults_on(holder)
    if isinstance(holder, Instance) and set_tags.anchor_names(holder):
        yield from request_faults(cluster, [holder])
