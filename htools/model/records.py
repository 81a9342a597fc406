"""A cluster as rows of plain columns. What has no column is in `details`, as JSON, so that nothing is lost."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from htools.model.cluster import Cluster, Group, Network, Node, home_group, in_order, instances_in
from htools.model.instance import Disk, Instance, disk_needed_mib
from htools.model.policy import Policy
from htools.model.resources import DISK, MEMORY, SPINDLES, taken_now
from htools.model.values import replace

# A list says nothing of spindles, or of the sizes that are allowed.
LISTED_SPINDLES = {"spindles": 8}
LISTED_POLICY = Policy(ranges=())
NODE_COLUMNS = ("name", "group", "total", "free", "host_memory_mib", "tags", "order", "offline", "drained")
INSTANCE_COLUMNS = ("name", "memory_mib", "vcpus", "disk_mib", "template", "nodes", "tags", "status", "order")


class ClusterDetails(Struct, frozen=True, omit_defaults=True):
    tags: tuple[str, ...] = ()
    policy: Policy = LISTED_POLICY
    networks: tuple[Network, ...] | None = None
    unread_volume_group: str | None = None
    empty_groups: tuple[Group, ...] = ()
    assumed: tuple[str, ...] = ()


class NodeDetails(Struct, frozen=True, omit_defaults=True):
    """Each row has its group's and the cluster's, so that any rows can be dropped."""

    fields: dict[str, Any] = {}
    total: dict[str, int] | None = None
    # What it reports less as free than its totals and its instances would leave.
    missing: dict[str, int] | None = None
    group: Group | None = None
    cluster: ClusterDetails = ClusterDetails()


class InstanceDetails(Struct, frozen=True, omit_defaults=True):
    fields: dict[str, Any] = {}
    # What it takes of a node beyond what its disks and its template call for.
    more_disk_mib: int = 0


def node_rows(cluster: Cluster) -> Iterator[dict[str, Any]]:
    taken, peopled = _taken(cluster), {node.group for node in cluster.nodes.values()}
    empty = tuple(group for group in in_order(cluster.groups) if group.name not in peopled)
    whole = ClusterDetails(cluster.tags, cluster.policy, cluster.networks, cluster.unread_volume_group, empty)
    for at, node in enumerate(in_order(cluster.nodes)):
        group, plain = cluster.groups[node.group], Node("", "", {}, {}, exact_fit=True)
        total = {key: amount for key, amount in node.total.items() if key not in ("memory", "disk", "vcpus")}
        usable = {**node.total, "memory": node.total_memory_mib - node.host_memory_mib}
        missing = {key: usable[key] - taken[node.name, key] - free for key, free in node.free.items()}
        details = NodeDetails(
            fields=_differences(node, plain, NODE_COLUMNS)
            | ({"drained": True} if node.offline and node.drained else {}),
            total=None if total == LISTED_SPINDLES else total,
            missing=None if missing == {"memory": 0, "disk": 0, **LISTED_SPINDLES} else missing,
            group=group,
            cluster=whole if at else replace(whole, assumed=cluster.assumed),
        )
        yield {
            "name": node.name,
            "cpus": node.total_cpus,
            "memory_mib": node.total_memory_mib,
            "disk_mib": node.total_disk_mib,
            "group": node.group,
            "state": "offline" if node.offline else "drained" if node.drained else "online",
            "tags": " ".join(node.tags),
            "host_memory_mib": node.host_memory_mib,
            "vcpu_ratio": group.policy.vcpu_ratio,
            "details": msgspec.json.encode(details).decode(),
        }


def instance_rows(cluster: Cluster) -> Iterator[dict[str, Any]]:
    for instance in instances_in(cluster):
        disk_mib = sum(disk.size_mib for disk in instance.disks)
        plain = Instance("", 0, 0, 0, (Disk(disk_mib, 0),) if disk_mib else (), "diskless", spindle_use=0)
        more_mib = instance.disk_mib - disk_needed_mib(instance.template, instance.disks)
        details = InstanceDetails(_differences(instance, plain, INSTANCE_COLUMNS), more_mib)
        yield {
            "name": instance.name,
            "vcpus": instance.vcpus,
            "memory_mib": instance.memory_mib,
            "disk_mib": disk_mib,
            "template": instance.template,
            "state": "stopped" if instance.status == "ADMIN_down" else instance.status,
            "tags": " ".join(instance.tags),
            "group": home_group(cluster, instance),
            "node": instance.nodes[0],
            "secondary": instance.nodes[1] if len(instance.nodes) > 1 else None,
            "details": msgspec.json.encode(details).decode(),
        }


def _differences(value: Struct, plain: Struct, in_columns: Collection[str]) -> dict[str, Any]:
    names = (name for name in value.__struct_fields__ if name not in in_columns)
    return {name: getattr(value, name) for name in names if getattr(value, name) != getattr(plain, name)}


def _taken(cluster: Cluster) -> Counter[tuple[str, str]]:
    """Sum what the instances take of each node's free figures."""
    taken = Counter[tuple[str, str]]()
    for instance in instances_in(cluster):
        for resource in (MEMORY, DISK, SPINDLES):
            for name in instance.nodes[: 1 + resource.mirrored]:
                taken[name, resource.name] += int(taken_now(resource, instance, cluster.nodes[name].exclusive_storage))
    return taken
