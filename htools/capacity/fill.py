"""Counting what fits, by asking the allocator for one instance after another until it refuses."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeAlias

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
from htools.packing.batches import judge_of
from htools.packing.lots import Judge
from htools.packing.search import packed, the_rest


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


# A resource's name, or: exclusion, n+1, rules, nodes, policy, network, unallocable.
Limit: TypeAlias = str

# A group with such a limit was never in the running.
SHUT_OUT: frozenset[Limit] = frozenset({"policy", "network", "unallocable"})


def limits_by_group(allocator: Allocator, request: Allocate, refusal: Outcome) -> dict[str, Limit]:
    groups = [group.name for group in groups_with_nodes(allocator.state)]
    if not isinstance(refusal, GroupResults):
        return dict.fromkeys(groups, "rules")
    no_fits = {each.group.name: each for each in (*refusal.no_fits, *_on_equipped_nodes(allocator, request))}
    tried = no_fits.keys() & {group.name for group in groups_open_to(allocator.state.cluster, request.group)}
    return {name: _main_cause(allocator, request, no_fits[name]) if name in tried else "unallocable" for name in groups}


def _on_equipped_nodes(allocator: Allocator, request: Allocate) -> list[NoFit]:
    """That most nodes have no GPU is not the limit, if those that have one are out of memory."""
    others = allocator.state.node_names - equipped_for(allocator.state.columns, request.instance)
    options = narrowed(allocator.options, Restriction(others, "not equipped"))
    refusal = answer(replace(allocator, options=options), request).outcome if others else None
    return [each for each in refusal.no_fits if each.cause == "limits"] if isinstance(refusal, GroupResults) else []


def _main_cause(allocator: Allocator, request: Allocate, no_fit: NoFit) -> Limit:
    """What turned most candidates away."""
    if no_fit.cause == "network":
        return "network"
    if no_fit.cause == "nodes":
        return "rules" if no_fit.closed else "nodes"
    tally, in_group = Counter[Limit](), replace(request, group=no_fit.group.name)
    for stats in no_fit.fail_stats:
        resource = allocator.state.columns.rows.table.get(stats.nearest.rule)
        limit = resource.figure if resource else stats.nearest.rule
        tally[_short_in_an_outage(allocator, in_group) if limit == "n+1" else limit] += stats.count
    return tally.most_common(1)[0][0]


def _short_in_an_outage(allocator: Allocator, request: Allocate) -> Limit:
    """The N+1 check says only no, so ask again with plenty of one resource."""
    for limit, state in _with_plenty(allocator.state):
        if answer(replace(allocator, state=state), request).success:
            return limit
    return "n+1"


def _with_plenty(state: State) -> Iterator[tuple[Limit, State]]:
    cluster, extras = state.cluster, state.columns.rows.extras
    for scarce in extras:
        table = tuple(replace(each, supply=lambda *_: Supply()) if each is scarce else each for each in extras)
        yield scarce.name, state_of(cluster, table)
    for scarce in (MEMORY, DISK):
        nodes = by_name(
            with_more(scarce, node, MAX_FIGURE) if node.total_memory_mib else node for node in cluster.nodes.values()
        )
        yield scarce.name, rebuilt(state, replace(cluster, nodes=nodes))


# Each instance takes a millisecond or more.
MAX_COUNT = 250_000
MAX_READINGS = 100


class Newcomer(Struct, frozen=True):
    size: Size
    request: Allocate
    answer: Answer


class Reading(Struct, frozen=True):
    """How full each group's usable nodes are, with `count` instances added."""

    count: int
    groups: Mapping[str, Gauge]


class Fill(Struct, frozen=True):
    bound: int
    by_size: Mapping[Size, int]
    by_group: Mapping[str, int]
    limits: Mapping[str, Limit]
    before: State
    # The attempt that ended it. Its answer has the full cluster.
    refused: Newcomer
    # The first answer to come with each kind of warning.
    notable: tuple[Answer, ...]
    readings: tuple[Reading, ...]
    # The groups that are filled past N+1, with how many instances each took until then.
    within_n1: Mapping[str, int]


