"""What `htools sets` finds: the answer to a request, and how each of its sets fares."""

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.model.requests import Request
from htools.model.values import BadInput
from htools.planning.admission import allocations_in
from htools.planning.answer import Allocator, Answer, admit, answer
from htools.planning.tags.sets import set_request_for
from htools.sets.report import Review, review


class SetReview(Struct, frozen=True):
    answer: Answer
    # None if the request is refused before any set is built.
    review: Review | None


def review_sets(allocator: Allocator, request: Request) -> Result[SetReview, BadInput]:
    allocations = allocations_in(request)
    if not allocations:
        return Failure(BadInput("a set is chosen only for new instances; for a move, use `htools explain`"))
    asked = set_request_for(allocator.state, allocations, allocator.options)
    admitted = is_successful(admit(allocator, request))
    return Success(SetReview(answer(allocator, request), review(asked) if admitted else None))
