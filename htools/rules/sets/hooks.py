"""Placement sets as the allocator's hooks."""

from collections.abc import Sequence

from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, as_evacuation, groups_in_question
from htools.allocator.hooks import Found, anywhere
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.requests import Allocate, AllocateSecondary, Evacuate, Relocate, Request
from htools.rules.replicas import share_within_limits
from htools.rules.sets.choosing import SetChoice, choose
from htools.rules.sets.job import job_of, request_faults
from htools.rules.sets.tags import faults_bearing_on
from htools.rules.sets.trying import SetRequest, refusal_in
from htools.rules.sets.wording import choice_text


def set_faults(cluster: Cluster, request: Request, instances: Sequence[Instance]) -> list[str]:
    if not _chooses_primaries(cluster, request):
        return []
    faults = list(faults_bearing_on(cluster, instances, groups_in_question(cluster, request)))
    if allocations_in(request):
        faults += request_faults(cluster, instances)
    return [str(fault) for fault in faults]


def _chooses_primaries(cluster: Cluster, request: Request) -> bool:
    if isinstance(request, Relocate):
        request = as_evacuation(cluster, request)
    if isinstance(request, Evacuate):
        return request.mode != "secondary-only"
    return not isinstance(request, AllocateSecondary)


def search_sets(state: State, requests: Sequence[Allocate], options: Options) -> Result[Found, Denied]:
    job = job_of(state.cluster, requests)
    if not job.uses_sets:
        return anywhere(state, requests, options)
    return _outcome_of(state, choose(set_request_for(state, requests, options), job))


def set_request_for(state: State, requests: Sequence[Allocate], options: Options) -> SetRequest:
    return SetRequest(state, tuple(requests), options, (share_within_limits,))


def _outcome_of(state: State, choice: SetChoice) -> Result[Found, Denied]:
    text, subject, result = choice_text(state.cluster, choice), choice.subject, choice.result
    if result is None:
        return Failure(Denied(text, refusal_in(subject, choice.in_subject) if subject and choice.in_subject else None))
    if choice.verdict == "span":
        # The master discards the text of a success, and the operator should hear that the wish was not met.
        return Success(Found(result.after, result.batch, warnings=(text,)))
    return Success(Found(result.after, result.batch, note=text))
