"""Writes the manual pages and bash's completion from the commands' own parsers: manuals.py SHARE_FOLDER."""

import argparse
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from htools.cli.entry import COMMANDS, main_of, usage
from htools.shell.command import CommandParser, Help
from htools.version import __version__

# Ganeti has htools(1).
SECTION = 8
# What bash's compgen offers for a flag's value, by the name that the help gives it.
OFFERS = {"FILE": "-f", "DB": "-f", "CLUSTER": "-f", "DIR": "-d"}
COMPLETION = """\
_htools() {{
    local current=${{COMP_WORDS[COMP_CWORD]}} flag=${{COMP_WORDS[COMP_CWORD-1]}} offer=(-f) flags=
    # bash splits --flag=value into three words.
    if [[ $current == = ]]; then current=; elif [[ $flag == = ]]; then flag=${{COMP_WORDS[COMP_CWORD-2]}}; fi
    case "htools ${{COMP_WORDS[*]:1:COMP_CWORD-1}} " in
{cases}
    esac
    if [[ $current == -* ]]; then offer=(-W "$flags"); fi
    mapfile -t COMPREPLY < <(compgen "${{offer[@]}}" -- "$current")
}}
complete -o filenames -F _htools htools
"""


class Command(NamedTuple):
    """A command, which has either a parser, or commands of its own."""

    words: tuple[str, ...]
    summary: str
    parser: CommandParser | None
    listed: dict[str, str]

    @property
    def page(self) -> str:
        return "-".join(self.words)


def commands(words: tuple[str, ...], summary: str) -> Iterator[Command]:
    """Yield a command, after all that are below it."""
    parser, printed = help_of(words[1], list(words[2:])) if words[1:] else (None, usage())
    listed = dict(re.findall(r"^  ([a-z][a-z-]*) +(.+)", printed.partition("example:")[0], re.MULTILINE))
    if parser is None and not listed:
        sys.exit(f"`{' '.join(words)} --help` has neither a parser nor a list of verbs")
    for name, its_summary in listed.items():
        yield from commands((*words, name), its_summary)
    yield Command(words, summary, parser, listed)


def help_of(command: str, verbs: list[str]) -> tuple[CommandParser | None, str]:
    """Return the parser that answers --help, or else the list of verbs that the command gives for it."""
    asked = main_of(command)([*verbs, "--help"]).failure()
    assert isinstance(asked, Help)
    return asked.parser, "" if asked.parser else asked.message


def arguments_of(parser: CommandParser) -> list[argparse.Action]:
    return [action for action in parser.arguments if action.help != argparse.SUPPRESS]


def roff(text: Any) -> str:
    escaped = str(text).replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return re.sub(r"^\.", r"\\&.", escaped, flags=re.MULTILINE)


def spelling(action: argparse.Action) -> str:
    value = action.metavar or ("|".join(map(str, action.choices)) if action.choices else action.dest.upper())
    value = rf"\fI{roff(value)}\fR"
    flags = ", ".join(rf"\fB{roff(flag)}\fR" for flag in action.option_strings)
    if not flags or action.nargs == 0:
        return flags or value
    if action.nargs == "?":
        return f"{flags}[{'=' if action.option_strings[-1].startswith('--') else ''}{value}]"
    return f"{flags} {value}"


def manual_page(command: Command) -> Iterator[str]:
    parser, called = command.parser, " ".join(command.words)
    yield f'.TH {roff(command.page.upper())} {SECTION} "" "htools {__version__}" "htools"\n.nh\n.ad l'
    yield f".SH NAME\n{roff(command.page)} \\- {roff(command.summary)}"
    if parser is None:
        yield f".SH SYNOPSIS\n{roff(called)} COMMAND [ARGUMENTS]\n.SH COMMANDS"
        for name, summary in command.listed.items():
            yield f".TP\n.BR {roff(f'{command.page}-{name}')} ({SECTION})\n{roff(summary)}"
    else:
        yield f".SH SYNOPSIS\n{roff(called + ' '.join(parser.format_usage().split()).partition(parser.prog)[2])}"
        yield f".SH DESCRIPTION\n{roff(parser.description)}\n.SH OPTIONS"
        for action in arguments_of(parser):
            yield f".TP\n{spelling(action)}\n{roff((action.help or '') % vars(action))}"
        examples = (parser.epilog or "").removeprefix("example:\n")
        # The package has no `hail` but Ganeti's: ours is `htools hail`.
        examples = examples.replace(f"  {parser.prog} ", f"  {called} ")
        yield f".SH EXAMPLES\n.nf\n{roff(examples)}\n.fi"
    yield ".SH SEE ALSO\nThe manual and the examples are in /usr/share/doc/htools."


def completion_case(command: Command) -> Iterator[str]:
    called = shlex.quote(" ".join(command.words) + " ")
    if command.parser is None:
        yield f"    {called}*) flags=--help offer=(-W {shlex.quote(' '.join(command.listed))}) ;;"
        return
    options = [action for action in arguments_of(command.parser) if action.option_strings]
    yield f"    {called}*)"
    yield f"        flags={shlex.quote(' '.join(flag for action in options for flag in action.option_strings))}"
    yield "        case $flag in"
    # An optional value is attached, so the next word is none of that flag's.
    for action in (option for option in options if option.nargs not in (0, "?")):
        words = f"-W {shlex.quote(' '.join(map(str, action.choices or ())))}"
        yield f"        {'|'.join(action.option_strings)}) offer=({OFFERS.get(str(action.metavar), words)}) ;;"
    yield "        esac ;;"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def main(share: Path) -> None:
    everything = list(commands(("htools",), "a cluster allocator for Ganeti that says why"))
    if missing := set(COMMANDS) - set(everything[-1].listed):
        sys.exit(f"`htools --help` does not list {missing}")
    for command in everything:
        write(share / f"man/man{SECTION}/{command.page}.{SECTION}", "\n".join(manual_page(command)) + "\n")
    cases = "\n".join(line for command in everything for line in completion_case(command))
    write(share / "bash-completion/completions/htools", COMPLETION.format(cases=cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
