"""The functions of the public API that need no Ganeti: clusters and instances from lists, and saving a cluster."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

from htools.allocator.answer import allocator_for
from htools.allocator.api import ScoreOver, local_path, ready_for
from htools.capacity.api.allotment import Allotment, allotment_of
from htools.capacity.fill import unwatched
from htools.capacity.inventory import reader
from htools.capacity.inventory.placing import Progress, all_at_once, one_by_one, with_running
from htools.capacity.inventory.sheet import MAX_SHEET_MIB, Sheet, SheetForm, sheet_of_csv, sheet_of_records
from htools.capacity.sizes import Figure, names_from, read_ratio
from htools.errors import InputError, or_raise
from htools.ganeti.dump.writer import write_dump
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster
from htools.model.names import printable, unknown
from htools.model.options import Options
from htools.model.policy import Policy
from htools.model.requests import MultiAllocate
from htools.shell.files import write_whole
from htools.shell.text import UnreadableError
from htools.shell.units import read_size

# Mappings from column to value, a DataFrame, or the path of a CSV file.
Records: TypeAlias = Iterable[Any] | str | PathLike[str]
VCPU_RATIO = Policy().vcpu_ratio


def from_records(
    nodes: Records,
    instances: Records = (),
    *,
    vcpu_ratio: float = VCPU_RATIO,
    host_memory: Figure = STATIC_KVM_MEMORY_MIB,
    resources: Iterable[str] | None = None,
    cluster_tags: Iterable[str] = (),
) -> Cluster:
    """A cluster of these nodes, with `instances` each on the node that it names. An ignored column is a warning.

    Every other numeric column of the nodes is a countable resource, unless `resources` says which are.
    """
    with as_input_error():
        sheet = _sheet(reader.NODES, nodes)
        countable = reader.countable_columns(sheet)
        counted = countable if resources is None else [name.casefold() for name in or_raise(names_from(resources))]
        if strange := [name for name in counted if name not in countable]:
            raise InputError(printable(unknown("numeric column", strange[0], countable)))
        cluster = empty_cluster(sheet, counted, vcpu_ratio, host_memory, cluster_tags)
        listed, notes = reader.instances_of(_sheet(reader.INSTANCES, instances), cluster)
    if homeless := [each.size.name for each in listed if not each.nodes]:
        raise InputError(f"instance {homeless[0]!r} names no node; htools.place finds nodes for such instances")
    for note in (*reader.sheet_warnings(sheet, reader.NODES, counted), *notes):
        warnings.warn(printable(note), stacklevel=2)
    return with_running(allocator_for(cluster, Options(check_n1=False)), listed).state.cluster


def place(
    cluster: Cluster, instances: Records, *, pack: bool = False, score: ScoreOver = "cluster", check_n1: bool = True
) -> Allotment:
    """Where `hail` would put each of `instances` in turn. With `pack`, in whichever order lets the most fit."""
    with as_input_error():
        return place_sheet(cluster, _sheet(reader.INSTANCES, instances), pack, score, check_n1)


def save(cluster: Cluster, path: str | PathLike[str]) -> None:
    """Write a Ganeti text dump, which `load` and the commands read. If that fails, an older file stays whole."""
    data, target = or_raise(write_dump(cluster)).encode(), local_path(path) if "://" in fspath(path) else Path(path)
    if target.exists() and not target.is_file():
        target.write_bytes(data)
    else:
        # Or a missing folder would be reported under the name of the scratch one inside it.
        target.resolve().parent.stat()
        write_whole(target.resolve(), data, target.stat().st_mode if target.exists() else None)


def empty_cluster(
    nodes: Sheet, resources: Sequence[str], vcpu_ratio: float | str, host_memory: Figure, tags: Iterable[str]
) -> Cluster:
    ratio, kept_mib = read_ratio("the vCPU ratio", str(vcpu_ratio)), read_size("the host memory", str(host_memory))
    return reader.cluster_of(nodes, resources, or_raise(ratio), or_raise(kept_mib), or_raise(names_from(tags)))


def place_sheet(
    cluster: Cluster, sheet: Sheet, pack: bool, score: ScoreOver, check_n1: bool, progress: Progress = unwatched
) -> Allotment:
    listed, notes = reader.instances_of(sheet, cluster)
    requests = [each.request for each in listed if not each.nodes]
    allocator = with_running(ready_for(score, check_n1, MultiAllocate(tuple(requests)))(cluster), listed)
    decide, most = (all_at_once, 1) if pack else (one_by_one, len(requests))
    return allotment_of(allocator, listed, progress(decide(allocator, requests), most), notes)


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise InputError(printable(str(error))) from None


def _sheet(form: SheetForm, records: Records) -> Sheet:
    if not isinstance(records, str | PathLike):
        return sheet_of_records(form, records)
    with local_path(records).open("rb") as source:
        data = source.read((MAX_SHEET_MIB << 20) + 1)
    if len(data) > MAX_SHEET_MIB << 20:
        raise InputError(f"{fspath(records)} is larger than the limit of {MAX_SHEET_MIB} MiB")
    return sheet_of_csv(form, fspath(records), data)
