"""Which nodes are due to be unfenced."""

from collections.abc import Sequence

from htools.clones.causes import Cause
from htools.clones.cib.definitions import Definitions, ResourceDefinition
from htools.clones.cib.digests import is_monitored_differently, was_unfenced_as
from htools.clones.cib.nodes import CibCluster
from htools.clones.cib.numbering import NodeHistory
from htools.clones.cib.rules import RuleInput
from htools.clones.resources import Primitive
from htools.clones.scenario import ClusterNode
from htools.model.values import replace


def with_unfencing(
    cluster: CibCluster,
    definitions: Definitions,
    devices: Sequence[Primitive],
    node: ClusterNode,
    histories: Sequence[NodeHistory],
) -> ClusterNode:
    """Mark a node that is due. A device that has changed while it runs there is reason enough to unfence it."""
    if not cluster.unfences:
        return node
    given, names = cluster.on(node.name), {device.resource for device in devices}
    # Pacemaker looks for changed parameters only on these nodes.
    for history in histories if node.state in ("online", "maintenance") else ():
        if history.resource in names and _has_changed(history, definitions[history.resource], given):
            return replace(node, unfence=Cause("device-changed", history.resource), unfence_anyway=True)
    for device in devices:
        definition = definitions[device.resource]
        unfences = "unfencing" in (definition.meta.get("provides"), definition.meta.get("requires"))
        if unfences and not was_unfenced_as(device.name, definition, given):
            return replace(node, unfence=Cause("device-changed", device.resource))
    return replace(node, unfence=Cause("never-unfenced")) if node.attributes.get("#node-unfenced", "0") == "0" else node


def _has_changed(history: NodeHistory, definition: ResourceDefinition, given: RuleInput) -> bool:
    monitors = (monitor.element for monitor in history.record.monitors)
    return bool(history.record.change) or any(is_monitored_differently(entry, definition, given) for entry in monitors)
