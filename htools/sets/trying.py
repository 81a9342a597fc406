"""Whether one set really takes a whole request."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure
from toolz import concat, unique

from htools.kernel.room import emptied, share_that_may_fit
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.instance import Instance, largest_first
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Allocation, Batch, NoFit, Survey
from htools.model.requests import Allocate
from htools.model.restriction import Restrict, Restriction, bearing_on, open_nodes
from htools.model.values import replace
from htools.sets.building import PlacementSet

BatchAllocator: TypeAlias = Callable[[State, Sequence[Allocate], Options], tuple[State, Batch]]
# For each set of nodes, the share of the instances that some rule would let onto it at best.
Bound: TypeAlias = Callable[[Cluster, Sequence[Instance], Sequence[Sequence[str]]], list[float]]


class Bench(Struct, frozen=True):
    """A request, and a cluster to try it on."""

    allocate: BatchAllocator
    state: State
    requests: tuple[Allocate, ...]
    options: Options
    # These only save time, by ruling out sets that an attempt would rule out too.
    bounds: tuple[Bound, ...] = ()


class Attempt(Struct, frozen=True):
    after: State
    batch: Batch

    @property
    def fits(self) -> bool:
        return not self.batch.refused


def when_empty(bench: Bench) -> Bench:
    """For static fit: the instances are gone, and so are the restrictions that pass with time."""
    options = replace(bench.options, restrict=(partial(_lasting, bench.options),))
    return replace(bench, state=emptied(bench.state), options=options)


def _lasting(options: Options, cluster: Cluster, instance: Instance) -> tuple[Restriction, ...]:
    return tuple(each for each in restrictions_on(options, cluster, instance) if each.lasting)


def screened(bench: Bench, candidates: Sequence[PlacementSet]) -> list[float]:
    """The share of the request that each set could hold at best. Only at 1 is an attempt worth its time."""
    cluster, instances = bench.state.cluster, [request.instance for request in bench.requests]
    if any(instance.name in cluster.instances for instance in instances):
        # An instance that is being recreated frees room as it lands, which no bound foresees.
        return [1.0] * len(candidates)
    on_offer = _open_to_any(bench, instances)
    node_sets = [[name for name in candidate.nodes if name in on_offer] for candidate in candidates]
    by_room = share_that_may_fit(bench.state.columns, instances, bench.options.ignore_soft_errors, node_sets)
    by_rules = [bound(cluster, instances, node_sets) for bound in bench.bounds]
    return [min(shares) for shares in zip(by_room, *by_rules, strict=True)]


def _open_to_any(bench: Bench, instances: Sequence[Instance]) -> set[str]:
    cluster, usable = bench.state.cluster, list(concat(bench.state.columns.layout.usable_members.values()))
    unlike = unique(instances, key=lambda instance: replace(instance, name=""))
    return set(concat(open_nodes(restrictions_on(bench.options, cluster, each), "primary", usable) for each in unlike))


def without_n1(bench: Bench) -> Bench:
    """The N+1 check is most of an attempt's time, and is not needed to say why a set lacks the room."""
    return replace(bench, options=replace(bench.options, check_n1=False))


def takers(bench: Bench, candidates: Sequence[PlacementSet]) -> Iterator[tuple[PlacementSet, Attempt]]:
    """The candidates that take the whole request, lazily and in their order."""
    for candidate, share in zip(candidates, screened(bench, candidates), strict=True):
        if share >= 1 and (attempt := attempt_in(bench, candidate)).fits:
            yield candidate, attempt


def attempt_anywhere(bench: Bench) -> Attempt:
    return Attempt(*bench.allocate(bench.state, bench.requests, bench.options))


def attempt_in(bench: Bench, candidate: PlacementSet) -> Attempt:
    """As for any batch, largest first gets a try too. A set must take all, so each try ends at its first refusal."""
    restrict = (*bench.options.restrict, _confinement(bench.state, candidate))
    confined = replace(bench, options=replace(bench.options, restrict=restrict))
    as_asked = _until_refused(confined, bench.requests)
    by_size = tuple(sorted(bench.requests, key=lambda request: largest_first(request.instance)))
    if as_asked.fits or by_size == bench.requests:
        return as_asked
    return max(as_asked, _until_refused(confined, by_size), key=lambda attempt: len(attempt.batch.placed))


def _confinement(state: State, candidate: PlacementSet) -> Restrict:
    """A set confines primaries only, so that a mirror can sit in another rack."""
    others = frozenset(state.columns.layout.names).difference(candidate.nodes)
    outside = Restriction(others, _outside(candidate), ("primary",))
    return lambda _cluster, _instance: (outside,)


def refusal_in(candidate: PlacementSet, attempt: Attempt) -> Survey:
    """What stopped a failed attempt, as if the set were all that there is."""
    (survey,) = attempt.batch.refused
    no_fits = [result.failure() for result in survey.results if not is_successful(result)]
    seen_from = partial(_seen_from, attempt.after.cluster, candidate, survey.instance)
    inside = [seen_from(no_fit) for no_fit in no_fits if no_fit.group in candidate.groups]
    return replace(survey, results=tuple(map(Failure, inside)))


def _seen_from(cluster: Cluster, candidate: PlacementSet, instance: Instance, no_fit: NoFit) -> NoFit:
    """Only the closures that the set's own nodes are under, or its mirrors, help to say why."""
    others = [each for each in no_fit.closed if each.reason != _outside(candidate)]
    if no_fit.cause != "nodes" or not no_fit.closed:
        return replace(no_fit, closed=bearing_on(others, primary=candidate.nodes))
    down = frozenset(name for name in candidate.nodes if not cluster.nodes[name].usable)
    mirrors = frozenset().union(*(each.nodes for each in others)) if instance.node_count > 1 else ()
    closures = [*others, Restriction(down, "offline or drained")]
    return replace(no_fit, closed=bearing_on(closures, primary=candidate.nodes, secondary=mirrors))


def _outside(candidate: PlacementSet) -> str:
    return f"outside {candidate.title}"


def _until_refused(bench: Bench, requests: Sequence[Allocate]) -> Attempt:
    state = bench.state
    placed: list[Allocation] = []
    turns = tuple(request.instance.name for request in requests)
    for request in requests:
        state, step = bench.allocate(state, [request], bench.options)
        if step.refused:
            return Attempt(bench.state, Batch(tuple(placed), step.refused, turns[: len(placed) + 1]))
        placed += step.placed
    return Attempt(state, Batch(tuple(placed), (), turns))
