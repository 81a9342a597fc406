"""The steps that edit who may use a reservation."""

from returns.result import Failure, Result, Success
from toolz import unique

from htools.model.values import replace
from htools.reservations.access import unassociated
from htools.reservations.records import MAX_NAME_LENGTH, ErrorKind, Refusal, Reservation, denies, is_name, unsigned
from htools.reservations.request import Edit, Edited, split_sign
from htools.reservations.site import unknown_among

Names = tuple[str, ...]


def edited_list(old: Names, items: Names, kind: ErrorKind) -> Result[Names, Refusal]:
    """A plain list replaces; a signed one removes, then adds."""
    signed = [split_sign(item) for item in items]
    plain, added, removed = (tuple(name for sign, name in signed if sign == wanted) for wanted in ("", "+", "-"))
    if plain and (added or removed):
        return Failure(Refusal(kind, "a name without + or - cannot be mixed with signed ones", names=plain))
    if malformed := tuple(name for name in plain + added if not is_name(name) or split_sign(name)[0]):
        return Failure(Refusal(kind, f"not a name of 1 to {MAX_NAME_LENGTH} printable characters", names=malformed))
    before, gone = frozenset(old), frozenset(removed)
    if absent := tuple(name for name in removed if name not in before):
        return Failure(Refusal(kind, "not listed, so it cannot be removed", names=absent, known=old))
    kept = tuple(name for name in old if name not in gone) if added or removed else plain
    return Success(tuple(unique(kept + added)))


def _edited_denials(old: Names, items: Names, kind: ErrorKind) -> Result[Names, Refusal]:
    """Here `-` adds a name and `+` takes one off."""
    flipped = tuple({"+": "-", "-": "+"}[sign] + name for sign, name in map(split_sign, items))
    return edited_list(unsigned(old), flipped, kind).map(lambda names: tuple(f"-{name}" for name in names))


def _owners(
    edit: Edit, old: Names, items: Names | None, known: frozenset[str], kind: ErrorKind
) -> Result[Names, Refusal]:
    """As in Slurm, `-` denies a name where none is admitted by name. One that has vanished can still be removed."""

    def all_known(names: Names) -> Result[Names, Refusal]:
        if unknown := unknown_among(known.union(unsigned(old)) if known else known, names):
            return Failure(Refusal(kind, "not known to the cluster", names=unknown, known=tuple(known)))
        return Success(names)

    if items is None:
        return Success(old)
    base, signs = () if edit.request.restated else old, {split_sign(item)[0] for item in items}
    denying = signs <= {"+", "-"} if denies(base) else not base and signs == {"-"}
    return (_edited_denials if denying else edited_list)(base, items, kind).bind(all_known)


def set_accounts(edit: Edit, reservation: Reservation) -> Edited:
    accounts = _owners(edit, reservation.accounts, edit.request.accounts, edit.site.accounts, "invalid_account")
    return accounts.map(lambda names: replace(reservation, accounts=names))


def set_users(edit: Edit, reservation: Reservation) -> Edited:
    return Result.do(
        replace(reservation, users=users, groups=groups)
        for users in _owners(edit, reservation.users, edit.request.users, edit.site.users, "invalid_user")
        for groups in _owners(edit, reservation.groups, edit.request.groups, edit.site.groups, "invalid_group")
    )


def check_owned(_: Edit, reservation: Reservation) -> Edited:
    if reservation.owners:
        return Success(reservation)
    return Failure(Refusal("invalid_account", "a reservation needs users, accounts or groups"))


def check_associations(edit: Edit, reservation: Reservation) -> Edited:
    if missing := unassociated(edit.site, reservation):
        return Failure(Refusal("invalid_account", "no such association", names=missing))
    return Success(reservation)
