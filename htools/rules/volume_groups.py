"""Volume groups besides the default: a resource for each that tags state, and caution about the others."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from returns.curry import partial
from returns.result import Result, Success
from toolz import unique

from htools.allocator.admission import allocations_in
from htools.model.cluster import Cluster, Node, in_order, instances_in
from htools.model.instance import LOCAL_STORAGE, Instance
from htools.model.names import listing
from htools.model.outcomes import Denied
from htools.model.refusals import Unit
from htools.model.requests import Request
from htools.model.resources import DISK, STORAGE, Resource, Supply, taken_now, total_of
from htools.model.restriction import ROLES, Restriction
from htools.model.rule import Rule
from htools.model.tags import TagIndex, cached_per_index
from htools.model.volumes import needs_by_group, tagged_groups, tagged_volumes, volume_tag, with_tagged_volumes


def volume_resources(nodes: Sequence[Node]) -> tuple[Resource, ...]:
    """Make a row of the resource table for each volume group that `nodes` have."""
    return tuple(map(_resource, sorted({name for node in nodes for name in tagged_volumes(node.tags)})))


def _resource(name: str) -> Resource:
    def unkept(node: Node, *_: object) -> Supply:
        """The share that --min-disk keeps of the default group is kept of this one too."""
        size = total_of(resource, node)
        return Supply(size - size * node.kept_disk_mib // max(1, node.total_disk_mib), size)

    resource = Resource(
        f"vg:{name}",
        takes=lambda instance, _: dict(instance.other_volumes).get(name, 0),
        mirrored=True,
        planned_supply=unkept,
        weight=STORAGE.weight,
        stated=lambda node: tagged_volumes(node.tags, True).get(name, 0),
        unit=Unit(f"free in volume group {name}", f"volume group {name}", "FailDisk", in_mib=True),
    )
    return resource


def warn_of_volumes(cluster: Cluster, request: Request) -> Result[tuple[str, ...], Denied]:
    """Say which of the new instances' volume groups cannot be checked, and which tags they lack."""
    new = [allocation.instance for allocation in allocations_in(request) if allocation.instance.other_volumes]
    known = tagged_groups(cluster) if new else set()
    return Success(tuple(unique(warning for instance in new for warning in _warnings(known, instance))))


def _warnings(known: set[str], instance: Instance) -> Iterator[str]:
    volumes = dict(instance.other_volumes)
    if unchecked := sorted(volumes.keys() - known):
        assumed = "".join(f", taken to be {name}" for name in needs_by_group(instance).keys() - volumes.keys())
        yield (
            f"the space in volume group {listing(unchecked)} could not be checked: the master reports only the "
            f"default group{assumed}; `htools doctor` prints the tags that state the others"
        )
    tags = (volume_tag(name, mib) for name, mib in volumes.items() if name in known - {*tagged_volumes(instance.tags)})
    if missing := " ".join(tags):
        yield f"give {instance.name} the tag {missing}, or later requests will take that space to be free"


def hidden_disks(cluster: Cluster) -> dict[str, list[Instance]]:
    """Map each node that has more disks than its storage holds to its instances. Some lie in an untagged group."""
    used_mib = Counter[str]()
    for instance in instances_in(cluster):
        if instance.template in LOCAL_STORAGE and not instance.forthcoming:
            for name in instance.nodes:
                used_mib[name] += instance.default_disk_mib
    found: dict[str, list[Instance]] = {
        node.name: [] for node in in_order(cluster.nodes) if 0 < node.total_disk_mib < used_mib[node.name]
    }
    for instance in instances_in(cluster) if found else ():
        for name in found.keys() & instance.nodes:
            found[name].append(instance)
    return found


def hidden_disk_warnings(cluster: Cluster) -> list[str]:
    nodes = [
        f"{name} ({sum(taken_now(DISK, instance) for instance in hosted) / 1024:.0f} GiB of disks in "
        f"{cluster.nodes[name].total_disk_mib / 1024:.0f} GiB)"
        for name, hosted in hidden_disks(cluster).items()
    ]
    advice = "so no move is counted on to free space there; `htools doctor` prints the tags that state it"
    return [f"some disks of {listing(nodes)} must lie in another volume group, {advice}"] if nodes else []


def no_room_from_hidden_disks(cluster: Cluster) -> Rule:
    """Make the rule that what leaves a node with hidden disks frees nothing there. `cluster` is as it was read."""
    hidden = cache(lambda: hidden_disks(with_tagged_volumes(cluster)))
    return Rule("rule", partial(_restrictions, cluster, hidden), at_stake=lambda *_: ())


Hidden = Callable[[], Mapping[str, Sequence[Instance]]]


def _restrictions(as_read: Cluster, hidden: Hidden, tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    if instance.template in LOCAL_STORAGE and tag_index.cluster is not as_read and hidden():
        need_mib = instance.default_disk_mib
        full = {name for name, free_mib in _surely_free_mib(tag_index, hidden).items() if free_mib <= need_mib}
        if need_mib and (closed := frozenset(full.difference(instance.nodes))):
            yield Restriction(closed, "the disks that left may have been in another volume group", ROLES)


@cached_per_index
def _surely_free_mib(tag_index: TagIndex, hidden: Hidden) -> dict[str, float]:
    """For each such node that a disk has left, what is free without that disk's space."""
    cluster = tag_index.cluster

    def has_left(node: str, name: str) -> bool:
        return name not in cluster.instances or node not in cluster.instances[name].nodes

    freed_mib = {
        name: sum(taken_now(DISK, old) for old in hosted if has_left(name, old.name))
        for name, hosted in hidden().items()
        if name in cluster.nodes
    }
    return {name: cluster.nodes[name].free_disk_mib - mib for name, mib in freed_mib.items() if mib}
