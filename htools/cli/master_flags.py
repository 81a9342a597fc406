"""The flags that the master gives its allocator, for the commands that predict that allocator's answer."""

import argparse
import shlex
import sys
from collections.abc import Collection

from returns.curry import partial
from returns.result import Result, Success

from htools.cli.attached import is_live
from htools.model.values import BadInput
from htools.model.words import printable

# hail's flags, by their names in its arguments. The first ones say what the cluster has to give.
CLUSTER_FLAGS = ("static_kvm_node_memory", "reservations", "now")
PLACEMENT_FLAGS = (*CLUSTER_FLAGS, "restrict_allocation_to", "no_capacity_checks", "ignore_soft_errors")
ANSWER_FLAGS = (*PLACEMENT_FLAGS, "partial", "mond", "mond_xen", "ignore_dynu")


def master_flags(args: argparse.Namespace, wanted: Collection[str]) -> Result[dict[str, object], BadInput]:
    """Those of `wanted` that the live cluster sets: in its launcher, then in its default-iallocator-params."""
    if not is_live(args):
        return Success({})
    # For start-up: a cluster's file needs no socket.
    from htools.cli.launcher import hail_arguments, installed_flags, launcher_name
    from htools.live.installation import allocator_settings, as_flags, remote_allocator_settings

    # A path on the master means nothing on a workstation.
    names = [name for name in wanted if name != "reservations" or not (args.rapi or args.no_reservations)]
    defaults = vars(hail_arguments([]).unwrap())

    def read(words: list[str]) -> Result[dict[str, object], BadInput]:
        given = hail_arguments(words).alt(partial(_refused, words))
        return given.map(lambda hail: {name: vars(hail)[name] for name in names if vars(hail)[name] != defaults[name]})

    return Result.do(
        flags
        for settings in (
            remote_allocator_settings(args.rapi, args.rapi_ca) if args.rapi else allocator_settings(args.luxi)
        )
        for launcher in Success(None if args.rapi else installed_flags(launcher_name(settings.default_iallocator)))
        for flags in read([*(launcher or ()), *as_flags(settings.default_iallocator_params)])
    )


def _refused(words: list[str], fault: BadInput) -> BadInput:
    return BadInput(
        f"the master runs its allocator with {shlex.join(words)}, which fails every request: {fault.message}"
    )


def with_master_flags(
    parser: argparse.ArgumentParser, argv: list[str], args: argparse.Namespace, flags: dict[str, object]
) -> argparse.Namespace:
    """Put the master's `flags` under those of the command line, and name on stderr the ones that count."""
    merged = vars(parser.parse_args(argv, argparse.Namespace(**flags)))
    taken = {name: value for name, value in flags.items() if merged[name] == value}
    if taken:
        words = (f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}" for name, value in taken.items())
        print(printable(f"As the master's allocator: {shlex.join(words)}"), file=sys.stderr)
    return argparse.Namespace(**vars(args) | taken)
