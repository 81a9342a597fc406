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


class Crowding(NamedTuple):
    """A node shares no wave with its `peers`, and a wave `takes` no more of a pool than there is `room` in it."""

    peers: Mapping[str, set[str]]
    takes: Mapping[str, Mapping[int, int]]
    room: Sequence[int]
    weight: Mapping[str, int]


class Filling(NamedTuple):
    """A wave as it is being filled."""

    nodes: set[str]
    taken: defaultdict[int, int]


def replica_sets(state: State, instances: Iterable[Instance]) -> list[list[Instance]]:
    """For each exclusion tag and each clone, those of `instances` that have it."""
    prefixes, tagged = (*state.columns.layout.scheme.exclusion, "htools:clone:"), defaultdict(list)
    for instance in instances:
        for tag in tags_with(prefixes, instance.tags):
            tagged[tag].append(instance)
    return list(tagged.values())


def crowding_of(
    state: State, options: Options, nodes: Sequence[str], staying: Collection[str], most_nodes: int
) -> Crowding:
    peers: dict[str, set[str]] = {name: set() for name in state.cluster.nodes}
    for primary, *secondary in (each.nodes for each in state.cluster.instances.itervalues()):
        for mirror in secondary:
            peers[primary].add(mirror)
            peers[mirror].add(primary)
    for replicas in replica_sets(state, (state.cluster.instances[name] for name in staying)):
        for one, other in permutations({replica.nodes[0] for replica in replicas}, 2):
            peers[one].add(other)
    pools = [(most_nodes, dict.fromkeys(nodes, 1)), *_pools(state, options, running_on(state, nodes, staying))]
    takes: dict[str, dict[int, int]] = {name: {} for name in nodes}
    for number, (room, demands) in enumerate(pools):
        if sum(demands.values()) > room:
            for name in takes.keys() & demands.keys():
                # What does not fit even alone is for the search to find, and to explain.
                takes[name][number] = min(demands[name], room)
    weight = {name: state.cluster.nodes[name].total_memory_mib for name in nodes}
    return Crowding(peers, takes, [room for room, _ in pools], weight)


def _pools(state: State, options: Options, leaving: Sequence[Instance]) -> Iterator[tuple[int, Mapping[str, int]]]:
    """For instances with the same places to go: the room there, and how much of it each node's absence takes."""
    columns, nodes = state.columns, state.cluster.nodes
    # Ganeti refuses an exact fit.
    free = {
        name: max(0, int(mib) - 1)
        for name, mib in zip(columns.layout.names, columns.free[columns.rows.memory].tolist(), strict=True)
    }
    hosts = {group: usable_nodes(columns, group) for group in columns.layout.members}

    def places(instance: Instance) -> tuple[str, ...]:
        lasting = [each for each in restrictions_on(options, state, instance) if not each.quota]
        return tuple(open_nodes(lasting, "primary", instance.nodes[1:] or hosts[nodes[instance.nodes[0]].group]))

    by_places = groupby(places, leaving)
    by_places.update(
        {hosts[group]: each for group, each in groupby(lambda each: nodes[each.nodes[0]].group, leaving).items()}
    )
    for targets, instances in by_places.items():
        sizes = Counter(each.memory_mib for each in instances if each.memory_mib and len(targets) > 1)
        for slot in (1, *(size for size, _ in sizes.most_common(MAX_SIZES))):
            demands = Counter({name: free[name] // slot for name in targets})
            room = demands.total()
            for each in instances:
                demands[each.nodes[0]] += each.memory_mib // slot
            if room:
                yield room, demands


def waves_for(crowding: Crowding, nodes: Sequence[str]) -> list[list[str]]:
    """As few as can be found, and then as even as can be. Each keeps the order of `nodes`."""
    waves, dice = _by_saturation(crowding, nodes), Random(0)
    # First fit, wave after wave in any order, never needs more waves, and often fewer.
    for _ in range(min(MAX_SHUFFLES, SHUFFLED_NODES // len(nodes)) if len(waves) > 2 else 0):
        dice.shuffle(waves)
        waves = _first_fit(crowding, (name for wave in waves for name in sorted(wave.nodes)))
    _even_out(crowding, waves)
    return [[name for name in nodes if name in wave.nodes] for wave in waves]


def _fits(crowding: Crowding, name: str, wave: Filling) -> bool:
    return crowding.peers[name].isdisjoint(wave.nodes) and all(
        wave.taken[pool] + amount <= crowding.room[pool] for pool, amount in crowding.takes[name].items()
    )


def _toggle(crowding: Crowding, name: str, wave: Filling) -> None:
    wave.nodes.symmetric_difference_update([name])
    for pool, amount in crowding.takes[name].items():
        wave.taken[pool] += amount if name in wave.nodes else -amount


def _join_first(crowding: Crowding, name: str, waves: list[Filling]) -> int:
    at = next((at for at, wave in enumerate(waves) if _fits(crowding, name, wave)), len(waves))
    waves += [Filling(set(), defaultdict(int))] * (at == len(waves))
    _toggle(crowding, name, waves[at])
    return at


def _first_fit(crowding: Crowding, nodes: Iterable[str]) -> list[Filling]:
    waves: list[Filling] = []
    for name in nodes:
        _join_first(crowding, name, waves)
    return waves


def _by_saturation(crowding: Crowding, nodes: Sequence[str]) -> list[Filling]:
    """Brélaz's order: next is the node that the most waves would turn away."""
    waves: list[Filling] = []
    hardest_first = sorted(nodes, key=lambda name: (-len(crowding.peers[name]), -crowding.weight[name]))
    barred: dict[str, set[int]] = {name: set() for name in hardest_first}
    while barred:
        del barred[name := max(barred, key=lambda each: len(barred[each]))]
        at = _join_first(crowding, name, waves)
        for other, bars in barred.items():
            if at not in bars and not _fits(crowding, other, waves[at]):
                bars.add(at)
    return waves


def _even_out(crowding: Crowding, waves: Sequence[Filling]) -> None:
    """Room that suffices only in sum may be in the wrong places, so no wave should be fuller than it must."""
    weights = [sum(crowding.weight[name] for name in wave.nodes) for wave in waves]
    for source in sorted(range(len(waves)), key=lambda at: -weights[at]):
        for name in sorted(waves[source].nodes):
            lighter = (at for at in range(len(waves)) if weights[at] + crowding.weight[name] < weights[source])
            open_to_it = [at for at in lighter if _fits(crowding, name, waves[at])]
            if open_to_it:
                target = min(open_to_it, key=weights.__getitem__)
                for at, sign in ((source, -1), (target, 1)):
                    _toggle(crowding, name, waves[at])
                    weights[at] += sign * crowding.weight[name]
