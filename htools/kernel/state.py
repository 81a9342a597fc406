"""A cluster together with its columns, kept in step as instances come and go."""

from msgspec import Struct
from pyrsistent import PMap

from htools.kernel.columns import Columns, with_instance, without_instance
from htools.kernel.survey import columns_of
from htools.kernel.usage import footprint
from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.restriction import ROLES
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
    placed, cluster = replace(instance, nodes=nodes, order=state.next_order), state.cluster
    return State(
        replace(
            cluster, nodes=_charged(cluster.nodes, placed, 1), instances=cluster.instances.set(placed.name, placed)
        ),
        with_instance(state.columns, placed),
        state.next_order + 1,
    )


def remove_instance(state: State, name: str) -> State:
    instance, cluster = state.cluster.instances[name], state.cluster
    return State(
        replace(cluster, nodes=_charged(cluster.nodes, instance, -1), instances=cluster.instances.remove(name)),
        without_instance(state.columns, instance),
        state.next_order,
    )


def _charged(nodes: PMap[str, Node], instance: Instance, sign: int) -> PMap[str, Node]:
    for role, name in zip(ROLES, instance.nodes, strict=False):
        node = nodes[name]
        taken = footprint(instance, role, node.exclusive_storage)
        charged = replace(
            node,
            free_memory_mib=node.free_memory_mib - sign * int(taken.memory),
            free_disk_mib=node.free_disk_mib - sign * int(taken.disk),
            free_spindles=node.free_spindles - sign * int(taken.spindles),
        )
        nodes = nodes.set(name, charged)
    return nodes
