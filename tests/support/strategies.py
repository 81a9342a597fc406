"""Hypothesis strategies for clusters, instances and requests.

Every value is drawn, and the first choice is always the plainest, so a failure shrinks to a few untagged nodes.
Within one example, all clusters and instances have the same features and storage.
"""

from hypothesis import strategies as st

import htools
from htools.model.cluster import in_order
from htools.model.instance import MOVABLE
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.values import replace
from tests.support.clusters import FEATURES, ROOMY, STORAGES, TAG_SCHEMES, cluster, group, node, vm


def one_of(*values):
    return st.sampled_from(values)


def tag(*choices, absent=0):
    """A tuple of one of these tags, or of none `absent` times as often as each of them."""
    return one_of(*[()] * absent, *((choice,) for choice in choices))


def one_in(count):
    return one_of(*[False] * (count - 1), True)


STORAGE = st.shared(one_of(*STORAGES), key="storage")
EVERY_FEATURE = (*FEATURES, "require")
IN_USE = st.shared(st.tuples(*[one_in(3)] * len(EVERY_FEATURE)), key="features")
EVAC_MODES = one_of("primary-only", "secondary-only", "all")

HARDWARE = one_of(*((memory_gib, disk_gib) for memory_gib in (64, 48, 96) for disk_gib in (2000, 800, 500)))
PLACES = one_of(*((f"rack:{rack}", f"power:{power}", f"hv:{hv}") for rack in "123" for power in "12" for hv in "aab"))
SHAPES = one_of(
    *((memory, disk, vcpus) for memory in (1, 2, 4, 8, 16) for disk in (10, 50, 150) for vcpus in (1, 2, 4))
)
INSTANCE_TAGS = {
    "exclusion": tag("service:1", "service:2", "service:3", absent=4),
    "location": tag("rack:1", "rack:2", "rack:3", absent=6),
    "require": tag("htools:require:power:1", "htools:require:power:2", absent=4),
}
RULE_TAGS = st.tuples(
    *(tag(rule, absent=3) for rule in ("htools:require:disk:ssd", "htools:clone:db", "htools:clone:web"))
)
NODE_RULE_TAGS = st.tuples(
    tag("disk:ssd", "disk:ssd", absent=1),
    tag("power:spare", absent=4),
    tag("htools:hostmem:0", "htools:hostmem:7000", "htools:hostmem:19000", absent=12),
)
LACKING = one_of(*[None] * 7, "rack:", "power:", "hv:")
CLONE_LIMITS = one_of(*(f"{key}:{most}" for most in "321" for key in ("node", "rack", "power")))
SET_TAGS = st.tuples(
    tag("htools:pset:rack", "htools:pset:rack", "htools:pset:rack", absent=1),
    tag("htools:pset:power", absent=2),
    tag("htools:pset-explicit", absent=4),
    tag("htools:pset-nospan", absent=3),
)
STATUSES = one_of(*["running"] * 8, "ADMIN_down", "ADMIN_offline")
RARELY, SOMETIMES, EVEN = one_in(10), one_in(6), st.booleans()
MORE = one_of(False, *[True] * 10)


def _features(draw, allowed):
    return {feature for feature, used in zip(EVERY_FEATURE, draw(IN_USE), strict=True) if used and feature in allowed}


def _group(draw, name, features, sets):
    tags = ("htools:pset:hv",) if sets and draw(SOMETIMES) else ()
    if "policies" not in features or not draw(EVEN):
        return group(name, tags=tags)
    policy = replace(ROOMY, vcpu_ratio=draw(one_of(2.5, 1.0)), spindle_ratio=draw(one_of(32, 1.5)))
    return group(name, tags=tags, policy=policy, alloc_policy=draw(one_of("preferred", "last_resort")))


def _node(draw, name, home, features, rules):
    tags = draw(PLACES)
    if rules:
        lacking = draw(LACKING) or ()
        tags = sum(draw(NODE_RULE_TAGS), tuple(place for place in tags if not place.startswith(lacking)))
    return node(
        name,
        *draw(HARDWARE),
        group=home,
        tags=tags,
        drained="outages" in features and draw(SOMETIMES),
        exclusive_storage="exclusive" in features and not draw(SOMETIMES),
        total_spindles=16,
        free_spindles=16,
    )


