"""Sheets of nodes and instances as a cluster and what is to go on it. Any fault raises `UnreadableError`."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_args
from unicodedata import normalize

import msgspec
from msgspec import Struct
from returns.result import Result
from toolz import concat, frequencies, groupby, unique

from htools.allocator.report.phrases import counted, size
from htools.capacity.demand import Size, request_for
from htools.capacity.inventory import forms
from htools.capacity.inventory.placing import Listed
from htools.capacity.inventory.resources import MAX_RESOURCES, count_or_zero, refuse_unread_disks, sheet_warnings
from htools.capacity.inventory.sheet import (
    Sheet,
    SheetRow,
    count_in,
    is_remark,
    size_in,
    tags_in,
    vcpus_in,
    word_in,
)
from htools.capacity.sizes import read_template
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import MAX_FIGURE, Cluster, Group, Node, checked_cluster, too_many
from htools.model.instance import LOCAL_STORAGE, Disk, Instance, Template, disk_needed_mib
from htools.model.names import full_name, listing, unknown
from htools.model.records import LISTED_POLICY, LISTED_SPINDLES, InstanceDetails, NodeDetails
from htools.model.values import BadInput, replace
from htools.rules.resources import amounts_in, with_amounts
from htools.rules.tags import HAS, UNUSED_STEM, USES, stated_amounts
from htools.shell.text import UnreadableError, or_unreadable, readable

Value = TypeVar("Value")
Record = TypeVar("Record", bound=Struct)
DEFAULT_GROUP = "default"


class Defaults(NamedTuple):
    """What a list of nodes need not say. A figure that is given here takes the place of its column."""

    vcpu_ratio: float | None = None
    host_memory_mib: int | None = None
    cluster_tags: tuple[str, ...] = ()


class Reading(NamedTuple):
    listed: Sequence[Listed]
    warnings: Sequence[str]
    assumed: Sequence[str]


def resources_in(cluster: Cluster) -> list[str]:
    return sorted(stated_amounts(HAS, {tag for node in cluster.nodes.values() for tag in node.tags}))


def cluster_of(
    sheet: Sheet, defaults: Defaults, resources: Sequence[str], unused: Sequence[str] = ()
) -> tuple[Cluster, list[str]]:
    """Build a cluster of empty nodes, with the warnings. The `unused` columns are resources that nothing asks for."""
    if excess := too_many("resources", len(resources), MAX_RESOURCES):
        raise UnreadableError(f"{sheet.source}: {excess}")
    if not sheet.rows:
        raise UnreadableError(f"{sheet.source}: there is no node")
    _check_names(sheet, [sheet.text(row, "name") for row in sheet.rows], taken=())
    _check_labels(sheet)
    unused = unused[: MAX_RESOURCES - len(resources)]
    details, groups = [_details(sheet, row, NodeDetails) for row in sheet.rows], _group_names(sheet)
    nodes = []
    for order, (row, more, group) in enumerate(zip(sheet.rows, details, groups, strict=True)):
        node = _node(sheet, row, more, defaults.host_memory_mib)
        amounts = {name: count_in(sheet, row, name) for name in resources}
        amounts |= {name: count_or_zero(sheet, row, name) for name in unused}
        nodes.append(replace(node, group=group, order=order, tags=with_amounts(HAS, node.tags, amounts)))
    wholes, whole = [more.cluster for more in details], details[0].cluster
    tags = (*concat(other.tags for other in wholes), *defaults.cluster_tags, *(UNUSED_STEM + name for name in unused))
    checked = checked_cluster(_groups(sheet, nodes, details, defaults), nodes, (), tuple(unique(tags)), whole.policy)
    cluster = replace(
        _at(sheet.source, checked),
        networks=whole.networks,
        unread_volume_group=whole.unread_volume_group,
        is_inventory=True,
        assumed=tuple(unique(concat([*(other.assumed for other in wholes), _read_as(sheet)]))),
    )
    return cluster, [*sheet_warnings(sheet, (*resources, *unused)), *_uncounted(sheet, unused)]


def _at(place: str, outcome: Result[Value, BadInput]) -> Value:
    return or_unreadable(outcome.alt(lambda fault: BadInput(f"{place}: {fault.message}")))


def _read_as(sheet: Sheet) -> Iterator[str]:
    if sheet.export:
        sized = (column for column in ("cpus", "vcpus", "memory", "disk") if column in sheet.heads)
        heads = listing(repr(sheet.heads[column].written) for column in sized)
        yield f"the {sheet.form.what} are read as {sheet.export.name}, with the sizes under {heads}"


def _uncounted(sheet: Sheet, unused: Sequence[str]) -> Iterator[str]:
    for column in unused:
        faults = (readable(partial(count_in, sheet, row, column)).swap().value_or(None) for row in sheet.rows)
        if fault := next(filter(None, faults), None):
            yield f"{fault.message}; should an instance ask for {column}, such a cell counts as 0"


def _check_names(sheet: Sheet, names: Sequence[str], taken: Collection[str]) -> None:
    first: dict[str, SheetRow] = {}
    for row, name in zip(sheet.rows, names, strict=True):
        if not name:
            raise UnreadableError(f"{sheet.place(row, 'name')}: the cell is empty")
        if name in taken:
            raise UnreadableError(f"{sheet.place(row, 'name')}: the cluster already has an instance called {name!r}")
        if first.setdefault(name, row) is not row:
            earlier = first[name].place.rpartition(", ")[2]
            raise UnreadableError(f"{sheet.place(row, 'name')}: {name!r} is in {earlier} too")


def _check_labels(sheet: Sheet) -> None:
    """Refuse two spellings of one rack or group, which would pass for two that do not fail together."""
    for column in filter(sheet.heads.__contains__, ("group", *forms.PLACES)):
        first: dict[str, str] = {}
        for row in sheet.rows:
            label = sheet.text(row, column)
            other = first.setdefault(" ".join(normalize("NFKC", label).casefold().split()).rstrip("."), label)
            if other != label and not _has_details(sheet, row):
                raise UnreadableError(
                    f"{sheet.place(row, column)}: {label!r} is spelt {other!r} above; make them the same"
                )


def _check_filled(sheet: Sheet, row: SheetRow, *columns: str) -> None:
    if empty := [column for column in columns if not sheet.text(row, column)]:
        advice = f"; {sheet.export.advice}" if sheet.export and sheet.export.is_ganeti else ""
        raise UnreadableError(f"{sheet.place(row, empty[0])}: the cell is empty{advice}")


def _details(sheet: Sheet, row: SheetRow, kind: type[Record]) -> Record:
    """Read what `node_rows` and `instance_rows` put beside the plain columns. Other words there are a remark."""

    def bounded(text: str) -> float:
        if not abs(float(text)) <= MAX_FIGURE:
            raise ValueError(f"{text:.40} is more than the limit of {MAX_FIGURE}")
        return int(text) if text.lstrip("-").isdecimal() else float(text)

    try:
        text = sheet.cell(row, "details") if _has_details(sheet, row) else "{}"
        return msgspec.convert(json.loads(text, parse_int=bounded, parse_float=bounded, parse_constant=bounded), kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UnreadableError(f"{sheet.place(row, 'details')}: {error}") from None


def _has_details(sheet: Sheet, row: SheetRow) -> bool:
    return sheet.cell(row, "details").startswith("{")


def _with_fields(sheet: Sheet, row: SheetRow, plain: Record, fields: Mapping[str, Any]) -> Record:
    try:
        return msgspec.convert(msgspec.to_builtins(plain) | fields, type(plain)) if fields else plain
    except msgspec.ValidationError as error:
        raise UnreadableError(f"{sheet.place(row, 'details')}: {error}") from None


def _group_names(sheet: Sheet) -> list[str]:
    """Name each node's group. Two of one name that an export keeps apart get their datacenter in front."""
    if not (sheet.export and sheet.export.group_scope and "group" in sheet.heads):
        return [sheet.text(row, "group") or DEFAULT_GROUP for row in sheet.rows]
    paths = [
        (
            *(sheet.text(row, column) for column in sheet.export.group_scope),
            sheet.text(row, "group") or sheet.text(row, "name"),
        )
        for row in sheet.rows
    ]
    uses = frequencies(path[-1] for path in set(paths))
    return ["/".join(filter(None, path)) if uses[path[-1]] > 1 else path[-1] for path in paths]


