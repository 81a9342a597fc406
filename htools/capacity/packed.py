"""The most that would fit if the instances were placed together, and not one by one as they come."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, answer
from htools.capacity.dedicated import counts_within_n1
from htools.capacity.demand import Mix, Size, arrivals, request_for
from htools.capacity.fill import Fill, Newcomer, Reading
from htools.capacity.limit import limits_by_group
from htools.kernel.columns import usable_nodes
from htools.kernel.figures import gauge_of
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.names import unused_names
from htools.model.options import Options
from htools.model.outcomes import Allocation
from htools.model.values import replace
from htools.packing.batches import judge_of
from htools.packing.lots import Judge
from htools.packing.search import packed, the_rest

# No master is waiting for the answer.
SECONDS = 20


class Counted(NamedTuple):
    instance: Instance
    nodes: tuple[str, ...]
    size: Size


class PackedFill(Struct, frozen=True):
    filled: Fill
    # In an order in which the allocator accepts them.
    placement: tuple[Counted, ...]
    one_by_one: int


def pack_fill(allocator: Allocator, mix: Mix, greedy: Fill) -> PackedFill:
    """The same arrivals as `greedy` met, as far down the list as a packing gets."""
    state, full, count = allocator.state, greedy.refused.answer.after, sum(greedy.by_size.values())
    names = islice(unused_names(state.cluster.instances, "new"), greedy.bound + 1)
    size_of = dict(zip(names, arrivals(mix), strict=False))
    judge = _judge(replace(allocator, options=replace(allocator.options, packing_seconds=SECONDS)), size_of)
    instances = [request_for(size, name).instance for name, size in size_of.items()]
    done = (Counted(each, full.cluster.instances[each.name].nodes, size_of[each.name]) for each in instances[:count])
    best = packed(judge, instances[:-1], "in-order", full, tuple(done))
    after, placement, (refused,), _ = the_rest(judge, instances, best, whole=True)
    by_group = Counter(state.cluster.nodes[each.nodes[0]].group for each in placement)
    by_size = Counter(each.size for each in placement)
    gauges = {group: gauge_of(after.columns, usable_nodes(after.columns, group)) for group in greedy.by_group}
    filled = replace(
        greedy,
        bound=max(int(best.most), len(placement)),
        by_size={size: by_size[size] for size in mix},
        by_group={group: by_group[group] for group in greedy.by_group},
        limits=limits_by_group(replace(allocator, state=after), refused.request, refused.answer.outcome),
        refused=refused,
        within_n1=counts_within_n1(allocator, mix, after),
        readings=(greedy.readings[0], Reading(len(placement), gauges)),
    )
    return PackedFill(filled, placement, count)


def _judge(allocator: Allocator, size_of: Mapping[str, Size]) -> Judge[Counted, Newcomer]:
    """Each instance is a request of its own, so that licences and placement sets hold as they do one by one."""

    def decide(state: State, instance: Instance, options: Options) -> Result[Counted, Newcomer]:
        size = size_of[instance.name]
        answered = answer(replace(allocator, state=state, options=options), request := request_for(size, instance.name))
        if isinstance(answered.outcome, Allocation):
            return Success(Counted(instance, answered.outcome.nodes, size))
        return Failure(Newcomer(size, request, answered))

    batch = judge_of(allocator.state, [request_for(size, name) for name, size in size_of.items()], allocator.options)
    return Judge(batch.before, batch.options, lambda instance: size_of[instance.name], batch.openings, decide)
