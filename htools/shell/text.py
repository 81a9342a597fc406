"""Reading users' text: a file's bytes, and numbers, and sizes as Ganeti's commands take them (`8G` is 8192 MiB)."""

import re
from collections.abc import Callable, Iterable, Mapping
from math import ceil
from typing import Any, TypeAlias, TypeVar

from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.model.cluster import MAX_FIGURE
from htools.model.instance import VCPU_PARTS
from htools.model.names import offer
from htools.model.values import BadInput, unless

Value = TypeVar("Value")


class UnreadableError(Exception):
    """Ends a reader's work at the first fault. The reader makes a `Failure` of it."""


def as_text(data: bytes) -> Result[str, BadInput]:
    try:
        return Success(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return Failure(BadInput(f"the input is not UTF-8 text (byte {error.start}); save it as UTF-8"))


def with_choices(fault: str, choices: Mapping[str, Iterable[str]]) -> str:
    """Add the right values, which `choices` has by key, to msgspec's message about a wrong one."""
    wrong = re.fullmatch(r"Invalid (?:enum )?value '(.*)' - at `.*?([\w-]+)(?:\[\d+\])?`", fault)
    return f"{fault}; {offer('choices', wrong[1], choices[wrong[2]])}" if wrong and wrong[2] in choices else fault


def or_unreadable(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        raise UnreadableError(outcome.failure().message)
    return outcome.unwrap()


def readable(read: Callable[[], Value]) -> Result[Value, BadInput]:
    """Run a reader, and make a `Failure` of its `UnreadableError`."""
    try:
        return Success(read())
    except UnreadableError as error:
        return Failure(BadInput(str(error)))


MIB = 2**20
POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
# Ganeti's smallest instance. A bare figure below it was most likely meant as GiB.
SUSPECT_MIB = {"memory": 128, "disk": 1024}


def read_size(what: str, text: str, decimal: bool = False) -> Result[int, BadInput]:
    """Read a size in MiB, rounded down. With `decimal`, `G` and `GB` are powers of 1000, as in Ganeti's htools."""
    parts = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,30})(?:\.([0-9]{1,30}))? *([A-Za-z]*)", text.strip())
    if parts is None:
        return Failure(BadInput(f"{what}: {text!r} is not a size; give a number and a unit, as in 512m or 1.5g"))
    whole, decimals, unit = parts.groups("")
    if not unit and decimals.strip("0") and (decimal or int(whole or 0) < SUSPECT_MIB["memory"]):
        return Failure(BadInput(f"{what}: {text!r} is a fraction with no unit; give one, as in {text.strip()}g"))
    if not re.fullmatch(r"([mgt](i?b)?)?" if decimal else r"([kmgt](i?b)?|b|bytes)?", unit.lower()):
        known = "m, g, t (binary) or M, G, T (decimal)" if decimal else "m, g or t, or MiB, GiB or TiB"
        return Failure(BadInput(f"{what}: unknown unit {unit!r}; use {known}"))
    base = 1000 if decimal and re.fullmatch(r"[MGT]|.[bB]", unit) else 1024
    unit_bytes = base ** POWERS.get(unit[0].lower(), 0) if unit else MIB
    return _within_limit(what, int(whole + decimals) * unit_bytes // (MIB * 10 ** len(decimals)))


def read_vcpus(what: str, text: str) -> Result[float, BadInput]:
    """Read a number of vCPUs, rounded up to thousandths. A whole number is an `int`."""
    parts = re.fullmatch(r"(?=\.?[0-9])([0-9]{0,30})(?:\.([0-9]{1,30}))?", text.strip())
    if parts is None:
        return Failure(BadInput(f"{what}: {text!r} is not a number of 0 or more"))
    vcpus = ceil(round(float(text) * VCPU_PARTS, 6)) / VCPU_PARTS
    return _within_limit(what, int(vcpus)).map(lambda whole: whole if whole == vcpus else vcpus)


def read_count(what: str, text: str) -> Result[int, BadInput]:
    parts = re.fullmatch(r"([0-9]{1,30})(?:\.0+)?", text.strip())
    if parts is None:
        return Failure(BadInput(f"{what}: {text!r} is not a whole number of 0 or more"))
    return _within_limit(what, int(parts[1]))


def _within_limit(what: str, figure: int) -> Result[int, BadInput]:
    if figure > MAX_FIGURE:
        return Failure(BadInput(f"{what}: {figure} is more than the limit of {MAX_FIGURE}"))
    return Success(figure)


# A number, or one as text. A size may have a unit, and is in MiB without one.
Figure: TypeAlias = float | str


def optional(
    read: Callable[[str, str], Result[Value, BadInput]], what: str, figure: object
) -> Result[Value | None, BadInput]:
    return Success(None) if figure is None else read(what, str(figure))


def names_from(names: Iterable[str]) -> Result[tuple[str, ...], BadInput]:
    listed = one_or_several(names)
    return unless((f"a name is text, not {name!r}" for name in listed if not isinstance(name, str)), listed)


def one_or_several(given: Any) -> tuple[Any, ...]:
    """Make a tuple, in which a lone string is one item and not its letters."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
