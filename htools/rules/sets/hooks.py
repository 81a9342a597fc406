"""Placement sets as the allocator's hooks, and what its reply says of the choice."""

from collections.abc import Sequence

from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, as_evacuation, groups_in_question
from htools.allocator.hooks import Found, anywhere
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.requests import Allocate, AllocateSecondary, Evacuate, Relocate, Request
from htools.rules.sets.building import EXPLICIT, KEY, NO_SPAN, faults_bearing_on, tag_for
from htools.rules.sets.choosing import SetChoice, SetRequest, choose, refusal_in
from htools.rules.sets.job import job_of, request_faults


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
