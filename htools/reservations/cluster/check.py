"""What `htools check` finds wrong with reservations, beyond the instances that break their rules."""

from collections.abc import Iterator, Sequence

from htools.allocator.answer import Allocator
from htools.model.cluster import Cluster, in_order
from htools.model.names import listing
from htools.model.values import either
from htools.model.violation import Violation
from htools.reservations.book import listed
from htools.reservations.cluster.hooks import Reserved
from htools.reservations.cluster.site import cluster_tag_faults, instance_tag_faults
from htools.reservations.jobs import is_overrunning, submit
from htools.reservations.records import Refusal
from htools.reservations.site import Job
from htools.reservations.upkeep import notice_text, vanished
from htools.reservations.wording import refusal_text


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
