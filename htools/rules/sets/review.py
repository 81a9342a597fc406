"""What `htools sets` finds: the answer to a request, and how each of its sets fares."""

from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator, Answer, admit, answer
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.rules.sets.hooks import set_request_for
from htools.rules.sets.verdicts import Review, review


def review_sets(allocator: Allocator, request: Request) -> Result[tuple[Answer, Review | None], BadInput]:
    """There is no review if the request is refused before any set is built."""
    if not allocations_in(request):
        return Failure(BadInput("a set is chosen only for new instances; for a move, use `htools explain`"))
    asked = set_request_for(allocator.state, allocations_in(request), allocator.options)
    return Success((answer(allocator, request), admit(allocator, request).map(lambda _: review(asked)).value_or(None)))
