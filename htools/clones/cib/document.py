"""The XML of a CIB: parsing it safely, and reading its values, its rules and its name-value sets."""

import calendar
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta, tzinfo
from operator import eq, ge, gt, le, lt, ne
from typing import Any, TypeAlias, TypeVar
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, fromstring
from msgspec import Struct

from htools.clones.scores import INFINITY, clamp

MAX_DEPTH = 64

Values: TypeAlias = Mapping[str, str]
Choice = TypeVar("Choice")

_TRUE = ("true", "on", "yes", "y", "1")
_FALSE = ("false", "off", "no", "n", "0")
_SECONDS = {"ms": 0.001, "msec": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600}


class CibError(Exception):
    """Ends the reading from any depth. It never leaves this package: `plan_cib` makes a value of it."""


def unsupported(feature: str, place: str) -> CibError:
    return CibError(f"{feature} is not supported, and would change the plan: {place}")


def parse(data: bytes) -> Element:
    """Parse a CIB, refusing DTDs and deep nesting, and resolve its `id-ref`s."""
    if not data.strip():
        raise CibError("the input is empty")
    try:
        root: Element = fromstring(data, forbid_dtd=True)
    except DefusedXmlException:
        raise CibError("the XML declares a DTD or entities, which a CIB never has") from None
    except (ParseError, LookupError, ValueError) as error:
        raise CibError(f"malformed XML: {error}") from None
    if root.tag != "cib" or root.find("configuration") is None:
        raise CibError("expected <cib> with a <configuration>, as `cibadmin -Q` prints it")
    _check_depth(root)
    _resolve_references(root)
    return root


def _check_depth(root: Element) -> None:
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [child for element in level for child in element]
    if level:
        raise CibError(f"the XML is nested deeper than the limit of {MAX_DEPTH}")


def _resolve_references(root: Element) -> None:
    """Give each element that has an `id-ref` the content of the one that it names."""
    originals = {(element.tag, element.get("id")): element for element in root.iterfind("configuration//*[@id]")}
    references = root.findall("configuration//*[@id-ref]")
    # Copying content that holds a reference could make the tree endless. A pair has no content, so it is safe.
    unsafe = {reference for reference in references if reference.tag != "nvpair"}
    for reference in references:
        original = originals.get((reference.tag, reference.get("id-ref")))
        if original is None:
            raise CibError(f"id-ref names the unknown {reference.tag} {reference.get('id-ref')}")
        if not unsafe.isdisjoint(original.iter()):
            raise unsupported("a reference to something that holds another reference", describe(original))
        reference.attrib = original.attrib | reference.attrib
        reference[:] = list(original) if reference in unsafe else []


def describe(element: Element) -> str:
    return f"{element.tag} {element.get('id', 'with no id')}"


def required(element: Element, attribute: str) -> str:
    value = element.get(attribute)
    if not value:
        raise CibError(f"{describe(element)} has no {attribute}")
    if not value.isprintable():
        raise CibError(f"the {attribute} {value!r} of a {element.tag} has unprintable characters")
    return value


def one_of(element: Element, attribute: str, choices: Mapping[str, Choice], default: Choice) -> Choice:
    text = element.get(attribute)
    if text is not None and text.lower() not in choices:
        raise CibError(f"{describe(element)} has the unknown {attribute} {text!r}")
    return default if text is None else choices[text.lower()]


def flag(text: str | None, default: bool = False) -> bool:
    """Parse a boolean as Pacemaker does."""
    lowered = (text or "").lower()
    return lowered in _TRUE or (default and lowered not in _FALSE)


def integer(text: str | None, default: int = 0) -> int:
    """The number that the text starts with, as Pacemaker reads it. Eighteen digits are past every limit."""
    digits = re.match(r"\s*([+-]?)0*([0-9]{1,18})", text or "")
    return int(digits[1] + digits[2]) if digits else default


def score(text: str | None) -> int:
    """Parse a score, which may be INFINITY."""
    infinite = {"INFINITY": INFINITY, "+INFINITY": INFINITY, "-INFINITY": -INFINITY}
    return infinite.get((text or "").upper()) or clamp(integer(text))


