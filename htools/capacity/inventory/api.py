"""The library's functions that need no Ganeti: clusters and instances from lists, and saving a cluster."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct
from returns.result import Result
from toolz import groupby

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator, Answer, allocator_for
from htools.allocator.api import ScoreOver, local_path, ready_for
from htools.allocator.report.phrases import counted
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.capacity.demand import Size
from htools.capacity.fill import Progress, no_progress
from htools.capacity.inventory.files import sheet_in
from htools.capacity.inventory.forms import INSTANCES, NODES, SheetForm
from htools.capacity.inventory.loader import as_read, inventory_of, overfull
from htools.capacity.inventory.placing import Listed, all_at_once, one_by_one, with_running
from htools.capacity.inventory.reader import Defaults, Reading, instances_of, resources_in
from htools.capacity.inventory.sheet import MAX_SHEET_MIB, Sheet, sheet_of_records
from htools.capacity.results import amount_columns, notebook_view
from htools.capacity.sizes import read_ratio
from htools.check.findings import findings_in
from htools.check.report import finding_text
from htools.errors import InputError, or_raise
from htools.ganeti.dump import write_dump
from htools.kernel.figures import gauge_of
from htools.kernel.state import State
from htools.model.cluster import Cluster, in_order
from htools.model.names import printable
from htools.model.options import Options
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import MultiAllocate
from htools.model.tags import tolerating
from htools.model.values import BadInput, FrozenDict, replace
from htools.rules.resources import amounts_in
from htools.rules.tags import HAS, USES
from htools.shell.files import write_whole
from htools.shell.tables import Row
from htools.shell.text import Figure, names_from, optional, read_size, readable

# Mappings from column to value, a DataFrame, or the path of a file.
Records: TypeAlias = Iterable[Any] | str | PathLike[str]
MAX_WARNINGS = 20
NOTEBOOK_ROWS = 60


class Allotment(Struct, frozen=True):
    """`placed` has each instance's nodes, primary first, and `left_out` the reason for each of the others.

    `cluster` has the placed ones on it. `unmet` counts the others by size, as a demand for `nodes_to_buy`.
    """

    placed: Mapping[str, tuple[str, ...]]
    left_out: Mapping[str, str]
    unmet: Mapping[Size, int]
    resources: tuple[str, ...]
    warnings: tuple[str, ...]
    cluster: Cluster
    _rows: tuple[Row, ...]
    _node_rows: tuple[Row, ...]

    def rows(self) -> list[Row]:
        """Give a row for each instance, in the order given. `from_records` and `place` read them back."""
        return [dict(row) for row in self._rows]

    def node_rows(self) -> list[Row]:
        """Give a row for each node: how many instances it runs, and what it has left."""
        return [dict(row) for row in self._node_rows]

    def __repr__(self) -> str:
        return f"<Allotment: {counted(len(self.placed), 'instance')} placed, {len(self.left_out)} left out>"

    def _repr_html_(self) -> str:
        more = [f"The first {NOTEBOOK_ROWS} of {len(self._rows)} rows:"] * (len(self._rows) > NOTEBOOK_ROWS)
        return notebook_view(self, self._rows[:NOTEBOOK_ROWS], *self.warnings, *more)


def from_records(
    nodes: Records,
    instances: Records = (),
    *,
    vcpu_ratio: float | None = None,
    host_memory: Figure | None = None,
    resources: Iterable[str] | None = None,
    cluster_tags: Iterable[str] = (),
) -> Cluster:
    """Build a cluster of these nodes, with each instance on the node that it names. An ignored column is a warning.

    Every other numeric column of the nodes is a countable resource, unless `resources` says which are.
    """
    defaults = or_raise(defaults_from(vcpu_ratio, host_memory, cluster_tags))
    named = None if resources is None else [name.casefold() for name in or_raise(names_from(resources))]
    sheets = or_raise(_sheet(NODES, nodes)), or_raise(_sheet(INSTANCES, instances))
    cluster, unplaced, notes = or_raise(readable(partial(inventory_of, *sheets, defaults, named)))
    if unplaced:
        raise InputError(
            f"instance {unplaced[0].size.name!r} names no node; htools.place finds nodes for such instances"
        )
    # A cluster's own rows carry what was assumed when it was first read.
    assumed = () if "details" in sheets[0].heads else cluster.assumed
    for note in (*notes, *assumed, *_at_most(list(_existing_violations(allocator_for(cluster, Options()))))):
        warnings.warn(printable(note), stacklevel=3)
    return cluster


def place(
    cluster: Cluster,
    instances: Records,
    *,
    pack: bool = False,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    tolerate: str | None = None,
) -> Allotment:
    """Place `instances` in turn, as `hail` would. With `pack`, in whichever order lets the most fit."""
    sheet = or_raise(_sheet(INSTANCES, instances))
    return or_raise(place_sheet(or_raise(tolerating(cluster, tolerate)), sheet, pack, score, check_n1))


def save(cluster: Cluster, path: str | PathLike[str]) -> None:
    """Write a Ganeti text dump, which `load` and the commands read. If that fails, an older file stays whole."""
    data, target = or_raise(write_dump(cluster)).encode(), local_path(path) if "://" in fspath(path) else Path(path)
    if target.exists() and not target.is_file():
        target.write_bytes(data)
    else:
        # Or a missing folder would be reported under the name of the scratch one inside it.
        target.resolve().parent.stat()
        write_whole(target.resolve(), data, target.stat().st_mode if target.exists() else None)


def defaults_from(vcpu_ratio: object, host_memory: object, tags: Iterable[str]) -> Result[Defaults, BadInput]:
    return Result.do(
        Defaults(ratio, kept_mib, names)
        for ratio in optional(read_ratio, "the vCPU ratio", vcpu_ratio)
        for kept_mib in optional(read_size, "the host memory", host_memory)
        for names in names_from(tags)
    )


def place_sheet(
    cluster: Cluster, sheet: Sheet, pack: bool, score: ScoreOver, check_n1: bool, progress: Progress = no_progress
) -> Result[Allotment, BadInput]:
    """Place a sheet of instances, for the command and the library."""

    def placed(reading: Reading) -> Allotment:
        listed = reading.listed
        requests = [instance.request for instance in listed if not instance.nodes]
        allocator = ready_for(score, check_n1, MultiAllocate(tuple(requests)))(as_read(cluster, reading))
        allocator = replace(allocator, state=with_running(allocator.state, listed))
        decide, most = (all_at_once, 1) if pack else (one_by_one, len(requests))
        answers = progress(decide(allocator, requests), most)
        return allotment_of(allocator, listed, answers, (*reading.warnings, *reading.assumed))

    return readable(partial(instances_of, sheet, cluster)).map(placed)


def _sheet(form: SheetForm, records: Records) -> Result[Sheet, BadInput]:
    if not isinstance(records, str | PathLike):
        return readable(partial(sheet_of_records, form, records))
    with local_path(records).open("rb") as source:
        return readable(partial(sheet_in, form, fspath(records), source.read((MAX_SHEET_MIB << 20) + 1)))


def _at_most(warnings: Sequence[str]) -> list[str]:
    return [
        *warnings[:MAX_WARNINGS],
        *[f"and {len(warnings) - MAX_WARNINGS} more warnings"] * (len(warnings) > MAX_WARNINGS),
    ]


def allotment_of(
    before: Allocator, listed: Sequence[Listed], answers: Iterable[Answer], notes: Iterable[str]
) -> Allotment:
    """Sum up the answers. Each holds a whole cluster, so none is kept."""
    state, warnings, reasons = before.state, dict.fromkeys(_existing_violations(before)), dict[str, str]()
    for answered in answers:
        state = answered.after
        warnings |= dict.fromkeys(warnings_of(answered))
        reasons.update(_refusals(answered))
    cluster, resources, distinct = state.cluster, resources_in(state.cluster), list(warnings)
    names = [instance.size.name for instance in listed]
    alike = groupby(
        lambda size: replace(size, name=""), (instance.size for instance in listed if instance.size.name in reasons)
    )
    with_state = any(one.instance.status != "running" for one in listed)
    return Allotment(
        placed=FrozenDict({name: cluster.instances[name].nodes for name in names if name not in reasons}),
        left_out=FrozenDict({name: reasons[name] for name in names if name in reasons}),
        unmet=FrozenDict({sizes[0]: len(sizes) for sizes in alike.values()}),
        resources=tuple(resources),
        warnings=(*notes, *_at_most(distinct)),
        cluster=cluster,
        _rows=tuple(
            _row(cluster, resources, instance, reasons.get(instance.size.name), with_state) for instance in listed
        ),
        _node_rows=tuple(_node_rows(state, resources)),
    )


def _existing_violations(allocator: Allocator) -> Iterator[str]:
    """List what is wrong with the instances that have nodes already. The answers tell what N+1 had to overlook."""
    cluster = allocator.state.cluster
    yield from overfull(cluster)
    findings = findings_in(replace(allocator, options=replace(allocator.options, check_n1=False)))
    yield from (finding_text(cluster, finding) for finding in findings)


def _refusals(answered: Answer) -> Iterator[tuple[str, str]]:
    cluster, outcome = answered.after.cluster, answered.outcome
    if isinstance(outcome, Denied):
        reason = why_denied(cluster, outcome)
        yield from ((request.instance.name, reason) for request in allocations_in(answered.request))
    all_group_results = (
        outcome.refused if isinstance(outcome, Batch) else [outcome] if isinstance(outcome, GroupResults) else []
    )
    yield from (
        (group_results.instance.name, why_refused(cluster, group_results)) for group_results in all_group_results
    )


def _row(cluster: Cluster, resources: Sequence[str], listed: Listed, reason: str | None, with_state: bool) -> Row:
    size, in_columns = listed.size, tuple(f"{USES.head}:{name}:" for name in resources)
    primary, secondary, *_ = *(() if reason else cluster.instances[size.name].nodes), None, None
    return {
        "name": size.name,
        "vcpus": size.vcpus,
        "memory_mib": size.memory_mib,
        "disk_mib": sum(size.disks_mib),
        **{name: amounts_in(USES, size.tags).get(name, 0) for name in resources},
        "template": size.template,
        **({"state": listed.instance.status} if with_state else {}),
        "tags": " ".join(tag for tag in size.tags if not tag.startswith(in_columns)),
        "group": cluster.nodes[primary].group if primary else size.group,
        "node": primary,
        "secondary": secondary,
        "fate": "left out" if reason else "kept" if listed.nodes else "placed",
        "reason": reason,
    }


def _node_rows(state: State, resources: Sequence[str]) -> Iterator[Row]:
    hosted = groupby(lambda instance: instance.nodes[0], state.cluster.instances.values())
    for node in in_order(state.cluster.nodes):
        instances, free = hosted.get(node.name, []), gauge_of(state.columns, [node.name]).free
        used = {name: sum(amounts_in(USES, instance.tags).get(name, 0) for instance in instances) for name in resources}
        yield (
            {"node": node.name, "group": node.group, "instances": len(instances)}
            | amount_columns("free_", free)
            | {f"free_{name}": max(0, amounts_in(HAS, node.tags).get(name, 0) - used[name]) for name in resources}
        )
