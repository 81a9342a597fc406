"""Filling a cluster in an order other than the allocator's."""

from htools.capacity.demand import mix_of
from htools.capacity.fill import attempts
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace


def count_at_random(allocator, weights, dice):
    """Fill the cluster in some other way that keeps every limit, by shunning a random half of the nodes each time."""

    def shun_some(cluster, _):
        shunned = ((role, [name for name in sorted(cluster.nodes) if dice.random() < 0.5]) for role in ROLES)
        return tuple(Restriction(frozenset(names), "by chance", (role,), closed=False) for role, names in shunned)

    allocator = replace(allocator, options=replace(allocator.options, restrict=(shun_some,)))
    return sum(attempt.answer.success for attempt in attempts(allocator, mix_of(weights)))
