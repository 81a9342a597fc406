"""What must hold on any cluster."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, structs
from returns.pipeline import is_successful

from htools.allocator.answer import allocator_for, answer
from htools.allocator.batch import carry_out
from htools.allocator.search import search_for
from htools.groups import try_mg_alloc
from htools.kernel.n1.redundancy import is_never_survivable, losses
from htools.kernel.score import baseline_of, scope_of, score_changes, score_terms
from htools.kernel.series import place_series
from htools.kernel.state import add_instance, remove_instance, state_of
from htools.kernel.trial import candidates_of
from htools.model.cluster import in_order
from htools.model.instance import LOCAL_STORAGE
from htools.model.options import Options
from htools.model.requests import Allocate, ChangeGroup, Evacuate, MultiAllocate
from htools.model.values import replace
from tests.support.clusters import Dice
from tests.support.one_by_one import after_failure

seeds = st.integers(0, 10**6)


def as_values(value):
    if isinstance(value, Struct):
        return [as_values(field) for field in structs.astuple(value)]
    if isinstance(value, dict):
        return {key: as_values(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def any_request(dice, cluster):
    pick = dice.random.choice
    host = pick(in_order(cluster.nodes)).name
    hosted = tuple(each.name for each in in_order(cluster.instances) if host in each.nodes)
    newcomers = [dice.instance(f"new{at}") for at in range(4)]
    batch = MultiAllocate(tuple(Allocate(each, each.node_count) for each in newcomers))
    return pick([batch, Evacuate(hosted, pick(["primary-only", "secondary-only", "all"])), ChangeGroup(hosted, ())])


def score_of(state, group=None):
    return sum(score_terms(state.columns, baseline_of(state.columns, scope_of(state.columns, group))).values())


def simulated_failures(columns):
    """The plain simulation, of every node."""
    nodes = enumerate(columns.layout.names)
    return {name for at, name in nodes if after_failure(columns, scope_of(columns), at)[1]}


def filled(dice, steps):
    """Each state on the way to a full cluster, placed without regard to N+1."""
    state = state_of(dice.cluster())
    for at in range(steps):
        yield state
        instance = dice.instance(f"new{at}")
        found = try_mg_alloc(search_for(state, Allocate(instance, instance.node_count), Options(check_n1=False)))
        state = carry_out(state, found.unwrap()) if is_successful(found) else state


@given(seeds)
def test_answering_changes_none_of_its_inputs(seed):
    dice = Dice(seed)
    allocator = allocator_for(dice.cluster(), Options())
    request = any_request(dice, allocator.state.cluster)
    before = copy.deepcopy((allocator.state, request))
    answer(allocator, request)
    assert as_values(allocator.state) == as_values(before[0])
    assert request == before[1]


@given(seeds, st.booleans())
def test_no_answer_breaks_a_hard_limit(seed, ignore_soft_errors):
    dice = Dice(seed)
    before = dice.cluster()
    options = Options(ignore_soft_errors=ignore_soft_errors, partial=True)
    after = answer(allocator_for(before, options), any_request(dice, before)).after.cluster
    for instance in after.instances.values():
        was = before.instances[instance.name].nodes if instance.name in before.instances else ()
        if instance.nodes == was or instance.forthcoming:
            continue
        assert len(set(instance.nodes)) == instance.node_count
        if instance.nodes[:1] != was[:1]:
            assert after.nodes[instance.nodes[0]].usable
            assert after.nodes[instance.nodes[0]].free_memory_mib > 0
        for host in (after.nodes[name] for name in instance.nodes if name not in was):
            assert host.usable
            assert instance.template not in LOCAL_STORAGE or (host.free_disk_mib > 0 and host.free_spindles >= 0)


@given(seeds)
def test_the_carried_columns_equal_those_built_afresh(seed):
    dice = Dice(seed, require=seed % 2)
    allocator = allocator_for(dice.cluster(), Options(partial=True))
    after = answer(allocator, any_request(dice, allocator.state.cluster)).after
    for gone in in_order(after.cluster.instances)[::3]:
        after = remove_instance(after, gone.name)
    assert as_values(after.columns) == as_values(state_of(after.cluster).columns)


@given(seeds, st.sampled_from([None, "a"]))
def test_the_incremental_score_equals_the_one_built_afresh(seed, group):
    dice = Dice(seed)
    state = state_of(dice.cluster())
    names = [each.name for each in in_order(state.cluster.nodes) if each.group == "a"]
    instance = dice.resident("new", names[0], names[1:])
    candidates = candidates_of(state.columns, names, names if instance.node_count == 2 else None)
    baseline = baseline_of(state.columns, scope_of(state.columns, group))
    changes = score_changes(state.columns, baseline, instance, candidates.primaries, candidates.secondaries)
    for (row, column), change in np.ndenumerate(changes):
        nodes = (names[row], names[column])[: instance.node_count]
        if len(set(nodes)) == len(nodes):
            afresh = state_of(add_instance(state, instance, nodes).cluster)
            assert score_of(state, group) + change == pytest.approx(score_of(afresh, group), abs=1e-6)


@settings(max_examples=30)
@given(seeds)
def test_the_n1_shortcut_equals_the_plain_simulation(seed):
    for state in list(filled(Dice(seed, require=seed % 2), 24))[::6]:
        columns = state.columns
        found = {loss.node for group in columns.layout.members for loss in losses(columns, scope_of(columns), group)}
        assert found == simulated_failures(columns)


@settings(max_examples=30)
@given(seeds)
def test_a_hopeless_failure_stays_fatal_after_any_placement(seed):
    hopeless = set()
    for state in list(filled(Dice(seed, require=seed % 2), 24))[::6]:
        hopeless |= {name for name in state.cluster.nodes if is_never_survivable(state.columns, name)}
        assert hopeless <= simulated_failures(state.columns)


@settings(max_examples=30)
@given(seeds)
def test_a_series_makes_the_allocators_choices(seed):
    dice = Dice(seed, features={"exclusion", "location", "stopped"})
    state, instance = state_of(dice.cluster()), dice.instance("new")
    after, series = place_series(state, in_order(state.cluster.groups), instance, "abcdef", check_n1=True)
    for placed in series:
        request = Allocate(replace(instance, name=placed.name), instance.node_count)
        state = carry_out(state, try_mg_alloc(search_for(state, request, Options())).unwrap())
    assert as_values(after) == as_values(state)
