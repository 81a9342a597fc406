"""Hand a batch to the exact search if the greedy order fails. Most batches never need it, and do not load it."""

from collections.abc import Sequence

from htools.kernel.state import State
from htools.model.options import Options
from htools.model.outcomes import Batch
from htools.model.requests import Allocate


def with_packing(
    state: State, requests: Sequence[Allocate], options: Options, greedy: tuple[State, Batch]
) -> tuple[State, Batch]:
    """Pack a batch of which `greedy` refuses some. For one instance, `greedy` has tried every place already."""
    if not (greedy[1].refused and len(requests) > 1 and options.search_steps):
        return greedy
    from htools.packing.batches import pack_batch  # for start-up

    return pack_batch(state, requests, options, greedy)
