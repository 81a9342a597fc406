"""What every command does at its edges: parse flags, read a file, give up with one line."""

import argparse
import os
import sys
from functools import partial
from typing import NoReturn, TypeVar

import msgspec
from returns.pipeline import is_successful
from returns.result import Result

from htools.model.cluster import MAX_FIGURE
from htools.model.names import printable
from htools.model.values import BadInput
from htools.shell.addresses import hide_account
from htools.shell.flags import CommandParser, as_path

Value = TypeVar("Value")

MAX_INPUT_MIB = 512
HELP_WIDTH = 100


def command_parser(name: str, description: str, example: str) -> CommandParser:
    return CommandParser(
        prog=name,
        description=description,
        epilog=f"example:\n  {example}",
        # Asking the terminal for its width would cost every request some milliseconds of imports.
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=HELP_WIDTH),
    )


def whole_number(text: str) -> int:
    if not (text.strip().removeprefix("+").isdecimal() and int(text) <= MAX_FIGURE):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {MAX_FIGURE}")
    return int(text)


class NodeDownExit(SystemExit):
    """A node has stopped answering. To a monitoring system that is a fault of the cluster, and not of the check."""


def fail(message: str, ending: type[SystemExit] = SystemExit) -> NoReturn:
    """End the command with exit status 1 and one line on stderr."""
    raise ending(f"Error: {printable(message)}")


def misused(message: str) -> NoReturn:
    """End the command with exit status 2, for flags that do not go together."""
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)


def print_warning(message: str) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


def or_fail(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        fail(outcome.failure().message)
    return outcome.unwrap()


def read_input(path: str, limit_mib: int = MAX_INPUT_MIB) -> bytes:
    """The bytes of a file, or of stdin for `-`."""
    too_large = f"{'stdin' if path == '-' else path} is larger than the limit of {limit_mib} MiB"
    chunks: list[bytes] = []
    try:
        with open(0 if path == "-" else path, "rb") as source:  # noqa: PTH123
            if os.fstat(source.fileno()).st_size > limit_mib << 20:
                fail(too_large)
            # A pipe has no size. Read by the MiB, since one read of the whole limit would claim that much memory.
            while len(chunks) <= limit_mib and (chunk := source.read(1 << 20)):
                chunks.append(chunk)
    except OSError as error:
        hint = "; a master's address goes after --rapi" if path.lower().startswith(("https://", "http://")) else ""
        fail(f"cannot read {hide_account(path)}: {error.strerror}{hint}")
    if len(chunks) > limit_mib:
        fail(too_large)
    return b"".join(chunks)


def write_output(path: os.PathLike[str] | str, text: str) -> None:
    try:
        as_path(os.fspath(path)).write_bytes(text.encode())
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")


def check_page_path(args: argparse.Namespace) -> None:
    """What would keep `--html` from being written is better found before long work."""
    if args.html is None:
        return
    if args.html.is_dir():
        fail(f"cannot write {args.html}: it is a folder")
    if not args.html.parent.is_dir():
        fail(f"cannot write {args.html}: there is no folder {args.html.parent}")
    if args.html.exists() and args.cluster and as_path(args.cluster).exists() and args.html.samefile(args.cluster):
        fail(f"--html would overwrite the cluster's file, {args.cluster}")


def print_json(report: object) -> None:
    print(visible_json(msgspec.json.format(msgspec.json.encode(report), indent=2)))


def visible_json(encoded: bytes) -> str:
    """JSON may hold some control characters raw. Its own escapes show them, and leave the value as it was."""
    text = encoded.decode()
    hidden = () if text.replace("\n", "").isprintable() else set(text) - {"\n"}
    return text.translate({ord(each): _json_escape(each) for each in hidden if not each.isprintable()})


def _json_escape(character: str) -> str:
    return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())
