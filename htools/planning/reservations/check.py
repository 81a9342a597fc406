"""What `htools check` finds wrong with reservations: `hbal` and `gnt-instance add -n` know nothing of them."""

from collections.abc import Iterator, Sequence
from functools import cache

from returns.curry import partial
from returns.pipeline import is_successful

from htools.model.cluster import Cluster, in_order
from htools.model.words import listing
from htools.planning.answer import Allocator
from htools.planning.check import Finding
from htools.planning.reservations.hooks import Reserved, anonymous, foreign_holds, own_hold
from htools.planning.reservations.site import cluster_tag_faults, instance_tag_faults
from htools.reservations.book import listed
from htools.reservations.jobs import confines, is_overrunning, submit
from htools.reservations.schedule import second_at
from htools.reservations.site import Job
from htools.reservations.upkeep import notice_text, vanished
from htools.reservations.wording import refusal_text


def reservation_findings(reserved: Reserved, allocator: Allocator) -> list[Finding]:
    cluster = allocator.state.cluster
    jobs = [reserved.job(instance) for instance in in_order(cluster.instances)]
    notices = (notice for each in listed(reserved.book) for notice in vanished(reserved.site, each))
    return [
        *_outsiders(reserved, jobs),
        *(finding for job in jobs if job.reservation for finding in _member_faults(reserved, job)),
        *_overdrawn_licenses(reserved, jobs),
        *(Finding(kind="reservations", reason=notice_text(notice)) for notice in notices),
        *_tag_faults(reserved, cluster),
    ]


def _outsiders(reserved: Reserved, jobs: Sequence[Job]) -> Iterator[Finding]:
    closed_to = cache(partial(foreign_holds, reserved, run=second_at(reserved.now)))
    for job in jobs:
        for hold, closed in closed_to(anonymous(job)):
            if nodes := tuple(node for node in job.nodes if node in closed):
                reason = f"{job.name} is on {listing(nodes)}, held by {reserved.text(hold)}"
                yield Finding(kind="outsiders", nodes=nodes, instances=(job.name,), reason=reason)


def _member_faults(reserved: Reserved, job: Job) -> Iterator[Finding]:
    def finding(fault: str, nodes: tuple[str, ...] = ()) -> Finding:
        return Finding(kind="reservations", nodes=nodes, instances=(job.name,), reason=f"{job.name} {fault}")

    bound, own = submit(reserved.book, reserved.site, job), own_hold(reserved, job)
    if not is_successful(bound):
        yield finding(f"cannot use the reservation that it names: {refusal_text(bound.failure(), reserved.site.zone)}")
    elif (named := bound.unwrap()) and is_overrunning(reserved.site, named, job, reserved.now):
        yield finding(f"has over-run reservation {named.name}")
    elif own and confines(own.reservation):
        outside = tuple(node for node in job.nodes if node not in own.reservation.nodes)
        if outside:
            yield finding(f"is on {listing(outside)}, outside its {reserved.text(own)}", outside)


def _overdrawn_licenses(reserved: Reserved, jobs: Sequence[Job]) -> Iterator[Finding]:
    licensed = [job for job in jobs if job.licenses]
    for name in sorted({name for job in licensed for name in job.licenses}):
        users = [job for job in licensed if name in job.licenses]
        in_use, total = sum(job.licenses[name] for job in users), reserved.site.licenses.get(name, 0)
        if in_use > total:
            names = tuple(job.name for job in users)
            reason = f"the cluster has {total} of licence {name}, but {in_use} are in use by {listing(names)}"
            yield Finding(kind="reservations", instances=names, reason=reason)


def _tag_faults(reserved: Reserved, cluster: Cluster) -> Iterator[Finding]:
    for fault in cluster_tag_faults(cluster):
        yield Finding(kind="reservations", reason=f"on the cluster, {fault}")
    for instance in in_order(cluster.instances):
        for fault in instance_tag_faults(instance, reserved.site.zone) if instance.tags else ():
            yield Finding(kind="reservations", instances=(instance.name,), reason=f"on {instance.name}, {fault}")
