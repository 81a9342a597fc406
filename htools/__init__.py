"""A cluster allocator for Ganeti, and capacity planning that cannot disagree with it.

>>> import htools
>>> cluster = htools.new_cluster(4, memory="68g", disk="1t", cpus=32)
>>> htools.capacity(cluster, htools.size(memory="8g", vcpus=2, disk="50g")).limit
'memory'

The names in `__all__` are the public API. They load on first use, so that `hail` pays for none of them.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from htools.version import __version__

__all__ = [
    "Allotment",
    "Capacity",
    "Cheapest",
    "Cluster",
    "InputError",
    "NodeGroup",
    "Placed",
    "Plan",
    "Purchase",
    "Refused",
    "Results",
    "Roll",
    "Size",
    "Survival",
    "Sweep",
    "__version__",
    "add_nodes",
    "allocate",
    "allocating",
    "balance",
    "capacity",
    "cheapest",
    "consolidate",
    "drain",
    "filter_results",
    "from_records",
    "load",
    "lose",
    "make_room",
    "new_cluster",
    "nodes_to_buy",
    "place",
    "repair",
    "roll",
    "save",
    "select_best",
    "set_ratios",
    "set_reservations",
    "size",
    "sort_results",
    "split_cluster",
    "survival",
    "sweep",
    "try_each_group",
    "try_group",
]

if TYPE_CHECKING:
    from htools.allocator.api import (
        NodeGroup,
        Placed,
        Refused,
        Results,
        allocate,
        allocating,
        filter_results,
        load,
        select_best,
        size,
        sort_results,
        split_cluster,
        try_each_group,
        try_group,
    )
    from htools.capacity.api import (
        add_nodes,
        capacity,
        cheapest,
        lose,
        new_cluster,
        nodes_to_buy,
        set_ratios,
        survival,
        sweep,
    )
    from htools.capacity.demand import Size
    from htools.capacity.inventory.api import Allotment, from_records, place, save
    from htools.capacity.results import Capacity, Cheapest, Purchase, Survival, Sweep
    from htools.errors import InputError
    from htools.model.cluster import Cluster
    from htools.plans.api import Plan, Roll, balance, consolidate, drain, make_room, repair, roll
    from htools.reservations.api import set_reservations
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'htools' has no attribute {name!r}")
        modules = map(
            import_module,
            (
                "htools.errors",
                "htools.allocator.api",
                "htools.capacity.api",
                "htools.capacity.inventory.api",
                "htools.plans.api",
            ),
        )
        found = next(getattr(module, name) for module in modules if hasattr(module, name))
        if not isinstance(found, type):
            found = import_module("htools.errors").checked(found)
            # So that it pickles, as for a process pool.
            found.__module__ = __name__
        return globals().setdefault(name, found)

    def __dir__() -> list[str]:
        return list(__all__)

    class _Package(ModuleType):
        def __setattr__(self, name: str, value: object) -> None:
            """Keep the import of the package `htools.capacity` from hiding the function of that name."""
            if not (name in __all__ and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Package
