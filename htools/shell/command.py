"""What every command does at its edges: parse flags into settings, and print JSON and warnings.

A command is a `main(argv) -> Result[int, BadInput]`. Only the entry point prints a failure and exits.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from inspect import get_annotations
from itertools import zip_longest
from typing import Any, NoReturn, TypeAlias, TypeVar

import msgspec
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.model.names import printable
from htools.model.values import BadInput

HELP_WIDTH = 100
LIST_SUFFIXES = (".csv", ".tsv", ".xlsx")

# The exit status, or why the command could not do its work.
Outcome: TypeAlias = Result[int, BadInput]


class Settings(msgspec.Struct, frozen=True):
    """Parsed flags. A field has its flag's `dest` for a name, or is itself a `Settings`. Lists become tuples."""


class Misuse(BadInput, frozen=True):
    """Flags that are unknown, malformed or do not go together. The exit status is 2, where other failures give 1."""

    # What is printed before the message.
    preamble: str = "Error: "


class Help(BadInput, frozen=True):
    """The text that --help or --version asks for, in place of the command's work. The exit status is 0."""

    parser: "CommandParser | None" = None


Value = TypeVar("Value")
Parsed = TypeVar("Parsed", bound=Settings)


class FlagError(Exception):
    """Carries a failure out of argparse, up to `parse`."""

    def __init__(self, fault: BadInput) -> None:
        self.fault = fault


class CommandParser(argparse.ArgumentParser):
    """A parser that neither prints nor exits, and lists its `arguments`, which argparse keeps to itself.

    As in Ganeti, an optional value counts only when it is attached, so `-p FILE` leaves FILE alone.
    """

    def __init__(self, **settings: Any) -> None:
        self.arguments: list[argparse.Action] = []
        self._listing(self)
        super().__init__(**settings)

    def error(self, message: str) -> NoReturn:
        raise FlagError(Misuse(message, f"{self.format_usage()}{self.prog}: error: "))

    def print_help(self, file: object = None) -> NoReturn:
        raise FlagError(Help(self.format_help().rstrip("\n"), self))

    def add_argument_group(self, *args: Any, **settings: Any) -> Any:
        return self._listing(super().add_argument_group(*args, **settings))

    def add_mutually_exclusive_group(self, **settings: Any) -> Any:
        return self._listing(super().add_mutually_exclusive_group(**settings))

    def _listing(self, flags: Any) -> Any:
        add = flags.add_argument

        def add_and_list(*names: str, **settings: Any) -> argparse.Action:
            self.arguments.append(add(*names, **settings))
            return self.arguments[-1]

        flags.add_argument = add_and_list
        return flags

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return super().parse_known_args(list(self._with_values(args)), namespace)

    def _with_values(self, words: Sequence[str]) -> Iterator[str]:
        """Follow a bare flag with its default value, or argparse would give it the next word.

        `--cluster` takes a second file only if that is a list, since other words may follow it.
        """
        optional = [action for action in self.arguments if action.option_strings and action.nargs == "?"]
        for at, word in enumerate(words):
            if word == "--":
                yield from words[at:]
                return
            before = words[max(0, at - 2) : at]
            names_cluster = "--cluster" in before[:-1] or "".join(before[-1:]).startswith("--cluster=")
            if names_cluster and word.lower().endswith(LIST_SUFFIXES) and not word.startswith("-"):
                yield "--instance-list"
            yield word
            yield from (action.const for action in optional if _is_bare(word, action.option_strings))


def _is_bare(word: str, spellings: Sequence[str]) -> bool:
    """Long flags may be abbreviated, and a short one may end a run such as `-vvp`."""
    if word.startswith("--"):
        return any(spelling.startswith(word) for spelling in spellings)
    return word.startswith("-") and f"-{word[1:].lstrip('vq')}" in spellings


def command_parser(name: str, description: str, example: str) -> CommandParser:
    return CommandParser(
        prog=name,
        description=description,
        epilog=f"example:\n  {example}",
        # Asking the terminal for its width would cost every request some milliseconds of imports.
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=HELP_WIDTH),
    )


