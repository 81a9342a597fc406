"""The flags that the commands which plan moves share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from htools.model.cluster import Cluster
from htools.plans.arguments import bounds_from
from htools.plans.plan import Bounds
from htools.shell.command import command_parser, or_fail
from htools.shell.flags import add_allocator_flags, add_cluster_arguments


def plan_parser(name: str, description: str, example: str) -> argparse.ArgumentParser:
    parser = command_parser(name, description, example)
    add_cluster_arguments(parser)
    add_bounds_flags(parser)
    add_output_flags(parser)
    add_allocator_flags(parser)
    return parser


def add_bounds_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument_group("what may move").add_argument
    flag("--group", action="append", default=[], metavar="NAME", help="only this node group; repeatable (default: all)")
    flag("--exclude-instances", action="append", default=[], metavar="NAME,...", help="leave these where they are")
    flag("--max-moves", metavar="N", help="make at most N moves")
    flag("--max-traffic", metavar="SIZE", help="migrate and copy at most this much, such as 500g")


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    """For `output.show`."""
    output = parser.add_argument_group("output")
    form = output.add_mutually_exclusive_group().add_argument
    form("--script", action="store_true", help="print a shell script in place of the table")
    form("--json", action="store_true", help="print JSON in place of the table")
    output.add_argument("--html", type=Path, metavar="FILE", help="also write one self-contained page")


def listed(values: Iterable[str]) -> list[str]:
    """The names given to a repeatable flag that takes them with commas between."""
    return [name.strip() for names in values for name in names.split(",") if name.strip()]


def bounds_of(args: argparse.Namespace, cluster: Cluster) -> Bounds:
    excluded = listed(args.exclude_instances)
    return or_fail(bounds_from(cluster, args.group, excluded, args.max_moves, args.max_traffic))
