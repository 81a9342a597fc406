"""scontrol's `Key=Value` words, read into a request."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.formats.scontrol.hostlist import expand
from htools.formats.scontrol.lists import items, parse_features, parse_flags, parse_licenses
from htools.formats.scontrol.times import parse_duration, parse_time
from htools.model.values import replace
from htools.reservations.clock import MINUTE
from htools.reservations.edits import Request
from htools.reservations.records import Refusal

MAX_WORDS_KIB = 1024

WINDOW_KEYS = ("StartTime", "EndTime", "Duration")
CLAIM_KEYS = ("Nodes", "NodeCnt", "PartitionName", "Features", "Licenses", "Flags")
CREATE_KEYS = ("ReservationName", *WINDOW_KEYS, *CLAIM_KEYS, "Users", "Accounts")
UPDATE_KEYS = (*CREATE_KEYS, "Skip")

_SIGNED_KEYS = ("Users", "Accounts", "Flags")
_KEY_ALIASES = {"nodecount": "nodecnt", "name": "reservationname"}


def _key(word: str, keys: Collection[str]) -> str | None:
    """As in scontrol, in any letter case and cut short at will."""
    stem = _KEY_ALIASES.get(word.lower(), word.lower())
    matches = [key for key in keys if stem and key.lower().startswith(stem)]
    return matches[0] if len(matches) == 1 else None


def _settings(words: Sequence[str], keys: Collection[str]) -> Result[Mapping[str, str], Refusal]:
    settings: dict[str, str] = {}
    for word in words:
        head, equals, value = word.partition("=")
        sign = head[-1] if head.endswith(("+", "-")) else ""
        key = _key(head.removesuffix(sign), keys)
        if not word.isprintable():
            return Failure(Refusal("not_supported", "this has characters that cannot be printed", names=(word,)))
        if key is None or (key == "Skip") == bool(equals):
            known = " ".join(each if each == "Skip" else f"{each}=" for each in keys)
            return Failure(Refusal("not_supported", f"expected {known or 'no words'}", names=(word,)))
        if sign and (key not in _SIGNED_KEYS or not items(value)):
            return Failure(Refusal("not_supported", "+= and -= take a list of users, accounts or flags", names=(word,)))
        if key in settings and key not in _SIGNED_KEYS:
            return Failure(Refusal("not_supported", "given twice", names=(key,)))
        signed = ",".join(sign + item for item in items(value)) if sign else value
        settings[key] = f"{settings[key]},{signed}" if key in settings else signed
    return Success(settings)


def _with_setting(zone: str, now: int, key: str, text: str, request: Request) -> Result[Request, Refusal]:
    match key:
        case "ReservationName":
            return Success(replace(request, name=text))
        case "StartTime":
            return parse_time(text, zone, now).map(lambda start: replace(request, start=start))
        case "EndTime":
            return parse_time(text, zone, now).map(lambda end: replace(request, end=end.instant))
        case "Duration":
            return parse_duration(text).map(lambda minutes: replace(request, duration_minutes=minutes))
        case "Nodes" if text.upper() == "ALL":
            return Success(replace(request, nodes="ALL"))
        case "Nodes":
            return expand(text).map(lambda nodes: replace(request, nodes=nodes))
        case "NodeCnt" if re.fullmatch(r"[0-9]{1,9}", text):
            return Success(replace(request, node_count=int(text)))
        case "NodeCnt":
            return Failure(Refusal("invalid_node", "not a count of nodes", names=(text,)))
        case "PartitionName":
            return Success(replace(request, partition=text))
        case "Features":
            return parse_features(text).map(lambda features: replace(request, features=features))
        case "Licenses":
            return parse_licenses(text).map(lambda licenses: replace(request, licenses=licenses))
        case "Flags":
            return parse_flags(text).map(lambda flags: replace(request, flags=flags[0], purge_minutes=flags[1]))
        case "Users":
            return Success(replace(request, users=items(text)))
        case "Accounts":
            return Success(replace(request, accounts=items(text)))
        case _:
            return Success(replace(request, skip=True))


def parse_words(words: Sequence[str], keys: Collection[str], zone: str, now: int) -> Result[Request, Refusal]:
    """Only the given keys are allowed."""
    if sum(map(len, words)) > MAX_WORDS_KIB * 1024:
        return Failure(Refusal("not_supported", f"the words are longer than the limit of {MAX_WORDS_KIB} KiB"))

    def request_of(settings: Mapping[str, str]) -> Result[Request, Refusal]:
        blank: Result[Request, Refusal] = Success(Request())
        steps = (partial(_with_setting, zone, now, key, text) for key, text in settings.items())
        return reduce(lambda request, step: request.bind(step), steps, blank)

    return _settings(words, keys).bind(request_of)


def with_window(request: Request) -> Result[Request, Refusal]:
    """What scontrol itself demands of a new window: a start, and no disagreement between the end and the duration."""
    if request.start is None:
        return Failure(Refusal("invalid_time", "a StartTime is needed, which may be `now`"))
    minutes = request.duration_minutes
    if minutes is not None and request.end not in (None, request.start.instant + minutes * MINUTE):
        return Failure(Refusal("invalid_time", "EndTime and Duration disagree"))
    return Success(request)