def _groups(sheet: Sheet, nodes: Sequence[Node], details: Sequence[NodeDetails], defaults: Defaults) -> list[Group]:
    """Build the groups, in the order that the details give, and else in that of their first nodes."""
    known = {group.name: group for more in details for group in (*more.cluster.empty_groups, more.group) if group}
    groups = {group.name: group for more in details for group in more.cluster.empty_groups}
    for name, members in groupby(lambda node: node.group, nodes).items():
        # A node that was given a new group takes the settings of its old one along.
        like = details[members[0].order].group or Group(name, name, policy=LISTED_POLICY)
        group = known.get(name) or replace(like, name=name, uuid=name, order=len(known) + members[0].order)
        ratio = defaults.vcpu_ratio or _vcpu_ratio(sheet, [sheet.rows[node.order] for node in members])
        groups[name] = group if ratio is None else replace(group, policy=replace(group.policy, vcpu_ratio=ratio))
    return [replace(group, order=at) for at, group in enumerate(sorted(groups.values(), key=lambda group: group.order))]


def _vcpu_ratio(sheet: Sheet, rows: Sequence[SheetRow]) -> float | None:
    ratio = None
    for row in rows:
        if text := sheet.text(row, "vcpu_ratio").replace(",", "."):
            if not re.fullmatch(r"-?[0-9]{1,12}(\.[0-9]{1,30})?", text):
                raise UnreadableError(f"{sheet.place(row, 'vcpu_ratio')}: {text!r:.40} is not a number")
            if ratio not in (None, float(text)):
                raise UnreadableError(f"{sheet.place(row, 'vcpu_ratio')}: another node of its group has {ratio:g}")
            ratio = float(text)
    return ratio


