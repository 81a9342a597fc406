"""What must not reach a terminal or a file: control characters, and the account in an address."""

import re
from collections.abc import Iterable
from typing import Any, TextIO

from htools.model.names import printable


class VisibleStream:
    """A stream that escapes control characters.

    It cannot tell a line break in a name from the end of a line, so a report makes each of its lines `printable`.
    """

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
    """Return the real stream, for the progress bars of rich, which is given only text that is `printable`."""
    return stream.stream if isinstance(stream, VisibleStream) else stream


# A password may hold any character, so all up to the last @ goes.
_URL = r"\A((?:--[\w-]+=|-[A-Za-z])?\s*(?!file:)[A-Za-z][\w+.-]*://).*@"
_ANY_ADDRESS = r"\A([A-Za-z][\w+.-]*:/+|(?=[^/]*:)).*@"


def hide_url_account(argument: str) -> str:
    """Replace the account of a command-line argument that is a URL, or a flag with a URL attached."""
    return _hidden(_URL, argument)


def hide_account(path: str) -> str:
    """Replace what may be an account in the name of a file that cannot be opened. Here the scheme may be missing."""
    return _hidden(_ANY_ADDRESS, path)


def _hidden(pattern: str, text: str) -> str:
    return re.sub(pattern, r"\1***@", text, flags=re.DOTALL) if "@" in text else text
