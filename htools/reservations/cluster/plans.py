"""Looking ahead on a cluster: when an instance could first be placed, and what must leave a reservation's nodes."""

from collections.abc import Callable, Hashable
from functools import cache, reduce

from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.allocator.hooks import NO_HOOKS, Hooks
from htools.kernel.state import State, remove_instance, state_of
from htools.model.cluster import Cluster
from htools.model.requests import Allocate
from htools.model.tags import UNTIL_TAG
from htools.model.values import replace
from htools.plans.evacuation import Evacuation, instances_on, least_choice_first
from htools.reservations.book import maintenance_nodes
from htools.reservations.cluster.hooks import Reserved, foreign_holds, reservation_hooks
from htools.reservations.cluster.site import site_of
from htools.reservations.earliest import search_forward
from htools.reservations.jobs import can_start, is_member, licenses_fit
from htools.reservations.records import Hold, Refusal, Reservation
from htools.reservations.schedule import LAST_INSTANT, Window, is_active
from htools.reservations.site import Job, Site


def _ending_at(request: Allocate, end: int) -> Allocate:
    tags = tuple(tag for tag in request.instance.tags if not tag.startswith(UNTIL_TAG))
    return replace(request, instance=replace(request.instance, tags=(*tags, f"{UNTIL_TAG}uts{end}")))


def _what_decides(reserved: Reserved, site: Site, job: Job, run: Window) -> Hashable:
    """All that reservations have to do with placing a job: admission, closed nodes, and failover targets."""
    book = reserved.book
    admitted = can_start(book, site, job, run.start).bind(
        lambda _: licenses_fit(book, site, replace(job, end=run.end), run.start)
    )
    closed = frozenset(node for _, nodes in foreign_holds(reserved, job, run) for node in nodes)
    return admitted.map(lambda _: (closed, maintenance_nodes(book, run.start))).value_or(None)


def earliest_placement(
    allocator_with: Callable[[Cluster, Hooks], Allocator],
    reserved: Reserved,
    cluster: Cluster,
    request: Allocate,
    since: int,
    seconds: int | None,
) -> tuple[int, Answer]:
    """Find the first time at which the request succeeds, and the answer then.

    If it never does, return the last new refusal and its time.
    """
    site, job = site_of(cluster, reserved.site.zone, reserved.now), reserved.job(request.instance)
    leaving = [other for other in site.jobs if other.end is not None]
    state = state_of(cluster)
    answers: dict[Hashable, tuple[int, Answer]] = {}

    def run(start: int) -> Window:
        return Window(start, start + seconds) if seconds else Window(start, max(job.end or 0, start + 1))

    def gone_by(start: int) -> tuple[str, ...]:
        return tuple(other.name for other in leaving if not other.runs_past(start))

    def answer_at(start: int, hooks: Hooks) -> Answer:
        remaining = reduce(remove_instance, gone_by(start), state).cluster
        return answer(allocator_with(remaining, hooks), _ending_at(request, run(start).end) if seconds else request)

    def attempt(start: int) -> Result[int, Refusal]:
        # Repeats bring the same circumstances round again and again, and they get the same answer.
        then = replace(reserved, now=start)
        circumstances = gone_by(start), _what_decides(then, site, job, run(start))
        if circumstances not in answers:
            answers[circumstances] = start, answer_at(start, reservation_hooks(then, request))
        if answers[circumstances][1].success:
            return Success(start)
        no_room = Refusal("nodes_busy", "the allocator finds no place")
        return can_start(reserved.book, site, job, start).bind(lambda _: Failure(no_room))

    @cache
    def has_open_nodes(during: Window) -> bool:
        closed = (nodes for _, nodes in foreign_holds(replace(reserved, now=during.start), job, during))
        return len(site.available.difference(*closed)) >= request.instance.node_count

    def has_other_effect(other: Reservation, during: Window) -> bool:
        blocks_failover = "MAINT" in other.flags and is_active(other.schedule, during.start) and has_open_nodes(during)
        return blocks_failover or is_member(site, other, job) or bool(job.licenses and other.licenses)

    # What does not fit with nothing reserved and all that ends gone, no amount of waiting will place.
    at_best = answer_at(LAST_INSTANT, NO_HOOKS)
    if not at_best.success:
        return since, at_best
    search_forward(reserved.book, site, attempt, run, since, has_other_effect)
    return max(answers.values(), key=lambda tried: tried[0])


def evacuation_for(state: State, reserved: Reserved, hold: Hold, migrate_only: bool) -> tuple[Evacuation, list[str]]:
    """Give the evacuation of the outsiders that outlast the hold's start, and the members that stay."""
    held = frozenset(hold.reservation.nodes).intersection(state.cluster.nodes)
    wanted_at = max(reserved.now, hold.window.start)
    present = instances_on(state.cluster, held, migrate_only)
    occupants = [instance for instance in present if reserved.job(instance).runs_past(wanted_at)]
    members = {vm.name for vm in occupants if is_member(reserved.site, hold.reservation, reserved.job(vm))}
    leaving = least_choice_first(instance for instance in occupants if instance.name not in members)
    going_down = "MAINT" in hold.reservation.flags
    return Evacuation(held, leaving, migrate_only, going_down=going_down), sorted(members)
