"""scontrol's `Key=Value` words, read into a request."""

import re
import shlex
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import neg
from typing import Any

from returns.curry import partial
from returns.iterables import Fold
from returns.result import Failure, Result, Success

from htools.reservations.clock import MINUTE, is_zone
from htools.reservations.records import Refusal
from htools.reservations.request import Request, through
from htools.reservations.scontrol.hostlist import expand
from htools.reservations.scontrol.lists import items, parse_features, parse_flags, parse_licenses, parse_tres
from htools.reservations.scontrol.times import parse_duration, parse_time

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
    "Licenses": ("licenses", parse_licenses),
    **{key: (key.lower(), lambda text: Success(items(text))) for key in ("Users", "Accounts", "Groups")},
    "Comment": ("comment", Success),
    "State": ("restated", lambda _: Success(True)),
    "Skip": ("skip", lambda _: Success(True)),
}


def _key(word: str, keys: Collection[str]) -> str | None:
    """As in scontrol, in any letter case and cut short at will."""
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
    return names.map(lambda each: ",".join(sign + name for name in each))


def _with_word(keys: Collection[str], word: str, settings: Settings) -> Result[Settings, Refusal]:
    head, equals, value = word.partition("=")
    sign = head[-1] if head.endswith(("+", "-")) else ""
    key = _key(head.removesuffix(sign), keys)
    if not word.isprintable():
        return Failure(Refusal("not_supported", "this has characters that cannot be printed", names=(word,)))
    if key is None or (key == "Skip") == bool(equals):
        known = " ".join(each if each == "Skip" else f"{each}=" for each in keys)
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
    return text.map(lambda each: {**settings, key: before + each})


def _resolved(settings: Settings) -> Result[Settings, Refusal]:
    """The keys that depend on others are checked, and TRES is spelt out."""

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
    return parse_tres(",".join(tres)).bind(merged)


def _fields(key: str, text: str, zone: str, now: int) -> Result[dict[str, Any], Refusal]:
    """The fields of a `Request` that one setting gives."""
    match key:
        case "StartTime":
            return parse_time(text, zone, now).map(lambda start: {"start": start})
        case "EndTime":
            return parse_time(text, zone, now).map(lambda end: {"end": end.instant})
        case "Flags":
            return parse_flags(text).map(lambda flags: {"flags": flags[0], "purge_minutes": flags[1]})
    field, parse = _FIELDS[key]
    return parse(text).map(lambda value: {field: value})


def parse_words(words: Sequence[str], keys: Collection[str], zone: str, now: int) -> Result[Request, Refusal]:
    """Only the given keys are allowed."""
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
    """What scontrol itself demands of a new window: a start, and no disagreement between the end and the duration."""
    if request.start is None:
        return Failure(Refusal("invalid_time", "a StartTime is needed, which may be `now`"))
    minutes = None if request.end is None else -((request.start.instant - request.end) // MINUTE)
    if None not in (minutes, request.duration_minutes) and minutes != request.duration_minutes:
        return Failure(Refusal("invalid_time", "EndTime and Duration disagree"))
    return Success(request)
