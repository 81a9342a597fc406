"""Parse scontrol's `Key=Value` arguments into a request, and format its lists of flags, licences and features."""

import re
import shlex
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import neg
from typing import Any, Literal, get_args

from pyrsistent import pmap
from returns.curry import partial
from returns.iterables import Fold
from returns.result import Failure, Result, Success

from htools.reservations.records import DERIVED_FLAGS, Features, Flag, Licenses, Refusal, Reservation, is_name
from htools.reservations.request import Request, split_sign, through
from htools.reservations.schedule import MINUTE, PERIODS, is_zone
from htools.reservations.scontrol.hostlist import expand
from htools.reservations.scontrol.times import duration_text, parse_duration, parse_time

MAX_FEATURES = 1_000

_FLAG_ALIASES = {
    "STATIC_ALLOC": "STATIC",
    "LICENSE_ONLY": "ANY_NODES",
    "MAINTENANCE": "MAINT",
    "NO_HOLD_JOBS_AFTER_END": "NO_HOLD_JOBS_AFTER",
}
_FLAG_NAMES = frozenset({*get_args(Flag), *PERIODS, "PURGE_COMP"})
_SPELLINGS = {name: name for name in _FLAG_NAMES} | _FLAG_ALIASES

MAX_WORDS_KIB = 1024

WINDOW_KEYS = ("StartTime", "EndTime", "Duration")
CLAIM_KEYS = ("Nodes", "NodeCnt", "PartitionName", "Features", "Licenses", "TRES", "Flags")
CREATE_KEYS = ("ReservationName", *WINDOW_KEYS, "Zone", *CLAIM_KEYS, "Users", "Accounts", "Groups", "Comment")
UPDATE_KEYS = (*CREATE_KEYS, "Skip")

_LIST_KEYS = ("Users", "Accounts", "Groups", "Nodes", "Flags")
# What `show` prints but nobody can set. These are never cut short, so that `Sta=` stays the start.
_SHOWN_KEYS = ("State", "NextStartTime", "CoreCnt")
_PASSED_OVER = ("NextStartTime", "CoreCnt", "TRES")
# What Slurm prints for a setting that is not in use. With any other value these keys cannot be honoured.
_UNSET = re.compile(r"(BurstBuffer|MaxStartDelay|Watts|AllowedPartitions?|QOS)=(\(null\)|n/a|)", re.IGNORECASE)
_KEY_ALIASES = {"nodecount": "nodecnt", "name": "reservationname"}
_QUOTED = r"""[A-Za-z]+=(?:'[^']*+'|"'")++"""

Settings = Mapping[str, str]


def parse_words(words: Sequence[str], keys: Collection[str], zone: str, now: int) -> Result[Request, Refusal]:
    """Parse `Key=Value` arguments into a request. Only the given keys are allowed."""
    if sum(map(len, words)) > MAX_WORDS_KIB * 1024:
        return Failure(Refusal("not_supported", f"the words are longer than the limit of {MAX_WORDS_KIB} KiB"))

    def request_of(settings: Settings) -> Result[Request, Refusal]:
        read = (_fields(key, text, settings.get("Zone", zone), now) for key, text in settings.items())
        return Fold.collect(read, Success(())).map(lambda fields: Request(**dict(ChainMap(*fields))))

    pasted = re.search(r"\sState=(ACTIVE|INACTIVE|ENDED)\b", " ".join(words))
    given = (word for word in (_pasted(words) if pasted else words) if not _UNSET.fullmatch(word))
    steps = (partial(_with_word, keys, word) for word in given)
    none: Settings = {}
    return through(steps, none).bind(_resolved).bind(request_of)


