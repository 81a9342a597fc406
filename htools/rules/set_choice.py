"""PBS's choice, as the allocator's hooks: the first set that takes the whole request; else wait, span, or never."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import concat, unique

from htools.allocator.admission import allocations_in, as_evacuation, groups_in_question
from htools.allocator.batch import try_batch
from htools.allocator.hooks import Found, anywhere
from htools.kernel.bounds.room import emptied, share_that_may_fit
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.options import Options, narrowed, restrictions_on
from htools.model.outcomes import Batch, Denied, GroupResults, NoFit
from htools.model.requests import Allocate, AllocateSecondary, Evacuate, Relocate, Request
from htools.model.restriction import Reason, Restriction, bearing_on, open_nodes
from htools.model.rule import Rule
from htools.model.tags import TagIndex
from htools.model.values import replace
from htools.packing.fallback import with_packing
from htools.rules.affinity import share_within_limits
from htools.rules.sets import (
    EXPLICIT,
    KEY,
    NO_SPAN,
    PlacementSet,
    SetJob,
    candidates_for,
    faults_bearing_on,
    group_nodes_of,
    job_of,
    policy_rank,
    request_faults,
    tag_for,
)

MAX_PACKED_SETS = 8
Verdict: TypeAlias = Literal["placed", "span", "wait", "never"]


class SetRequest(Struct, frozen=True):
    """A request, and a cluster to try it on."""

    state: State
    requests: Sequence[Allocate]
    options: Options


class Attempt(Struct, frozen=True):
    after: State
    batch: Batch

    @property
    def fits(self) -> bool:
        return not self.batch.refused


class SetChoice(Struct, frozen=True):
    job: SetJob
    candidates: Sequence[PlacementSet]
    verdict: Verdict
    # The set that is chosen, or waited for, or that is the largest and still too small.
    subject: PlacementSet | None
    # What came of trying it; for `never`, when empty.
    in_subject: Attempt | None
    # What the allocator is to answer. None if it is the sets that stand in the way, and not a lack of room.
    result: Attempt | None


def choose(asked: SetRequest, job: SetJob) -> SetChoice:
    candidates = candidates_for(group_nodes_of(asked.state), job)
    for candidate, attempt in sets_that_fit(asked, candidates):
        return SetChoice(job, candidates, "placed", candidate, attempt, attempt)
    everywhere = attempt_anywhere(asked)
    greedy = _when_no_set_fits(asked, job, candidates, everywhere)
    if len(asked.requests) == 1 or (greedy.result and greedy.result.fits):
        return greedy
    # The exact search comes only before a refusal, so that it changes no placement that greedy finds.
    for candidate, attempt in sets_that_fit_packed(asked, candidates):
        return SetChoice(job, candidates, "placed", candidate, attempt, attempt)
    packed = Attempt(*with_packing(asked.state, asked.requests, asked.options, (everywhere.after, everywhere.batch)))
    if packed.fits and not everywhere.fits:
        return _when_no_set_fits(asked, job, candidates, packed)
    return replace(greedy, result=greedy.result and packed)


def when_empty(asked: SetRequest) -> SetRequest:
    """Remove the instances, and the restrictions that pass with time, to ask for a static fit."""
    options = replace(asked.options, restrict=(), rules=(Rule("rule", partial(_lasting, asked.options)),))
    return replace(asked, state=emptied(asked.state), options=options)


def screened(asked: SetRequest, candidates: Sequence[PlacementSet]) -> list[float]:
    """Bound the share of the request that each set could hold. Only at 1 is an attempt worth its time."""
    cluster, instances = asked.state.cluster, [request.instance for request in asked.requests]
    if any(instance.name in cluster.instances for instance in instances):
        # An instance that is being recreated frees room as it lands, which no bound foresees.
        return [1.0] * len(candidates)
    on_offer = _open_to_any(asked, instances)
    node_sets = [[name for name in candidate.nodes if name in on_offer] for candidate in candidates]
    by_room = share_that_may_fit(asked.state.columns, instances, asked.options.ignore_soft_errors, node_sets)
    return list(map(min, by_room, share_within_limits(asked.state, instances, node_sets)))


def without_n1(asked: SetRequest) -> SetRequest:
    """Skip the N+1 check, which is most of an attempt's time and not needed to say why a set lacks the room."""
    return replace(asked, options=replace(asked.options, check_n1=False))


def sets_that_fit(asked: SetRequest, candidates: Sequence[PlacementSet]) -> Iterator[tuple[PlacementSet, Attempt]]:
    """Yield the candidates that take the whole request, lazily and in their order."""
    for candidate, share in zip(candidates, screened(asked, candidates), strict=True):
        if share >= 1 and (attempt := attempt_in(asked, candidate)).fits:
            yield candidate, attempt


def attempt_anywhere(asked: SetRequest) -> Attempt:
    return Attempt(*try_batch(asked.state, asked.requests, asked.options))


