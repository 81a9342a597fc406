"""From a request to its answer, for every command that has a request. Plans call `moves/` themselves."""

from typing import TypeAlias

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Result

from htools.allocator.admission import allocations_in, as_evacuation, is_supported
from htools.allocator.batch import commit
from htools.allocator.hooks import NO_HOOKS, Found, Hooks, anywhere
from htools.allocator.search import search_for_secondary
from htools.groups import try_mg_alloc
from htools.kernel.state import State, state_of
from htools.model.cluster import Cluster, Group, Node
from htools.model.options import Options
from htools.model.outcomes import Allocation, Batch, Denied, GroupResults, Moves
from htools.model.requests import (
    Allocate,
    AllocateSecondary,
    ChangeGroup,
    Evacuate,
    MultiAllocate,
    Relocate,
    Request,
)
from htools.model.values import either, replace

Outcome: TypeAlias = Allocation | GroupResults | Batch | Moves | Denied


class Allocator(Struct, frozen=True):
    """A cluster that is ready for requests. `options` holds the hooks' rules too."""

    state: State
    options: Options
    hooks: Hooks


class Answer(Struct, frozen=True):
    request: Request
    outcome: Outcome
    success: bool
    # With the request carried out; unchanged after a refusal.
    after: State
    # For the reply, from the `search` hook: which placement set was chosen.
    note: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def allocations(self) -> tuple[Allocation, ...]:
        outcome = self.outcome
        return outcome.placed if isinstance(outcome, Batch) else (outcome,) if isinstance(outcome, Allocation) else ()


def allocator_for(
    cluster: Cluster, options: Options, hooks: Hooks = NO_HOOKS, only_request: Request | None = None
) -> Allocator:
    """Prepare a cluster under `hooks` and those that its tags call for.

    If it is to answer one `only_request` request, the code for tags that cannot bear on that is not loaded.
    """
    if only_request is None or _may_meet_our_tags(cluster, only_request):
        from htools.rules.hooks import tag_hooks  # for start-up time

        hooks += tag_hooks(cluster)
    for prepare in hooks.prepare:
        cluster = prepare(cluster)
    options = replace(options, restrict=options.restrict + hooks.restrict, rules=options.rules + hooks.rules)
    return Allocator(state_of(cluster, hooks.resources), options, hooks)


def _may_meet_our_tags(cluster: Cluster, request: Request) -> bool:
    """Whether a tag starts with `htools`, in any letter case. Other instances' tags do not bind a new one."""
    new = [allocation.instance for allocation in allocations_in(request)]
    site: list[Cluster | Group | Node] = [cluster, *cluster.groups.values(), *cluster.nodes.values()]
    if any(instance.other_volumes for instance in new):
        return True
    return not new or any(tag.lower().startswith("htools") for holder in (*site, *new) for tag in holder.tags)


def answer(allocator: Allocator, request: Request) -> Answer:
    """Decide a request. The instances that it moves must be in the cluster: see `admission.with_known_names`."""
    admitted = admit(allocator, request)
    decided = _decide(allocator, request) if is_successful(admitted) else admitted.failure()
    answered = decided if isinstance(decided, Answer) else Answer(request, decided, False, allocator.state)
    return replace(answered, warnings=admitted.value_or(()) + answered.warnings)


def admit(allocator: Allocator, request: Request) -> Result[tuple[str, ...], Denied]:
    """Collect the warnings of every hook, or the first refusal."""
    verdict = is_supported(allocator.state.cluster, request)
    for admits in allocator.hooks.admit:
        verdict = Result.do(earlier + more for earlier in verdict for more in admits(allocator.state.cluster, request))
    return verdict


def _decide(allocator: Allocator, request: Request) -> Answer | Denied | GroupResults:
    state, options = allocator.state, allocator.options
    if isinstance(request, Allocate | MultiAllocate):
        search = allocator.hooks.search or anywhere
        return either(search(state, allocations_in(request), options).map(partial(_as_answer, allocator, request)))
    # For start-up time: most requests move nothing.
    from htools.allocator.moves.evacuate import change_group, evacuate

    match request:
        case AllocateSecondary():
            found = try_mg_alloc(search_for_secondary(state, request.instance, options))
            return either(found.map(lambda new: Answer(request, new, True, commit(state, new))))
        case Relocate():
            after, moves = evacuate(state, as_evacuation(state.cluster, request), options, for_good=False)
            return Answer(request, moves, not moves.stuck, after)
        case Evacuate():
            after, moves = evacuate(state, request, options)
        case ChangeGroup():
            after, moves = change_group(state, request, options)
    # Ganeti's master reads which instances are stuck from a successful reply.
    return Answer(request, moves, True, after)


def _as_answer(allocator: Allocator, request: Allocate | MultiAllocate, found: Found) -> Answer:
    batch = found.batch
    # The master takes a partial batch for a success, so it has to be asked for.
    success = not batch.refused or (allocator.options.partial and bool(batch.placed))
    outcome = batch if isinstance(request, MultiAllocate) else (batch.placed or batch.refused)[0]
    return Answer(request, outcome, success, found.after if success else allocator.state, found.note, found.warnings)
