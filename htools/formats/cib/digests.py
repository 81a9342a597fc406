"""Whether a running resource was started with the parameters that it has now."""

import hashlib
import re
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element

from htools.formats.cib.definitions import ResourceDefinition
from htools.formats.cib.document import Values, values

Remedy: TypeAlias = Literal["restart", "reload"]

_ESCAPES = str.maketrans(
    {"<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", "&": "&amp;", "\t": "    ", "\n": "\\n", "\r": "\\r"}
)
_MASK = "****"
_UNDIGESTED = ("id", "crm_feature_set", "op-digest", "on_node", "on_node_uuid", "pcmk_external_ip")


def remedy_for_change(entry: Element, definition: ResourceDefinition) -> Remedy | None:
    """What it takes to bring the resource from the parameters of this history entry to the configured ones."""
    start = next((each for each in definition.operations if each.get("name") == "start"), None)
    parameters = {**values(start, "instance_attributes"), **definition.parameters}
    if _MASK in parameters.values() and entry.get("op-secure-digest") == _public_digest(entry, parameters):
        return None
    restart_digest = entry.get("op-restart-digest")
    if restart_digest is not None:
        listed = entry.get("op-force-restart", "").split()
        if restart_digest != digest({name: parameters[name] for name in listed if name in parameters}):
            return "restart"
    if entry.get("op-digest") == digest(parameters):
        return None
    return "reload" if restart_digest and entry.get("op-digest") else "restart"


def _public_digest(entry: Element, parameters: Values) -> str:
    """All that can be compared once a report has masked the passwords. The fencer's own options are left out too."""
    secrets = entry.get("op-secure-params", "passwd password user").split()
    public = (name for name in parameters if name not in secrets and not name.startswith("pcmk_"))
    return digest({name: parameters[name] for name in public})


def digest(parameters: Values) -> str:
    names = sorted(name for name in parameters if name not in _UNDIGESTED and not name.startswith("CRM_meta"))
    attributes = "".join(f' {name}="{_escape(parameters[name])}"' for name in names)
    return hashlib.md5(f" <parameters{attributes}/>\n".encode(), usedforsecurity=False).hexdigest()


def _escape(value: str) -> str:
    """Pacemaker stops escaping at the first character beyond ASCII."""
    plain = re.split(r"[^\x00-\x7f]", value, maxsplit=1)[0]
    return plain.translate(_ESCAPES) + value[len(plain) :]
