"""The way in for a batch. Most never need the exact search, and do not load it."""

from collections.abc import Sequence

from htools.kernel.state import State
from htools.model.options import Options
from htools.model.outcomes import Batch
from htools.model.requests import Allocate


def with_packing(
    state: State, requests: Sequence[Allocate], options: Options, greedy: tuple[State, Batch]
) -> tuple[State, Batch]:
    """`greedy`, unless it refuses some of a batch. For one instance it has tried every place already."""
    if not (greedy[1].refused and len(requests) > 1 and options.search_steps):
        return greedy
    from htools.packing.batches import pack_batch  # for start-up

    return pack_batch(state, requests, options, greedy)
