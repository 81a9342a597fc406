"""What is wrong with a cluster as it stands, by the same tests that the allocator applies to a placement."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from msgspec import Struct
from toolz import groupby

from htools.kernel.columns import Columns, short_of_reserve, usable_nodes
from htools.kernel.outage import escape_trial
from htools.kernel.redundancy import losses, stranded
from htools.kernel.score import scope_of
from htools.kernel.trial import misses_of
from htools.kernel.usage import ROW
from htools.model.cluster import in_order
from htools.model.instance import Instance
from htools.model.refusals import Miss, Refusal, Rule
from htools.planning.answer import Allocator
from htools.planning.tagged_check import broken_rules, unusable_tags


class Finding(Struct, frozen=True, kw_only=True):
    """One thing that is wrong. A feature brings its own `kind`, and says the rest in `reason`, one plain sentence."""

    kind: str
    nodes: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()
    reason: str = ""
    tag: str = ""
    # The limits in question, with their numbers.
    misses: tuple[Miss, ...] = ()


Inspection: TypeAlias = Callable[[Allocator], Iterable[Finding]]


def findings_in(allocator: Allocator, more: Iterable[Inspection] = ()) -> list[Finding]:
    """`more` is for inspections that need something from outside the cluster, such as the reservations."""
    inspections = (
        instances_on_offline_nodes,
        redundancy_faults,
        short_reserves,
        overcommitted_nodes,
        shared_exclusion_tags,
        tag_faults,
        *more,
    )
    return [finding for inspect in inspections for finding in inspect(allocator)]


def instances_on_offline_nodes(allocator: Allocator) -> Iterator[Finding]:
    cluster, columns = allocator.state.cluster, allocator.state.columns
    for node, hosted in zip(in_order(cluster.nodes), columns.primaries, strict=True):
        if node.offline and hosted:
            yield Finding(kind="offline", nodes=(node.name,), instances=_names(hosted))


def redundancy_faults(allocator: Allocator) -> Iterator[Finding]:
    if allocator.options.check_n1:
        for group in allocator.state.columns.layout.members:
            yield from _redundancy_faults_in(allocator, group)


def short_reserves(allocator: Allocator) -> Iterator[Finding]:
    """Unlike the N+1 simulation, a reserve also counts the stopped instances that are mirrored on a node."""
    columns = allocator.state.columns
    short = short_of_reserve(columns) & columns.hardware.usable & (columns.reserved_memory > 0)
    for at in short.nonzero()[0].tolist():
        name, need, room = columns.layout.names[at], columns.reserved_memory[at], columns.free[ROW.memory, at]
        shortage = Refusal("memory", name, "secondary", float(need), float(room))
        yield Finding(kind="reserve", nodes=(name,), misses=(Miss(1, shortage),))


def overcommitted_nodes(allocator: Allocator) -> Iterator[Finding]:
    """Forced moves and `gnt-instance add -n` can take a node past its group's ratios."""
    columns = allocator.state.columns
    ratios: tuple[tuple[Rule, int], ...] = (("vcpus", ROW.vcpus), ("spindle-use", ROW.spindle_use))
    for rule, row in ratios:
        for at in ((columns.free[row] < 0) & (columns.used[row] > 0) & columns.hardware.usable).nonzero()[0].tolist():
            name, used, limit = columns.layout.names[at], columns.used[row, at], columns.hardware.capacity[row, at]
            excess = Refusal(rule, name, need=float(used), room=float(limit))
            yield Finding(kind="overcommit", nodes=(name,), misses=(Miss(1, excess),))


def shared_exclusion_tags(allocator: Allocator) -> Iterator[Finding]:
    columns = allocator.state.columns
    for tag, holders in sorted(columns.holders.items()):
        for position, together in groupby(lambda holder: holder.position, holders).items():
            if len(together) > 1:
                instances = tuple(holder.instance for holder in together)
                yield Finding(kind="exclusion", nodes=(columns.layout.names[position],), instances=instances, tag=tag)


def tag_faults(allocator: Allocator) -> Iterator[Finding]:
    for kind, find in (("rule", broken_rules), ("tag", unusable_tags)):
        for each in find(allocator.state.cluster):
            yield Finding(kind=kind, nodes=each.nodes, instances=each.instances, reason=each.reason, tag=each.tag)


def _redundancy_faults_in(allocator: Allocator, group: str) -> Iterator[Finding]:
    columns = allocator.state.columns
    scope = scope_of(columns, group if allocator.options.score_per_group else None)
    left_over = groupby(lambda loss: loss.node, losses(columns, scope, group))
    for node in sorted(left_over, key=columns.layout.position.__getitem__):
        kind = "lone-node" if usable_nodes(columns, group) == (node,) else "n+1"
        yield Finding(kind=kind, nodes=(node,), instances=tuple(sorted(loss.instance for loss in left_over[node])))
    # With no second node in the group, that is all there is to say about each instance.
    if left_over and len(columns.layout.members[group]) > 1:
        yield from (_stranded_finding(columns, instance) for instance in stranded(columns, group))


def _stranded_finding(columns: Columns, instance: Instance) -> Finding:
    misses = misses_of(columns, instance, escape_trial(columns, instance))
    return Finding(kind="stranded", nodes=instance.nodes, instances=(instance.name,), misses=misses)


def _names(instances: Iterable[Instance]) -> tuple[str, ...]:
    return tuple(sorted(instance.name for instance in instances))
