"""Who may use a reservation, and who may see it."""

from collections.abc import Iterable

from htools.reservations.book import Book, listed
from htools.reservations.records import Reservation, denies, unsigned
from htools.reservations.site import Association, Job, Site, lineage


def _lets_in(names: tuple[str, ...], held: Iterable[str | None]) -> bool:
    return not names or frozenset(held).isdisjoint(unsigned(names)) == denies(names)


def admits(site: Site, reservation: Reservation, job: Job) -> bool:
    """Each list that the reservation has must match, so users plus accounts means both. A parent account counts."""
    return (
        _lets_in(reservation.users, [job.user])
        and _lets_in(reservation.accounts, lineage(site, job.account))
        and _lets_in(reservation.groups, job.groups)
    )


def attracts(site: Site, reservation: Reservation, job: Job) -> bool:
    """Whether a job that names no reservation may use this one all the same."""
    magnetic = "MAGNETIC" in reservation.flags and not job.reservation
    return magnetic and admits(site, reservation, job)


def is_member(site: Site, reservation: Reservation, job: Job) -> bool:
    """Naming a reservation is not enough without access to it."""
    named = job.reservation == reservation.name and admits(site, reservation, job)
    return named or attracts(site, reservation, job)


def associations_of(site: Site, reservation: Reservation) -> tuple[Association, ...]:
    """The known associations that a reservation lists. They are derived, so they follow the accounting database."""
    return tuple(
        (user, account)
        for user, account in sorted(site.associations or ())
        if _lets_in(reservation.users, [user]) and _lets_in(reservation.accounts, [account])
    )


def unassociated(site: Site, reservation: Reservation) -> tuple[str, ...]:
    """The user-account pairs, or with users alone the users, that an enforcing accounting database lacks."""
    if site.associations is None or denies(reservation.users):
        return ()
    if reservation.accounts and not denies(reservation.accounts):
        pairs = ((user, account) for user in reservation.users for account in reservation.accounts)
        return tuple("/".join(pair) for pair in pairs if pair not in site.associations)
    charged = {user for user, _ in site.associations}
    return tuple(user for user in reservation.users if user not in charged)


def visible_to(book: Book, site: Site, user: str) -> list[Reservation]:
    """With privacy on: the reservations that list the user, or admit the user through an account or a group."""
    own = [job for job in site.jobs if job.user == user]
    pairs = [(user, job.account) for job in own] if site.associations is None else site.associations
    accounts = {None, *(account for owner, account in pairs if owner == user)}
    groups = tuple({group for job in own for group in job.groups})
    jobs = [Job("", user=user, account=account, groups=groups) for account in accounts]
    return [
        reservation
        for reservation in listed(book)
        if user in site.operators or user in reservation.users or any(admits(site, reservation, job) for job in jobs)
    ]
