"""Under exclusive storage the allocator keeps no room for a failure, so a count says where N+1 ends."""

from collections import Counter
from collections.abc import Mapping

from htools.allocator.answer import Allocator
from htools.allocator.search import search_for
from htools.capacity.demand import Mix, request_for
from htools.check.violations import unsurvivable_failures
from htools.kernel.columns import Columns, with_instance
from htools.kernel.state import State
from htools.model.cluster import home_group, instances_in


def counts_within_n1(allocator: Allocator, mix: Mix, full: State) -> Mapping[str, int]:
    """For each group that is filled past N+1 on the way to `full`, how many new instances it took until then."""
    before, options = allocator.state, allocator.options
    searches = (search_for(before, request_for(size, size.name), options) for size in mix)
    if not options.check_n1 or not any(search.dedicated for search in searches):
        return {}

    def is_redundant(columns: Columns, group: str) -> bool:
        return not any(unsurvivable_failures(columns, group, options.score_per_group))

    columns, taken, ends = before.columns, Counter[str](), dict[str, int]()
    for instance in instances_in(full.cluster)[len(before.cluster.instances) :]:
        columns, group = with_instance(columns, instance), home_group(full.cluster, instance)
        if group not in ends and not is_redundant(columns, group):
            ends[group] = taken[group]
        taken[group] += 1
    return ends
