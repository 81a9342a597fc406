"""For `htools doctor`: the master's real volume groups and volumes, and the tags that should state them."""

import shlex
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from returns.result import Result, Success

from htools.ganeti.disks import run_queries
from htools.ganeti.luxi import call
from htools.ganeti.queries import ClusterInfo
from htools.model.cluster import Cluster, Node, in_order
from htools.model.instance import LOCAL_STORAGE, Instance
from htools.model.tags import VOLUME_GROUP_STEM, tags_with
from htools.model.values import BadInput, unless
from htools.model.volumes import volume_tag

TIMEOUT_S = 60.0
# Each row has a node, a volume group and its MiB. A volume's also has its name, and its instance or "-".
GroupRows: TypeAlias = list[tuple[str, str, float]]
VolumeRows: TypeAlias = list[tuple[str, str, str, str, str]]


class Storage(NamedTuple):
    default: str
    groups: GroupRows
    volumes: VolumeRows


class Retagging(NamedTuple):
    holder: Node | Instance
    wrong: list[str]
    missing: list[str]

    @property
    def command(self) -> str:
        program = "gnt-node" if isinstance(self.holder, Node) else "gnt-instance"
        changes = (("remove-tags", self.wrong), ("add-tags", self.missing))
        return " && ".join(shlex.join([program, verb, self.holder.name, *tags]) for verb, tags in changes if tags)


def read_storage(socket: str, cluster: Cluster) -> Result[Storage | None, BadInput]:
    """Ask with two jobs, which the plugin cannot do: it runs inside one. None if the cluster has no LVM."""
    nodes = [node.name for node in in_order(cluster.nodes) if node.vm_capable and not node.offline]

    def rows(default: str) -> Result[Storage | None, BadInput]:
        deadline = time.monotonic() + TIMEOUT_S
        sizes = {"OP_ID": "OP_NODE_QUERY_STORAGE", "storage_type": "lvm-vg", "output_fields": ("node", "name", "size")}
        uses = {"OP_ID": "OP_NODE_QUERYVOLS", "output_fields": ("node", "vg", "size", "name", "instance")}
        (groups,) = run_queries(socket, GroupRows, [{**sizes, "nodes": nodes}], deadline)
        (volumes,) = run_queries(socket, VolumeRows, [{**uses, "nodes": nodes}], deadline)
        failed = f"the master did not list the volumes within {TIMEOUT_S:g} s"
        return unless([failed] * (groups is None or volumes is None), Storage(default, groups or [], volumes or []))

    def of_default(info: ClusterInfo) -> Result[Storage | None, BadInput]:
        has_lvm = nodes and not LOCAL_STORAGE.isdisjoint(info.enabled_disk_templates)
        return rows(info.volume_group_name) if has_lvm and info.volume_group_name else Success(None)

    return call(socket, ClusterInfo, "QueryClusterInfo").bind(of_default)


def retaggings(cluster: Cluster, storage: Storage) -> Iterator[Retagging]:
    """Compare the tags with what the nodes report. One that gave no answer, and its instances, are left alone."""
    sizes: dict[str, dict[str, int]] = {}
    for node_name, group, mib in storage.groups:
        sizes.setdefault(node_name, {})[group] = int(mib)
    uses: dict[tuple[str, str], Counter[str]] = {}
    # A volume has a row for each of its segments.
    for node_name, group, size, _, owner in set(storage.volumes):
        uses.setdefault((owner, node_name), Counter())[group] += int(size)
    wanted: list[tuple[Node | Instance, Mapping[str, int]]] = [
        (node, sizes[node.name]) for node in in_order(cluster.nodes) if node.name in sizes
    ]
    for instance in in_order(cluster.instances):
        # Of the two halves of a mirror, the larger counts.
        primary, secondary = (uses.get((instance.name, instance.nodes[at]), Counter()) for at in (0, -1))
        if primary or secondary:
            wanted.append((instance, primary | secondary))
    for holder, amounts in wanted:
        right = {volume_tag(group, mib) for group, mib in amounts.items() if group != storage.default}
        if (present := tags_with((VOLUME_GROUP_STEM,), holder.tags)) != right:
            yield Retagging(holder, sorted(present - right), sorted(right - present))
