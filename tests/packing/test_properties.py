"""What the exact search places is feasible, and what it calls impossible is."""

from itertools import compress, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator.answer import allocator_for, answer
from htools.allocator.batch import try_batch
from htools.capacity.demand import mix_of, request_for
from htools.capacity.fill import fill, pack_fill
from htools.model.cluster import by_name
from htools.model.options import Options, narrowed
from htools.model.outcomes import Batch
from htools.model.requests import Allocate, MultiAllocate
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace
from htools.packing import model
from htools.packing.batches import pack_batch
from tests.support.capacity import count_at_random
from tests.support.clusters import GIB, cluster, node, vm
from tests.support.strategies import EVERY_FEATURE, clusters, demands, instances, one_in, one_of, tag

# These only steer the allocator away from its best scores.
DICE = st.randoms(use_true_random=True)


@st.composite
def allocators(draw):
    drawn = draw(clusters(features=EVERY_FEATURE))
    nodes = [drawn.nodes[name] for name in sorted(drawn.nodes)]
    nodes = [replace(node, tags=(*node.tags, f"htools:has:gpu:{draw(one_of(0, 2, 4))}")) for node in nodes]
    drawn = replace(drawn, nodes=by_name(nodes), tags=(*drawn.tags, "htools:clonemax:db:rack:2"))
    return allocator_for(drawn, Options(check_n1=draw(st.booleans()), ignore_soft_errors=draw(one_in(3))))


@st.composite
def large_instances(draw):
    instance = draw(instances(features=EVERY_FEATURE))
    tags = instance.tags + draw(tag("htools:uses:gpu:1", "htools:clone:db", absent=2))
    return replace(instance, memory_mib=draw(one_of(24, 14, 8, 6)) * GIB, tags=tags)


BATCH = allocators(), st.lists(large_instances(), min_size=3, max_size=3), DICE


def placed_at_random(allocator, kinds, dice):
    """A batch that is known to fit: the instances that the allocator takes while it avoids nodes by chance."""
    state, names, requests = allocator.state, sorted(allocator.state.cluster.nodes), []
    for number in range(30):
        request = Allocate(instance := replace(dice.choice(kinds), name=f"new{number}"), instance.node_count)
        avoided = (frozenset(dice.sample(names, len(names) // 2)) for _ in ROLES)
        by_chance = (Restriction(nodes, "", (role,), closed=False) for role, nodes in zip(ROLES, avoided, strict=True))
        answered = answer(replace(allocator, state=state, options=narrowed(allocator.options, *by_chance)), request)
        state, requests = answered.after, requests + [request] * answered.success
    return requests


def assert_accepted_in_turn(allocator, placements):
    state = allocator.state
    for request, nodes in placements:
        only = (Restriction(state.node_names - {node}, "", (role,)) for role, node in zip(ROLES, nodes, strict=False))
        answered = answer(replace(allocator, state=state, options=narrowed(allocator.options, *only)), request)
        assert answered.success
        state = answered.after


@settings(max_examples=20)
@given(*BATCH)
def test_a_batch_that_fits_is_never_called_impossible(allocator, kinds, dice):
    requests = placed_at_random(allocator, kinds, dice)
    # From a greedy try that placed nothing, so that the model has all the work.
    _, batch = pack_batch(allocator.state, requests, allocator.options, (allocator.state, Batch((), (None,))))
    assert batch.verdict != "impossible" or not requests


@settings(max_examples=8)
@given(*BATCH)
def test_a_partial_batch_has_at_least_what_greedy_places_and_accounts_for_the_rest(allocator, kinds, dice):
    requests = placed_at_random(allocator, kinds, dice)
    requests += [
        replace(each, instance=replace(each.instance, name=f"more{at}")) for at, each in enumerate(requests[:3])
    ]
    allocator = replace(allocator, options=replace(allocator.options, partial=True))
    batch = answer(allocator, MultiAllocate(tuple(requests))).outcome
    assert len(batch.placed) >= len(try_batch(allocator.state, requests, allocator.options)[1].placed)
    names = sorted(each.instance.name for each in requests)
    assert sorted(each.instance.name for each in (*batch.placed, *batch.refused)) == sorted(batch.order) == names


@settings(max_examples=8)
@given(clusters(features=EVERY_FEATURE), demands(features=EVERY_FEATURE), DICE, st.booleans(), st.booleans())
def test_a_packed_count_is_feasible_and_no_other_placement_beats_its_bound(drawn, weights, dice, check_n1, in_halves):
    allocator, mix = allocator_for(drawn, Options(check_n1=check_n1)), mix_of(weights)
    greedy = fill(allocator, mix).unwrap()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(model.MAX_PAIRS, "in-order", 0 if in_halves else 800)
        packed = pack_fill(allocator, mix, greedy)
    assert packed.one_by_one <= len(packed.placement) <= packed.bound <= greedy.bound
    assert count_at_random(allocator, weights, dice) <= packed.bound
    assert_accepted_in_turn(allocator, [(request_for(size, new.name), nodes) for new, nodes, size in packed.placement])


@settings(max_examples=10)
@given(st.lists(st.sampled_from([8, 12, 16, 24]), min_size=2, max_size=6), st.integers(20, 60), st.integers(20, 60))
def test_survival_restarts_as_many_as_any_assignment(sizes, one, other):
    nodes = [node("dead", 200), node("one", one), node("other", other)]
    site = cluster(nodes, [vm(f"vm{at}", gib, template="rbd", on=["dead"]) for at, gib in enumerate(sizes)])

    def fits(homes):
        return all(sum(compress(sizes, (each == at for each in homes))) < gib for at, gib in enumerate((one, other)))

    fewest = min(homes.count(None) for homes in product((0, 1, None), repeat=len(sizes)) if fits(homes))
    assert len(htools.survival(site, "dead").lost) == fewest