def _instance(draw, name, features, templates, rules):
    memory_gib, disk_gib, vcpus = draw(SHAPES)
    tags = sum((draw(tags) for feature, tags in INSTANCE_TAGS.items() if feature in features), ())
    tags = sum(draw(RULE_TAGS), tags) if rules else tags
    return vm(name, memory_gib, disk_gib, draw(templates), vcpus, tags=tags)


@st.composite
def instances(draw, name="new", features=FEATURES, rules=False):
    """A new instance. With `rules` it may be a replica, or require an SSD."""
    return _instance(draw, name, _features(draw, features), one_of(*draw(STORAGE)), rules)


@st.composite
def clusters(draw, max_groups=2, features=FEATURES, rules=False, sets=False, storage=None):
    """Groups of 2 to 5 nodes, with some of `features`. Instances ignore the `rules`, so many start out broken."""
    features, templates = _features(draw, features), one_of(*storage or draw(STORAGE))
    groups, nodes, residents = [], [], []
    fill = draw(one_of(0.6, 0.45, 0.3))
    for name in "abc"[: draw(st.integers(1, max_groups))]:
        groups.append(_group(draw, name, features, sets))
        names = [f"{name}{at}" for at in range(draw(one_of(2, 3, 4, 4, 5, 5)))]
        for primary in names:
            nodes.append(host := _node(draw, primary, name, features, rules))
            peers, room_mib = one_of(*(peer for peer in names if peer != primary)), fill * host.total_memory_mib
            # One more, until the draw says stop or the node is full enough. A shrunk draw says stop.
            while draw(MORE):
                instance = _instance(draw, f"vm{len(residents)}", features, templates, rules)
                if (room_mib := room_mib - instance.memory_mib) < 0:
                    break
                hosts = (primary, draw(peers)) if instance.node_count == 2 else (primary,)
                status = draw(STATUSES) if "stopped" in features else "running"
                forthcoming = "forthcoming" in features and draw(RARELY)
                residents.append(replace(instance, nodes=hosts, status=status, forthcoming=forthcoming))
    tags = [tag for feature, scheme in TAG_SCHEMES.items() if feature in features for tag in scheme]
    tags += [f"htools:clonemax:{clone}:{draw(CLONE_LIMITS)}" for clone in ("db", "web") if rules]
    return cluster(nodes, residents, groups, sum(draw(SET_TAGS), tuple(tags)) if sets else tags)


def with_rules(**kind):
    """A cluster with rules, and now and then with placement sets."""
    return one_in(3).flatmap(lambda sets: clusters(rules=True, sets=sets, **kind))


@st.composite
def allocations(draw, most, least=1, **kind):
    """Requests for new instances called new0, new1, ... `kind` is for `instances`."""
    drawn = draw(st.lists(instances(**kind), min_size=least, max_size=most))
    return tuple(Allocate(replace(new, name=f"new{at}"), new.node_count) for at, new in enumerate(drawn))


@st.composite
def requests(draw, site, kind, **new):
    """A request of that class on `site`, or else an allocation, if no instance lends itself to it."""
    residents = in_order(site.instances)
    suited = [
        vm for vm in residents if (vm.template == "plain" if kind is AllocateSecondary else vm.template in MOVABLE)
    ]
    if kind is MultiAllocate:
        return MultiAllocate(draw(allocations(5, **new)))
    if kind is Allocate or not suited:
        return draw(allocations(1, **new))[0]
    chosen = draw(st.sampled_from(suited))
    if kind is AllocateSecondary:
        return AllocateSecondary(chosen.name)
    if kind is Relocate:
        return Relocate(chosen.name, 1, chosen.nodes[-1:])
    neighbours = tuple(vm.name for vm in suited if vm.nodes[0] == chosen.nodes[0])
    return Evacuate(neighbours, draw(EVAC_MODES)) if kind is Evacuate else ChangeGroup(neighbours, ())


@st.composite
def sizes(draw, name="one", **kind):
    """A large `Size`, so that a cluster is soon full."""
    sample = draw(instances(**kind))
    disk = [] if sample.template == "diskless" else [draw(one_of("300g", "100g", "20g"))]
    memory, vcpus = draw(one_of("24g", "16g", "8g", "6g")), draw(one_of(1, 4, 8))
    return htools.size(memory=memory, vcpus=vcpus, disk=disk, template=sample.template, tags=sample.tags, name=name)


@st.composite
def demands(draw, **kind):
    """One or two sizes, with their weights."""
    names = ("one", "other")[: 1 + draw(one_in(3))]
    return {draw(sizes(name, **kind)): draw(st.integers(1, 3)) for name in names}
