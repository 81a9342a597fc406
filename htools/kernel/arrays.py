"""Names for the arrays that the kernel passes around."""

from typing import Any, TypeAlias, TypeVar

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
# Nodes, by their place in the columns. Primaries run down and secondaries across, so that they broadcast to all pairs.
Positions: TypeAlias = np.ndarray[Any, np.dtype[np.intp]]

Array = TypeVar("Array", bound="np.ndarray[Any, Any]")


def frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


def inverse(values: Floats) -> Floats:
    """1 / values, and 0 for a node that has none of something, so that no score is NaN."""
    inverted: Floats = np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)
    return inverted
