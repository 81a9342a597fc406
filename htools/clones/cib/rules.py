"""Rules, and the sets of name-value pairs that they switch on and off."""

import re
from datetime import datetime
from operator import eq, ge, gt, le, lt, ne
from typing import Any
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.dates import date_holds
from htools.clones.cib.document import (
    CibError,
    Values,
    agent_of,
    describe,
    integer,
    milliseconds,
    one_of,
    required,
    score,
    unsupported,
)

_COMPARISONS = {"eq": eq, "ne": ne, "lt": lt, "lte": le, "gt": gt, "gte": ge}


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
    for each in sorted(() if owner is None else owner.findall(tag), key=_precedence):
        rules = each.findall("rule")
        if rules and not any(matches(rule, given) for rule in rules):
            continue
        for name, value in ((pair.get("name"), pair.get("value")) for pair in each.findall("nvpair")):
            if name and value is not None and value.lower() != "#default":
                found.setdefault(name, value)
    return found


def _precedence(attribute_set: Element) -> tuple[bool, int]:
    return attribute_set.get("id") != "cib-bootstrap-options", -score(attribute_set.get("score"))


def matches(element: Element, given: RuleInput) -> bool:
    match element.tag:
        case "rule":
            verdicts = [matches(child, given) for child in element]
            combine = one_of(element, "boolean-op", {"and": all, "or": any}, all)
            return combine(verdicts) or not verdicts
        case "expression":
            return _holds(element, given.attributes)
        case "date_expression":
            return date_holds(element, given.now)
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
    """What is not of its stated type is compared as text."""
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
