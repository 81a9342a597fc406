"""Which nodes are due to be unfenced."""

from collections.abc import Iterator, Sequence

from htools.clones.causes import Cause
from htools.clones.resources import Primitive
from htools.clones.scenario import ClusterNode
from htools.formats.cib.definitions import Definitions
from htools.formats.cib.digests import is_monitored_differently, was_unfenced_as
from htools.formats.cib.nodes import CibCluster
from htools.formats.cib.numbering import NodeHistory


def why_unfence(
    cluster: CibCluster,
    definitions: Definitions,
    devices: Sequence[Primitive],
    node: ClusterNode,
    histories: Sequence[NodeHistory],
) -> Cause | None:
    if not cluster.unfences:
        return None
    if changed := next(_changed(cluster, definitions, devices, node, histories), None):
        return Cause("device-changed", changed)
    return Cause("never-unfenced") if node.attributes.get("#node-unfenced", "0") == "0" else None


def _changed(
    cluster: CibCluster,
    definitions: Definitions,
    devices: Sequence[Primitive],
    node: ClusterNode,
    histories: Sequence[NodeHistory],
) -> Iterator[str]:
    for device in devices:
        definition = definitions[device.resource]
        unfences = "unfencing" in (definition.meta.get("provides"), definition.meta.get("requires"))
        if unfences and not was_unfenced_as(device.name, definition, cluster.on(node.name)):
            yield device.resource
    names = {device.resource for device in devices}
    for each in (each for each in histories if each.resource in names):
        monitors = (entry.element for entry in each.record.monitors)
        definition, given = definitions[each.resource], cluster.on(node.name)
        if each.record.change or any(is_monitored_differently(entry, definition, given) for entry in monitors):
            yield each.resource
