"""Rules: which nodes they match, by the nodes' attributes."""

import re
from operator import eq, ge, gt, le, lt, ne
from typing import Any
from xml.etree.ElementTree import Element

from htools.formats.cib.document import CibError, Values, describe, integer, required, unsupported

_COMPARISONS = {"eq": eq, "ne": ne, "lt": lt, "lte": le, "gt": gt, "gte": ge}


def matches(element: Element, attributes: Values) -> bool:
    if element.tag == "expression":
        return _holds(element, attributes)
    if element.tag != "rule":
        raise unsupported(f"a rule with a {element.tag}", describe(element))
    verdicts = [matches(child, attributes) for child in element]
    return any(verdicts) if element.get("boolean-op", "").lower() == "or" else all(verdicts)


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
