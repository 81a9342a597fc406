"""What the flags that `hail` and `hspace` share with Ganeti's do: -t, --simulate, -p, -S and --help-completion."""

import argparse
import sys
from pathlib import Path

from htools.cli.inputs import load_cluster
from htools.cli.shell import fail, or_fail
from htools.formats.dump.writer import write_dump
from htools.formats.node_table import FIELDS, node_table
from htools.formats.simulate import simulated_cluster
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.words import unknown

# What the shell offers for a flag's value, in the words of Ganeti's completion script.
COMPLETIONS = {
    "FILE": "file",
    "DB": "file",
    "SOCKET": "file",
    "DIR": "dir",
    "ADDRESS": "host",
    "NODE": "onenode",
    "NODE,...": "manynodes",
    "N": "integer",
    "MIB": "integer",
    "RATIO": "float",
    "FIELDS": "none",
    "PREFIX": "none",
    "None": "none",
}


def offline_cluster(args: argparse.Namespace) -> Cluster:
    """What -t or --simulate asked for. Neither names a hypervisor, so the figures for host memory stand."""
    return or_fail(simulated_cluster(args.simulate)) if args.simulate else load_cluster(args.text_data, 0)


def print_nodes(fields: str | None, title: str, state: State) -> None:
    if fields is not None:
        print(f"\n{title} status:\n{node_table(state, fields)}", file=sys.stderr)


def warn_of_fields(fields: str | None) -> None:
    """As in Ganeti, a field that does not exist is no error."""
    for name in (fields or "").removeprefix("+").split(","):
        if name and name not in FIELDS:
            print(f"Warning: -p: {unknown('field', name, FIELDS)}", file=sys.stderr)


def save_cluster(prefix: str | None, suffix: str, moment: str, cluster: Cluster) -> None:
    if prefix is None:
        return
    path = f"{prefix}.{suffix}"
    try:
        Path(path).write_bytes(or_fail(write_dump(cluster)).encode())
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")
    print(f"The cluster state {moment} has been written to file '{path}'", file=sys.stderr)


def print_completions(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if not action.option_strings:
            continue
        offered = COMPLETIONS.get(str(action.metavar), "string")
        print(",".join(action.option_strings), f"choices={','.join(action.choices)}" if action.choices else offered)
    for action in parser._actions:
        if not action.option_strings:
            print(COMPLETIONS[str(action.metavar)], 1, 1)
