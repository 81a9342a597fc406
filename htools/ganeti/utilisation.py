"""Where measured loads come from: the file of -U, and the monitoring daemons or their saved reports."""

from collections.abc import Callable
from typing import TypeVar

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.ganeti.loads import with_stated_loads, without_loads
from htools.model.cluster import MAX_FIGURE, Cluster
from htools.model.instance import Load
from htools.model.names import listing
from htools.model.values import BadInput, collected
from htools.shell.command import print_warning
from htools.shell.files import read_file
from htools.shell.flags import Loads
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


def with_loads(loads: Loads, cluster: Cluster) -> Result[Cluster, BadInput]:
    """Set the loads that the flags ask for."""
    if loads.ignore_dynu:
        return Success(without_loads(cluster))
    return _with_stated_loads(loads.dynu_file, cluster).bind(partial(_with_measured_loads, loads))


def _with_stated_loads(path: str | None, cluster: Cluster) -> Result[Cluster, BadInput]:
    def stated(loads: dict[str, Load]) -> Cluster:
        loaded, unknown = with_stated_loads(cluster, loads)
        if unknown:
            print_warning(f"{path}: the cluster has no instance {listing(unknown)}")
        return loaded

    return Success(cluster) if path is None else _read(read_utilisation, path).map(stated)


def _with_measured_loads(loads: Loads, cluster: Cluster) -> Result[Cluster, BadInput]:
    if not loads.from_mond:
        if loads.mond_data is not None:
            print_warning("--mond-data has no effect without --mond")
        return Success(cluster)
    # For start-up: an HTTP client is slow to import.
    from htools.ganeti.mond import SavedReports, read_saved_reports, with_measured_loads

    def without(fault: BadInput) -> Result[Cluster, BadInput]:
        if loads.exit_on_missing_mond_data:
            return Failure(fault)
        print_warning(f"{fault.message}; measured load is ignored")
        return Success(cluster)

    def measured(saved: SavedReports | None) -> Result[Cluster, BadInput]:
        return with_measured_loads(cluster, loads.mond_xen, saved).lash(without)

    return measured(None) if loads.mond_data is None else _read(read_saved_reports, loads.mond_data).bind(measured)


def _read(reader: Callable[[bytes], Result[Value, BadInput]], path: str) -> Result[Value, BadInput]:
    """Read a file, and name it in any fault of its content."""
    return read_file(path).bind(lambda data: reader(data).alt(lambda fault: BadInput(f"{path}: {fault.message}")))
