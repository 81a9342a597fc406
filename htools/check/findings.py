"""What is wrong with a cluster as it stands, by the same tests that the allocator applies to a placement."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from toolz import groupby

from htools.allocator.answer import Allocator
from htools.kernel.columns import Columns, is_lone_domain
from htools.kernel.figures import over_their_limits, short_reserves
from htools.kernel.layout import domain_count, fails_with
from htools.kernel.n1.redundancy import stranded, unintended_losses
from htools.kernel.n1.targets import failover_trial, pinned_instances
from htools.kernel.score import scope_of
from htools.kernel.state import State
from htools.kernel.trial import fail_stats_of
from htools.model.cluster import Cluster, Node, in_order
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.refusals import FailStats
from htools.model.rule import violations_of
from htools.model.status import bad_mirrors, on_wrong_nodes
from htools.model.tag_forms import everything_tagged, holder_name, ineffective_tags
from htools.model.violation import Violation
from htools.rules import sets
from htools.rules import tags as rule_tags
from htools.rules.resources import squeezed_hosts

Inspection: TypeAlias = Callable[[Allocator], Iterable[Violation]]
SIMULATED = ("n+1", "lone-node", "stranded", "pinned")
NOT_REDUNDANT = (*SIMULATED, "reserve", "mirror")


def findings_in(allocator: Allocator, more: Iterable[Inspection] = (), groups: Collection[str] = ()) -> list[Violation]:
    """List what is wrong in `groups`, or else in all.

    `more` is for inspections that need something from outside the cluster, such as the reservations.
    """
    state, options, columns = allocator.state, allocator.options, allocator.state.columns
    guarded = [name for name in columns.layout.members if options.check_n1 and (not groups or name in groups)]
    findings = [
        *instances_on_offline_nodes(state),
        *(violation for group in guarded for violation in redundancy_faults(columns, group, options.score_per_group)),
        *bad_mirrors(state.cluster),
        *on_wrong_nodes(state.cluster),
        *violations_on_nodes(state),
        *broken_rules(state, options),
        *unusable_tags(state.cluster),
        *(violation for inspect in more for violation in inspect(allocator)),
    ]
    return [finding for finding in findings if not groups or is_within(state, groups, finding)]


def is_within(state: State, groups: Collection[str], finding: Violation) -> bool:
    """Tell whether a finding concerns `groups`. One that names no node concerns them all."""
    return not finding.nodes or any(state.cluster.nodes[node].group in groups for node in finding.nodes)


def instances_on_offline_nodes(state: State) -> Iterator[Violation]:
    for node, hosted in zip(in_order(state.cluster.nodes), state.columns.primaries, strict=True):
        if node.offline and hosted:
            names = tuple(sorted(instance.name for instance in hosted))
            yield Violation(kind="offline", nodes=(node.name,), instances=names, size=len(hosted))


def violations_on_nodes(state: State, tags: Iterable[str] | None = None) -> Iterator[Violation]:
    """Yield the exceeded limits, and the shared exclusion tags: all, or only these `tags`."""
    columns = state.columns
    return chain(exceeded_limits(columns), shared_exclusion_tags(columns, tags), squeezed_hosts(state.cluster))


def broken_rules(state: State, options: Options) -> Iterator[Violation]:
    return (violation for rule in options.rules for violation in violations_of(rule, state))


def exceeded_limits(columns: Columns) -> Iterator[Violation]:
    for kind, find in (("reserve", short_reserves), ("overcommit", over_their_limits)):
        for excess in find(columns):
            yield Violation(
                kind=kind, nodes=(excess.node,), size=excess.need - excess.room, fail_stats=(FailStats(1, excess),)
            )


def shared_exclusion_tags(columns: Columns, among: Iterable[str] | None = None) -> Iterator[Violation]:
    for tag in sorted(columns.holders if among is None else among):
        for position, together in groupby(lambda holder: holder.position, columns.holders.get(tag, ())).items():
            if len(together) > 1:
                nodes, instances = (columns.layout.names[position],), tuple(holder.instance for holder in together)
                yield Violation(kind="exclusion", nodes=nodes, instances=instances, size=len(instances) - 1, tag=tag)


def unsurvivable_failures(columns: Columns, group: str, score_per_group: bool = False) -> Iterator[Violation]:
    """List the failures that the group would not survive. An instance pinned to its node is meant to go down."""
    scope = scope_of(columns, group if score_per_group else None)
    left_over = groupby(lambda loss: loss.node, unintended_losses(columns, scope, group))
    layout, is_lone = columns.layout, bool(left_over) and is_lone_domain(columns, group)
    for first in sorted(layout.position[node] for node in left_over):
        lost, domain = left_over[layout.names[first]], list(fails_with(layout, first))
        yield Violation(
            kind="lone-node" if is_lone and columns.hardware.usable[domain].any() else "n+1",
            nodes=tuple(layout.names[node] for node in domain),
            instances=tuple(sorted(loss.instance for loss in lost)),
            size=len(lost),
            gave_up=all(loss.gave_up for loss in lost),
        )


def redundancy_faults(columns: Columns, group: str, score_per_group: bool) -> list[Violation]:
    failures, members = list(unsurvivable_failures(columns, group, score_per_group)), columns.layout.members[group]
    # With no second domain in the group, that is all there is to say about each instance.
    alone = stranded(columns, group) if failures and domain_count(columns.layout, members) > 1 else []
    pinned = (
        Violation(kind="pinned", nodes=instance.nodes, instances=(instance.name,))
        for instance in pinned_instances(columns, group)
    )
    return [*failures, *(stranded_finding(columns, instance) for instance in alone), *pinned]


def stranded_finding(columns: Columns, instance: Instance) -> Violation:
    fail_stats = fail_stats_of(columns, instance, failover_trial(columns, instance))
    return Violation(kind="stranded", nodes=instance.nodes, instances=(instance.name,), fail_stats=fail_stats)


def unusable_tags(cluster: Cluster) -> Iterator[Violation]:
    """List the tags that are malformed, cannot be followed or have no effect."""
    holders = everything_tagged(cluster)
    idle = groupby(lambda fault: fault.holder, ineffective_tags(holders))
    hint = True
    for holder in holders:
        nodes = (holder.name,) if isinstance(holder, Node) else ()
        instances = (holder.name,) if isinstance(holder, Instance) else ()
        tied = [holder] if isinstance(holder, Instance) and sets.anchor_names(holder) else []
        ties = list(sets.request_faults(cluster, tied, hint)) if tied else []
        hint = hint and not ties
        for fault in (
            *rule_tags.faults_on(holder),
            *rule_tags.domain_faults(cluster, holder),
            *sets.faults_on(holder),
            *ties,
            *idle.get(holder_name(holder), ()),
        ):
            yield Violation(kind="tag", nodes=nodes, instances=instances, reason=str(fault), tag=fault.tag)
