"""A cluster as the text dump that Ganeti's `hbal`, `hinfo` and `hspace` read."""

from collections.abc import Iterable, Iterator

from msgspec.structs import astuple
from returns.result import Failure, Result, Success

from htools.ganeti.dump.rows import DumpRow, GroupRow, InstanceRow, NodeRow, PolicyRow, YesOrNo, converted
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.policy import Policy, Spec
from htools.model.values import BadInput


def write_dump(cluster: Cluster) -> Result[str, BadInput]:
    groups, nodes, instances = in_order(cluster.groups), in_order(cluster.nodes), in_order(cluster.instances)
    if fault := next(_unwritable(cluster, groups, nodes, instances), None):
        return Failure(BadInput(f"a text dump has no way to write {fault!r}"))
    policies = [_policy("", cluster.policy), *(_policy(group.name, group.policy) for group in groups)]
    sections: list[Iterable[str]] = [
        (_line(_group(group)) for group in groups),
        (_line(_node(node, cluster.groups[node.group])) for node in nodes),
        (_line(_instance(instance)) for instance in instances),
        cluster.tags,
        map(_line, policies),
    ]
    return Success("\n".join("".join(f"{line}\n" for line in section) for section in sections))


def _unwritable(cluster: Cluster, groups: list[Group], nodes: list[Node], instances: list[Instance]) -> Iterator[str]:
    """The format has no quoting. Ganeti itself allows none of these characters in a name or a tag."""
    members: list[Group | Node | Instance] = [*groups, *nodes, *instances]
    names = [*cluster.tags, *(member.name for member in members), *(group.uuid for group in groups)]
    listed = [tag for member in members for tag in member.tags] + [net for group in groups for net in group.networks]
    yield from (word for word in names + listed if "|" in word or not word.isprintable())
    yield from (word for word in listed if "," in word)


def _line(row: DumpRow) -> str:
    return "|".join("-" if column is None else str(column) for column in astuple(row))


def _flag(value: bool) -> YesOrNo:
    return "Y" if value else "N"


def _group(group: Group) -> GroupRow:
    return GroupRow(group.name, group.uuid, group.alloc_policy, ",".join(group.tags), ",".join(group.networks))


def _node(node: Node, group: Group) -> NodeRow:
    role = "M" if node.usable and node.master else _flag(not node.usable)
    exclusive = _flag(node.exclusive_storage)
    return converted(node, NodeRow, role=role, group=group.uuid, tags=",".join(node.tags), exclusive_storage=exclusive)


def _instance(instance: Instance) -> InstanceRow:
    return converted(
        instance,
        InstanceRow,
        auto_balance=_flag(instance.auto_balance),
        primary=instance.nodes[0],
        secondary="".join(instance.nodes[1:]),
        # Ganeti's tools refuse `mixed`. Like it, `file` cannot move and takes no local disk.
        template="file" if instance.template == "mixed" else instance.template,
        tags=",".join(instance.tags),
        forthcoming=_flag(instance.forthcoming),
    )


def _policy(group: str, policy: Policy) -> PolicyRow:
    ranges = ";".join(f"{_spec(each.least)};{_spec(each.most)}" for each in policy.ranges)
    templates = ",".join(template for template in policy.templates if template != "mixed")
    return PolicyRow(group, _spec(policy.standard), ranges, templates, policy.vcpu_ratio, policy.spindle_ratio)


def _spec(spec: Spec) -> str:
    return ",".join(map(str, astuple(spec)))