def attempt_in(asked: SetRequest, candidate: PlacementSet) -> Attempt:
    after, batch = try_batch(asked.state, asked.requests, _confined(asked, candidate), stop_at_refusal=True)
    return Attempt(asked.state if batch.refused else after, batch)


def sets_that_fit_packed(
    asked: SetRequest, candidates: Sequence[PlacementSet]
) -> Iterator[tuple[PlacementSet, Attempt]]:
    """Yield the same by exact search. Only the first few that may have the room are tried, and they share the time."""
    roomy = [candidate for candidate, share in zip(candidates, screened(asked, candidates), strict=True) if share >= 1]
    for candidate in roomy[:MAX_PACKED_SETS]:
        steps = asked.options.search_steps // min(len(roomy), MAX_PACKED_SETS)
        options = replace(_confined(asked, candidate), partial=False, search_steps=steps)
        greedy = try_batch(asked.state, asked.requests, options, stop_at_refusal=True)
        if (attempt := Attempt(*with_packing(asked.state, asked.requests, options, greedy))).fits:
            yield candidate, attempt


def refusal_in(candidate: PlacementSet, attempt: Attempt) -> GroupResults:
    """Say what stopped a failed attempt, as if the set were all that there is."""
    (group_results,) = attempt.batch.refused
    seen_from = partial(_seen_from, attempt.after.cluster, candidate, group_results.instance)
    inside = [seen_from(no_fit) for no_fit in group_results.no_fits if no_fit.group in candidate.groups]
    return replace(group_results, results=tuple(map(Failure, inside)))


def _lasting(options: Options, tag_index: TagIndex, instance: Instance) -> tuple[Restriction, ...]:
    return tuple(restriction for restriction in restrictions_on(options, tag_index, instance) if restriction.lasting)


def _open_to_any(asked: SetRequest, instances: Sequence[Instance]) -> set[str]:
    usable = list(concat(asked.state.columns.layout.usable_members.values()))
    unlike = unique(instances, key=lambda instance: replace(instance, name=""))
    return set(
        concat(
            open_nodes(restrictions_on(asked.options, asked.state, instance), "primary", usable) for instance in unlike
        )
    )


def _confined(asked: SetRequest, candidate: PlacementSet) -> Options:
    """Keep the primaries within a set. A mirror may sit in another rack."""
    others = asked.state.node_names.difference(candidate.nodes)
    return narrowed(asked.options, Restriction(others, _outside(candidate), ("primary",)))


def _seen_from(cluster: Cluster, candidate: PlacementSet, instance: Instance, no_fit: NoFit) -> NoFit:
    """Keep only the closures that the set's own nodes are under, or its mirrors."""
    others = [restriction for restriction in no_fit.closed if restriction.reason != _outside(candidate)]
    if no_fit.cause != "nodes" or not no_fit.closed:
        return replace(no_fit, closed=bearing_on(others, primary=candidate.nodes))
    down = frozenset(name for name in candidate.nodes if not cluster.nodes[name].usable)
    mirrors = frozenset().union(*(restriction.nodes for restriction in others)) if instance.node_count > 1 else ()
    closures = [*others, Restriction(down, "offline or drained")]
    return replace(no_fit, closed=bearing_on(closures, primary=candidate.nodes, secondary=mirrors))


def _outside(candidate: PlacementSet) -> Reason:
    return Reason("chosen-set", place=candidate.title)


def _when_no_set_fits(
    asked: SetRequest, job: SetJob, candidates: Sequence[PlacementSet], everywhere: Attempt
) -> SetChoice:
    empty, decided = when_empty(asked), partial(SetChoice, job, candidates)
    pool_has_room = everywhere.fits or (asked.options.partial and bool(everywhere.batch.placed))
    may_span = not job.uses_sets or not (job.anchors or NO_SPAN.head in asked.state.cluster.tags)

    # To span is also to try the groups that have no keys, so there is no need to wait for those.
    worth_waiting_for = [candidate for candidate in candidates if candidate.name or not may_span]
    for awaited, _ in sets_that_fit(empty, _nearest_first(asked, worth_waiting_for)):
        lacks_room = screened(asked, [awaited])[0] < 1
        attempt = attempt_in(without_n1(asked) if lacks_room else asked, awaited)
        return decided("wait", awaited, attempt, None if pool_has_room else everywhere)
    if pool_has_room and may_span:
        return decided("span" if job.uses_sets else "placed", None, None, everywhere)
    if not pool_has_room and not attempt_anywhere(empty).fits:
        return decided("never", None, None, everywhere)
    if may_span:
        return decided("wait", None, None, everywhere)
    largest = max(candidates, key=lambda candidate: candidate.size, default=None)
    return decided("never", largest, attempt_in(empty, largest) if largest else None, None)


