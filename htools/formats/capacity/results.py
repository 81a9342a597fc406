"""Stored pickles name the result types by this path."""

from htools.api.results import Capacity, InputError, Placed, Purchase, Refused, Survival, Sweep

__all__ = ["Capacity", "InputError", "Placed", "Purchase", "Refused", "Survival", "Sweep"]