def _node_states(sheet: Sheet, row: SheetRow) -> Iterator[forms.NodeState | None]:
    yield from (word_in(sheet, row, column, forms.NODE_STATES) for column in forms.STATE_COLUMNS)
    for column, (answer, state) in forms.NODE_FLAGS.items():
        if column in sheet.heads and word_in(sheet, row, column, forms.YES_OR_NO) == answer:
            yield state


def _node(sheet: Sheet, row: SheetRow, details: NodeDetails, host_memory_mib: int | None) -> Node:
    is_ganeti = bool(sheet.export and sheet.export.is_ganeti)
    states, is_silent = set(_node_states(sheet, row)), is_ganeti and sheet.cell(row, "memory") in forms.NO_ANSWER
    offline = is_silent or "offline" in states
    if host_memory_mib is None:
        is_stated = sheet.text(row, "host_memory")
        host_memory_mib = size_in(sheet, row, "host_memory") if is_stated else STATIC_KVM_MEMORY_MIB
    total = {"memory": 0, "disk": 0, "vcpus": 0}
    if not is_silent:
        total = {"memory": size_in(sheet, row, "memory"), "disk": size_in(sheet, row, "disk")}
        total["vcpus"] = count_in(sheet, row, "cpus")
    total = (LISTED_SPINDLES if details.total is None else LISTED_SPINDLES | details.total) | total
    usable = total | {"memory": total["memory"] - host_memory_mib}
    missing = {"memory": min(0, usable["memory"]), "disk": 0, **LISTED_SPINDLES} | (details.missing or {})
    places = {column: re.sub(r"[\s,;|]+", "_", sheet.text(row, column)) for column in forms.PLACES}
    # A column has the last word, so that a node can be moved to another rack.
    tags = (tag for tag in tags_in(sheet, row) if not places.get(tag.partition(":")[0]))
    plain = Node(
        name=sheet.cell(row, "name"),
        group="",
        total=total,
        free={key: usable.get(key, 0) - amount for key, amount in missing.items()},
        host_memory_mib=host_memory_mib,
        offline=offline,
        drained="drained" in states and not offline,
        tags=(*tags, *(f"{column}:{place}" for column, place in places.items() if place)),
        exact_fit=not is_ganeti,
    )
    node = _with_fields(sheet, row, plain, details.fields)
    if node.usable:
        _check_filled(sheet, row, "cpus", "memory")
        if usable["memory"] <= 0:
            raise UnreadableError(
                f"{sheet.place(row, 'memory')}: {size(total['memory'])} leaves nothing beyond the "
                f"{size(host_memory_mib)} of host memory; a bare number is MiB, so give a unit, or less host memory"
            )
    return node