def constraint_score(element: Element, default: str | None = None) -> int:
    """Parse a constraint's score strictly: the schema admits no other, and reading one as 0 would drop it."""
    text = element.get("score", default)
    if text is None or not re.fullmatch(r"\s*[+-]?(INFINITY|[0-9]+(\.0*)?)\s*", text):
        raise CibError(f"{describe(element)} needs a score that is an integer or INFINITY, not {text!r}")
    return score(text.strip())


def seconds(text: str | None) -> float:
    """Parse a duration such as `90`, `2min` or `PT1H30M`. Anything else counts as 0."""
    written = (text or "").strip().lower()
    if period := re.fullmatch(r"p(?:(\d+)d)?t?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", written):
        return sum(integer(count) * unit for count, unit in zip(period.groups(), (86400, 3600, 60, 1), strict=True))
    return integer(written) * _SECONDS.get(written.lstrip("+0123456789. "), 0)


def milliseconds(text: str | None) -> int:
    return round(seconds(text) * 1000)


def agent_of(element: Element) -> tuple[str | None, ...]:
    return tuple(element.get(key) for key in ("class", "provider", "type"))


_OPERATIONS = {name: name for name in ("in_range", "gt", "lt", "date_spec")}

_COMPARISONS = {"eq": eq, "ne": ne, "lt": lt, "lte": le, "gt": gt, "gte": ge}


def parse_date(text: str, zone: tzinfo | None) -> datetime | None:
    """Parse ISO 8601, with a calendar, week or ordinal date. A time that names no offset is in `zone`."""
    written = re.sub(r"\s+(?=[-+Z])", "", text.strip())
    written, midnights = re.subn(r"(?<=[T ])24(?=:00:00)", "00", written)
    try:
        if ordinal := re.match(r"([0-9]{4})-([0-9]{3})(?![0-9])", written):
            day = date(int(ordinal[1]), 1, 1) + timedelta(days=int(ordinal[2]) - 1)
            written = day.isoformat() + written[ordinal.end() :] if day.year == int(ordinal[1]) else ""
        moment = datetime.fromisoformat(written) + timedelta(days=midnights)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _date_holds(expression: Element, now: datetime) -> bool:
    operation = one_of(expression, "operation", _OPERATIONS, "in_range")
    if operation == "date_spec":
        if (spec := expression.find("date_spec")) is None:
            raise CibError(f"{describe(expression)} has no date_spec")
        return _fits(spec, now)
    if operation != "in_range":
        return now > _date(expression, "start", now) if operation == "gt" else now < _date(expression, "end", now)
    if "start" not in expression.attrib:
        return now <= _date(expression, "end", now)
    start, duration = _date(expression, "start", now), expression.find("duration")
    if "end" in expression.attrib:
        return start <= now <= _date(expression, "end", now)
    return start <= now and (duration is None or now <= _after(start, duration))


def _date(expression: Element, attribute: str, now: datetime) -> datetime:
    text = required(expression, attribute)
    if (moment := parse_date(text, now.tzinfo)) is None:
        raise CibError(f"the {attribute} of {describe(expression)} is not an ISO 8601 date: {text!r}")
    return moment


def _after(start: datetime, duration: Element) -> datetime:
    spans = {unit: integer(duration.get(unit)) for unit in ("weeks", "days", "hours", "minutes", "seconds")}
    months = start.month - 1 + integer(duration.get("months")) + 12 * integer(duration.get("years"))
    year, month = start.year + months // 12, months % 12 + 1
    try:
        return start.replace(year, month, min(start.day, calendar.monthrange(year, month)[1])) + timedelta(**spans)
    except (ValueError, OverflowError):
        raise CibError(f"{describe(duration)} ends outside the years 1 to 9999") from None


def _fits(spec: Element, now: datetime) -> bool:
    if "moon" in spec.attrib:
        raise unsupported("the phase of the moon", describe(spec))
    week_year, week, weekday = now.isocalendar()
    fields: Mapping[str, int] = {
        "years": now.year,
        "months": now.month,
        "monthdays": now.day,
        "yeardays": now.timetuple().tm_yday,
        "weekyears": week_year,
        "weeks": week,
        "weekdays": weekday,
        "hours": now.hour,
        "minutes": now.minute,
        "seconds": now.second,
    }
    verdicts = [_is_within(spec, field, value) for field, value in fields.items() if field in spec.attrib]
    return all(verdicts)


