"""Counting what fits, by asking the allocator for one instance after another, and naming the limit that ends it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, Outcome, answer
from htools.allocator.pruning import carried_past, learnt
from htools.allocator.search import groups_with_nodes, search_for
from htools.capacity.bound import upper_bound
from htools.capacity.demand import Mix, Size, arrivals, request_for
from htools.check.findings import unsurvivable_failures
from htools.kernel.columns import Columns, usable_nodes, with_instance
from htools.kernel.figures import Gauge, equipped_for, gauge_of
from htools.kernel.state import State, rebuilt, state_of
from htools.model.cluster import MAX_FIGURE, by_name, home_group, instances_in
from htools.model.instance import Instance
from htools.model.names import unused_names
from htools.model.options import Carried, Options, narrowed
from htools.model.outcomes import Allocation, GroupResults, NoFit
from htools.model.requests import Allocate, groups_open_to
from htools.model.resources import DISK, MEMORY, Supply, with_more
from htools.model.restriction import Restriction
from htools.model.values import BadInput, replace
from htools.packing.batches import is_for_n1, judge_of
from htools.packing.lots import Judge
from htools.packing.search import Packing, packed, the_rest

Item = TypeVar("Item")
# A resource's name, or: exclusion, n+1, rules, nodes, policy, network, unallocable.
Limit: TypeAlias = str
# Each instance takes a millisecond or more.
MAX_COUNT = 250_000
MAX_SAMPLES = 100
# A group with such a limit could never have taken the size.
INELIGIBLE: frozenset[Limit] = frozenset({"policy", "network", "unallocable"})


class Attempt(Struct, frozen=True):
    size: Size
    request: Allocate
    answer: Answer


class Sample(Struct, frozen=True):
    """How full each group's usable nodes are, with `count` instances added."""

    count: int
    groups: Mapping[str, Gauge]


class PackedInstance(NamedTuple):
    instance: Instance
    nodes: tuple[str, ...]
    size: Size


class Fill(Struct, frozen=True):
    """A cluster filled until the allocator refused. It holds the allocator's states, which `Capacity` puts in words."""

    bound: int
    by_size: Mapping[Size, int]
    by_group: Mapping[str, int]
    limits: Mapping[str, Limit]
    before: State
    # The attempt that ended it. Its answer has the full cluster.
    refused: Attempt
    # The first answer to come with each kind of warning.
    warned: tuple[Answer, ...]
    # Of the filling one by one, even after packing.
    samples: tuple[Sample, ...]
    # The groups that are filled past N+1, with how many instances each took until then.
    within_n1: Mapping[str, int]
    # Only after packing: the count before it, and the instances in an order in which the allocator accepts them.
    one_by_one: int | None = None
    placement: tuple[PackedInstance, ...] = ()


class Progress(Protocol):
    """Passes on the items, of which there will be about `most`. A shell may show a bar meanwhile."""

    def __call__(self, items: Iterator[Item], most: int, /) -> Iterable[Item]: ...


def no_progress(items: Iterator[Item], _: int) -> Iterable[Item]:
    return items


def confined(groups: Sequence[str], allocator: Allocator) -> Allocator:
    """Close the nodes outside `groups` to new instances. No `groups` means all."""
    outside = frozenset(node.name for node in allocator.state.cluster.nodes.values() if node.group not in groups)
    options = narrowed(allocator.options, Restriction(outside, "not in --group"))
    return replace(allocator, options=options) if groups and outside else allocator


def fill(allocator: Allocator, mix: Mix, progress: Progress = no_progress) -> Result[Fill, BadInput]:
    """Place instances of `mix` one by one, until one is refused."""
    bound = upper_bound(allocator, mix)
    if bound > MAX_COUNT:
        too_many = f"up to {bound} instances of that size could fit; the limit for a count is {MAX_COUNT}"
        return Failure(BadInput(too_many))
    return Success(_tally(allocator, mix, bound, progress(attempts(allocator, mix), bound + 1)))


