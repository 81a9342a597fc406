"""The flags that the master gives its allocator, for the commands that predict that allocator's answer."""

import shlex
import sys
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from returns.curry import partial
from returns.result import Result, Success

from htools.model.names import printable
from htools.model.values import BadInput
from htools.shell.command import given_flags, with_defaults
from htools.shell.flags import Inputs, Source

Given = TypeVar("Given", bound=Inputs)

# hail's flags, by `dest`. The first ones say what the cluster has to give.
CLUSTER_FLAGS = ("static_kvm_node_memory", "now", "tolerate", "memory_ratio")
PLACEMENT_FLAGS = (*CLUSTER_FLAGS, "restrict_allocation_to", "no_capacity_checks", "ignore_soft_errors")
ANSWER_FLAGS = (*PLACEMENT_FLAGS, "reservations", "partial", "mond", "mond_xen", "ignore_dynu")


def as_master(settings: Given, wanted: Collection[str]) -> Result[Given, BadInput]:
    """Take those `wanted` flags that were not given from the live cluster's allocator, and name them on stderr."""
    return _master_flags(settings, wanted).map(partial(_announced, settings))


def _master_flags(settings: Inputs, wanted: Collection[str]) -> Result[dict[str, object], BadInput]:
    if not settings.source.is_live or settings.source.saved_replies is not None:
        return Success({})
    from htools.ganeti.plugin.launcher import hail_arguments  # for start-up: only a live cluster needs it

    # A path on the master means nothing on a workstation.
    unwanted = "reservations" if settings.source.rapi or settings.reserving.no_reservations else None
    return Result.do(
        {name: flags[name] for name in wanted if name in flags and name != unwanted}
        for words in _allocator_words(settings.source)
        for flags in hail_arguments(words).alt(partial(_refused, words)).map(given_flags)
    )


def _allocator_words(source: Source) -> Result[list[str], BadInput]:
    """List the flags in the master's launcher, which RAPI does not serve, and then its default-iallocator-params."""
    from htools.ganeti.plugin.installation import AllocatorSettings, allocator_settings, as_flags
    from htools.ganeti.plugin.launcher import installed_flags, launcher_name

    def words(master: AllocatorSettings) -> list[str]:
        launcher = None if source.rapi else installed_flags(launcher_name(master.default_iallocator))
        return [*(launcher or ()), *as_flags(master.default_iallocator_params)]

    return allocator_settings(source).map(words)


def _refused(words: list[str], fault: BadInput) -> BadInput:
    return BadInput(
        f"the master runs its allocator with {shlex.join(words)}, which fails every request: {fault.message}"
    )


def _announced(settings: Given, flags: Mapping[str, object]) -> Given:
    given = given_flags(settings)
    if words := [_as_flag(name, value) for name, value in flags.items() if name not in given]:
        print(printable(f"As the master's allocator: {shlex.join(words)}"), file=sys.stderr)
    return with_defaults(settings, flags)


def _as_flag(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"


@cache
def database_of_master(socket: str) -> Result[Path | None, BadInput]:
    """Find the reservation database that the master's allocator is told to read, if it is told one."""
    from htools.ganeti.plugin.launcher import hail_arguments

    def named_in(words: list[str]) -> Path | None:
        # A mistake in another flag must not hide the reservations. The master runs its allocator in /.
        named = hail_arguments(words, skip_unknown=True).map(lambda hail: hail.reserving.reservations).value_or(None)
        return None if named is None else Path("/", named)

    return _allocator_words(Source(luxi=socket)).map(named_in)