def _is_within(spec: Element, field: str, value: int) -> bool:
    """Whether a value is in a range such as `9-16`, `9-`, `-16` or `9`."""
    ends = re.fullmatch(r"(?=.*[0-9])([0-9]*)(-?)([0-9]*)", spec.attrib[field].strip())
    if not ends:
        raise CibError(f"the {field} of {describe(spec)} is not a number or a range: {spec.attrib[field]!r}")
    return integer(ends[1], value) <= value <= integer(ends[3] if ends[2] else ends[1], value)


class RuleInput(Struct, frozen=True):
    """What a rule is judged by. Each place where one can stand knows only some of this."""

    now: datetime
    attributes: Values = {}
    # A class, provider and type.
    agent: tuple[str | None, ...] = (None, None, None)
    # A name, and an interval in milliseconds.
    operation: tuple[str, int] | None = None


def values(owner: Element | None, tag: str, given: RuleInput) -> dict[str, str]:
    """The pairs of the owner's sets with this tag whose rules hold. The highest score wins, and then the first."""
    found: dict[str, str] = {}
    for attribute_set in sorted(() if owner is None else owner.findall(tag), key=_precedence):
        rules = attribute_set.findall("rule")
        if rules and not any(matches(rule, given) for rule in rules):
            continue
        for name, value in ((pair.get("name"), pair.get("value")) for pair in attribute_set.findall("nvpair")):
            if name and value is not None and value.lower() != "#default":
                found.setdefault(name, value)
    return found


def _precedence(attribute_set: Element) -> tuple[bool, int]:
    return attribute_set.get("id") != "cib-bootstrap-options", -score(attribute_set.get("score"))


def matches(element: Element, given: RuleInput) -> bool:
    """Evaluate a rule or one of its expressions."""
    match element.tag:
        case "rule":
            verdicts = [matches(child, given) for child in element]
            combine = one_of(element, "boolean-op", {"and": all, "or": any}, all)
            return combine(verdicts) or not verdicts
        case "expression":
            return _holds(element, given.attributes)
        case "date_expression":
            return _date_holds(element, given.now)
        case "rsc_expression":
            return all(wanted in (None, actual) for wanted, actual in zip(agent_of(element), given.agent, strict=True))
        case "op_expression":
            name, interval_ms = given.operation or (None, 0)
            is_timed_so = "interval" not in element.attrib or milliseconds(element.get("interval")) == interval_ms
            return element.get("name") == name and is_timed_so
    raise unsupported(f"a rule with a {element.tag}", describe(element))


def _holds(expression: Element, attributes: Values) -> bool:
    if expression.get("value-source", "literal") != "literal":
        raise unsupported("value-source", describe(expression))
    operation = required(expression, "operation")
    actual, wanted = attributes.get(required(expression, "attribute")), expression.get("value")
    if operation in ("defined", "not_defined"):
        return (actual is not None) == (operation == "defined")
    if operation not in _COMPARISONS:
        raise CibError(f"{describe(expression)} has the unknown operation {operation}")
    if actual is None or wanted is None:
        return operation == ("eq" if actual == wanted else "ne")
    kind = expression.get("type", "string" if operation in ("eq", "ne") else "number")
    return bool(_COMPARISONS[operation](*_comparable(kind, actual, wanted)))


def _comparable(kind: str, left: str, right: str) -> tuple[Any, Any]:
    """Convert two values for comparison. What is not of its stated type is compared as text."""
    if kind == "version":
        return _version(left), _version(right)
    pattern = r"\s*[+-]?[0-9]+" if kind == "integer" else r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
    first, second = re.match(pattern, left), re.match(pattern, right)
    if kind != "string" and first and second:
        return float(first[0]), float(second[0])
    return left.lower(), right.lower()


def _version(text: str) -> list[int]:
    parts = [integer(part) for part in text.split(".")]
    while parts and parts[-1] == 0:
        parts.pop()
    return parts
