"""The values that are lists: names, flags, licences and feature expressions."""

import re
from collections import Counter
from typing import Literal, get_args

from pyrsistent import pmap
from returns.result import Failure, Result, Success

from htools.reservations.clock import MINUTE
from htools.reservations.records import DERIVED_FLAGS, Features, Flag, Licenses, Refusal, Reservation, is_name
from htools.reservations.schedule import PERIODS
from htools.reservations.scontrol.times import duration_text, parse_duration

MAX_FEATURES = 1_000

_FLAG_ALIASES = {
    "STATIC_ALLOC": "STATIC",
    "LICENSE_ONLY": "ANY_NODES",
    "MAINTENANCE": "MAINT",
    "NO_HOLD_JOBS_AFTER_END": "NO_HOLD_JOBS_AFTER",
}
_FLAG_NAMES = frozenset({*get_args(Flag), *PERIODS, "PURGE_COMP"})
_SPELLINGS = {name: name for name in _FLAG_NAMES} | _FLAG_ALIASES


def items(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (item.strip() for item in text.split(","))))


def _flag(stem: str) -> str | None:
    """A flag may be cut short. REPLACE is no short REPLACE_DOWN, but a flag of Slurm's that is not supported."""
    meant = {name for spelling, name in _SPELLINGS.items() if spelling.startswith(stem)}
    return meant.pop() if len(meant) == 1 and not "REPLACE".startswith(stem) else None


def parse_flags(text: str) -> Result[tuple[tuple[str, ...], int | None], Refusal]:
    """The flags with their signs, and the minutes given as `PURGE_COMP=time`."""
    flags: list[str] = []
    purge_time = ""
    for item in items(text.upper()):
        sign = item[0] if item[0] in "+-" else ""
        word, _, value = item.removeprefix(sign).partition("=")
        name = _flag(word)
        if name is None or (value and name != "PURGE_COMP"):
            known = ", ".join(sorted(_FLAG_NAMES - DERIVED_FLAGS))
            return Failure(Refusal("not_supported", f"not one of {known}", names=(item,)))
        flags.append(sign + name)
        purge_time = value or purge_time
    if not purge_time:
        return Success((tuple(flags), None))
    return parse_duration(purge_time).map(lambda minutes: (tuple(flags), minutes))


def flag_texts(reservation: Reservation) -> list[str]:
    purge = f"PURGE_COMP={duration_text((reservation.purge_minutes or 0) * MINUTE)}"
    return [purge if name == "PURGE_COMP" else name for name in sorted(reservation.flag_names)]


def parse_licenses(text: str) -> Result[Licenses, Refusal]:
    """`name[:count],...`. A name given twice adds up."""
    counts: Counter[str] = Counter()
    for item in items(text):
        parts = re.fullmatch(r"([^:*]+)(?:[:*]([0-9]{1,9}))?", item)
        if parts is None or int(parts[2] or 1) == 0:
            return Failure(Refusal("invalid_licenses", "not NAME or NAME:COUNT, with a count above 0", names=(item,)))
        counts[parts[1]] += int(parts[2] or 1)
    return Success(pmap(counts))


def parse_tres(text: str) -> Result[dict[str, str], Refusal]:
    """`node=2,license/matlab=4`, as the values of NodeCnt and Licenses that say the same."""
    counts, licenses = [], []
    for item in items(text):
        kind, _, count = item.partition("=")
        family, _, name = kind.partition("/")
        if count and kind.lower() == "node":
            counts.append(count)
        elif count and name and family.lower() == "license":
            licenses.append(f"{name}:{count}")
        else:
            reason = "TRES takes only node=COUNT and license/NAME=COUNT, since whole nodes are reserved"
            return Failure(Refusal("not_supported", reason, names=(kind,)))
    return Success({key: ",".join(values) for key, values in (("NodeCnt", counts), ("Licenses", licenses)) if values})


def licenses_text(licenses: Licenses) -> str:
    return ",".join(f"{name}:{count}" for name, count in sorted(licenses.items()))


def parse_features(text: str) -> Result[Features, Refusal]:
    """Names joined by `&`, `,` (both mean and) or `|`."""
    if not text:
        return Success(())
    parts = re.split(r"([&,|])", text)
    names = [name.strip() for name in parts[::2]]
    if len(names) > MAX_FEATURES:
        return Failure(Refusal("invalid_feature", f"an expression has at most {MAX_FEATURES} features"))
    if not all(map(is_name, names)) or not set(text).isdisjoint("()[]"):
        return Failure(Refusal("invalid_feature", "not names joined by & or |, without brackets", names=(text,)))
    operators: list[Literal["&", "|"]] = ["|" if operator == "|" else "&" for operator in ("&", *parts[1::2])]
    return Success(tuple(zip(operators, names, strict=True)))


def features_text(features: Features) -> str:
    return "".join(operator + name for operator, name in features)[1:]
