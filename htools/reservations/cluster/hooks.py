"""Reservations as the allocator's hooks, which admit instances and close nodes, and as findings of `check`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, instances_moved_by, is_emergency, moves_in_emergency
from htools.allocator.answer import Allocator
from htools.allocator.hooks import Hooks
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import Denied
from htools.model.requests import Evacuate, Request
from htools.model.restriction import Reason, Restriction
from htools.model.rule import Rule
from htools.model.tags import TagIndex
from htools.model.values import either, replace
from htools.model.violation import Violation
from htools.reservations.book import Book, holds_in, listed, maintenance_nodes
from htools.reservations.cluster.site import (
    cluster_tag_faults,
    instance_tag_faults,
    job_of,
    license_tag_faults,
    licensed_jobs,
    site_with,
)
from htools.reservations.jobs import (
    attracting,
    can_start,
    closures,
    confines,
    is_member,
    is_overrunning,
    licenses_fit,
    submit,
)
from htools.reservations.records import NO_LICENSES, Hold, Refusal
from htools.reservations.schedule import DAY, FOREVER, Window, first_window_in, second_at
from htools.reservations.site import Job, Site
from htools.reservations.upkeep import follow_partitions, notice_text, vanished
from htools.reservations.wording import hold_text, refusal_text

# An instance with no end is steered only by what starts this soon: nearly every node has some reservation ahead.
STEERING_SECONDS = 30 * DAY


class Reserved(Struct, frozen=True):
    """The reservations of one cluster at one time. `site` lists no jobs, as the instances change between calls."""

    book: Book
    site: Site
    now: int
    # A later time that moves are planned for. What is reserved around then steers them too.
    planned_for: int = 0

    def job(self, instance: Instance) -> Job:
        return job_of(instance, self.site.zone, self.now)

    def text(self, hold: Hold) -> str:
        return hold_text(hold, self.site.zone)


def reserved_at(book: Book, cluster: Cluster, zone: str, now: int) -> Reserved:
    """Bind a book to a cluster and a time.

    A node that has joined a partition is held by PART_NODES at once, without waiting for the periodic pass.
    """
    site = site_with((), cluster, zone)
    if any("PART_NODES" in reservation.flags for reservation in book.reservations.itervalues()):
        book = follow_partitions(book, site, now).book
    return Reserved(book, site, now)


def reservation_hooks(reserved: Reserved, request: Request | None = None) -> Hooks:
    """The hooks through which reservations constrain the allocator."""
    outsiders = Rule("outsiders", partial(_kept_out, reserved, cache(partial(_held_by_others, reserved))))
    rules = outsiders, Rule("reservations", partial(_kept_in, reserved))
    return Hooks(
        prepare=(partial(_without_failover_to_maintenance, reserved, request),),
        admit=(partial(_admit, reserved),),
        rules=rules if reserved.book.reservations else tuple(replace(rule, at_stake=lambda *_: ()) for rule in rules),
    )


def _shared_home(reserved: Reserved, request: Request | None) -> tuple[str, ...]:
    """The nodes of the reservation that every new instance of a request belongs to."""
    new = allocations_in(request) if request else ()
    holds = [own_hold(reserved, reserved.job(allocation.instance)) for allocation in new]
    return holds[0].reservation.nodes if holds and holds[0] and all(hold == holds[0] for hold in holds) else ()


def _without_failover_to_maintenance(reserved: Reserved, request: Request | None, cluster: Cluster) -> Cluster:
    """Mark the nodes under maintenance as no failover targets.

    The maintenance reservation's own instances may count on them, or could be placed nowhere.
    """
    away = maintenance_nodes(reserved.book, reserved.now).difference(_shared_home(reserved, request))
    held = (cluster.nodes[name] for name in away if name in cluster.nodes)
    return replace(
        cluster, nodes=cluster.nodes.update({node.name: replace(node, failover_target=False) for node in held})
    )


def _licenses_fit(reserved: Reserved, site: Site, job: Job, start: int) -> Result[Job, Refusal]:
    """Check a job's licences.

    An instance with no end is judged by its first instant, or any later reservation would shut it out.
    """
    return licenses_fit(reserved.book, site, replace(job, end=job.end or start + 1), start)


def _site_for(reserved: Reserved, cluster: Cluster, job: Job) -> Site:
    jobs = licensed_jobs(cluster, reserved.site.zone, reserved.now) if job.licenses else ()
    return replace(reserved.site, jobs=jobs)


def _why_not_admitted(reserved: Reserved, cluster: Cluster, instance: Instance) -> str | None:
    job = reserved.job(instance)
    tag_faults = instance_tag_faults(instance, reserved.site.zone)
    if faults := tag_faults + (license_tag_faults(cluster.tags) if job.licenses else []):
        return faults[0]
    site = _site_for(reserved, cluster, job)
    verdict = can_start(reserved.book, site, job, reserved.now).bind(
        lambda _: _licenses_fit(reserved, site, job, reserved.now)
    )
    return None if is_successful(verdict) else refusal_text(verdict.failure(), site.zone)


def _license_warnings(reserved: Reserved, cluster: Cluster, instance: Instance) -> list[str]:
    job = reserved.job(instance)
    if job.end or not job.licenses:
        return []
    site = _site_for(reserved, cluster, job)
    holds = holds_in(reserved.book, Window(reserved.now, FOREVER))
    starts = sorted({hold.window.start for hold in holds if hold.reservation.licenses})
    verdicts = (_licenses_fit(reserved, site, job, start) for start in starts if start > reserved.now)
    shortage = next((verdict.failure() for verdict in verdicts if not is_successful(verdict)), None)
    if shortage is None:
        return []
    return [f"{instance.name} has no end, and its licences will run short: {refusal_text(shortage, site.zone)}"]


def _admit(reserved: Reserved, cluster: Cluster, request: Request) -> Result[tuple[str, ...], Denied]:
    """Admit a request, with warnings, or deny it.

    A batch is denied here only if none of it may start. Otherwise `_kept_out` leaves out those that may not.
    """
    new = [allocation.instance for allocation in allocations_in(request)]
    if new and all(_why_not_admitted(reserved, cluster, instance) for instance in new):
        return Failure(Denied(f"{new[0].name} is not admitted: {_why_not_admitted(reserved, cluster, new[0])}"))
    moved = (cluster.instances[name] for name in instances_moved_by(request))
    faults = [
        f"{instance.name}: {fault}" for instance in moved for fault in instance_tag_faults(instance, reserved.site.zone)
    ]
    if faults and not isinstance(request, Evacuate) and not moves_in_emergency(cluster, request):
        return Failure(Denied(faults[0]))
    return Success(
        (*faults, *(warning for instance in new for warning in _license_warnings(reserved, cluster, instance)))
    )


def _anonymous(job: Job) -> Job:
    """Keep only what decides which nodes are closed to a job, so that one answer serves all that are alike."""
    return replace(job, name="", nodes=(), licenses=NO_LICENSES, size=0)


def own_hold(reserved: Reserved, job: Job) -> Hold | None:
    """The occurrence in progress of the reservation that a job names, if it has access."""
    own = reserved.book.reservations.get(job.reservation or "")
    window = first_window_in(own.schedule, second_at(reserved.now)) if own else None
    return Hold(own, window) if own and window and is_member(reserved.site, own, job) else None


def foreign_holds(reserved: Reserved, job: Job, run: Window) -> list[tuple[Hold, Sequence[str]]]:
    """The reservations that a job is an outsider to during a run, soonest first, with the nodes that they close."""
    bound = job if own_hold(reserved, job) else replace(job, reservation=None)
    met = closures(reserved.book, bound, run)
    foreign = [(hold, nodes) for hold, nodes in met if not is_member(reserved.site, hold.reservation, job)]
    return sorted(foreign, key=lambda closure: closure[0].window.start)


def _each_node_once(holds: Iterable[tuple[Hold, Sequence[str]]]) -> Iterator[tuple[Hold, Sequence[str]]]:
    seen: set[str] = set()
    for hold, nodes in holds:
        if fresh := [node for node in nodes if node not in seen]:
            seen.update(fresh)
            yield hold, fresh


def _held_by_others(reserved: Reserved, job: Job, emergency: bool) -> tuple[Restriction, ...]:
    def restriction(hold: Hold, nodes: Sequence[str], closed: bool, steers: bool = True) -> Restriction:
        reason, begun = Reason("held", place=reserved.text(hold)), hold.window.start <= reserved.now
        return Restriction(frozenset(nodes), reason, closed=closed, steers=steers, lasting=False, binds=begun)

    holds = foreign_holds(reserved, job, Window(reserved.now, job.end or FOREVER))
    active = [(hold, nodes) for hold, nodes in holds if hold.window.start <= reserved.now]
    coming = holds[len(active) :]
    # What will hold every node leaves no choice, and must not drown out the reservations that do leave one.
    available = reserved.site.available
    total = [(hold, nodes) for hold, nodes in coming if len(nodes) >= len(available) and available.issubset(nodes)]
    totals = {hold.reservation.name for hold, _ in total}
    partial_holds = (closure for closure in coming if closure[0].reservation.name not in totals)
    reached = job.end is not None and not emergency
    horizon = job.end or max(reserved.now, reserved.planned_for) + STEERING_SECONDS
    return (
        *(restriction(hold, nodes, not emergency or "MAINT" in hold.reservation.flags) for hold, nodes in active),
        *(
            restriction(hold, nodes, reached, hold.window.start <= horizon)
            for hold, nodes in _each_node_once(partial_holds)
        ),
        *(restriction(hold, nodes, reached, steers=False) for hold, nodes in total[:1]),
    )


def _kept_in(reserved: Reserved, tag_index: TagIndex, instance: Instance) -> tuple[Restriction, ...]:
    """Confine a member while its reservation lasts. FLEX and MAGNETIC only prefer the reserved nodes."""
    job = reserved.job(instance)
    own = own_hold(reserved, job)
    if own and confines(own.reservation):
        outside = tag_index.node_names.difference(own.reservation.nodes)
        reason = Reason("own-reservation", place=reserved.text(own))
        return (Restriction(outside, reason, closed=not is_emergency(tag_index.cluster, instance), binds=True),)
    homes = [own.reservation] if own else attracting(reserved.book, reserved.site, job, reserved.now)
    preferred = [node for home in homes if "ANY_NODES" not in home.flags for node in home.nodes]
    if not preferred:
        return ()
    reason = Reason("preferred-reservation", place=homes[0].name)
    return (Restriction(tag_index.node_names.difference(preferred), reason, closed=False, quiet=True),)


def _kept_out(
    reserved: Reserved, others: Callable[[Job, bool], tuple[Restriction, ...]], tag_index: TagIndex, instance: Instance
) -> tuple[Restriction, ...]:
    """Close the nodes that other reservations hold, or all nodes to an instance that is not admitted."""
    # Each new instance is admitted again here, since those before it in a batch may have taken the last licence.
    if not instance.nodes and (reason := _why_not_admitted(reserved, tag_index.cluster, instance)):
        return (Restriction(tag_index.node_names, reason),)
    return others(_anonymous(reserved.job(instance)), is_emergency(tag_index.cluster, instance))


def reservation_findings(reserved: Reserved, allocator: Allocator) -> list[Violation]:
    """Find misused and over-run reservations, overdrawn licences, vanished names and malformed tags."""
    cluster = allocator.state.cluster
    jobs = [reserved.job(instance) for instance in in_order(cluster.instances)]
    notices = (notice for reservation in listed(reserved.book) for notice in vanished(reserved.site, reservation))
    return [
        *(finding for job in jobs if job.reservation for finding in _member_faults(reserved, job)),
        *_overdrawn_licenses(reserved, jobs),
        *(Violation(kind="reservations", reason=notice_text(notice)) for notice in notices),
        *_tag_faults(reserved, cluster),
    ]


def _member_faults(reserved: Reserved, job: Job) -> Iterator[Violation]:
    named = either(submit(reserved.book, reserved.site, job))
    if isinstance(named, Refusal):
        fault = f"cannot use the reservation that it names: {refusal_text(named, reserved.site.zone)}"
    elif named and is_overrunning(reserved.site, named, job, reserved.now):
        fault = f"has over-run reservation {named.name}"
    else:
        return
    yield Violation(kind="reservations", instances=(job.name,), reason=f"{job.name} {fault}")


def _overdrawn_licenses(reserved: Reserved, jobs: Sequence[Job]) -> Iterator[Violation]:
    licensed = [job for job in jobs if job.licenses]
    for name in sorted({name for job in licensed for name in job.licenses}):
        users = [job for job in licensed if name in job.licenses]
        in_use, total = sum(job.licenses[name] for job in users), reserved.site.licenses.get(name, 0)
        if in_use > total:
            names = tuple(job.name for job in users)
            reason = f"the cluster has {total} of licence {name}, but {in_use} are in use by {listing(names)}"
            yield Violation(kind="reservations", instances=names, reason=reason)


def _tag_faults(reserved: Reserved, cluster: Cluster) -> Iterator[Violation]:
    for fault in cluster_tag_faults(cluster):
        yield Violation(kind="reservations", reason=f"on the cluster, {fault}")
    for instance in in_order(cluster.instances):
        for fault in instance_tag_faults(instance, reserved.site.zone) if instance.tags else ():
            yield Violation(kind="reservations", instances=(instance.name,), reason=f"on {instance.name}, {fault}")
