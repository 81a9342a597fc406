"""Read and write Ganeti's text dump, which `hscan` and `hail -S` write and `hbal`, `hinfo` and `hspace` read."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import groupby
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from returns.result import Failure, Result, Success

from htools.ganeti.iallocator.message import Balance, Name, Ratio, Size, Speed
from htools.model.cluster import (
    MAX_INSTANCES,
    MAX_NODES,
    AllocPolicy,
    Cluster,
    Group,
    Node,
    checked_cluster,
    gone_offline,
    in_order,
    too_many,
    with_free,
    with_total,
)
from htools.model.instance import Disk, Instance, Status, Template
from htools.model.names import offer, unknown
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.resources import startable_mib
from htools.model.status import runs_on_primary
from htools.model.tags import policy_in, with_memory_ratio_tag
from htools.model.values import BadInput, replace, without_one
from htools.model.volumes import tags_with_volumes
from htools.shell.text import UnreadableError

Record = TypeVar("Record", bound=Struct)
YesOrNo = Literal["Y", "N"]
# Offline, neither, or the master.
NodeRole = Literal["Y", "N", "M"]
# What an error offers, by column.
CHOICES = {
    "alloc_policy": get_args(AllocPolicy),
    "role": get_args(NodeRole),
    "status": get_args(Status),
    "template": get_args(Template),
} | dict.fromkeys(("exclusive_storage", "auto_balance", "forthcoming"), get_args(YesOrNo))


class DumpRow(Struct, array_like=True, gc=False):
    """A line of a dump. Older versions wrote fewer columns, and those that newer ones add are ignored.

    A column has the name of the model's field for it, if there is one.
    """


class GroupRow(DumpRow):
    name: Name
    uuid: str
    alloc_policy: AllocPolicy
    tags: str
    networks: str = ""


class NodeRow(DumpRow):
    name: Name
    total_memory_mib: Size
    host_memory_mib: Size
    free_memory_mib: Balance
    total_disk_mib: Size
    free_disk_mib: Balance
    total_cpus: Size
    role: NodeRole
    group: str
    total_spindles: Size = 1
    tags: str = ""
    exclusive_storage: YesOrNo = "N"
    free_spindles: Balance = 0
    host_cpus: Size = 1
    cpu_speed: Speed = 1.0


class InstanceRow(DumpRow):
    name: Name
    memory_mib: Size
    disk_mib: Size
    vcpus: Size
    status: Status
    auto_balance: YesOrNo
    primary: str
    secondary: str
    template: Template
    tags: str
    spindle_use: Size = 1
    spindles: Size | None = None
    forthcoming: YesOrNo = "N"


class SpecRow(DumpRow):
    memory: Size
    vcpus: Size
    disk: Size
    disk_count: Size
    nic_count: Size
    spindles: Size


class PolicyRow(DumpRow):
    """The cluster's own has no `group`."""

    group: str
    standard: str
    ranges: str
    templates: str
    vcpu_ratio: Ratio
    spindle_ratio: Ratio


def converted(source: Struct, kind: type[Record], **differences: object) -> Record:
    """Make a value of the model of a row, or the reverse. Fields of one name are copied, but for `differences`."""
    shared = {name: getattr(source, name) for name in kind.__struct_fields__ if hasattr(source, name)}
    return kind(**shared | differences)


class Section(IntEnum):
    GROUPS = 0
    NODES = 1
    INSTANCES = 2
    TAGS = 3
    POLICIES = 4


class Line(NamedTuple):
    number: int
    text: str


