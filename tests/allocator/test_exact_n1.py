"""A failure is fatal only if no order of failovers survives it, and an evacuation finds that order."""

from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator.answer import allocator_for, answer
from htools.allocator.search import GroupSearch, open_candidates, ranked_candidates, search_for, try_limits
from htools.kernel.bounds import score as bounds
from htools.kernel.n1 import restarts
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.state import state_of
from htools.model.cluster import gone_offline
from htools.model.options import Options
from htools.model.requests import Evacuate
from htools.model.values import replace
from tests.support.clusters import Dice, cluster, new, node, shared, vm
from tests.support.exhaustive import domains_of, tight_clusters, unsurvivable
from tests.support.findings import found
from tests.support.messages import allocate, ask

TIGHT = st.booleans().flatmap(tight_clusters)


def lost_with(place, exact=True):
    columns = state_of(place).columns
    return sorted({loss.node for loss in losses(columns, scope_of(columns), "a", exact=exact)})


def after_evacuating(place, dead):
    down = replace(place, nodes=place.nodes.update({name: gone_offline(place.nodes[name]) for name in dead}))
    names = tuple(sorted(name for name, instance in place.instances.items() if instance.nodes[0] in dead))
    return answer(allocator_for(down, Options()), Evacuate(names, "primary-only")).outcome


def with_a_spare_mib(host):
    """Ganeti refuses an exact fit."""
    mib = {"memory": host.total_memory_mib + 1}
    return replace(host, total=host.total | mib, free=host.free | mib)


# Neither Ganeti's order nor largest first splits these instances between 10 and 8 GiB.
CLEVER = cluster(
    [node("n0"), with_a_spare_mib(node("n1", 10)), with_a_spare_mib(node("n2", 8))],
    [shared(f"vm{at}", size, "n0") for at, size in enumerate((5, 4, 4, 3, 2))],
)


@settings(max_examples=120)
@given(TIGHT)
def test_the_check_agrees_with_trying_every_choice(place):
    assert lost_with(place) == sorted(dead[0] for dead in unsurvivable(place))


@settings(max_examples=40)
@given(TIGHT)
def test_an_evacuation_survives_what_the_check_calls_survivable(place):
    for dead in set(domains_of(place)).difference(unsurvivable(place)):
        if any(instance.nodes[0] in dead for instance in place.instances.values()):
            assert not after_evacuating(place, dead).stuck


def test_check_raises_no_alarm_where_only_the_greedy_order_fails():
    assert lost_with(CLEVER, exact=False) == ["n0"]
    assert found(CLEVER) == []
    hosts = {move.instance.name: move.nodes[0] for move in after_evacuating(CLEVER, ["n0"]).moved}
    assert len(hosts) == 5
    assert not htools.survival(CLEVER, "n0").lost


def test_hail_places_what_only_the_greedy_order_would_refuse():
    without = replace(CLEVER, instances=CLEVER.instances.remove("vm4"))
    reply = ask(without, allocate(vm("new", 2, template="rbd")), "--restrict-allocation-to=n0")
    assert reply["result"] == ["n0"]
    assert not ask(without, allocate(vm("new", 3, template="rbd")), "--restrict-allocation-to=n0")["success"]


def test_the_local_search_takes_over_from_trying_every_choice(monkeypatch):
    monkeypatch.setattr(restarts, "FEW_INSTANCES", 0)
    assert found(CLEVER) == []


def test_check_says_when_the_search_gave_up(monkeypatch):
    monkeypatch.setattr(restarts, "FEW_INSTANCES", 0)
    monkeypatch.setattr(restarts, "SEARCH_STEPS", 0)
    ((kind, text),) = found(CLEVER)
    assert kind == "n+1"
    assert text.endswith("would have nowhere to go (the search for another order of failovers gave up)")


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_bounding_the_pairs_of_a_large_group_keeps_their_order(seed):
    dice = Dice(seed, {"location", "exclusion", "stopped"} if seed % 2 else set())
    dice.templates = ("drbd",)
    nodes = [dice.node(f"n{at}", "a") if seed % 3 else node(f"n{at}") for at in range(20)]
    names = [host.name for host in nodes]
    guests = [dice.resident(f"vm{at}", names[at % 20], names[: at % 20] or names[1:]) for at in range(seed % 120)]
    place = cluster(nodes, guests, tags=["htools:nlocation:rack", "htools:iextags:service"])
    search = search_for(state_of(place), new(dice.instance("new")), Options())
    within = GroupSearch(search, place.groups["a"])
    trial = try_limits(within, open_candidates(within))
    plain = [scored.nodes for scored in ranked_candidates(within, search.baseline, trial)]
    cells = bounds.ranked_pairs(search.state.columns, search.baseline, search.instance, trial) if plain else ()
    assert [(names[row], names[column]) for (row, column), _ in cells] == plain
