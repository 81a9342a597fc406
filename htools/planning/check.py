"""What is wrong with a cluster as it stands, by the same tests that the allocator applies to a placement."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from toolz import groupby

from htools.kernel.columns import Columns, usable_nodes
from htools.kernel.excess import over_their_limits, short_reserves
from htools.kernel.n1.outage import escape_trial
from htools.kernel.n1.redundancy import losses, stranded
from htools.kernel.score import scope_of
from htools.kernel.trial import misses_of
from htools.model.cluster import in_order
from htools.model.instance import Instance
from htools.model.refusals import Miss
from htools.model.rule import violations_of
from htools.model.violation import Violation
from htools.planning.answer import Allocator
from htools.planning.tags.faults import unusable_tags
from htools.rules.host_memory import squeezed_hosts

Inspection: TypeAlias = Callable[[Allocator], Iterable[Violation]]


def findings_in(allocator: Allocator, more: Iterable[Inspection] = ()) -> list[Violation]:
    """`more` is for inspections that need something from outside the cluster, such as the reservations."""
    return [
        *instances_on_offline_nodes(allocator),
        *redundancy_faults(allocator),
        *exceeded_limits(allocator),
        *shared_exclusion_tags(allocator),
        *(violation for rule in allocator.options.rules for violation in violations_of(rule, allocator.state)),
        *squeezed_hosts(allocator.state.cluster),
        *unusable_tags(allocator.state.cluster),
        *(violation for inspect in more for violation in inspect(allocator)),
    ]


def instances_on_offline_nodes(allocator: Allocator) -> Iterator[Violation]:
    cluster, columns = allocator.state.cluster, allocator.state.columns
    for node, hosted in zip(in_order(cluster.nodes), columns.primaries, strict=True):
        if node.offline and hosted:
            yield Violation(kind="offline", nodes=(node.name,), instances=_names(hosted), size=len(hosted))


def redundancy_faults(allocator: Allocator) -> Iterator[Violation]:
    if allocator.options.check_n1:
        for group in allocator.state.columns.layout.members:
            yield from _redundancy_faults_in(allocator, group)


def exceeded_limits(allocator: Allocator) -> Iterator[Violation]:
    for kind, find in (("reserve", short_reserves), ("overcommit", over_their_limits)):
        for excess in find(allocator.state.columns):
            yield Violation(kind=kind, nodes=(excess.node,), size=excess.need - excess.room, misses=(Miss(1, excess),))


def shared_exclusion_tags(allocator: Allocator) -> Iterator[Violation]:
    columns = allocator.state.columns
    for tag, holders in sorted(columns.holders.items()):
        for position, together in groupby(lambda holder: holder.position, holders).items():
            if len(together) > 1:
                nodes, instances = (columns.layout.names[position],), tuple(holder.instance for holder in together)
                yield Violation(kind="exclusion", nodes=nodes, instances=instances, size=len(instances) - 1, tag=tag)


def _redundancy_faults_in(allocator: Allocator, group: str) -> Iterator[Violation]:
    columns = allocator.state.columns
    scope = scope_of(columns, group if allocator.options.score_per_group else None)
    left_over = groupby(lambda loss: loss.node, losses(columns, scope, group))
    for node in sorted(left_over, key=columns.layout.position.__getitem__):
        kind = "lone-node" if usable_nodes(columns, group) == (node,) else "n+1"
        instances = tuple(sorted(loss.instance for loss in left_over[node]))
        yield Violation(kind=kind, nodes=(node,), instances=instances, size=len(instances))
    # With no second node in the group, that is all there is to say about each instance.
    if left_over and len(columns.layout.members[group]) > 1:
        yield from (_stranded_finding(columns, instance) for instance in stranded(columns, group))


def _stranded_finding(columns: Columns, instance: Instance) -> Violation:
    misses = misses_of(columns, instance, escape_trial(columns, instance))
    return Violation(kind="stranded", nodes=instance.nodes, instances=(instance.name,), misses=misses)


def _names(instances: Iterable[Instance]) -> tuple[str, ...]:
    return tuple(sorted(instance.name for instance in instances))