def numbered_lines(text: str) -> list[Line]:
    return [Line(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]


def columns_of(line: Line) -> list[str]:
    return [column.strip() for column in line.text.split("|")]


def is_cut_short(lines: list[Line]) -> bool:
    """The policies are optional, but a blank line ends each section before the tags."""
    return sum(not line.text for line in lines) < Section.TAGS


def sections_of(lines: list[Line]) -> dict[Section, list[Line]]:
    """Know each block by its first line. Ganeti counts blank lines, so one too many makes it misread the rest."""
    sections: dict[Section, list[Line]] = {section: [] for section in Section}
    current = Section.GROUPS
    for filled, run in groupby(lines, lambda line: bool(line.text)):
        if filled:
            block = list(run)
            current = max(current, _section_opened_by(columns_of(block[0])))
            sections[current] += block
    return sections


def _section_opened_by(columns: list[str]) -> Section:
    if len(columns) == 1:
        return Section.TAGS
    if columns[1].count(",") > 1:
        return Section.POLICIES
    if len(columns) <= 5 or columns[2] in get_args(AllocPolicy):
        return Section.GROUPS
    # Where a node has its disk, an instance has its status.
    return Section.INSTANCES if columns[4][:1].isalpha() else Section.NODES


Kind = TypeVar("Kind", bound=DumpRow)

MAX_LINES = 2 * MAX_INSTANCES
# Twice what Ganeti's limit on tags allows.
MAX_LINE_LENGTH = 2**20
# The format has no column for `Node.exact_fit`, and Ganeti passes over a cluster tag that it does not know.
EXACT_FIT_TAG = "htools:exactfit"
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
    if EXACT_FIT_TAG in tags:
        nodes, tags = [replace(node, exact_fit=True) for node in nodes], without_one(tags, EXACT_FIT_TAG)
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
    specs = [_spec(line, figures) for figures in _items(column, ";")]
    if len(specs) % 2:
        raise UnreadableError(f"line {line.number}: policy: its last range has a minimum but no maximum")
    return tuple(map(SpecRange, specs[::2], specs[1::2]))


def _templates(line: Line, column: str) -> tuple[Template, ...]:
    for name in _items(column):
        if name not in TEMPLATE_NAMED:
            raise UnreadableError(f"line {line.number}: policy: {unknown('disk template', name, TEMPLATE_NAMED)}")
    return tuple(TEMPLATE_NAMED[name] for name in _items(column))


def write_dump(cluster: Cluster) -> Result[str, BadInput]:
    groups, nodes, instances = in_order(cluster.groups), in_order(cluster.nodes), in_order(cluster.instances)
    if fault := next(_unwritable(cluster, groups, nodes, instances), None):
        return Failure(BadInput(f"a text dump has no way to write {fault!r}"))
    if split := next((instance for instance in instances if instance.vcpus % 1), None):
        return Failure(BadInput(f"a text dump has no way to write the {split.vcpus} vCPUs of {split.name}"))
    policies = [_policy_row("", cluster.policy), *(_policy_row(group.name, group.policy) for group in groups)]
    sections: list[Iterable[str]] = [
        (_row_text(_group_row(cluster, group)) for group in groups),
        (_row_text(_node_row(_as_reported(cluster, node), cluster.groups[node.group])) for node in nodes),
        (_row_text(_instance_row(instance)) for instance in instances),
        (*cluster.tags, *[EXACT_FIT_TAG] * ({node.exact_fit for node in nodes} == {True})),
        map(_row_text, policies),
    ]
    return Success("\n".join("".join(f"{line}\n" for line in section) for section in sections))


def _unwritable(cluster: Cluster, groups: list[Group], nodes: list[Node], instances: list[Instance]) -> Iterator[str]:
    """Find the words that would need quoting, which the format lacks. Ganeti allows none as a name or a tag."""
    members: list[Group | Node | Instance] = [*groups, *nodes, *instances]
    names = [*cluster.tags, *(member.name for member in members), *(group.uuid for group in groups)]
    listed = [tag for member in members for tag in member.tags] + [net for group in groups for net in group.networks]
    yield from (word for word in names + listed if "|" in word or not word.isprintable())
    yield from (word for word in listed if "," in word)


def _row_text(row: DumpRow) -> str:
    return "|".join("-" if column is None else str(column) for column in astuple(row))


def _flag(value: bool) -> YesOrNo:
    return "Y" if value else "N"


def _group_row(cluster: Cluster, group: Group) -> GroupRow:
    # The format has no column for a policy's memory ratio.
    if group.policy.memory_ratio != 1:
        group = with_memory_ratio_tag(group, policy_in(cluster, group).memory_ratio)
    return GroupRow(group.name, group.uuid, group.alloc_policy, ",".join(group.tags), ",".join(group.networks))


def _as_reported(cluster: Cluster, node: Node) -> Node:
    """A dump's free memory is read as a live node's, so one that was calculated gets what the ratio adds."""
    if not node.calculated or node.exact_fit:
        return node
    return with_free(node, memory=startable_mib(node, policy_in(cluster, cluster.groups[node.group])))


def _node_row(node: Node, group: Group) -> NodeRow:
    role = "M" if node.usable and node.master else _flag(not node.usable)
    exclusive = _flag(node.exclusive_storage)
    return converted(node, NodeRow, role=role, group=group.uuid, tags=",".join(node.tags), exclusive_storage=exclusive)


def _instance_row(instance: Instance) -> InstanceRow:
    return converted(
        instance,
        InstanceRow,
        auto_balance=_flag(instance.auto_balance),
        primary=instance.nodes[0],
        secondary="".join(instance.nodes[1:]),
        # Ganeti's tools refuse `mixed`. Like it, `file` cannot move and takes no local disk.
        template="file" if instance.template == "mixed" else instance.template,
        tags=",".join(tags_with_volumes(instance)),
        forthcoming=_flag(instance.forthcoming),
    )


def _policy_row(group: str, policy: Policy) -> PolicyRow:
    ranges = ";".join(f"{_spec_column(limits.least)};{_spec_column(limits.most)}" for limits in policy.ranges)
    templates = ",".join(template for template in policy.templates if template != "mixed")
    return PolicyRow(group, _spec_column(policy.standard), ranges, templates, policy.vcpu_ratio, policy.spindle_ratio)


def _spec_column(spec: Spec) -> str:
    return ",".join(map(str, astuple(spec)))
