"""What the flags that `hail`, `hspace` and `hbal` share with Ganeti's do, such as -t, -p, -S and --help-completion."""

import argparse
import sys

from returns.pipeline import is_successful

from htools.allocator.answer import Answer
from htools.ganeti.dump.writer import write_dump
from htools.ganeti.loads import without_loads
from htools.ganeti.node_table import FIELDS, inconsistencies, node_table
from htools.ganeti.simulate import simulated_cluster
from htools.kernel.state import State
from htools.model.cluster import MAX_FIGURE, MIN_RATIO, Cluster, in_order
from htools.model.names import unknown
from htools.shell.command import CommandParser, or_fail, print_warning, warn, write_output
from htools.shell.legacy import load_cluster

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


def offline_cluster(args: argparse.Namespace) -> Cluster:
    """What -t or --simulate asked for. Neither names a hypervisor, so the figures for host memory stand."""
    return or_fail(simulated_cluster(args.simulate)) if args.simulate else load_cluster(args.text_data, 0)


def print_nodes(fields: str | None, title: str, state: State, group: str | None = None) -> None:
    if fields is not None:
        print(f"\n{title} status:\n{node_table(state, fields, group)}", file=sys.stderr)


def warn_of_fields(fields: str | None) -> None:
    """As in Ganeti, a field that does not exist is no error."""
    for name in (fields or "").removeprefix("+").split(","):
        if name and name not in FIELDS:
            print_warning(f"-p: {unknown('field', name, FIELDS)}")


def save_cluster(prefix: str | None, suffix: str, moment: str, cluster: Cluster) -> None:
    if prefix is None:
        return
    path = f"{prefix}.{suffix}"
    write_output(path, or_fail(write_dump(cluster)))
    print(f"The cluster state {moment} has been written to file '{path}'", file=sys.stderr)


def print_completions(parser: CommandParser) -> None:
    print(completions(parser))


def completions(parser: CommandParser) -> str:
    """List the flags for Ganeti's completion script."""
    lines = []
    for action in sorted(parser.arguments, key=lambda action: not action.option_strings):
        offered = COMPLETIONS.get(str(action.metavar), "string")
        offered = f"choices={','.join(action.choices)}" if action.choices else offered
        lines.append(f"{','.join(action.option_strings)} {offered}" if action.option_strings else f"{offered} 1 1")
    return "\n".join(lines)


def other_cluster(args: argparse.Namespace) -> Cluster:
    """The one that takes the place of the request's own. Only there does Ganeti's --ignore-dynu clear the loads."""
    cluster = offline_cluster(args)
    return without_loads(cluster) if args.ignore_dynu else cluster


def with_mond_loads(cluster: Cluster, xen: bool) -> Cluster:
    from htools.ganeti.mond import with_measured_loads  # for start-up: an HTTP client is slow to import

    measured = with_measured_loads(cluster, xen)
    if not is_successful(measured):
        warn(f"{measured.failure().message}; measured load is ignored for this request")
    return measured.value_or(cluster)


def describe(args: argparse.Namespace, before: State, answered: Answer) -> None:
    """What -v, -p and -S asked for."""
    if args.verbose:
        print(f"{inconsistencies(before)}Received request: {answered.request!a}", file=sys.stderr)
    if args.verbose > 1:
        cluster = before.cluster
        members = [*in_order(cluster.groups), *in_order(cluster.nodes), *in_order(cluster.instances)]
        print(
            f"Received cluster data: {cluster!a}, tags {cluster.tags!a}",
            *map(ascii, members),
            sep="\n  ",
            file=sys.stderr,
        )
    print_nodes(args.print_nodes, "Initial cluster", before)
    save_cluster(args.save, "pre-ialloc", "before iallocator run", before.cluster)
    print_nodes(args.print_nodes, "Final cluster", answered.after)
    warn_of_fields(args.print_nodes)
    save_cluster(args.save, "post-ialloc", "after iallocator run", answered.after.cluster)
