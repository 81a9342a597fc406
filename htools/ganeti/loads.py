"""Measured CPU load, in place of the 1 that every instance counts as otherwise."""

from collections.abc import Mapping

from returns.result import Failure, Result, Success
from toolz import groupby

from htools.model.cluster import Cluster, by_name, in_order
from htools.model.instance import Instance, Load
from htools.model.resources import CPU_LOAD, VCPUS, taken_now
from htools.model.values import BadInput, replace

IDLE = Load(0.0, 0.0, 0.0, 0.0)


def monitored_nodes(cluster: Cluster) -> list[str]:
    return [node.name for node in in_order(cluster.nodes) if node.vm_capable and not node.offline]


def without_loads(cluster: Cluster) -> Cluster:
    return replace(cluster, instances=by_name(replace(instance, load=IDLE) for instance in cluster.instances.values()))


def with_stated_loads(cluster: Cluster, loads: Mapping[str, Load]) -> tuple[Cluster, list[str]]:
    """Set these loads, and list the names that are no instance's. As in Ganeti, only the full name counts."""
    loaded = (
        replace(instance, load=loads.get(instance.name, instance.load)) for instance in cluster.instances.values()
    )
    return replace(cluster, instances=by_name(loaded)), [name for name in loads if name not in cluster.instances]


def with_node_loads(cluster: Cluster, cpu_loads: Mapping[str, float]) -> Cluster:
    """Share each node's load equally among its virtual CPUs and the CPUs that the host keeps."""
    hosted = groupby(lambda instance: instance.nodes[0], in_order(cluster.instances))
    nodes, instances = dict(cluster.nodes), dict(cluster.instances)
    for name, cpu_load in cpu_loads.items():
        node, primaries = nodes[name], hosted.get(name, [])
        cpus = node.host_cpus + sum(taken_now(VCPUS, instance) for instance in primaries)
        loaded = [_with_cpu_load(instance, cpu_load * instance.vcpus / max(1, cpus)) for instance in primaries]
        instances.update((instance.name, instance) for instance in loaded)
        guests_load = sum(taken_now(CPU_LOAD, instance) for instance in loaded)
        nodes[name] = replace(node, host_cpu_load=cpu_load - guests_load)
    return replace(cluster, nodes=by_name(nodes.values()), instances=by_name(instances.values()))


def with_instance_loads(cluster: Cluster, cpu_loads: Mapping[str, float]) -> Result[Cluster, BadInput]:
    """Set these loads. Every instance on a monitored node needs one, or the rest would not compare with them."""
    monitored, instances = set(monitored_nodes(cluster)), in_order(cluster.instances)
    for instance in instances:
        if instance.nodes[0] in monitored and instance.name not in cpu_loads:
            return Failure(BadInput(f"{instance.nodes[0]} reports no load for {instance.name}"))
    loaded = (_with_cpu_load(instance, cpu_loads.get(instance.name, instance.load.cpu)) for instance in instances)
    return Success(replace(cluster, instances=by_name(loaded)))


def _with_cpu_load(instance: Instance, cpu_load: float) -> Instance:
    return replace(instance, load=replace(instance.load, cpu=cpu_load))
