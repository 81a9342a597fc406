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
    return replace(cluster, instances=by_name(replace(each, load=IDLE) for each in cluster.instances.values()))


def with_stated_loads(cluster: Cluster, loads: Mapping[str, Load]) -> tuple[Cluster, list[str]]:
    """Also the names that are no instance's. As in Ganeti, only the full name counts."""
    loaded = (replace(each, load=loads.get(each.name, each.load)) for each in cluster.instances.values())
    return replace(cluster, instances=by_name(loaded)), [name for name in loads if name not in cluster.instances]


def with_node_loads(cluster: Cluster, cpu_loads: Mapping[str, float]) -> Cluster:
    """Each virtual CPU of a node takes an equal part of its load. So do the CPUs that the host keeps."""
    hosted = groupby(lambda instance: instance.nodes[0], in_order(cluster.instances))
    nodes, instances = dict(cluster.nodes), dict(cluster.instances)
    for name, cpu_load in cpu_loads.items():
        node, primaries = nodes[name], hosted.get(name, [])
        cpus = node.host_cpus + sum(taken_now(VCPUS, each) for each in primaries)
        loaded = [_with_cpu_load(each, cpu_load * each.vcpus / max(1, cpus)) for each in primaries]
        instances.update((each.name, each) for each in loaded)
        guests_load = sum(taken_now(CPU_LOAD, each) for each in loaded)
        nodes[name] = replace(node, host_cpu_load=cpu_load - guests_load)
    return replace(cluster, nodes=by_name(nodes.values()), instances=by_name(instances.values()))


def with_instance_loads(cluster: Cluster, cpu_loads: Mapping[str, float]) -> Result[Cluster, BadInput]:
    """Every instance on a monitored node needs a figure, or the measured ones would not compare with the rest."""
    monitored, instances = set(monitored_nodes(cluster)), in_order(cluster.instances)
    for instance in instances:
        if instance.nodes[0] in monitored and instance.name not in cpu_loads:
            return Failure(BadInput(f"{instance.nodes[0]} reports no load for {instance.name}"))
    loaded = (_with_cpu_load(each, cpu_loads.get(each.name, each.load.cpu)) for each in instances)
    return Success(replace(cluster, instances=by_name(loaded)))


def _with_cpu_load(instance: Instance, cpu_load: float) -> Instance:
    return replace(instance, load=replace(instance.load, cpu=cpu_load))