def instances_of(whole: Sheet, cluster: Cluster) -> Reading:
    """Read the instances. A column is a resource if a node of `cluster` has it."""
    flags = [column for column in forms.INSTANCE_FLAGS if column in whole.heads]
    rows = [row for row in whole.rows if not any(word_in(whole, row, flag, forms.YES_OR_NO) for flag in flags)]
    sheet = replace(whole, rows=rows)
    _check_names(sheet, names := _instance_names(sheet), taken=cluster.instances)
    listed_too = (name for name in resources_in(cluster) if name.casefold() in sheet.heads)
    resources = [name for name in listed_too if not is_remark(sheet, name.casefold()) or _is_anywhere(cluster, name)]
    columns = [name.casefold() for name in resources]
    if has_disk := any(node.total_disk_mib for node in cluster.nodes.values()):
        refuse_unread_disks(sheet, columns)
    assumed = list(_read_as(sheet))
    if (
        "group" in sheet.heads
        and sheet.heads["group"].written.casefold() == "cluster"
        and set(cluster.groups) == {DEFAULT_GROUP}
    ):
        sheet = replace(sheet, heads={column: head for column, head in sheet.heads.items() if column != "group"})
        assumed.append("the nodes name no cluster, so an instance of any cluster may use them all")
    listed = [_listed(sheet, row, name, cluster, resources, has_disk) for row, name in zip(rows, names, strict=True)]
    untyped = (one.size for row, one in zip(rows, listed, strict=True) if not sheet.cell(row, "template"))
    if not has_disk and any(wanted.disks_mib for wanted in untyped):
        assumed.append("no node has any disk, so the disks are taken to be on shared storage")
    if (has_disk or sheet.export) and rows and "disk" not in sheet.heads:
        assumed.append("the instances have no column of disks, so they take none")
    if skipped := len(whole.rows) - len(rows):
        assumed.append(f"a template or a placeholder is no instance, which leaves out {counted(skipped, 'row')}")
    if stopped := sum(
        one.instance.status == "ADMIN_down" and not _has_details(sheet, row)
        for row, one in zip(rows, listed, strict=True)
    ):
        assumed.append(f"a stopped instance keeps its room on its node, which holds for {counted(stopped, 'row')}")
    return Reading(listed, list(sheet_warnings(sheet, columns)), assumed)


def _instance_names(sheet: Sheet) -> list[str]:
    """Name the instances. Where an export allows two of one name, each gets its id or its row's number too."""
    names = [sheet.text(row, "name") for row in sheet.rows]
    if not sheet.export or sheet.export.is_ganeti:
        return names
    ids = [(sheet.text(row, "id"), row.place.rpartition(" ")[2]) for row in sheet.rows]
    uses, id_uses = frequencies(names), frequencies((name, own) for name, (own, _) in zip(names, ids, strict=True))
    return [
        f"{name}#{own if own and id_uses[name, own] == 1 else number}" if name and uses[name] > 1 else name or own
        for name, (own, number) in zip(names, ids, strict=True)
    ]


def _is_anywhere(cluster: Cluster, resource: str) -> bool:
    return any(amounts_in(HAS, node.tags).get(resource) for node in cluster.nodes.values())