def with_window(request: Request) -> Result[Request, Refusal]:
    """Check a new window as scontrol does: it has a start, and its end and duration agree."""
    if request.start is None:
        return Failure(Refusal("invalid_time", "a StartTime is needed, which may be `now`"))
    minutes = None if request.end is None else -((request.start.instant - request.end) // MINUTE)
    if None not in (minutes, request.duration_minutes) and minutes != request.duration_minutes:
        return Failure(Refusal("invalid_time", "EndTime and Duration disagree"))
    return Success(request)


def items(text: str) -> tuple[str, ...]:
    """Split a list at its commas."""
    return tuple(filter(None, (item.strip() for item in text.split(","))))


def _flag(stem: str) -> str | None:
    """Resolve a flag, which may be abbreviated. REPLACE is not REPLACE_DOWN, but a Slurm flag that is not supported."""
    meant = {name for spelling, name in _SPELLINGS.items() if spelling.startswith(stem)}
    return meant.pop() if len(meant) == 1 and not "REPLACE".startswith(stem) else None


def _parse_flags(text: str) -> Result[tuple[tuple[str, ...], int | None], Refusal]:
    """Parse the flags with their signs, and the minutes given as `PURGE_COMP=time`."""
    flags: list[str] = []
    purge_time = ""
    for item in items(text.upper()):
        sign, setting = split_sign(item)
        word, _, value = setting.partition("=")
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


def _parse_licenses(text: str) -> Result[Licenses, Refusal]:
    """Parse `name[:count],...`. A name given twice adds up."""
    counts: Counter[str] = Counter()
    for item in items(text):
        parts = re.fullmatch(r"([^:*]+)(?:[:*]([0-9]{1,9}))?", item)
        if parts is None or int(parts[2] or 1) == 0:
            return Failure(Refusal("invalid_licenses", "not NAME or NAME:COUNT, with a count above 0", names=(item,)))
        counts[parts[1]] += int(parts[2] or 1)
    return Success(pmap(counts))


def _parse_tres(text: str) -> Result[dict[str, str], Refusal]:
    """Translate `node=2,license/matlab=4` into the values of NodeCnt and Licenses."""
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
    """Parse names joined by `&`, `,` (both mean and) or `|`."""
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


def _count(text: str) -> Result[int, Refusal]:
    refusal = Refusal("invalid_node", "not a count of nodes", names=(text,))
    return Success(int(text)) if re.fullmatch(r"[0-9]{1,9}", text) else Failure(refusal)


_FIELDS: Mapping[str, tuple[str, Callable[[str], Result[object, Refusal]]]] = {
    "ReservationName": ("name", Success),
    "Duration": ("duration_minutes", parse_duration),
    "Duration+": ("added_minutes", parse_duration),
    "Duration-": ("added_minutes", lambda text: parse_duration(text).map(neg)),
    "Zone": ("zone", Success),
    "Nodes": ("nodes", lambda text: Success("ALL") if text.upper() == "ALL" else expand(text)),
    "NodeCnt": ("node_count", _count),
    "PartitionName": ("partition", Success),
    "Features": ("features", parse_features),
    "Licenses": ("licenses", _parse_licenses),
    **{key: (key.lower(), lambda text: Success(items(text))) for key in ("Users", "Accounts", "Groups")},
    "Comment": ("comment", Success),
    "State": ("restated", lambda _: Success(True)),
    "Skip": ("skip", lambda _: Success(True)),
}


def _key(word: str, keys: Collection[str]) -> str | None:
    """Resolve a key. As in scontrol, it may be in any letter case and abbreviated."""
    stem = _KEY_ALIASES.get(word.lower(), word.lower())
    matches = [key for key in keys if stem and key.lower().startswith(stem)]
    matches += [key for key in _SHOWN_KEYS if key.lower() == stem and "Comment" in keys]
    return matches[0] if len(matches) == 1 else None


def _pasted(words: Sequence[str]) -> Iterator[str]:
    """The words of what `show` printed, whether a shell unquoted them, split them at blanks, or left them in one."""
    if len(words) == 1:
        words = re.findall(r"""(?:'[^']*'|"'"|\S)+""", words[0])
    rest = iter(words)
    for word in rest:
        quoted = re.match(r"[A-Za-z]+='", word)
        while quoted and not re.fullmatch(_QUOTED, word) and (part := next(rest, None)) is not None:
            word = f"{word} {part}"
        yield "".join(shlex.split(word)) if re.fullmatch(_QUOTED, word) else word


def _signed(key: str, sign: str, value: str) -> Result[str, Refusal]:
    names = expand(value) if key == "Nodes" else Success(items(value))
    return names.map(lambda expanded: ",".join(sign + name for name in expanded))


def _with_word(keys: Collection[str], word: str, settings: Settings) -> Result[Settings, Refusal]:
    head, equals, value = word.partition("=")
    sign = head[-1] if head.endswith(("+", "-")) else ""
    key = _key(head.removesuffix(sign), keys)
    if not word.isprintable():
        return Failure(Refusal("not_supported", "this has characters that cannot be printed", names=(word,)))
    if key is None or (key == "Skip") == bool(equals):
        known = " ".join(allowed if allowed == "Skip" else f"{allowed}=" for allowed in keys)
        return Failure(Refusal("not_supported", f"expected {known or 'no words'}", names=(word,)))
    if sign == "" and value == "(null)" and key != "ReservationName":
        value = ""
    if sign and key == "Duration" and "Skip" in keys:
        key, sign = key + sign, ""
    if sign and (key not in _LIST_KEYS or not items(value)):
        reason = f"+= and -= take a list of {', '.join(_LIST_KEYS)}, or on update a Duration"
        return Failure(Refusal("not_supported", reason, names=(word,)))
    if key in settings and (key not in _LIST_KEYS or (key == "Nodes" and not sign)):
        return Failure(Refusal("not_supported", "given twice", names=(key,)))
    before = f"{settings[key]}," if key in settings else ""
    text = _signed(key, sign, value) if sign else Success(value)
    return text.map(lambda expanded: {**settings, key: before + expanded})


def _resolved(settings: Settings) -> Result[Settings, Refusal]:
    """Check the keys that depend on others, and expand TRES."""

    def merged(spelt: Settings) -> Result[Settings, Refusal]:
        if twice := tuple(key for key in spelt if settings.get(key, spelt[key]) != spelt[key]):
            return Failure(Refusal("not_supported", "given twice, once in TRES", names=twice))
        return Success({key: text for key, text in {**settings, **spelt}.items() if key not in _PASSED_OVER})

    if {"Duration+", "Duration-"} <= settings.keys():
        return Failure(Refusal("not_supported", "given twice", names=("Duration",)))
    shows_nodes = "Nodes" in settings and "State" in settings
    if "CoreCnt" in settings and not shows_nodes:
        return Failure(Refusal("not_supported", "whole nodes are reserved: give NodeCnt or Nodes", names=("CoreCnt",)))
    if "Zone" in settings and not (is_zone(settings["Zone"]) and "StartTime" in settings):
        reason = "Zone goes with StartTime, and is a name such as Europe/Berlin"
        return Failure(Refusal("invalid_time", reason, names=(settings["Zone"],)))
    # In a paste, these only repeat what Nodes and Licenses say.
    repeated = ("cpu=", *(["license/"] if settings.get("Licenses") else [])) if shows_nodes else ()
    tres = (item for item in items(settings.get("TRES", "")) if not item.startswith(repeated))
    return _parse_tres(",".join(tres)).bind(merged)


def _fields(key: str, text: str, zone: str, now: int) -> Result[dict[str, Any], Refusal]:
    """The fields of a `Request` that one setting gives."""
    match key:
        case "StartTime":
            return parse_time(text, zone, now).map(lambda start: {"start": start})
        case "EndTime":
            return parse_time(text, zone, now).map(lambda end: {"end": end.instant})
        case "Flags":
            return _parse_flags(text).map(lambda flags: {"flags": flags[0], "purge_minutes": flags[1]})
    field, parse = _FIELDS[key]
    return parse(text).map(lambda value: {field: value})
