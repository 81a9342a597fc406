"""Read the resources as they are configured, and compare their parameters with the digests in their history."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.cluster import CibCluster, by_new_names
from htools.clones.cib.document import (
    CibError,
    RuleInput,
    Values,
    agent_of,
    describe,
    flag,
    integer,
    milliseconds,
    one_of,
    required,
    score,
    unsupported,
    values,
)
from htools.clones.scenario import Clone, Group, Instance, Primitive, Resource, Role, numbered, primitives
from htools.clones.working_set import MAX_CLONE_MAX, size_faults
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

Recovery: TypeAlias = Literal["restart", "reload"]

_ESCAPES = str.maketrans(
    {"<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", "&": "&amp;", "\t": "    ", "\n": "\\n", "\r": "\\r"}
)
_MASK = "****"
_SECRETS = "passwd password user"
_UNDIGESTED = ("id", "crm_feature_set", "op-digest", "on_node", "on_node_uuid", "pcmk_external_ip")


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
    templates = {template.get("id"): template for template in root.iterfind("configuration/resources/template")}
    resource_defaults, operation_defaults = (root.find(f"configuration/{of}_defaults") for of in ("rsc", "op"))

    def define(element: Element, outer: Sequence[Element]) -> Iterator[tuple[str, ResourceDefinition]]:
        if "template" in element.attrib and element.get("template") not in templates:
            raise CibError(f"{describe(element)} names the unknown template {element.get('template')}")
        own = [templates[element.get("template")], element] if "template" in element.attrib else [element]
        operations = [op for source in reversed(own) for op in source.iterfind("operations/op")]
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
    found = [child for child in parent if child.tag in ("primitive", "group", "clone", "master", "bundle")]
    for child in found:
        if child.tag == "bundle":
            raise unsupported("a bundle, which needs guest nodes,", describe(child))
        if child.tag not in allowed.get(parent.tag, ("primitive", "group")):
            raise CibError(f"{describe(child)} cannot be inside {describe(parent)}")
    return [child for child in found if child.tag == "primitive" or _contents(child)]


def read_resources(root: Element, cluster: CibCluster, definitions: Definitions) -> list[Configured]:
    configured, count = [], 0
    for element in _top_level(root):
        if element.tag in ("clone", "master"):
            top = _clone(element, cluster, definitions)
        else:
            instance = _instance(element, cluster, definitions)
            top = Configured(instance, instance)
        count += len(primitives(top.resource))
        _check_size(count, cluster)
        configured.append(top)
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
    return Group(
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
    max_role: Role = "Promoted" if target == "Started" else target
    utilization = definition.settings("utilization", RuleInput(cluster.now))
    return Primitive(
        name,
        name,
        priority=score(meta.get("priority")),
        stickiness=score(meta.get("resource-stickiness")),
        max_role="Stopped" if flag(cluster.options.get("stop-all-resources")) else max_role,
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
    """The effective `requires`. A fence device cannot wait for fencing."""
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
    if isinstance(template, Group):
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


def recovery_for_change(entry: Element, definition: ResourceDefinition, given: RuleInput) -> Recovery | None:
    """What it takes to bring the resource from the parameters of this history entry to the configured ones."""
    once = (op for op in definition.operations if not milliseconds(op.get("interval")))
    operation = next((op for op in once if op.get("name") == entry.get("operation")), None)
    extras = values(operation, "instance_attributes", given)
    parameters = extras | definition.settings("instance_attributes", given)
    if _MASK in parameters.values() and entry.get("op-secure-digest") == _public_digest(entry, parameters):
        return None
    restart_digest = entry.get("op-restart-digest")
    if restart_digest is not None:
        listed = entry.attrib["op-force-restart"].split() if "op-force-restart" in entry.attrib else parameters
        if restart_digest != digest({name: parameters[name] for name in listed if name in parameters}):
            return "restart"
    if entry.get("op-digest") == digest(parameters):
        return None
    # A reload would not be given the parameters that belong to that operation alone.
    return "reload" if restart_digest and entry.get("op-digest") and not extras else "restart"


def is_monitored_differently(entry: Element, definition: ResourceDefinition, given: RuleInput) -> bool:
    """Whether a fence device's recurring monitor has changed. Its digest also holds its timeout."""
    interval_ms = integer(entry.get("interval"))
    monitors = (op for op in definition.operations if op.get("name") == "monitor")
    monitor = next((op for op in monitors if milliseconds(op.get("interval")) == interval_ms), None)
    parameters = values(monitor, "instance_attributes", given) | definition.settings("instance_attributes", given)
    if monitor is None or _MASK in parameters.values():
        return False
    given = RuleInput(given.now, agent=definition.agent, operation=("monitor", interval_ms))
    meta = values(definition.operation_defaults, "meta_attributes", given) | values(monitor, "meta_attributes", given)
    timeout = parameters.get("pcmk_monitor_timeout") or monitor.get("timeout") or meta.get("timeout", "20s")
    return entry.get("op-digest") != digest(parameters, milliseconds(timeout))


def was_unfenced_as(name: str, definition: ResourceDefinition, given: RuleInput) -> bool:
    """Whether a node that has been unfenced was so by this device as it is defined today."""
    parameters = definition.settings("instance_attributes", given)
    public = {key: value for key, value in parameters.items() if key not in _SECRETS.split()}
    return "#digests-all" not in given.attributes or any(
        f"{name}:{definition.agent[2]}:{digest(own)}" in given.attributes.get(attribute, "")
        for attribute, own in (("#digests-all", parameters), ("#digests-secure", public))
    )


def _public_digest(entry: Element, parameters: Values) -> str:
    """The digest without passwords, which a report masks. The fencer's own options are left out too."""
    secrets = entry.get("op-secure-params", _SECRETS).split()
    public = (name for name in parameters if name not in secrets and not name.startswith("pcmk_"))
    return digest({name: parameters[name] for name in public})


def digest(parameters: Values, timeout_ms: int | None = None) -> str:
    """Pacemaker's MD5 digest of an operation's parameters."""
    kept = {name: value for name, value in parameters.items() if name not in _UNDIGESTED and "CRM_meta" not in name}
    kept |= {} if timeout_ms is None else {"CRM_meta_timeout": str(timeout_ms)}
    attributes = "".join(f' {name}="{_escape(kept[name])}"' for name in sorted(kept))
    return hashlib.md5(f" <parameters{attributes}/>\n".encode(), usedforsecurity=False).hexdigest()


def _escape(value: str) -> str:
    """Escape for XML as Pacemaker does, which stops at the first character beyond ASCII."""
    plain = re.split(r"[^\x00-\x7f]", value, maxsplit=1)[0]
    return plain.translate(_ESCAPES) + value[len(plain) :]
