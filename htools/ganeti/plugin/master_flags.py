"""The flags that the master gives its allocator, for the commands that predict that allocator's answer."""

import argparse
import shlex
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import asdict
from returns.curry import partial
from returns.result import Result, Success

from htools.model.names import printable
from htools.model.values import BadInput
from htools.shell.command import Settings, or_fail, settings_from
from htools.shell.flags import Inputs, is_live

if TYPE_CHECKING:
    from htools.ganeti.plugin.installation import AllocatorSettings

Given = TypeVar("Given", bound=Inputs)

# hail's flags, by their names in its arguments. The first ones say what the cluster has to give.
CLUSTER_FLAGS = ("static_kvm_node_memory", "now")
PLACEMENT_FLAGS = (*CLUSTER_FLAGS, "restrict_allocation_to", "no_capacity_checks", "ignore_soft_errors")
ANSWER_FLAGS = (*PLACEMENT_FLAGS, "reservations", "partial", "mond", "mond_xen", "ignore_dynu")


def master_flags(args: argparse.Namespace, wanted: Collection[str]) -> Result[dict[str, object], BadInput]:
    """Those of `wanted` that the live cluster sets: in its launcher, then in its default-iallocator-params."""
    if not is_live(args):
        return Success({})
    # For start-up: a cluster's file needs no socket.
    from htools.ganeti.plugin.installation import allocator_settings, remote_allocator_settings
    from htools.ganeti.plugin.launcher import hail_arguments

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
        for flags in read(_allocator_words(settings, on_master=not args.rapi))
    )


def _allocator_words(settings: "AllocatorSettings", on_master: bool) -> list[str]:
    from htools.ganeti.plugin.installation import as_flags
    from htools.ganeti.plugin.launcher import installed_flags, launcher_name

    launcher = installed_flags(launcher_name(settings.default_iallocator)) if on_master else None
    return [*(launcher or ()), *as_flags(settings.default_iallocator_params)]


@cache
def master_database(socket: str) -> Path | None:
    """The reservation database that the master's allocator is told to read, if it is told one."""
    from htools.ganeti.plugin.installation import allocator_settings
    from htools.ganeti.plugin.launcher import hail_arguments

    words = _allocator_words(or_fail(allocator_settings(socket)), on_master=True)
    # A mistake in another flag must not hide the reservations. The master runs its allocator in /.
    named = hail_arguments(words, skip_unknown=True).map(lambda hail: hail.reservations).value_or(None)
    return None if named is None else Path("/", named)


def _refused(words: list[str], fault: BadInput) -> BadInput:
    return BadInput(
        f"the master runs its allocator with {shlex.join(words)}, which fails every request: {fault.message}"
    )


def with_master_flags(
    parser: argparse.ArgumentParser, argv: list[str], args: argparse.Namespace, flags: dict[str, object]
) -> argparse.Namespace:
    """Put the master's `flags` under those of the command line, and name on stderr the ones that count."""
    merged = vars(parser.parse_known_args(argv, argparse.Namespace(**flags))[0])
    taken = {name: value for name, value in flags.items() if merged[name] == value}
    if taken:
        words = (f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}" for name, value in taken.items())
        print(printable(f"As the master's allocator: {shlex.join(words)}"), file=sys.stderr)
    return argparse.Namespace(**vars(args) | taken)


def database_of_master(socket: str) -> Result[Path | None, BadInput]:
    from htools.ganeti.plugin.installation import allocator_settings

    return allocator_settings(socket).map(lambda _: master_database(socket))


def flag_values(settings: Settings) -> dict[str, object]:
    """Flatten settings into values by `dest`."""
    values: dict[str, object] = {}
    for name, value in asdict(settings).items():
        values |= flag_values(value) if isinstance(value, Settings) else {name: value}
    return values


def as_master(settings: Given, wanted: Collection[str]) -> Result[Given, BadInput]:
    """Fill in those `wanted` flags that were not given from the master's allocator, and name them on stderr."""
    given = flag_values(settings)

    def merged(flags: dict[str, object]) -> Given:
        taken = {name: value for name, value in flags.items() if given.get(name) is None or given[name] is False}
        if taken:
            words = map(_as_flag, taken, taken.values())
            print(printable(f"As the master's allocator: {shlex.join(words)}"), file=sys.stderr)
        return settings_from(type(settings), given | taken)

    return master_flags(argparse.Namespace(**given), wanted).map(merged)


def _as_flag(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
