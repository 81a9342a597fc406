"""The resources as they are configured, before their history is known."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeAlias
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.document import (
    CibError,
    Values,
    agent_of,
    describe,
    flag,
    integer,
    one_of,
    required,
    score,
    unsupported,
)
from htools.clones.cib.nodes import CibCluster
from htools.clones.cib.options import by_new_names
from htools.clones.cib.rules import RuleInput, values
from htools.clones.resources import Clone, Instance, Primitive, Resource, ResourceGroup, Role, numbered, primitives
from htools.clones.validation import MAX_CLONE_MAX, size_faults
from htools.model.values import replace

_ROLES: Mapping[str, Role] = {
    "stopped": "Stopped",
    "started": "Started",
    "unpromoted": "Unpromoted",
    "slave": "Unpromoted",
    "promoted": "Promoted",
    "master": "Promoted",
}
# Agents of these classes take no parameters, so their instances cannot be told apart and are always anonymous.
_PARAMETERLESS = ("lsb", "service", "systemd", "upstart")


class ResourceDefinition(Struct, frozen=True):
    """A resource's settings, with all that it inherits."""

    # Its class, provider and type.
    agent: tuple[str | None, ...] = (None, None, None)
    meta: Values = {}
    # The elements that it takes its settings from, outermost first. Rules can make its parameters differ by node.
    sources: Sequence[Element] = ()
    operations: Sequence[Element] = ()
    operation_defaults: Element | None = None

    def settings(self, tag: str, given: RuleInput) -> dict[str, str]:
        return {name: value for source in self.sources for name, value in values(source, tag, given).items()}


class Configured(Struct, frozen=True):
    """A top-level resource. For a clone, `template` is what its instances are copies of."""

    resource: Resource
    template: Instance


Definitions: TypeAlias = Mapping[str, ResourceDefinition]


def read_role(element: Element, attribute: str) -> Role | None:
    return one_of(element, attribute, _ROLES, None)


def read_definitions(root: Element, now: datetime) -> Definitions:
    templates = {each.get("id"): each for each in root.iterfind("configuration/resources/template")}
    resource_defaults, operation_defaults = (root.find(f"configuration/{of}_defaults") for of in ("rsc", "op"))

    def define(element: Element, outer: Sequence[Element]) -> Iterator[tuple[str, ResourceDefinition]]:
        if "template" in element.attrib and element.get("template") not in templates:
            raise CibError(f"{describe(element)} names the unknown template {element.get('template')}")
        own = [templates[element.get("template")], element] if "template" in element.attrib else [element]
        operations = [each for source in reversed(own) for each in source.iterfind("operations/op")]
        definition = ResourceDefinition(agent_of(own[0]), {}, [*outer, *own], operations, operation_defaults)
        given = RuleInput(now, agent=definition.agent)
        meta = {"resource-stickiness": "1"} if outer and outer[0].tag != "group" else {}
        meta |= values(resource_defaults, "meta_attributes", given) | definition.settings("meta_attributes", given)
        definition = replace(definition, meta=by_new_names(meta))
        if element.tag == "primitive":
            _refuse_features(element, definition)
        yield required(element, "id"), definition
        for child in _contents(element):
            yield from define(child, definition.sources)

    return dict(pair for element in _top_level(root) for pair in define(element, ()))


def _refuse_features(element: Element, definition: ResourceDefinition) -> None:
    if definition.agent == ("ocf", "pacemaker", "remote"):
        raise unsupported("a remote node", describe(element))
    if "remote-node" in definition.meta:
        raise unsupported("a guest node", describe(element))
    if "container" in definition.meta:
        raise unsupported("a resource in a container", describe(element))
    if definition.meta.get("restart-type") == "restart":
        raise unsupported("restart-type", describe(element))


def _top_level(root: Element) -> list[Element]:
    return [element for section in root.iterfind("configuration/resources") for element in _contents(section)]


def _contents(parent: Element) -> list[Element]:
    """The resources directly inside an element. Empty groups are left out, as they hold nothing to plan."""
    allowed = {"resources": ("primitive", "group", "clone", "master"), "group": ("primitive",)}
    found = [each for each in parent if each.tag in ("primitive", "group", "clone", "master", "bundle")]
    for each in found:
        if each.tag == "bundle":
            raise unsupported("a bundle, which needs guest nodes,", describe(each))
        if each.tag not in allowed.get(parent.tag, ("primitive", "group")):
            raise CibError(f"{describe(each)} cannot be inside {describe(parent)}")
    return [each for each in found if each.tag == "primitive" or _contents(each)]


