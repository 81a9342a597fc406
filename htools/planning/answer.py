"""From a request to its answer. Every command that decides anything comes through here, so none can disagree."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Result, Success

from htools.cluster import place
from htools.groups import try_batch
from htools.kernel.state import State, state_of
from htools.model.cluster import Cluster
from htools.model.options import Options
from htools.model.outcomes import Allocation, Batch, Denied, Moves, Survey
from htools.model.requests import (
    Allocate,
    AllocateSecondary,
    ChangeGroup,
    Evacuate,
    MultiAllocate,
    Relocate,
    Request,
)
from htools.model.values import replace
from htools.moves.evacuate import change_group, evacuate
from htools.moves.secondary import allocate_secondary
from htools.planning.admission import as_evacuation, is_supported
from htools.planning.hooks import NO_HOOKS, Hooks, anywhere
from htools.planning.tagged import tag_hooks

Outcome: TypeAlias = Allocation | Survey | Batch | Moves | Denied


class Allocator(Struct, frozen=True):
    """A cluster that is ready for requests. `options` holds the hooks' restrictions too."""

    state: State
    options: Options
    hooks: Hooks


class Answer(Struct, frozen=True):
    request: Request
    outcome: Outcome
    success: bool
    # With the request carried out; unchanged after a refusal.
    after: State
    # What the features have to add.
    note: str = ""
    warnings: tuple[str, ...] = ()


def allocator_for(cluster: Cluster, options: Options, hooks: Hooks = NO_HOOKS) -> Allocator:
    """The hooks that the tags call for are added to those given."""
    hooks += tag_hooks(cluster)
    for prepare in hooks.prepare:
        cluster = prepare(cluster)
    return Allocator(state_of(cluster), replace(options, restrict=options.restrict + hooks.restrict), hooks)


def answer(allocator: Allocator, request: Request) -> Answer:
    """The instances that `request` moves must be in the cluster: see `admission.with_known_names`."""
    admitted = admit(allocator, request)
    if not is_successful(admitted):
        return Answer(request, admitted.failure(), False, allocator.state)
    decided = _decide(allocator, request)
    return replace(decided, warnings=admitted.unwrap() + decided.warnings)


def admit(allocator: Allocator, request: Request) -> Result[tuple[str, ...], Denied]:
    warnings: tuple[str, ...] = ()
    for admits in (is_supported, *allocator.hooks.admit):
        verdict = admits(allocator.state.cluster, request)
        if not is_successful(verdict):
            return verdict
        warnings += verdict.unwrap()
    return Success(warnings)


def _decide(allocator: Allocator, request: Request) -> Answer:
    state, options = allocator.state, allocator.options
    match request:
        case Allocate():
            return _allocate(allocator, request, [request])
        case MultiAllocate():
            return _allocate(allocator, request, request.allocations)
        case AllocateSecondary():
            found = allocate_secondary(state, request.instance, options)
            if not is_successful(found):
                return Answer(request, found.failure(), False, state)
            return Answer(request, found.unwrap(), True, place(state, found.unwrap()))
        case Relocate():
            after, moves = evacuate(state, as_evacuation(state.cluster, request), options)
            return Answer(request, moves, not moves.stuck, after)
        case Evacuate():
            after, moves = evacuate(state, request, options)
        case ChangeGroup():
            after, moves = change_group(state, request, options)
    # Ganeti's master reads which instances are stuck from a successful reply.
    return Answer(request, moves, True, after)


def _allocate(allocator: Allocator, request: Allocate | MultiAllocate, allocations: Sequence[Allocate]) -> Answer:
    state, options, search = allocator.state, allocator.options, allocator.hooks.search
    searched = (search or anywhere)(try_batch, state, allocations, options)
    if not is_successful(searched):
        return Answer(request, searched.failure(), False, state)
    found = searched.unwrap()
    batch = found.batch
    # The master takes a partial batch for a success, so it has to be asked for.
    success = not batch.refused or (options.partial and bool(batch.placed))
    outcome = batch if isinstance(request, MultiAllocate) else (batch.placed or batch.refused)[0]
    after = found.after if success else state
    return Answer(request, outcome, success, after, found.note, found.warnings)
