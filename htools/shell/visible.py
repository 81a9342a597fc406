"""The one door for text. Whatever a command prints, no control character in it reaches a terminal or a file."""

from collections.abc import Iterable
from typing import Any, TextIO

from htools.model.names import printable


class VisibleStream:
    """It cannot tell a line break in a name from the end of a line, so a format makes each of its lines `printable`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write("\n".join(map(printable, text.split("\n"))))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def unguarded(stream: Any) -> Any:
    """For the colours and progress bars of rich, which is given only text that is `printable`."""
    return stream.stream if isinstance(stream, VisibleStream) else stream
