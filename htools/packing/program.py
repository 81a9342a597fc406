"""An integer program as a value."""

from collections.abc import Mapping, Sequence
from math import floor, gcd, inf
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

# Any hashable value. A mapping's keys are invariant, so `Hashable` would admit no dict of one kind of variable.
Variable: TypeAlias = Any
# A whole coefficient for each variable.
Terms: TypeAlias = Mapping[Variable, int]


class Inequality(NamedTuple):
    terms: Terms
    most: float
    least: float = -inf


class IntegerProgram(Struct, frozen=True):
    """Every variable is a whole number from 0 to its `upper`. The sum of the `gains` is to be as large as can be."""

    upper: Mapping[Variable, float]
    inequalities: Sequence[Inequality]
    gains: Terms


def at_most(terms: Terms, most: float) -> Inequality:
    """In lowest terms. Rounding down loses no whole solution, and spares the solver the fractions between."""
    divisor = gcd(*terms.values()) or 1
    reduced = {variable: factor // divisor for variable, factor in terms.items() if factor}
    return Inequality(reduced, most if most == inf else floor(most / divisor))


def can_bind(inequality: Inequality, upper: Mapping[Variable, float]) -> bool:
    reach = sum(factor * upper[variable] for variable, factor in inequality.terms.items() if factor > 0)
    return reach > inequality.most or inequality.least > -inf
