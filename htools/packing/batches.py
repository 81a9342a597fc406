"""A batch that fits is placed: if both greedy orders leave instances out, the local search takes over."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from returns.curry import partial
from returns.result import Result
from toolz import concat, unique

from htools.allocator.search import search_for, try_limits
from htools.cluster import candidates_in, connected
from htools.groups import split_cluster, try_mg_alloc
from htools.kernel.bounds.room import share_that_may_fit
from htools.kernel.problems import Opening
from htools.kernel.state import State
from htools.model.cluster import is_allocable
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Allocation, Batch, GroupResults
from htools.model.requests import Allocate
from htools.model.values import partition, replace
from htools.packing.lots import Judge
from htools.packing.search import Packing, packed, the_rest


def pack_batch(
    state: State, requests: Sequence[Allocate], options: Options, greedy: tuple[State, Batch]
) -> tuple[State, Batch]:
    """The whole batch or, under `partial`, more of it than `greedy` has. Failing that, `greedy` with the verdict."""
    (after, batch), judge = greedy, judge_of(state, requests, options)
    instances = [request.instance for request in requests]
    # An instance that is being recreated frees room as it lands, which no model foresees.
    provable = not any(instance.name in state.cluster.instances for instance in instances)
    impossible = provable and _is_hopeless(judge, instances)
    if impossible and not options.partial:
        return after, replace(batch, verdict="impossible")
    start = Packing(after, batch.placed, len(instances) - impossible)
    best = packed(judge, instances, "most" if options.partial else "all", start)
    impossible = provable and best.bound < len(instances)
    if len(best.done) > len(batch.placed):
        run = the_rest(judge, instances, best)
        if options.partial or not run.failed:
            after, batch = run.after, Batch(run.done, run.failed, run.order, packed=True)
    return after, replace(batch, verdict="impossible" if impossible else "not-found") if batch.refused else batch


def judge_of(state: State, requests: Sequence[Allocate], options: Options) -> Judge[Allocation, GroupResults]:
    request_for = {request.instance.name: request for request in requests}

    def likeness(instance: Instance) -> Hashable:
        unnamed = replace(instance, name="", order=0, tags=tuple(sorted(instance.tags)))
        return replace(request_for[instance.name], instance=unnamed)

    def decide(state: State, instance: Instance, options: Options) -> Result[Allocation, GroupResults]:
        return try_mg_alloc(search_for(state, request_for[instance.name], options))

    return Judge(state, options, likeness, partial(_openings, request_for), decide, is_for_n1)


def is_for_n1(refusal: object) -> bool:
    return isinstance(refusal, GroupResults) and any(no_fit.failed_n1 for no_fit in refusal.no_fits)


def _openings(
    request_for: Mapping[str, Allocate], state: State, instance: Instance, options: Options
) -> Iterator[Opening]:
    search = search_for(state, request_for[instance.name], options)
    for within in split_cluster(search).groups:
        if not is_allocable(within.group, search.named_group):
            continue
        last_resort = within.group.alloc_policy == "last_resort" and not search.named_group
        for candidates in partition([connected(within).bind(candidates_in)])[0]:
            check_n1 = options.check_n1 and not search.dedicated
            yield Opening(try_limits(within, candidates), search.restrictions, last_resort, check_n1)


def _is_hopeless(judge: Judge[Allocation, GroupResults], instances: Sequence[Instance]) -> bool:
    """By arithmetic alone: the nodes together lack the room, or some instance has no place even on its own."""
    state, options = judge.before, judge.options
    usable = list(concat(state.columns.layout.usable_members.values()))
    (share,) = share_that_may_fit(state.columns, instances, options.ignore_soft_errors, [usable])
    openings = (judge.openings(state, instance, options) for instance in unique(instances, key=judge.likeness))
    return share < 1 or not all(any(opening.trial.passed for opening in own) for own in openings)
