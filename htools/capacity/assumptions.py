"""What a capacity question asked and took for granted, in sentences, so that its answer can be read on its own."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from toolz import groupby, unique

from htools.allocator.report.phrases import counted, size
from htools.capacity.demand import Mix
from htools.capacity.sizes import figures_of
from htools.model.cluster import Cluster, Group
from htools.model.names import listing
from htools.model.options import Options
from htools.model.tags import policy_in, tolerated_key
from htools.rules.resources import host_memory_mib


def demand_sentences(mix: Mix, growth: tuple[float, date] | None) -> Iterator[str]:
    for wanted, share in mix.items():
        figures = figures_of(wanted)
        subject = "Each instance" if wanted.name == figures else f"Each {wanted.name}"
        bounds = [f", tagged {listing(wanted.tags, 20)}"] if wanted.tags else []
        bounds += [f", in group {wanted.group}"] if wanted.group else []
        bounds += [f": {float(100 * share):.3g}% of the mix"] if len(mix) > 1 else []
        yield f"{subject} has {figures}{''.join(bounds)}."
    if growth:
        yield f"The growth is {growth[0]:.12g} instances a week, from {growth[1]}."


def cluster_sentences(cluster: Cluster, groups: Sequence[Group], options: Options) -> Iterator[str]:
    names = {group.name for group in groups}
    nodes = [node for node in cluster.nodes.values() if node.group in names and node.usable]
    held = sum(cluster.nodes[instance.nodes[0]].group in names for instance in cluster.instances.itervalues())
    where = "The cluster has" if len(groups) == len(cluster.groups) else f"Only {listing(sorted(names))} counts, with"
    yield f"{where} {counted(len(nodes), 'usable node')} and {counted(held, 'instance')}, which stay where they are."
    if options.check_n1:
        units = _by_group((tolerated_key(cluster, group) or "node", group) for group in groups)
        yield f"Room is kept for the failure of any one {units}."
    else:
        yield "No room is kept for the failure of a node."
    ratios = ((f"{ratio:.12g}" if (ratio := group.policy.vcpu_ratio) >= 0 else "unlimited", group) for group in groups)
    yield f"The ratio of vCPUs to CPUs is {_by_group(ratios)}."
    memory = [(f"{policy_in(cluster, group).memory_ratio:g}", group) for group in groups]
    if any(ratio != "1" for ratio, _ in memory):
        yield f"The memory ratio is {_by_group(memory)}, but no more starts on a live node than it reports as free."
    if kept := sorted(set(map(host_memory_mib, nodes))):
        yield f"Each node keeps {' to '.join(unique(map(size, (kept[0], kept[-1]))))} of memory for itself."
    yield from (f"{assumed[0].upper()}{assumed[1:]}." for assumed in cluster.assumed if assumed)


def _by_group(values: Iterable[tuple[str, Group]]) -> str:
    """Give the one value of all groups, or else each with its groups."""
    alike = groupby(lambda pair: pair[0], values)
    named = (f"{value} in {listing(group.name for _, group in pairs)}" for value, pairs in alike.items())
    return "; ".join(named if len(alike) > 1 else alike)
