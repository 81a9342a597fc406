"""A cluster together with its columns and its tag index, kept in step as instances come and go."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from msgspec.structs import asdict
from toolz import concat

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns, columns_of, with_instance, without_instance
from htools.kernel.rows import Rows
from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.resources import Resource
from htools.model.tags import TagIndex, tag_index_of, with_tagged_instances
from htools.model.values import replace


class State(TagIndex, frozen=True):
    columns: Columns
    next_order: int


def state_of(cluster: Cluster, extras: tuple[Resource, ...] = ()) -> State:
    """Build a cluster's state. `extras` are the resources that count besides those built in."""
    columns = columns_of(cluster, extras)
    next_order = 1 + max((hosted[0].order for hosted in columns.primaries if hosted), default=-1)
    return State(**asdict(tag_index_of(cluster, concat(columns.primaries))), columns=columns, next_order=next_order)


def rebuilt(state: State, cluster: Cluster) -> State:
    """Build the state of another cluster, under the same table of resources."""
    return state_of(cluster, state.columns.rows.extras)


def add_instance(state: State, instance: Instance, nodes: tuple[str, ...]) -> State:
    """Put `instance` on `nodes`, in place of any that has its name. No limit is checked."""
    if instance.name in state.cluster.instances:
        state = remove_instance(state, instance.name)
    placed = replace(instance, nodes=nodes, order=state.next_order)
    return with_additions(state, [placed], with_instance(state.columns, placed))


def move_instance(state: State, instance: Instance, nodes: tuple[str, ...]) -> State:
    """Move an instance, which keeps its place in the order, as when the cluster is read again after the move."""
    moved = replace(instance, nodes=nodes)
    lifted = remove_instance(state, instance.name)
    columns = with_instance_in_order(lifted.columns, moved)
    return replace(with_additions(lifted, [moved], columns), next_order=state.next_order)


def with_instance_in_order(columns: Columns, instance: Instance) -> Columns:
    """As `with_instance`, for one that is not the latest. The N+1 check goes by the order."""
    columns, at = with_instance(columns, instance), columns.layout.position[instance.nodes[0]]
    hosted = tuple(sorted(columns.primaries[at], key=lambda primary: -primary.order))
    return replace(columns, primaries=(*columns.primaries[:at], hosted, *columns.primaries[at + 1 :]))


def with_additions(state: State, placed: Sequence[Instance], columns: Columns) -> State:
    """Write new instances to the maps. `columns` holds them already."""
    instances = state.cluster.instances
    for instance in placed:
        instances = instances.set(instance.name, instance)
    cluster = _charged(state, columns, {name for instance in placed for name in instance.nodes})
    return replace(
        state,
        cluster=replace(cluster, instances=instances),
        tagged_instances=with_tagged_instances(state.tagged_instances, placed, present=True),
        columns=columns,
        next_order=state.next_order + len(placed),
    )


def remove_instance(state: State, name: str) -> State:
    return without_placed(state, [state.cluster.instances[name]])


def without_placed(state: State, placed: Sequence[Instance]) -> State:
    columns, instances = state.columns, state.cluster.instances
    for instance in placed:
        columns, instances = without_instance(columns, instance), instances.remove(instance.name)
    cluster = _charged(state, columns, {name for instance in placed for name in instance.nodes})
    tagged_instances = with_tagged_instances(state.tagged_instances, placed, present=False)
    return replace(
        state, cluster=replace(cluster, instances=instances), tagged_instances=tagged_instances, columns=columns
    )


def with_placed(state: State, placed: Sequence[Instance]) -> State:
    """Add instances that have their nodes. No limit is checked."""
    return with_additions(state, placed, reduce(with_instance, placed, state.columns))


def recharged(rows: Rows, nodes: Iterable[Node], taken: Floats) -> Iterator[Node]:
    """The nodes, each with a column of `taken` off the free figures that it reports."""
    for node, amounts in zip(nodes, taken.T.tolist(), strict=True):
        # The table may lack a resource that the node has figures for.
        charges = {name: int(amounts[rows.now[name]]) for name in node.free if name in rows.now}
        yield replace(node, free={name: free - charges.get(name, 0) for name, free in node.free.items()})


def _charged(state: State, columns: Columns, names: Iterable[str]) -> Cluster:
    """With the free figures of the nodes named brought up to `columns`."""
    nodes = state.cluster.nodes
    for name in names:
        at = columns.layout.position[name]
        taken = columns.used[:, at, None] - state.columns.used[:, at, None]
        nodes = nodes.set(name, next(recharged(columns.rows, [nodes[name]], taken)))
    return replace(state.cluster, nodes=nodes)