def _listed(
    sheet: Sheet, row: SheetRow, name: str, cluster: Cluster, resources: Sequence[str], has_disk: bool
) -> Listed:
    _check_filled(sheet, row, "vcpus", "memory")
    disk_mib, group = size_in(sheet, row, "disk"), "" if sheet.text(row, "node") else sheet.text(row, "group")
    if group and group not in cluster.groups:
        raise UnreadableError(f"{sheet.place(row, 'group')}: {unknown('group', group, cluster.groups)}")
    template, is_exact = _template(sheet, row, bool(disk_mib), has_disk), _has_details(sheet, row)
    if sheet.export and sheet.export.is_ganeti and disk_mib:
        disk_mib = max(1, disk_mib - disk_needed_mib(template, (Disk(0),)))
    amounts = {resource: amount for resource in resources if (amount := count_in(sheet, row, resource.casefold()))}
    wanted = Size(
        name=name,
        memory_mib=size_in(sheet, row, "memory"),
        vcpus=vcpus_in(sheet, row),
        disks_mib=(disk_mib,) if disk_mib else (),
        template=template,
        # An inventory says nothing of spindles, so they must not limit it. Ganeti's policies want its default of 1.
        spindles=int(not is_exact and any(known.policy.ranges for known in cluster.groups.values())),
        tags=with_amounts(USES, tags_in(sheet, row), amounts),
        group=group or None,
    )
    states = [state for column in forms.STATE_COLUMNS if (state := word_in(sheet, row, column, forms.INSTANCE_STATES))]
    # Of two states, the one that takes more room counts.
    instance = replace(
        request_for(wanted, name).instance,
        status=min(states, key=lambda state: state == "ADMIN_down", default="running"),
    )
    return Listed(
        wanted, _hosts(sheet, row, cluster, wanted), _detailed(sheet, row, instance) if is_exact else instance
    )


def _detailed(sheet: Sheet, row: SheetRow, plain: Instance) -> Instance:
    """Apply the details. If the column of the disk has been changed, the disks keep their proportions."""
    details = _details(sheet, row, InstanceDetails)
    instance, wanted_mib = _with_fields(sheet, row, plain, details.fields), sum(disk.size_mib for disk in plain.disks)
    disks, total_mib = instance.disks, sum(disk.size_mib for disk in instance.disks)
    if total_mib != wanted_mib:
        scaled = (replace(disk, size_mib=-(-disk.size_mib * wanted_mib // total_mib)) for disk in disks)
        disks = tuple(scaled) if total_mib and wanted_mib else plain.disks
    return replace(
        instance, disks=disks, disk_mib=max(0, disk_needed_mib(instance.template, disks) + details.more_disk_mib)
    )


def _template(sheet: Sheet, row: SheetRow, needs_disk: bool, has_disk: bool) -> Template:
    name, place = sheet.text(row, "template").casefold(), sheet.place(row, "template")
    templates: tuple[Template, ...] = get_args(Template)
    if not name:
        return "diskless" if not needs_disk else "plain" if has_disk else "rbd"
    if name in templates and _has_details(sheet, row) and sheet.text(row, "node"):
        # A cluster's own rows are facts, even those that could not be asked for.
        return name
    if name in LOCAL_STORAGE and not has_disk:
        raise UnreadableError(f"{place}: {name} needs local disk, but no node has any")
    return _at(place, read_template(name, needs_disk))


def _hosts(sheet: Sheet, row: SheetRow, cluster: Cluster, listed: Size) -> tuple[str, ...]:
    named = (column for column in ("node", "secondary") if sheet.text(row, column))
    hosts = tuple(
        _at(sheet.place(row, column), full_name("node", sheet.cell(row, column), cluster.nodes)) for column in named
    )
    mirrored = listed.template == "drbd" or (listed.template == "mixed" and len(hosts) == 2)
    if hosts and not (sheet.text(row, "node") and len(set(hosts)) == len(hosts) == 1 + mirrored):
        needs = "a node and another as its secondary" if mirrored else "a node and no secondary"
        raise UnreadableError(f"{sheet.place(row, 'secondary')}: a {listed.template} instance has {needs}")
    return hosts