def attempts(allocator: Allocator, mix: Mix) -> Iterator[Attempt]:
    """Try each instance in turn. The first refusal is the last attempt, so that a mix keeps its proportions."""
    state, carried = allocator.state, dict[Size, Carried]()
    for size, name in zip(arrivals(mix), unused_names(allocator.state.cluster.instances, "new"), strict=True):
        request = request_for(size, name)
        options = replace(allocator.options, winner_only=True, carried=carried.get(size))
        answered = answer(replace(allocator, state=state, options=options), request)
        if not isinstance(allocation := answered.outcome, Allocation):
            # Ask again from scratch, since a refusal that was carried forward may name another nearest miss.
            yield Attempt(size, request, answer(replace(allocator, state=state), request))
            return
        yield Attempt(size, request, answered)
        carried[size], state = learnt(state, request, options, allocation.group_results), answered.after
        carried = {kind: carried_past(known, allocation, state) for kind, known in carried.items()}


def _tally(allocator: Allocator, mix: Mix, bound: int, tried: Iterable[Attempt]) -> Fill:
    by_size = Counter(dict.fromkeys(mix, 0))
    by_group = Counter({group.name: 0 for group in groups_with_nodes(allocator.state)})
    warned: dict[object, Answer] = {}
    samples = [Sample(0, group_gauges(allocator.state))]
    for count, attempt in enumerate(tried, start=1):
        if isinstance(allocation := attempt.answer.outcome, Allocation):
            by_size[attempt.size] += 1
            by_group[allocation.placement.group.name] += 1
            warned.setdefault(_kind_of_warning(attempt.answer, allocation), attempt.answer)
            if count % (1 + bound // MAX_SAMPLES) == 0:
                samples.append(Sample(count, group_gauges(attempt.answer.after)))
    samples.append(Sample(by_size.total(), group_gauges(attempt.answer.after)))
    return Fill(
        bound=bound,
        by_size=by_size,
        by_group=by_group,
        limits=limits_by_group(replace(allocator, state=attempt.answer.after), attempt.request, attempt.answer.outcome),
        before=allocator.state,
        refused=attempt,
        warned=tuple(warned.values()),
        samples=tuple(samples),
        within_n1=counts_within_n1(allocator, mix, attempt.answer.after),
    )


def _kind_of_warning(answered: Answer, allocation: Allocation) -> object:
    placement = allocation.placement
    reasons = tuple(restriction.reason for restriction in placement.avoided if not restriction.quiet)
    overlooked = bool(placement.stranded), placement.lone_node, placement.pinned
    return placement.group.name, overlooked, bool(answered.warnings), reasons


def group_gauges(state: State) -> dict[str, Gauge]:
    """Sum the figures of each group's usable nodes."""
    groups = (group.name for group in groups_with_nodes(state))
    return {name: gauge_of(state.columns, usable_nodes(state.columns, name)) for name in groups}


def counts_within_n1(allocator: Allocator, mix: Mix, full: State) -> Mapping[str, int]:
    """Count the new instances that each group took before it stopped being N+1, on the way to `full`.

    That happens only under exclusive storage, where the allocator keeps no room for a failure.
    """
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


def pack_fill(allocator: Allocator, mix: Mix, greedy: Fill) -> Fill:
    """Place the same arrivals as `greedy` together, as far down the list as a packing gets."""
    state, full, count = allocator.state, greedy.refused.answer.after, sum(greedy.by_size.values())
    names = islice(unused_names(state.cluster.instances, "new"), greedy.bound + 1)
    size_of = dict(zip(names, arrivals(mix), strict=False))
    judge = _judge(allocator, size_of)
    instances = [request_for(size, name).instance for name, size in size_of.items()]
    done = (PackedInstance(new, full.cluster.instances[new.name].nodes, size_of[new.name]) for new in instances[:count])
    best = packed(judge, instances[:-1], "in-order", Packing(full, tuple(done), greedy.bound))
    after, placement, (refused,), _ = the_rest(judge, instances, best, stop_at_refusal=True)
    by_group = Counter(state.cluster.nodes[placed.nodes[0]].group for placed in placement)
    by_size = Counter(placed.size for placed in placement)
    return replace(
        greedy,
        bound=max(best.bound, len(placement)),
        by_size={size: by_size[size] for size in mix},
        by_group={group: by_group[group] for group in greedy.by_group},
        limits=limits_by_group(replace(allocator, state=after), refused.request, refused.answer.outcome),
        refused=refused,
        within_n1=counts_within_n1(allocator, mix, after),
        one_by_one=count,
        placement=placement,
    )


def _judge(allocator: Allocator, size_of: Mapping[str, Size]) -> Judge[PackedInstance, Attempt]:
    """Decide each instance as a request of its own, so that licences and placement sets hold as they do one by one."""

    def decide(state: State, instance: Instance, options: Options) -> Result[PackedInstance, Attempt]:
        size = size_of[instance.name]
        answered = answer(replace(allocator, state=state, options=options), request := request_for(size, instance.name))
        if isinstance(answered.outcome, Allocation):
            return Success(PackedInstance(instance, answered.outcome.nodes, size))
        return Failure(Attempt(size, request, answered))

    def lacks_n1(refused: Attempt) -> bool:
        return is_for_n1(refused.answer.outcome)

    batch = judge_of(allocator.state, [request_for(size, name) for name, size in size_of.items()], allocator.options)
    return Judge(batch.before, batch.options, lambda instance: size_of[instance.name], batch.openings, decide, lacks_n1)


def limits_by_group(allocator: Allocator, request: Allocate, refusal: Outcome) -> dict[str, Limit]:
    """Name the limit that ends the count in each group: the thing to buy, or to change."""
    groups = [group.name for group in groups_with_nodes(allocator.state)]
    if not isinstance(refusal, GroupResults):
        return dict.fromkeys(groups, "rules")
    no_fits = {no_fit.group.name: no_fit for no_fit in (*refusal.no_fits, *_on_equipped_nodes(allocator, request))}
    tried = no_fits.keys() & {group.name for group in groups_open_to(allocator.state.cluster, request.group)}
    return {name: _main_cause(allocator, request, no_fits[name]) if name in tried else "unallocable" for name in groups}


def _on_equipped_nodes(allocator: Allocator, request: Allocate) -> list[NoFit]:
    """Ask again on the nodes that have the countable resources: if those with a GPU lack memory, that is the limit."""
    others = allocator.state.node_names - equipped_for(allocator.state.columns, request.instance)
    options = narrowed(allocator.options, Restriction(others, "not equipped"))
    refusal = answer(replace(allocator, options=options), request).outcome if others else None
    return (
        [no_fit for no_fit in refusal.no_fits if no_fit.cause == "limits"] if isinstance(refusal, GroupResults) else []
    )


def _main_cause(allocator: Allocator, request: Allocate, no_fit: NoFit) -> Limit:
    """Name the limit that refused most candidates."""
    if no_fit.cause == "network":
        return "network"
    if no_fit.cause == "nodes":
        return "rules" if no_fit.closed else "nodes"
    tally, in_group = Counter[Limit](), replace(request, group=no_fit.group.name)
    for stats in no_fit.fail_stats:
        resource = allocator.state.columns.rows.table.get(stats.nearest.rule)
        limit = resource.figure if resource else stats.nearest.rule
        tally[_short_for_n1(allocator, in_group) if limit == "n+1" else limit] += stats.count
    return tally.most_common(1)[0][0]


def _short_for_n1(allocator: Allocator, request: Allocate) -> Limit:
    """Find the resource that N+1 lacks. The check says only no, so ask again with one resource unlimited."""
    for limit, state in _with_one_unlimited(allocator.state):
        if answer(replace(allocator, state=state), request).success:
            return limit
    return "n+1"


def _with_one_unlimited(state: State) -> Iterator[tuple[Limit, State]]:
    cluster, extras = state.cluster, state.columns.rows.extras
    for scarce in extras:
        table = tuple(replace(extra, supply=lambda *_: Supply()) if extra is scarce else extra for extra in extras)
        yield scarce.name, state_of(cluster, table)
    for scarce in (MEMORY, DISK):
        nodes = by_name(
            with_more(scarce, node, MAX_FIGURE) if node.total_memory_mib else node for node in cluster.nodes.values()
        )
        yield scarce.name, rebuilt(state, replace(cluster, nodes=nodes))
