"""How much is wrong with the nodes, and how much of it a move mends."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from htools.check.findings import exceeded_limits, shared_exclusion_tags, unsurvivable_failures
from htools.kernel.n1.redundancy import stranded
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.violation import Violation
from htools.plans.search import PartialPlan

# What a feature finds wrong with nodes, beyond its rules.
Inspect: TypeAlias = Callable[[Cluster], Iterable[Violation]]
Key: TypeAlias = tuple[object, ...]

# A group's fatal failures count as one, since a move that helps with one may shift the trouble to another.
UNSURVIVABLE: Key = ("n+1",)
OF_REDUNDANCY = ("n+1", "stranded")


def on_nodes(inspect: Inspect, state: State, tags: Iterable[str] | None = None) -> Iterator[Violation]:
    return chain(shared_exclusion_tags(state.columns, tags), exceeded_limits(state.columns), inspect(state.cluster))


def relief_from(
    inspect: Inspect, partial_plan: PartialPlan, violation: Violation, movers: Sequence[Instance], forced: bool
) -> Callable[[PartialPlan], float | None]:
    """What a later draft has mended, in whole violations. None if `violation` is no better, or another is worse."""
    layout, in_hand = partial_plan.state.columns.layout, _key(violation)
    tags = {tag for each in movers for tag in exclusion_tags(layout, each)}

    def damage(state: State) -> Counter[Key]:
        # N+1 is slow to judge, and counts only where it is the violation in hand.
        group = state.cluster.nodes[violation.nodes[0]].group
        fatal = unsurvivable_failures(state.columns, group) if violation.kind in OF_REDUNDANCY else ()
        alone = stranded(state.columns, group) if violation.kind == "stranded" else ()
        sizes: Counter[Key] = Counter(("stranded", each.name) for each in alone)
        for each in chain(on_nodes(inspect, state, tags), fatal):
            # A node that has exactly its reserve is short of it.
            sizes[_key(each)] += int(each.size) + (each.kind == "reserve")
        return sizes

    def relief(later: PartialPlan) -> float | None:
        after = damage(later.state)
        mended, worse = before - after, after - before
        if (worse and not forced) or (in_hand in before and in_hand not in mended):
            return None
        return sum(amount / before[key] for key, amount in mended.items()) - len(worse)

    before = damage(partial_plan.state)
    return relief


def _key(violation: Violation) -> Key:
    if violation.kind in ("n+1", "lone-node"):
        return UNSURVIVABLE
    if violation.kind == "stranded":
        return violation.kind, *violation.instances
    return violation.kind, violation.nodes, violation.tag, *(stats.nearest.rule for stats in violation.fail_stats)
