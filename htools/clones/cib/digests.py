"""Whether a running resource was started with the parameters that it has now."""

import hashlib
import re
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element

from htools.clones.cib.definitions import ResourceDefinition
from htools.clones.cib.document import Values, integer, milliseconds
from htools.clones.cib.rules import RuleInput, values

Remedy: TypeAlias = Literal["restart", "reload"]

_ESCAPES = str.maketrans(
    {"<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", "&": "&amp;", "\t": "    ", "\n": "\\n", "\r": "\\r"}
)
_MASK = "****"
_SECRETS = "passwd password user"
_UNDIGESTED = ("id", "crm_feature_set", "op-digest", "on_node", "on_node_uuid", "pcmk_external_ip")


def remedy_for_change(entry: Element, definition: ResourceDefinition, given: RuleInput) -> Remedy | None:
    """What it takes to bring the resource from the parameters of this history entry to the configured ones."""
    once = (each for each in definition.operations if not milliseconds(each.get("interval")))
    operation = next((each for each in once if each.get("name") == entry.get("operation")), None)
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
    """The digest of a fence device's recurring monitor also holds its timeout."""
    interval_ms = integer(entry.get("interval"))
    monitors = (each for each in definition.operations if each.get("name") == "monitor")
    monitor = next((each for each in monitors if milliseconds(each.get("interval")) == interval_ms), None)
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
    """All that can be compared once a report has masked the passwords. The fencer's own options are left out too."""
    secrets = entry.get("op-secure-params", _SECRETS).split()
    public = (name for name in parameters if name not in secrets and not name.startswith("pcmk_"))
    return digest({name: parameters[name] for name in public})


def digest(parameters: Values, timeout_ms: int | None = None) -> str:
    kept = {name: value for name, value in parameters.items() if name not in _UNDIGESTED and "CRM_meta" not in name}
    kept |= {} if timeout_ms is None else {"CRM_meta_timeout": str(timeout_ms)}
    attributes = "".join(f' {name}="{_escape(kept[name])}"' for name in sorted(kept))
    return hashlib.md5(f" <parameters{attributes}/>\n".encode(), usedforsecurity=False).hexdigest()


def _escape(value: str) -> str:
    """Pacemaker stops escaping at the first character beyond ASCII."""
    plain = re.split(r"[^\x00-\x7f]", value, maxsplit=1)[0]
    return plain.translate(_ESCAPES) + value[len(plain) :]
