"""Small clusters for the tests: built by hand, or drawn from a seed with a random mix of features."""

import random

from htools.kernel.state import add_instance, state_of
from htools.model.cluster import Cluster, Group, Node, by_name
from htools.model.instance import Disk, Instance, disk_needed_mib
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.requests import Allocate
from htools.model.values import replace

GIB = 1024
ROOMY = Policy(ranges=(SpecRange(Spec(128, 1, 1024, 0, 0, 0), Spec(64 * GIB, 32, 1024 * GIB, 8, 8, 12)),))


def node(name, memory_gib=64, disk_gib=1000, cpus=16, group="a", **fields):
    """An empty node."""
    sizes = {"memory": memory_gib * GIB, "disk": disk_gib * GIB}
    total = sizes | {"vcpus": cpus, "spindles": fields.pop("total_spindles", 8)}
    return Node(name, group, total, sizes | {"spindles": fields.pop("free_spindles", 0)}, **fields)


def vm(name, memory_gib=4, disk_gib=10, template="drbd", vcpus=1, on=(), **fields):
    disks = () if template == "diskless" else (Disk(disk_gib * GIB, 1),)
    disk_mib = disk_needed_mib(template, disks)
    return Instance(name, memory_gib * GIB, vcpus, disk_mib, disks, template, nodes=tuple(on), **fields)


def group(name, **fields):
    return Group(name, f"uuid-{name}", **{"policy": ROOMY} | fields)


def numbered(members):
    return by_name(replace(member, order=order) for order, member in enumerate(members))


def cluster(nodes, instances=(), groups=None, tags=()):
    """The instances are taken off the nodes' free figures."""
    groups = groups or [group(name) for name in dict.fromkeys(each.group for each in nodes)]
    state = state_of(Cluster(numbered(groups), numbered(nodes), by_name([]), tuple(tags)))
    for instance in instances:
        state = add_instance(state, instance, instance.nodes)
    return state.cluster


TAG_SCHEMES = {
    "exclusion": ["htools:iextags:service"],
    "location": ["htools:nlocation:rack", "htools:nlocation:power", "htools:desiredlocation:rack"],
    "migration": ["htools:migration:hv", "htools:allowmigration:hv:a::hv:b"],
}
FEATURES = (*TAG_SCHEMES, "stopped", "forthcoming", "outages", "exclusive", "policies")
STORAGES = (("drbd",), ("rbd", "ext"), ("plain",), ("drbd", "drbd", "plain", "rbd", "diskless", "file"))


class Dice:
    """One random cluster, and more instances in its style. With `require`, some have an htools:require tag."""

    def __init__(self, seed, features=None, require=False):
        self.random = random.Random(seed)
        self.features = {each for each in FEATURES if self.random.random() < 0.3} if features is None else features
        self.features = self.features | {"require"} if require else self.features
        self.templates = self.random.choice(STORAGES)

    def sometimes(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def group(self, name):
        if not self.sometimes("policies", 0.5):
            return group(name)
        policy = replace(ROOMY, vcpu_ratio=self.random.choice((1.0, 2.5)), spindle_ratio=self.random.choice((1.5, 32)))
        return group(name, policy=policy, alloc_policy=self.random.choice(("preferred", "last_resort")))

    def node(self, name, group):
        pick = self.random.choice
        return node(
            name,
            memory_gib=pick((48, 64, 96)),
            disk_gib=pick((500, 800, 2000)),
            group=group,
            tags=(f"rack:{pick('123')}", f"power:{pick('12')}", f"hv:{pick('aab')}"),
            drained=self.sometimes("outages", 0.15),
            exclusive_storage=self.sometimes("exclusive", 0.8),
            total_spindles=16,
            free_spindles=16,
        )

    def instance(self, name):
        pick = self.random.choice
        tags = [f"service:{pick('123')}"] * self.sometimes("exclusion", 0.4)
        tags += [f"rack:{pick('123')}"] * self.sometimes("location", 0.3)
        tags += [f"htools:require:power:{pick('12')}"] if self.sometimes("require", 0.3) else []
        size = pick((1, 2, 4, 8, 16)), pick((10, 50, 150))
        return vm(name, *size, pick(self.templates), vcpus=pick((1, 2, 4)), tags=tuple(tags))

    def resident(self, name, primary, peers):
        instance = self.instance(name)
        return replace(
            instance,
            nodes=(primary, self.random.choice(peers))[: instance.node_count],
            status=self.random.choice(("ADMIN_down", "ADMIN_offline")) if self.sometimes("stopped", 0.2) else "running",
            forthcoming=self.sometimes("forthcoming", 0.1),
        )

    def cluster(self, most_groups=2):
        groups = [self.group(name) for name in "abc"[: self.random.randint(1, most_groups)]]
        nodes = [self.node(f"{each.name}{at}", each.name) for each in groups for at in range(self.random.randint(2, 5))]
        fill, instances = self.random.choice((0.1, 0.3, 0.45, 0.6)), []
        for host in nodes:
            peers = [each.name for each in nodes if each.group == host.group and each != host]
            room = fill * host.total_memory_mib
            while (resident := self.resident(f"vm{len(instances)}", host.name, peers)).memory_mib <= room:
                instances.append(resident)
                room -= resident.memory_mib
        tags = [tag for feature, tags in TAG_SCHEMES.items() if feature in self.features for tag in tags]
        return cluster(nodes, instances, groups, tags)


def new(instance, **fields):
    return Allocate(instance, instance.node_count, **fields)


def with_node(hosts, name, **changes):
    return [replace(host, **changes) if host.name == name else host for host in hosts]


def shared(name, memory_gib, on, **fields):
    return vm(name, memory_gib, template="rbd", on=[on], **fields)


def shared_on(name, on, memory_gib=4, **fields):
    return shared(name, memory_gib, on, **fields)


def piled(nodes=None, tags=(), **fields):
    """Three instances on the first node."""
    nodes = nodes or [node(name) for name in "abc"]
    return cluster(nodes, [shared_on(name, nodes[0].name, **fields) for name in "xyz"], tags=tags)


def beside_a_standby(busy_gib):
    """`web` must leave a dead node. The best score is beside a stopped instance, which could then not start."""
    guests = [
        shared_on("standby", "n1", 48, status="ADMIN_down"),
        shared_on("busy", "n2", busy_gib),
        shared_on("web", "n3", 20),
    ]
    guests += [shared_on(f"tiny{at}", "n2", 1) for at in range(3)]
    return cluster([node("n1"), node("n2"), node("n3", offline=True)], guests)
