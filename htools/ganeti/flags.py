"""What the flags that `hail`, `hspace` and `hbal` share with Ganeti's do: -v, -p, -S and --help-completion."""

import argparse
import sys
from collections.abc import Callable
from typing import TypeAlias

from returns.curry import partial
from returns.result import Result, Success

from htools.allocator.answer import Answer
from htools.ganeti.dump import write_dump
from htools.ganeti.node_table import FIELDS, inconsistencies, node_table
from htools.kernel.state import State
from htools.model.cluster import MAX_FIGURE, MIN_RATIO, Cluster, in_order
from htools.model.names import unknown
from htools.model.values import BadInput
from htools.shell.command import CommandParser, print_warning
from htools.shell.files import write_file
from htools.shell.flags import Flags, Verbosity, add_host_memory_flag

Reader: TypeAlias = Callable[[str], object]

# What the shell offers for a flag's value, in the words of Ganeti's completion script.
COMPLETIONS = {
    "FILE": "file",
    "DB": "file",
    "SOCKET": "file",
    "DIR": "dir",
    "ADDRESS": "host",
    "NODE": "onenode",
    "NODE,...": "manynodes",
    "GROUP": "onegroup",
    "INSTANCE,...": "manyinstances",
    "N": "integer",
    "MIB": "integer",
    "RATIO": "float",
    "SCORE": "float",
    "SCRIPT": "none",
    "FIELDS": "none",
    "PREFIX": "none",
    "None": "none",
}


def ratio(text: str) -> float:
    if not MIN_RATIO <= float(text) <= MAX_FIGURE:
        raise argparse.ArgumentTypeError(f"{text} is not a ratio above 0, from {MIN_RATIO} to {MAX_FIGURE}")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def add_hspace_hbal_flags(
    parser: CommandParser, sources: Flags, type_of: Callable[[str, Reader], Reader] = lambda _flag, read: read
) -> None:
    """Add the flags that `hspace` and `hbal` have and `hail` has not. `type_of` may wrap the reader of a value."""
    sources.add_argument("-I", "--ialloc-src", dest="cluster", metavar="FILE", help="read an iallocator message")
    described = "the same as --rapi; or file://DIR for saved replies"
    sources.add_argument("-m", "--master", dest="rapi", metavar="ADDRESS", help=described)
    flag = parser.add_argument
    flag("-q", "--quiet", action="count", default=0, help="say less")
    flag("-O", "--offline", action="append", default=[], metavar="NODE", help="take it as offline; may be repeated")
    described = "vCPUs per CPU, in place of the policy's ratio"
    flag("--max-cpu", type=type_of("--max-cpu", ratio), metavar="RATIO", help=described)
    described = "the share of each node's disk to keep free"
    flag("--min-disk", type=type_of("--min-disk", fraction), default=0.0, metavar="RATIO", help=described)
    add_host_memory_flag(parser)


def print_nodes(fields: str | None, title: str, state: State, group: str | None = None) -> None:
    if fields is not None:
        print(f"\n{title} status:\n{node_table(state, fields, group)}", file=sys.stderr)


def warn_of_fields(fields: str | None) -> None:
    """Warn of each field of -p that does not exist. As in Ganeti, that is no error."""
    for name in (fields or "").removeprefix("+").split(","):
        if name and name not in FIELDS:
            print_warning(f"-p: {unknown('field', name, FIELDS)}")


def save_cluster(prefix: str | None, suffix: str, moment: str, cluster: Cluster) -> Result[None, BadInput]:
    """Write the text dump that -S asks for, if it does."""
    if prefix is None:
        return Success(None)
    path = f"{prefix}.{suffix}"
    saved = write_dump(cluster).bind(partial(write_file, path))
    return saved.map(lambda _: print(f"The cluster state {moment} has been written to file '{path}'", file=sys.stderr))


def completions(parser: CommandParser) -> str:
    """List the flags for Ganeti's completion script."""
    return "\n".join(map(_completion, sorted(parser.arguments, key=lambda action: not action.option_strings)))


def _completion(action: argparse.Action) -> str:
    offer = f"choices={','.join(action.choices)}" if action.choices else COMPLETIONS.get(str(action.metavar), "string")
    return f"{','.join(action.option_strings)} {offer}" if action.option_strings else f"{offer} 1 1"


def describe_answer(verbosity: Verbosity, before: State, answered: Answer) -> Result[Answer, BadInput]:
    """Print and save what hail's -v, -p and -S ask for."""
    fields, prefix, cluster = verbosity.print_nodes, verbosity.save, before.cluster
    if verbosity.level > 0:
        print(f"{inconsistencies(before)}Received request: {answered.request!a}", file=sys.stderr)
    if verbosity.level > 1:
        members = map(ascii, [*in_order(cluster.groups), *in_order(cluster.nodes), *in_order(cluster.instances)])
        print(f"Received cluster data: {cluster!a}, tags {cluster.tags!a}", *members, sep="\n  ", file=sys.stderr)
    print_nodes(fields, "Initial cluster", before)

    def describe_result(_: None) -> Result[None, BadInput]:
        print_nodes(fields, "Final cluster", answered.after)
        warn_of_fields(fields)
        return save_cluster(prefix, "post-ialloc", "after iallocator run", answered.after.cluster)

    saved = save_cluster(prefix, "pre-ialloc", "before iallocator run", cluster)
    return saved.bind(describe_result).map(lambda _: answered)
