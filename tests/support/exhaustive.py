"""N+1 by trying every node for every instance: the oracle for the exact check. Only memory and tags count."""

from itertools import product

from hypothesis import strategies as st

from tests.support.clusters import cluster, node, vm

SSD, RACKS = "htools:require:ssd", "htools:tolerate:rack"


def domains_of(place):
    domains = {}
    for name, host in sorted(place.nodes.items()):
        racks = [tag for tag in host.tags if tag.startswith("rack:") and RACKS in place.tags]
        domains.setdefault(racks[0] if racks else name, []).append(name)
    return [tuple(names) for names in domains.values()]


def targets_of(place, instance, dead):
    source = place.nodes[instance.nodes[0]]
    needed = {tag for tag in source.tags if tag.startswith("hv:") or (tag == "ssd" and SSD in instance.tags)}
    hosts = (place.nodes[name] for name in instance.nodes[1:] or sorted(place.nodes))
    return [host.name for host in hosts if host.name not in dead and host.usable and needed <= set(host.tags)]


def survives(place, dead):
    lost = [instance for instance in place.instances.values() if instance.nodes[0] in dead]
    for hosts in product(*(targets_of(place, instance, dead) for instance in lost)):
        taken = dict.fromkeys(hosts, 0)
        for host, instance in zip(hosts, lost, strict=True):
            taken[host] += instance.memory_mib
        if all(mib < place.nodes[host].free_memory_mib for host, mib in taken.items()):
            return True
    return False


def unsurvivable(place):
    return [dead for dead in domains_of(place) if not survives(place, dead)]


@st.composite
def tight_clusters(draw, racks=False):
    """Small nodes with a few large instances each. Sizes are even and nodes odd, so no fit is exact."""
    names = [f"n{at}" for at in range(draw(st.integers(3, 4)) + 2 * racks)]
    kinds = st.sampled_from([("ssd",)] * 4 + [(), ("ssd", "hv:new")])
    places = st.sampled_from([("rack:a",), ("rack:b",), ("rack:c",), ()])
    nodes = [node(name, draw(st.sampled_from((33, 41, 49))), tags=draw(kinds) + draw(places)) for name in names]
    instances = []
    for host in nodes:
        for at in range(draw(st.integers(0, 2 if racks else 3))):
            mirror = draw(st.sampled_from([()] * 12 + [(name,) for name in names if name != host.name]))
            size, tags = draw(st.sampled_from((10, 8, 6, 4))), draw(st.sampled_from([()] * 5 + [(SSD,)]))
            template = "drbd" if mirror else "rbd"
            instances.append(vm(f"{host.name}-{at}", size, template=template, on=(host.name, *mirror), tags=tags))
    return cluster(nodes, instances, tags=["htools:migration:hv", *[RACKS] * racks])
