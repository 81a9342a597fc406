"""A cluster together with its columns, kept in step as instances come and go."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from pyrsistent import PMap

from htools.kernel.columns import Columns, with_instance, without_instance
from htools.kernel.survey import columns_of
from htools.kernel.usage import Usage
from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.values import replace


class State(Struct, frozen=True):
    cluster: Cluster
    columns: Columns
    next_order: int


def state_of(cluster: Cluster) -> State:
    columns = columns_of(cluster)
    return State(cluster, columns, 1 + max((hosted[0].order for hosted in columns.primaries if hosted), default=-1))


def add_instance(state: State, instance: Instance, nodes: tuple[str, ...]) -> State:
    """`instance` on `nodes`, in place of any that has its name. No limit is checked."""
    if instance.name in state.cluster.instances:
        state = remove_instance(state, instance.name)
    placed = replace(instance, nodes=nodes, order=state.next_order)
    return with_additions(state, [placed], with_instance(state.columns, placed))


def with_additions(state: State, placed: Sequence[Instance], columns: Columns) -> State:
    """Write new instances to the maps. `columns` holds them already."""
    instances = state.cluster.instances
    for instance in placed:
        instances = instances.set(instance.name, instance)
    nodes = _recharged(state, columns, {name for instance in placed for name in instance.nodes})
    return State(replace(state.cluster, nodes=nodes, instances=instances), columns, state.next_order + len(placed))


def remove_instance(state: State, name: str) -> State:
    instance, cluster = state.cluster.instances[name], state.cluster
    columns = without_instance(state.columns, instance)
    nodes = _recharged(state, columns, instance.nodes)
    return State(replace(cluster, nodes=nodes, instances=cluster.instances.remove(name)), columns, state.next_order)


def _recharged(state: State, columns: Columns, names: Iterable[str]) -> PMap[str, Node]:
    """The nodes, with the free figures of those named brought up to `columns`."""
    nodes = state.cluster.nodes
    for name in names:
        node, at = nodes[name], columns.layout.position[name]
        taken = Usage(*(columns.used[:, at] - state.columns.used[:, at]).tolist())
        charged = replace(
            node,
            free_memory_mib=node.free_memory_mib - int(taken.memory),
            free_disk_mib=node.free_disk_mib - int(taken.disk),
            free_spindles=node.free_spindles - int(taken.spindles),
        )
        nodes = nodes.set(name, charged)
    return nodes