# Passes the attempts on, of which there will be about that many. A shell may show progress meanwhile.
Watch: TypeAlias = Callable[[Iterator[Newcomer], int], Iterable[Newcomer]]


def unwatched(tried: Iterator[Newcomer], _: int) -> Iterable[Newcomer]:
    return tried


def attempts(allocator: Allocator, mix: Mix) -> Iterator[Newcomer]:
    """Each instance in turn. The first refusal is the last attempt, so that a mix keeps its proportions."""
    state, carried = allocator.state, dict[Size, Carried]()
    for size, name in zip(arrivals(mix), unused_names(allocator.state.cluster.instances, "new"), strict=True):
        request = request_for(size, name)
        options = replace(allocator.options, winner_only=True, carried=carried.get(size))
        answered = answer(replace(allocator, state=state, options=options), request)
        if not isinstance(allocation := answered.outcome, Allocation):
            # Afresh, since a refusal that was carried forward may name another nearest miss.
            yield Newcomer(size, request, answer(replace(allocator, state=state), request))
            return
        yield Newcomer(size, request, answered)
        carried[size], state = learnt(state, request, options, allocation.group_results), answered.after
        carried = {each: carried_past(known, allocation, state) for each, known in carried.items()}


def fill(allocator: Allocator, mix: Mix, watch: Watch = unwatched) -> Result[Fill, BadInput]:
    bound = upper_bound(allocator, mix)
    if bound > MAX_COUNT:
        return Failure(
            BadInput(f"up to {bound} instances of that size could fit; the limit for a count is {MAX_COUNT}")
        )
    return Success(_tally(allocator, mix, bound, watch(attempts(allocator, mix), bound + 1)))


def main_group(filled: Fill) -> str | None:
    """The group that took most. Its limit stands for the cluster's."""
    limits, counts = filled.limits, filled.by_group
    return max(limits, key=lambda name: (limits[name] not in SHUT_OUT, counts[name]), default=None)


def _tally(allocator: Allocator, mix: Mix, bound: int, tried: Iterable[Newcomer]) -> Fill:
    by_size = Counter(dict.fromkeys(mix, 0))
    by_group = Counter({group.name: 0 for group in groups_with_nodes(allocator.state)})
    notable: dict[object, Answer] = {}
    readings = [_reading(0, allocator.state)]
    for count, attempt in enumerate(tried, start=1):
        if isinstance(allocation := attempt.answer.outcome, Allocation):
            by_size[attempt.size] += 1
            by_group[allocation.placement.group.name] += 1
            notable.setdefault(_kind_of_warning(attempt.answer, allocation), attempt.answer)
            if count % (1 + bound // MAX_READINGS) == 0:
                readings.append(_reading(count, attempt.answer.after))
    readings.append(_reading(by_size.total(), attempt.answer.after))
    return Fill(
        bound=bound,
        by_size=by_size,
        by_group=by_group,
        limits=limits_by_group(replace(allocator, state=attempt.answer.after), attempt.request, attempt.answer.outcome),
        before=allocator.state,
        refused=attempt,
        notable=tuple(notable.values()),
        readings=tuple(readings),
        within_n1=counts_within_n1(allocator, mix, attempt.answer.after),
    )


def _kind_of_warning(answered: Answer, allocation: Allocation) -> object:
    placement = allocation.placement
    reasons = tuple(restriction.reason for restriction in placement.avoided if not restriction.quiet)
    overlooked = bool(placement.stranded), placement.lone_node, placement.pinned
    return placement.group.name, overlooked, bool(answered.warnings), reasons


def _reading(count: int, state: State) -> Reading:
    groups = (group.name for group in groups_with_nodes(state))
    return Reading(count, {name: gauge_of(state.columns, usable_nodes(state.columns, name)) for name in groups})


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
