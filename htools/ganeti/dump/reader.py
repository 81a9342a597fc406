"""Reading a text dump into a cluster."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

import msgspec
from msgspec.structs import astuple
from returns.result import Failure, Result

from htools.ganeti.dump.rows import CHOICES, DumpRow, GroupRow, InstanceRow, NodeRow, PolicyRow, SpecRow, converted
from htools.ganeti.dump.sections import Line, Section, columns_of, is_cut_short, numbered_lines, sections_of
from htools.model.cluster import (
    MAX_INSTANCES,
    MAX_NODES,
    Cluster,
    Group,
    Node,
    checked_cluster,
    gone_offline,
    too_many,
    with_total,
)
from htools.model.instance import Disk, Instance, Template
from htools.model.names import offer, unknown
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.status import runs_on_primary
from htools.model.values import BadInput, replace
from htools.shell.text import UnreadableError

Kind = TypeVar("Kind", bound=DumpRow)

MAX_LINES = 2 * MAX_INSTANCES
# Twice what Ganeti's limit on tags allows.
MAX_LINE_LENGTH = 2**20
NODE_FIGURES = slice(1, NodeRow.__struct_fields__.index("role"))
SPINDLES = InstanceRow.__struct_fields__.index("spindles")
TEMPLATE_NAMED: dict[str, Template] = {template: template for template in get_args(Template)}


def read_dump(text: str) -> Result[Cluster, BadInput]:
    try:
        sections = _checked_sections(text)
        groups = [_group(line, order) for order, line in enumerate(sections[Section.GROUPS])]
        names = _names_by_uuid(groups)
        nodes = [_node(line, order, names) for order, line in enumerate(sections[Section.NODES])]
        instances = [_instance(line, order) for order, line in enumerate(sections[Section.INSTANCES])]
        tags = tuple(map(_tag, sections[Section.TAGS]))
        policies = _policies(sections[Section.POLICIES], {"", *names.values()})
    except UnreadableError as error:
        return Failure(BadInput(str(error)))
    groups = [replace(group, policy=policies.get(group.name, Policy())) for group in groups]
    in_use = {instance.nodes[0] for instance in instances if runs_on_primary(instance)}
    nodes = [replace(node, still_running=True) if node.offline and node.name in in_use else node for node in nodes]
    return checked_cluster(groups, nodes, instances, tags, policies.get("", Policy()))


def _checked_sections(text: str) -> dict[Section, list[Line]]:
    _refuse_excess("lines", max(text.count("\n"), text.count("\r")), MAX_LINES)
    lines = numbered_lines(text)
    _refuse_excess("characters in one line", max((len(line.text) for line in lines), default=0), MAX_LINE_LENGTH)
    if is_cut_short(lines):
        raise UnreadableError("the dump is cut short: a blank line must follow each of its groups, nodes and instances")
    sections = sections_of(lines)
    _refuse_excess("groups", len(sections[Section.GROUPS]), MAX_NODES)
    _refuse_excess("nodes", len(sections[Section.NODES]), MAX_NODES)
    _refuse_excess("instances", len(sections[Section.INSTANCES]), MAX_INSTANCES)
    return sections


def _refuse_excess(what: str, count: int, limit: int) -> None:
    if excess := too_many(what, count, limit):
        raise UnreadableError(excess)


def _row(line: Line, what: str, kind: type[Kind], columns: Sequence[str | None]) -> Kind:
    try:
        return msgspec.convert(columns, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UnreadableError(f"line {line.number}: {what}: {_fault(kind, columns, str(error))}") from None


def _fault(kind: type[DumpRow], columns: Sequence[str | None], error: str) -> str:
    fields = [name.removesuffix("_mib") for name in kind.__struct_fields__]
    located = re.fullmatch(r"(.*) - at `\$\[(\d+)\]`", error, re.DOTALL)
    if located is None:
        return f"only {len(columns)} columns, so `{fields[len(columns)]}` is missing"
    at = int(located[2])
    choices = CHOICES.get(fields[at])
    cause = offer("choices", str(columns[at]), choices) if choices else f"{located[1]:.80}"
    return f"`{fields[at]}` cannot be {columns[at]!r:.40} ({cause})"


def _items(column: str, separator: str = ",") -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, column.split(separator))))


def _group(line: Line, order: int) -> Group:
    columns = columns_of(line)
    row = _row(line, f"group '{columns[0]}'", GroupRow, columns)
    return Group(row.name, row.uuid, row.alloc_policy, Policy(), _items(row.networks), _items(row.tags), order)


def _names_by_uuid(groups: Sequence[Group]) -> dict[str, str]:
    names: dict[str, str] = {}
    for group in groups:
        if group.uuid in names:
            raise UnreadableError(f"group '{group.uuid}' occurs twice")
        names[group.uuid] = group.name
    return names


def _node(line: Line, order: int, group_names: Mapping[str, str]) -> Node:
    columns = columns_of(line)
    # `gnt-node list` has no figures for a node that does not answer.
    silent = "?" in columns[NODE_FIGURES]
    if silent:
        columns[NODE_FIGURES] = ["0" for _ in columns[NODE_FIGURES]]
        columns = ["0" if column == "?" else column for column in columns]
    row = _row(line, f"node '{columns[0]}'", NodeRow, columns)
    node = converted(
        row,
        Node,
        total={
            "memory": row.total_memory_mib,
            "disk": row.total_disk_mib,
            "vcpus": row.total_cpus,
            "spindles": row.total_spindles,
        },
        free={"memory": row.free_memory_mib, "disk": row.free_disk_mib, "spindles": row.free_spindles},
        group=group_names.get(row.group, row.group),
        exclusive_storage=row.exclusive_storage == "Y",
        offline=silent or row.role == "Y",
        tags=_items(row.tags),
        master=row.role == "M",
        order=order,
    )
    return with_total(gone_offline(node), spindles=0) if silent else node


def _instance(line: Line, order: int) -> Instance:
    columns: list[str | None] = list(columns_of(line))
    if columns[SPINDLES : SPINDLES + 1] == ["-"]:
        columns[SPINDLES] = None
    row = _row(line, f"instance '{columns[0]}'", InstanceRow, columns)
    return converted(
        row,
        Instance,
        # A dump has only the sum of an instance's disks.
        disks=(Disk(row.disk_mib, row.spindles),),
        nodes=(row.primary, row.secondary) if row.secondary else (row.primary,),
        tags=_items(row.tags),
        forthcoming=row.forthcoming == "Y",
        order=order,
        auto_balance=row.auto_balance == "Y",
    )


def _tag(line: Line) -> str:
    if "|" in line.text:
        raise UnreadableError(f"line {line.number}: a cluster tag cannot hold `|`; is a blank line missing before it?")
    return line.text


def _policies(lines: Sequence[Line], owners: set[str]) -> dict[str, Policy]:
    policies = {}
    for line in lines:
        row = _row(line, "policy", PolicyRow, columns_of(line))
        if row.group not in owners:
            raise UnreadableError(f"line {line.number}: policy: {unknown('group', row.group, owners - {''})}")
        standard, templates = _spec(line, row.standard), _templates(line, row.templates)
        policies[row.group] = Policy(_ranges(line, row.ranges), standard, templates, row.vcpu_ratio, row.spindle_ratio)
    return policies


def _spec(line: Line, column: str) -> Spec:
    return Spec(*astuple(_row(line, "policy", SpecRow, [figure.strip() for figure in column.split(",")])))


def _ranges(line: Line, column: str) -> tuple[SpecRange, ...]:
    specs = [_spec(line, each) for each in _items(column, ";")]
    if len(specs) % 2:
        raise UnreadableError(f"line {line.number}: policy: its last range has a minimum but no maximum")
    return tuple(map(SpecRange, specs[::2], specs[1::2]))


def _templates(line: Line, column: str) -> tuple[Template, ...]:
    for name in _items(column):
        if name not in TEMPLATE_NAMED:
            raise UnreadableError(f"line {line.number}: policy: {unknown('disk template', name, TEMPLATE_NAMED)}")
    return tuple(TEMPLATE_NAMED[name] for name in _items(column))
