"""The kernel's columns as plain values, and the plain ways to score and to simulate them."""

import numpy as np
from msgspec import Struct, structs

from htools.kernel.score import baseline_of, scope_of, score_terms
from tests.support.one_by_one import after_failure


def as_values(value):
    if isinstance(value, Struct):
        return [as_values(field) for field in structs.astuple(value)]
    if isinstance(value, dict):
        return {key: as_values(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def score_of(state, group=None):
    return sum(score_terms(state.columns, baseline_of(state.columns, scope_of(state.columns, group))).values())


def simulated_failures(columns):
    """The plain simulation, of every node."""
    nodes = enumerate(columns.layout.names)
    return {name for at, name in nodes if after_failure(columns, scope_of(columns), at)[1]}
