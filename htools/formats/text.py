"""A file's bytes as text."""

from returns.result import Failure, Result, Success

from htools.model.values import BadInput


def as_text(data: bytes) -> Result[str, BadInput]:
    try:
        return Success(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return Failure(BadInput(f"the input is not UTF-8 text (byte {error.start}); save it as UTF-8"))
