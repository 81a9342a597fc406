"""Which nodes could be down together, by arithmetic alone: a colouring of the DRBD pairs, within the room there is."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from random import Random
from typing import NamedTuple

from toolz import groupby

from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.restriction import open_nodes
from htools.model.tags import tags_with
from htools.plans.evacuation import running_on

# Besides the memory itself, the slots for so many of the commonest sizes are counted.
MAX_SIZES = 6
# Each shuffle of the waves is a chance to lose one. Larger clusters get fewer shuffles.
SHUFFLED_NODES, MAX_SHUFFLES = 4000, 100


class WaveLimits(NamedTuple):
    """A node shares no wave with its `peers`, and a wave `takes` no more of a pool than there is `room` in it."""

    peers: Mapping[str, set[str]]
    takes: Mapping[str, Mapping[int, int]]
    room: Sequence[int]
    weight: Mapping[str, int]
    # Each node's failure domain, where nodes fail together.
    domain: Mapping[str, int] = {}


class OpenWave(NamedTuple):
    """A wave as it is being filled."""

    nodes: set[str]
    taken: defaultdict[int, int]


def replica_sets(state: State, instances: Iterable[Instance]) -> list[list[Instance]]:
    """Group the instances by each exclusion tag and each clone."""
    prefixes, tagged = (*state.columns.layout.scheme.exclusion, "htools:clone:"), defaultdict(list)
    for instance in instances:
        for tag in tags_with(prefixes, instance.tags):
            tagged[tag].append(instance)
    return list(tagged.values())


def wave_limits(
    state: State, options: Options, nodes: Sequence[str], staying: Collection[str], max_nodes: int
) -> WaveLimits:
    peers: dict[str, set[str]] = {name: set() for name in state.cluster.nodes}
    for primary, *secondary in (instance.nodes for instance in state.cluster.instances.itervalues()):
        for mirror in secondary:
            peers[primary].add(mirror)
            peers[mirror].add(primary)
    for replicas in replica_sets(state, (state.cluster.instances[name] for name in staying)):
        for one, other in permutations({replica.nodes[0] for replica in replicas}, 2):
            peers[one].add(other)
    pools = [(max_nodes, dict.fromkeys(nodes, 1)), *_pools(state, options, running_on(state, nodes, staying))]
    takes: dict[str, dict[int, int]] = {name: {} for name in nodes}
    for number, (room, demands) in enumerate(pools):
        if sum(demands.values()) > room:
            for name in takes.keys() & demands.keys():
                # What does not fit even alone is for the search to find, and to explain.
                takes[name][number] = min(demands[name], room)
    weight = {name: state.cluster.nodes[name].total_memory_mib for name in nodes}
    layout = state.columns.layout
    domain = {name: layout.domain.item(layout.position[name]) for name in nodes if layout.shared_domains}
    return WaveLimits(peers, takes, [room for room, _ in pools], weight, domain)


def _pools(state: State, options: Options, leaving: Sequence[Instance]) -> Iterator[tuple[int, Mapping[str, int]]]:
    """Yield, for instances with the same targets, the room there and how much of it each node's absence takes."""
    columns, nodes = state.columns, state.cluster.nodes
    # Ganeti refuses an exact fit.
    free = {
        name: max(0, int(mib) - 1)
        for name, mib in zip(columns.layout.names, columns.free[columns.rows.memory].tolist(), strict=True)
    }
    hosts = {group: usable_nodes(columns, group) for group in columns.layout.members}

    def places(instance: Instance) -> tuple[str, ...]:
        lasting = [rule for rule in restrictions_on(options, state, instance) if not rule.quota]
        return tuple(open_nodes(lasting, "primary", instance.nodes[1:] or hosts[nodes[instance.nodes[0]].group]))

    by_places = groupby(places, leaving)
    by_places.update(
        {
            hosts[group]: residents
            for group, residents in groupby(lambda instance: nodes[instance.nodes[0]].group, leaving).items()
        }
    )
    for targets, instances in by_places.items():
        sizes = Counter(instance.memory_mib for instance in instances if instance.memory_mib and len(targets) > 1)
        for slot in (1, *(size for size, _ in sizes.most_common(MAX_SIZES))):
            demands = Counter({name: free[name] // slot for name in targets})
            room = demands.total()
            for instance in instances:
                demands[instance.nodes[0]] += instance.memory_mib // slot
            if room:
                yield room, demands


def waves_for(limits: WaveLimits, nodes: Sequence[str]) -> list[list[str]]:
    """Split the nodes into as few waves as can be found, and then even them out. Each keeps the order of `nodes`."""
    waves, random = _by_saturation(limits, nodes), Random(0)
    # First fit, wave after wave in any order, never needs more waves, and often fewer.
    for _ in range(min(MAX_SHUFFLES, SHUFFLED_NODES // len(nodes)) if len(waves) > 2 else 0):
        random.shuffle(waves)
        waves = _first_fit(limits, (name for wave in waves for name in sorted(wave.nodes)))
    _even_out(limits, waves)
    # The cluster keeps room for the loss of a whole domain, so waves of domains are the likeliest to work.
    if limits.domain and len(by_domain := _first_fit(limits, sorted(nodes, key=limits.domain.__getitem__))) <= len(
        waves
    ):
        waves = by_domain
    return [[name for name in nodes if name in wave.nodes] for wave in waves]


def _fits(limits: WaveLimits, name: str, wave: OpenWave) -> bool:
    return limits.peers[name].isdisjoint(wave.nodes) and all(
        wave.taken[pool] + amount <= limits.room[pool] for pool, amount in limits.takes[name].items()
    )


def _toggle(limits: WaveLimits, name: str, wave: OpenWave) -> None:
    wave.nodes.symmetric_difference_update([name])
    for pool, amount in limits.takes[name].items():
        wave.taken[pool] += amount if name in wave.nodes else -amount


def _join_first(limits: WaveLimits, name: str, waves: list[OpenWave]) -> int:
    at = next((at for at, wave in enumerate(waves) if _fits(limits, name, wave)), len(waves))
    waves += [OpenWave(set(), defaultdict(int))] * (at == len(waves))
    _toggle(limits, name, waves[at])
    return at


def _first_fit(limits: WaveLimits, nodes: Iterable[str]) -> list[OpenWave]:
    waves: list[OpenWave] = []
    for name in nodes:
        _join_first(limits, name, waves)
    return waves


def _by_saturation(limits: WaveLimits, nodes: Sequence[str]) -> list[OpenWave]:
    """Colour in Brélaz's order: next is the node that the most waves would turn away."""
    waves: list[OpenWave] = []
    hardest_first = sorted(nodes, key=lambda name: (-len(limits.peers[name]), -limits.weight[name]))
    barred: dict[str, set[int]] = {name: set() for name in hardest_first}
    while barred:
        del barred[name := max(barred, key=lambda node: len(barred[node]))]
        at = _join_first(limits, name, waves)
        for other, bars in barred.items():
            if at not in bars and not _fits(limits, other, waves[at]):
                bars.add(at)
    return waves


def _even_out(limits: WaveLimits, waves: Sequence[OpenWave]) -> None:
    """Move nodes to lighter waves, since room that suffices only in sum may be in the wrong places."""
    weights = [sum(limits.weight[name] for name in wave.nodes) for wave in waves]
    for source in sorted(range(len(waves)), key=lambda at: -weights[at]):
        for name in sorted(waves[source].nodes):
            lighter = (at for at in range(len(waves)) if weights[at] + limits.weight[name] < weights[source])
            open_to_it = [at for at in lighter if _fits(limits, name, waves[at])]
            if open_to_it:
                target = min(open_to_it, key=weights.__getitem__)
                for at, sign in ((source, -1), (target, 1)):
                    _toggle(limits, name, waves[at])
                    weights[at] += sign * limits.weight[name]
