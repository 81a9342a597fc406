"""The tags that cannot be followed, for `htools check`."""

from collections.abc import Iterator

from toolz import groupby

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.tag_forms import TagFault, Tagged, everything_tagged, holder_name, ineffective_tags
from htools.model.violation import Violation
from htools.rules import tags as rule_tags
from htools.rules.sets import building
from htools.rules.sets.job import request_faults


def unusable_tags(cluster: Cluster) -> Iterator[Violation]:
    holders = everything_tagged(cluster)
    idle = groupby(lambda fault: fault.holder, ineffective_tags(holders))
    hint = True
    for holder in holders:
        nodes = (holder.name,) if isinstance(holder, Node) else ()
        instances = (holder.name,) if isinstance(holder, Instance) else ()
        ties = list(_faults_in_ties(cluster, holder, hint))
        hint = hint and not ties
        for fault in (
            *rule_tags.faults_on(holder),
            *building.faults_on(holder),
            *ties,
            *idle.get(holder_name(holder), ()),
        ):
            yield Violation(kind="tag", nodes=nodes, instances=instances, reason=str(fault), tag=fault.tag)


def _faults_in_ties(cluster: Cluster, holder: Tagged, hint: bool) -> Iterator[TagFault]:
    if isinstance(holder, Instance) and building.anchor_names(holder):
        yield from request_faults(cluster, [holder], hint)
