"""The cluster that hbal balances: read from its source, with its loads, and as the flags change it."""

import re
from collections.abc import Callable
from typing import TypeVar

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.backend import Snapshot
from htools.ganeti.hbal.flags import HbalSettings
from htools.ganeti.loads import with_stated_loads, without_loads
from htools.ganeti.overrides import with_overrides
from htools.model.cluster import MAX_FIGURE, Cluster, by_name
from htools.model.instance import Instance, Load
from htools.model.names import listing
from htools.model.values import BadInput, collected, replace
from htools.shell.command import print_warning
from htools.shell.files import read_file
from htools.shell.loader import allocator_for_moves, cluster_in, read_source
from htools.shell.text import as_text


def read_utilisation(data: bytes) -> Result[dict[str, Load], BadInput]:
    """Read the file of -U: a line for each instance, with its name and its CPU, memory, disk and network load."""
    return as_text(data).bind(_entries).map(dict)


def _entries(text: str) -> Result[tuple[tuple[str, Load], ...], BadInput]:
    return collected(_entry(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip())


def _entry(number: int, line: str) -> Result[tuple[str, Load], BadInput]:
    name, *words = line.split()
    try:
        figures = [float(word) for word in words]
    except ValueError:
        figures = []
    if len(figures) != len(Load.__struct_fields__) or not all(0 <= figure <= MAX_FIGURE for figure in figures):
        return Failure(BadInput(f"Cannot parse line {number}, {line!r:.80}: {FORM}"))
    return Success((name, Load(*figures)))


Value = TypeVar("Value")

FORM = f"give a name, then the CPU, memory, disk and network load, each from 0 to {MAX_FIGURE}"


def loaded_cluster(settings: HbalSettings) -> Result[Cluster, BadInput]:
    """Read the cluster, with its loads."""
    return Result.do(
        loaded
        for snapshot in read_source(settings.source, "plan")
        for cluster in cluster_as_listed(settings, snapshot)
        for loaded in _with_loads(settings, cluster)
    )


def cluster_as_listed(settings: HbalSettings, snapshot: Snapshot) -> Result[Cluster, BadInput]:
    is_from_master = settings.source.is_live and settings.source.saved_replies is None
    cluster = cluster_in(settings, snapshot)
    return cluster.map(_in_order_of_names) if is_from_master else cluster


def allocator_as_asked(settings: HbalSettings, cluster: Cluster) -> Result[Allocator, BadInput]:
    """Set up the allocator, with the changes that the flags make to the cluster."""
    # Unlike the cluster's tag, Ganeti's flag wants a colon after the prefix.
    tags = (*cluster.tags, *(f"htools:iextags:{prefix}:" for prefix in settings.exclusion_tags))
    changed = with_overrides(replace(cluster, tags=tags), settings.offline, settings.max_cpu, settings.min_disk)
    return changed.bind(partial(allocator_for_moves, settings))


def _in_order_of_names(cluster: Cluster) -> Cluster:
    """Order the instances as the master does for Ganeti's hbal, inst2 before inst10. The order settles ties."""

    def by_number(instance: Instance) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", instance.name))]

    listed = sorted(cluster.instances.values(), key=by_number)
    return replace(cluster, instances=by_name(replace(instance, order=at) for at, instance in enumerate(listed)))


def _with_loads(settings: HbalSettings, cluster: Cluster) -> Result[Cluster, BadInput]:
    if settings.loads.ignore_dynu:
        return Success(without_loads(cluster))
    return _with_stated_loads(settings.dynu_file, cluster).bind(partial(_with_measured_loads, settings))


def _with_stated_loads(path: str | None, cluster: Cluster) -> Result[Cluster, BadInput]:
    def stated(loads: dict[str, Load]) -> Cluster:
        loaded, unknown = with_stated_loads(cluster, loads)
        if unknown:
            print_warning(f"{path}: the cluster has no instance {listing(unknown)}")
        return loaded

    return Success(cluster) if path is None else _read(read_utilisation, path).map(stated)


def _with_measured_loads(settings: HbalSettings, cluster: Cluster) -> Result[Cluster, BadInput]:
    if not settings.loads.from_mond:
        if settings.mond_data is not None:
            print_warning("--mond-data has no effect without --mond")
        return Success(cluster)
    # For start-up: an HTTP client is slow to import.
    from htools.ganeti.mond import SavedReports, read_saved_reports, with_measured_loads

    def without(fault: BadInput) -> Result[Cluster, BadInput]:
        if settings.exit_on_missing_mond_data:
            return Failure(fault)
        print_warning(f"{fault.message}; measured load is ignored")
        return Success(cluster)

    def measured(saved: SavedReports | None) -> Result[Cluster, BadInput]:
        return with_measured_loads(cluster, settings.loads.mond_xen, saved).lash(without)

    return (
        measured(None) if settings.mond_data is None else _read(read_saved_reports, settings.mond_data).bind(measured)
    )


def _read(reader: Callable[[bytes], Result[Value, BadInput]], path: str) -> Result[Value, BadInput]:
    """Read a file, and name it in any fault of its content."""
    return read_file(path).bind(lambda data: reader(data).alt(lambda fault: BadInput(f"{path}: {fault.message}")))
