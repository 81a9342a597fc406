"""The XML of a CIB: parsing it safely, and reading its values and name-value sets."""

import re
from collections.abc import Mapping
from typing import TypeAlias, TypeVar
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, fromstring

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