def parse(
    parser: CommandParser, kind: type[Parsed], argv: Sequence[str], *, rest: str | None = None
) -> Result[Parsed, BadInput]:
    """Parse a command line. Words that come after flags are added to the positional list that `rest` names."""
    try:
        parsed, unknown = parser.parse_known_args(argv)
        if refused := [word for word in unknown if rest is None or (word.startswith("-") and word != "-")]:
            parser.error(f"unrecognized arguments: {' '.join(refused)}")
    except FlagError as error:
        return Failure(error.fault)
    values = vars(parsed)
    return Success(settings_from(kind, values if rest is None else values | {rest: [*values[rest], *unknown]}))


def parse_known(parser: CommandParser, kind: type[Parsed], argv: Sequence[str]) -> Result[Parsed, BadInput]:
    """Parse the flags that `parser` has, and skip the others."""
    try:
        return Success(settings_from(kind, vars(parser.parse_known_args(argv)[0])))
    except FlagError as error:
        return Failure(error.fault)


def settings_from(kind: type[Parsed], values: Mapping[str, object]) -> Parsed:
    """Build settings from values by `dest`. A field that has no value keeps its default."""
    types = {name: hint for base in reversed(kind.__mro__) for name, hint in get_annotations(base).items()}
    fields: dict[str, object] = {}
    for name in kind.__struct_fields__:
        if isinstance(types[name], type) and issubclass(types[name], Settings):
            fields[name] = settings_from(types[name], values)
        elif (value := values.get(name)) is not None:
            fields[name] = tuple(value) if isinstance(value, list) else value
    return kind(**fields)


def given_flags(settings: Settings) -> dict[str, object]:
    """Flatten settings into values by `dest`, leaving out those that are at their default."""
    given: dict[str, object] = {}
    # The fields that have no default come first.
    for field, default in zip_longest(settings.__struct_fields__[::-1], settings.__struct_defaults__[::-1]):
        if isinstance(value := getattr(settings, field), Settings):
            given |= given_flags(value)
        elif value != default:
            given[field] = value
    return given


def with_defaults(settings: Parsed, defaults: Mapping[str, object]) -> Parsed:
    """Give the flags that were left out these values, by `dest`."""
    return settings_from(type(settings), {**defaults, **given_flags(settings)})


def flag_type(read: Callable[[str], Result[Value, BadInput]]) -> Callable[[str], Value]:
    """Make a `type=` for argparse of a reader. Its failure ends `parse` as it is, with its own exit status."""

    def convert(text: str) -> Value:
        value = read(text)
        if not is_successful(value):
            raise FlagError(value.failure())
        return value.unwrap()

    return convert


def unless_misused(settings: Value, *rules: tuple[object, str]) -> Result[Value, BadInput]:
    """Return `settings`, or a `Misuse` with the message of the first rule whose condition holds."""
    message = next((message for broken, message in rules if broken), None)
    return Success(settings) if message is None else Failure(Misuse(message))


def print_warning(message: str) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


def log_warning(message: str) -> None:
    """Print a warning of `hail`, and log it too: the master discards what a plugin says when it succeeds."""
    import syslog  # for start-up: most requests have no warning

    # Anything but ASCII crashes Ganeti's client.
    line = printable(message).encode("ascii", "backslashreplace").decode()
    print_warning(line)
    syslog.openlog("hail")
    syslog.syslog(syslog.LOG_WARNING, f"Warning: {line}")


# For what a command may meet again and again, as `--apply` reads the cluster before every set of jobs.
warn_once = cache(print_warning)


def print_json(report: object) -> None:
    print(visible_json(msgspec.json.format(msgspec.json.encode(report), indent=2)))


def visible_json(encoded: bytes) -> str:
    """Escape the control characters that JSON may hold raw. The value stays as it was."""
    text = encoded.decode()
    hidden = () if text.replace("\n", "").isprintable() else set(text) - {"\n"}
    return text.translate({ord(char): _json_escape(char) for char in hidden if not char.isprintable()})


def _json_escape(character: str) -> str:
    return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())
