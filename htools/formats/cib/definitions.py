"""The resources as they are configured, before their history is known."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.resources import Clone, Group, Instance, Primitive, Resource, Role, numbered, primitives
from htools.clones.validation import MAX_CLONE_MAX, size_fault
from htools.formats.cib.document import CibError, Values, describe, flag, integer, required, score, unsupported, values
from htools.formats.cib.nodes import Site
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


class Definition(Struct, frozen=True):
    """A primitive's settings, with all that it inherits."""

    # Its class, provider and type.
    agent: tuple[str | None, ...]
    meta: Values
    parameters: Values
    operations: Sequence[Element]
    operation_defaults: Values


class Configured(Struct, frozen=True):
    """A top-level resource. For a clone, `template` is what its instances are copies of."""

    resource: Resource
    template: Instance


class Scope(Struct, frozen=True):
    """What a resource inherits from those around it."""

    meta: Values
    parameters: Values


Definitions: TypeAlias = Mapping[str, Definition]


def read_role(element: Element, attribute: str) -> Role | None:
    text = element.get(attribute)
    if text is not None and text.lower() not in _ROLES:
        raise CibError(f"{describe(element)} has the unknown {attribute} {text!r}")
    return None if text is None else _ROLES[text.lower()]


def read_definitions(root: Element) -> Definitions:
    templates = {each.get("id"): each for each in root.iterfind("configuration/resources/template")}
    operation_defaults = values(root.find("configuration/op_defaults"), "meta_attributes")

    def define(element: Element, outer: Scope) -> Iterator[tuple[str, Definition]]:
        if element.tag != "primitive":
            inner = _enter(outer, element)
            for child in _contents(element):
                yield from define(child, inner)
            return
        if "template" in element.attrib and element.get("template") not in templates:
            raise CibError(f"{describe(element)} names the unknown template {element.get('template')}")
        base = templates[element.get("template")] if "template" in element.attrib else element
        scope = _enter(_enter(outer, base), element)
        operations = [*element.iterfind("operations/op"), *base.iterfind("operations/op")]
        definition = Definition(agent_of(base), scope.meta, scope.parameters, operations, operation_defaults)
        _refuse_features(element, definition)
        yield required(element, "id"), definition

    return dict(pair for element in _top_level(root) for pair in define(element, _outermost(root)))


def agent_of(element: Element) -> tuple[str | None, ...]:
    return tuple(element.get(key) for key in ("class", "provider", "type"))


def _refuse_features(element: Element, definition: Definition) -> None:
    if definition.agent == ("ocf", "pacemaker", "remote"):
        raise unsupported("a remote node", describe(element))
    if "remote-node" in definition.meta:
        raise unsupported("a guest node", describe(element))
    if "container" in definition.meta:
        raise unsupported("a resource in a container", describe(element))
    if definition.meta.get("restart-type") == "restart":
        raise unsupported("restart-type", describe(element))
    if "unfencing" in (definition.meta.get("provides"), definition.meta.get("requires")):
        raise unsupported("unfencing", describe(element))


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


def _outermost(root: Element) -> Scope:
    return Scope(values(root.find("configuration/rsc_defaults"), "meta_attributes"), {})


def _enter(outer: Scope, element: Element) -> Scope:
    meta = {**outer.meta, **values(element, "meta_attributes")}
    if element.tag in ("clone", "master"):
        meta.setdefault("resource-stickiness", "1")
    return Scope(meta, {**outer.parameters, **values(element, "instance_attributes")})


def read_resources(root: Element, site: Site, definitions: Definitions) -> list[Configured]:
    configured, outer, count = [], _outermost(root), 0
    for element in _top_level(root):
        if element.tag in ("clone", "master"):
            each = _clone(element, outer, site, definitions)
        else:
            instance = _instance(element, outer, site, definitions)
            each = Configured(instance, instance)
        count += len(primitives(each.resource))
        _check_size(count, site)
        configured.append(each)
    return configured


def _check_size(count: int, site: Site) -> None:
    if fault := size_fault(count, len(site.hosts)):
        raise CibError(fault)


def _instance(element: Element, outer: Scope, site: Site, definitions: Definitions) -> Instance:
    name = required(element, "id")
    if element.tag == "primitive":
        return _primitive(name, definitions[name].meta, site)
    meta = _enter(outer, element).meta
    members = (required(member, "id") for member in _contents(element))
    return Group(
        name,
        name,
        tuple(_primitive(member, definitions[member].meta, site) for member in members),
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
        ordered=flag(meta.get("ordered"), default=True),
        colocated=flag(meta.get("collocated"), default=True),
    )


def _primitive(name: str, meta: Values, site: Site) -> Primitive:
    target = _ROLES.get(meta.get("target-role", "").lower(), "Started")
    return Primitive(
        name,
        name,
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
        ceiling="Stopped" if flag(site.options.get("stop-all-resources")) else _ceiling(target),
        critical=flag(meta.get("critical"), default=True),
        managed=site.manages and flag(meta.get("is-managed"), default=True) and not flag(meta.get("maintenance")),
        needs_quorum=meta.get("requires") != "nothing",
    )


def _ceiling(target: Role) -> Role:
    return "Promoted" if target == "Started" else target


def _clone(element: Element, outer: Scope, site: Site, definitions: Definitions) -> Configured:
    inner, *others = _contents(element)
    if others:
        raise CibError(f"{describe(element)} holds more than one resource")
    template = _instance(inner, _enter(outer, element), site, definitions)
    meta = {**outer.meta, **values(element, "meta_attributes")}
    total = _count(meta, "clone-max", default=max(1, len(site.hosts)))
    if total > MAX_CLONE_MAX:
        raise CibError(f"the clone-max of {describe(element)} is more than the limit of {MAX_CLONE_MAX:,}")
    _check_size(total * len(primitives(template)), site)
    classes = {definitions[part.name].agent[0] for part in primitives(template)}
    unique = flag(meta.get("globally-unique")) and classes.isdisjoint(_PARAMETERLESS)
    node_max = _count(meta, "clone-node-max")
    if isinstance(template, Group):
        # The clone's `ordered` is about its instances, so the group does not inherit it.
        template = replace(template, ordered=flag(values(inner, "meta_attributes").get("ordered"), default=True))
    clone = Clone(
        required(element, "id"),
        tuple(numbered(template, number) for number in range(total)),
        total_max=total,
        node_max=node_max if unique else min(node_max, 1),
        total_min=_count(meta, "clone-min", default=0),
        unique=unique,
        promotable=element.tag == "master" or flag(meta.get("promotable")),
        promoted_max=_count(meta, "promoted-max", "master-max"),
        promoted_node_max=_count(meta, "promoted-node-max", "master-node-max"),
        notify=flag(meta.get("notify")),
        ordered=flag(meta.get("ordered")),
        interleave=flag(meta.get("interleave")),
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
    )
    return Configured(clone, template)


def _count(meta: Values, *names: str, default: int = 1) -> int:
    return next((max(0, integer(meta[name])) for name in names if name in meta), default)
