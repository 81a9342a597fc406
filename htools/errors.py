"""The one exception of the public API: input that cannot be used."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import signature
from os import PathLike
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Result

from htools.model.names import printable
from htools.model.values import BadInput

Value = TypeVar("Value")


class InputError(ValueError):
    """A question that cannot be answered as it was put. The message names the cause."""


def or_raise(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        raise InputError(printable(outcome.failure().message))
    return outcome.unwrap()


def checked(function: Callable[..., Value]) -> Callable[..., Value]:
    """Make a public function refuse an argument that is not the cluster, size, name or path that it is declared as."""
    declared = signature(function)

    @wraps(function)
    def call(*args: object, **keywords: object) -> Value:
        for name, value in declared.bind(*args, **keywords).arguments.items():
            if (parameter := declared.parameters[name]).kind is not parameter.VAR_POSITIONAL:
                check_type(f"{function.__name__}: {name}", value, parameter.annotation)
        return function(*args, **keywords)

    return call


def check_type(what: str, value: object, hint: Any) -> None:
    """Raise `InputError` for a value of the wrong class. Figures and lists have readers of their own."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = tuple(get_origin(member) or member for member in members)
    is_plain = all(isinstance(kind, type) and issubclass(kind, Struct | str | PathLike | NoneType) for kind in kinds)
    if (is_plain or kinds == (Mapping,)) and not isinstance(value, kinds):
        wanted, advice = " or ".join(f"a {kind.__name__}" for kind in kinds if kind is not NoneType), ""
        if wanted == "a Cluster":
            advice = "; give its .cluster" if hasattr(value, "cluster") else "; htools.load reads one"
        raise InputError(f"{what} must be {wanted}, not {type(value).__name__}{advice}")