def read_resources(root: Element, cluster: CibCluster, definitions: Definitions) -> list[Configured]:
    configured, count = [], 0
    for element in _top_level(root):
        if element.tag in ("clone", "master"):
            each = _clone(element, cluster, definitions)
        else:
            instance = _instance(element, cluster, definitions)
            each = Configured(instance, instance)
        count += len(primitives(each.resource))
        _check_size(count, cluster)
        configured.append(each)
    return configured


def _check_size(count: int, cluster: CibCluster) -> None:
    for fault in size_faults(count, len(cluster.nodes)):
        raise CibError(fault)


def _instance(element: Element, cluster: CibCluster, definitions: Definitions) -> Instance:
    name = required(element, "id")
    meta = definitions[name].meta
    if element.tag == "primitive":
        return read_primitive(name, definitions[name], cluster)
    members = (required(member, "id") for member in _contents(element))
    return ResourceGroup(
        name,
        name,
        tuple(read_primitive(member, definitions[member], cluster) for member in members),
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
        ordered=flag(meta.get("ordered"), default=True),
        colocated=flag(meta.get("collocated"), default=True),
    )


def read_primitive(name: str, definition: ResourceDefinition, cluster: CibCluster) -> Primitive:
    meta, requires = definition.meta, _requires(definition, cluster)
    target = _ROLES.get(meta.get("target-role", "").lower(), "Started")
    ceiling: Role = "Promoted" if target == "Started" else target
    utilization = definition.settings("utilization", RuleInput(cluster.now))
    return Primitive(
        name,
        name,
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
        ceiling="Stopped" if flag(cluster.options.get("stop-all-resources")) else ceiling,
        critical=flag(meta.get("critical"), default=True),
        managed=cluster.manages and flag(meta.get("is-managed"), default=True) and not flag(meta.get("maintenance")),
        needs_quorum=requires != "nothing",
        needs_fencing=requires in ("fencing", "unfencing"),
        needs_unfencing=requires == "unfencing",
        is_fence_device=definition.agent[0] == "stonith",
        utilization={kind: integer(amount) for kind, amount in utilization.items()},
        allow_migrate=flag(meta.get("allow-migrate")),
    )


def _requires(definition: ResourceDefinition, cluster: CibCluster) -> str:
    """A fence device cannot wait for what it is there to do."""
    asked, is_device = definition.meta.get("requires", "").lower(), definition.agent[0] == "stonith"
    if asked in ("nothing", "quorum", "fencing"):
        return asked
    if is_device or cluster.fencing is None:
        return "quorum"
    return "unfencing" if cluster.unfences else "fencing"


def _clone(element: Element, cluster: CibCluster, definitions: Definitions) -> Configured:
    inner, *others = _contents(element)
    if others:
        raise CibError(f"{describe(element)} holds more than one resource")
    template = _instance(inner, cluster, definitions)
    meta = definitions[required(element, "id")].meta
    total = _count(meta, "clone-max", default=max(1, len(cluster.nodes)))
    if total > MAX_CLONE_MAX:
        raise CibError(f"the clone-max of {describe(element)} is more than the limit of {MAX_CLONE_MAX:,}")
    _check_size(total * len(primitives(template)), cluster)
    classes = {definitions[part.name].agent[0] for part in primitives(template)}
    node_max = _count(meta, "clone-node-max")
    unique = flag(meta.get("globally-unique"), default=node_max > 1) and classes.isdisjoint(_PARAMETERLESS)
    if isinstance(template, ResourceGroup):
        # The clone's `ordered` is about its instances, so the group does not inherit it.
        ordered = values(inner, "meta_attributes", RuleInput(cluster.now)).get("ordered")
        template = replace(template, ordered=flag(ordered, default=True))
    clone = Clone(
        required(element, "id"),
        tuple(numbered(template, number) for number in range(total)),
        total_max=total,
        node_max=node_max if unique else min(node_max, 1),
        total_min=_count(meta, "clone-min", default=0),
        unique=unique,
        promotable=element.tag == "master" or flag(meta.get("promotable")),
        promoted_max=_count(meta, "promoted-max"),
        promoted_node_max=_count(meta, "promoted-node-max"),
        notify=flag(meta.get("notify")),
        ordered=flag(meta.get("ordered")),
        interleave=flag(meta.get("interleave")),
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
    )
    return Configured(clone, template)


def _count(meta: Values, name: str, default: int = 1) -> int:
    return max(0, integer(meta[name])) if name in meta else default