def _nearest_first(asked: SetRequest, candidates: Sequence[PlacementSet]) -> list[PlacementSet]:
    """Sort the sets to wait for, from the one in which there is least to free."""

    def distance(pair: tuple[PlacementSet, float]) -> tuple[float, ...]:
        candidate, share = pair
        return policy_rank(candidate), -share, -candidate.size.free_memory_mib

    pairs = zip(candidates, screened(asked, candidates), strict=True)
    return [candidate for candidate, _ in sorted(pairs, key=distance)]


def set_faults(cluster: Cluster, request: Request, instances: Sequence[Instance]) -> list[str]:
    if not _chooses_primaries(cluster, request):
        return []
    faults = list(faults_bearing_on(cluster, instances, groups_in_question(cluster, request)))
    if allocations_in(request):
        faults += request_faults(cluster, instances)
    return [str(fault) for fault in faults]


def search_sets(state: State, requests: Sequence[Allocate], options: Options) -> Result[Found, Denied]:
    job = job_of(state.cluster, requests)
    if not job.uses_sets:
        return anywhere(state, requests, options)
    return _outcome_of(state, choose(SetRequest(state, requests, options), job))


def choice_text(cluster: Cluster, choice: SetChoice) -> str:
    """Say which set was chosen, or what stands in the way and the way out."""
    subject = choice.subject
    if not choice.job.uses_sets:
        return "no placement sets apply to this request"
    if choice.verdict == "placed" and subject:
        return f"placed in {subject.title}"
    if choice.verdict == "wait" and subject:
        return _waiting(choice, subject.title)
    if choice.verdict == "span":
        return f"the request spans placement sets, because {_why_no_set(cluster, choice)}"
    if choice.verdict == "wait":
        return f"the request must wait for room to span placement sets, because {_why_no_set(cluster, choice)}"
    if choice.result is None:
        largest = f". The largest is {subject.title}" if subject else ""
        why = f"{_why_no_set(cluster, choice)}, and {_ban(choice)}"
        return f"the request can never be placed as things are: {why}{largest}"
    return "the request can never be placed as things are, in a placement set or across them, even on empty nodes"


def _waiting(choice: SetChoice, title: str) -> str:
    placed, asked = len(choice.in_subject.batch.placed) if choice.in_subject else 0, len(choice.job.requests)
    room = f"room for only {placed} of its {asked} instances" if placed else "no room for it"
    # To drop the tags is a way out only if the pool as a whole has the room.
    way_out = "make room there" + (f", or drop {_binding_tags(choice)}" if choice.result is None else "")
    return f"the request must wait for {title}, which could hold it when empty but has {room} now; {way_out}"


def _binding_tags(choice: SetChoice) -> str:
    job = choice.job
    if job.anchors:
        return listing(tag_for(anchor, [request.instance for request in job.requests]) for anchor in job.anchors)
    return listing(sorted({f"{KEY.head}:{key}" for keys in job.keys.values() for key in keys}))


def _ban(choice: SetChoice) -> str:
    if choice.job.anchors:
        return f"{_binding_tags(choice)} allows no other set; drop that tag"
    return f"the cluster's tag {NO_SPAN.head} forbids spanning; drop that tag, or change the request or the sets"


def _why_no_set(cluster: Cluster, choice: SetChoice) -> str:
    job = choice.job
    family = listing(anchor.name for anchor in job.anchors) if job.anchors else None
    if choice.candidates:
        return f"no set {f'of {family} ' if family else ''}could hold it even when empty{_down_nodes(cluster, choice)}"
    if family:
        return f"no set that it may use holds {family}"
    if not job.groups:
        return "its instances have no node group in common"
    explicit = f" and {EXPLICIT.head} rules out a rest set" if EXPLICIT.head in cluster.tags else ""
    return f"no node has a tag for {_binding_tags(choice)}{explicit}"


def _down_nodes(cluster: Cluster, choice: SetChoice) -> str:
    down = sorted(
        {name for candidate in choice.candidates for name in candidate.nodes if not cluster.nodes[name].usable}
    )
    return f" (not counting {listing(down)}, offline or drained)" if down else ""


def _chooses_primaries(cluster: Cluster, request: Request) -> bool:
    if isinstance(request, Relocate):
        request = as_evacuation(cluster, request)
    if isinstance(request, Evacuate):
        return request.mode != "secondary-only"
    return not isinstance(request, AllocateSecondary)


def _outcome_of(state: State, choice: SetChoice) -> Result[Found, Denied]:
    text, subject, result = choice_text(state.cluster, choice), choice.subject, choice.result
    if result is None:
        return Failure(Denied(text, refusal_in(subject, choice.in_subject) if subject and choice.in_subject else None))
    if choice.verdict == "span":
        # The master discards the text of a success, and the operator should hear that the wish was not met.
        return Success(Found(result.after, result.batch, warnings=(text,)))
    return Success(Found(result.after, result.batch, note=text))
