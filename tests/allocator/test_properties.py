"""What must hold on any cluster."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from returns.pipeline import is_successful

from htools.allocator.answer import allocator_for, answer
from htools.allocator.batch import commit
from htools.allocator.search import search_for
from htools.groups import try_mg_alloc
from htools.kernel.n1.redundancy import is_never_survivable, losses
from htools.kernel.score import baseline_of, scope_of, score_changes
from htools.kernel.series import place_series
from htools.kernel.state import add_instance, remove_instance, state_of
from htools.kernel.trial import candidates_of
from htools.model.cluster import in_order
from htools.model.instance import LOCAL_STORAGE
from htools.model.options import Options
from htools.model.requests import Allocate, ChangeGroup, Evacuate, MultiAllocate
from htools.model.values import replace
from tests.support.columns import as_values, score_of, simulated_failures
from tests.support.strategies import EVAC_MODES, EVERY_FEATURE, STATUSES, allocations, clusters, instances, one_in


@st.composite
def with_a_request(draw, **kind):
    """A cluster, and a batch for it or a move of all that one of its nodes holds."""
    cluster = draw(clusters(**kind))
    host = draw(st.sampled_from(sorted(cluster.nodes)))
    hosted = tuple(instance.name for instance in in_order(cluster.instances) if host in instance.nodes)
    evacuations = st.builds(Evacuate, st.just(hosted), EVAC_MODES)
    return cluster, draw(allocations(4, **kind).map(MultiAllocate) | evacuations | st.just(ChangeGroup(hosted, ())))


FILLING = clusters(features=EVERY_FEATURE), allocations(19, least=19, features=EVERY_FEATURE)


def filled(cluster, requests):
    """Every sixth state on the way to a full cluster, placed without regard to N+1."""
    state = state_of(cluster)
    for at, request in enumerate(requests):
        if at % 6 == 0:
            yield state
        found = try_mg_alloc(search_for(state, request, Options(check_n1=False)))
        state = commit(state, found.unwrap()) if is_successful(found) else state


@given(with_a_request())
def test_answering_changes_none_of_its_inputs(drawn):
    cluster, request = drawn
    allocator = allocator_for(cluster, Options())
    before = copy.deepcopy((allocator.state, request))
    answer(allocator, request)
    assert as_values(allocator.state) == as_values(before[0])
    assert request == before[1]


@given(with_a_request(), st.booleans())
def test_no_answer_breaks_a_hard_limit(drawn, ignore_soft_errors):
    before, request = drawn
    options = Options(ignore_soft_errors=ignore_soft_errors, partial=True)
    after = answer(allocator_for(before, options), request).after.cluster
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


@given(with_a_request(features=EVERY_FEATURE))
def test_the_carried_columns_equal_those_built_afresh(drawn):
    cluster, request = drawn
    after = answer(allocator_for(cluster, Options(partial=True)), request).after
    for gone in in_order(after.cluster.instances)[::3]:
        after = remove_instance(after, gone.name)
    assert as_values(after.columns) == as_values(state_of(after.cluster).columns)


@given(clusters(), instances(), STATUSES, one_in(5), st.sampled_from([None, "a"]))
def test_the_incremental_score_equals_the_one_built_afresh(cluster, instance, status, forthcoming, group):
    state = state_of(cluster)
    names = [each.name for each in in_order(state.cluster.nodes) if each.group == "a"]
    instance = replace(instance, nodes=tuple(names[: instance.node_count]), status=status, forthcoming=forthcoming)
    candidates = candidates_of(state.columns, names, names if instance.node_count == 2 else None)
    baseline = baseline_of(state.columns, scope_of(state.columns, group))
    changes = score_changes(state.columns, baseline, instance, candidates.primaries, candidates.secondaries)
    for (row, column), change in np.ndenumerate(changes):
        nodes = (names[row], names[column])[: instance.node_count]
        if len(set(nodes)) == len(nodes):
            afresh = state_of(add_instance(state, instance, nodes).cluster)
            assert score_of(state, group) + change == pytest.approx(score_of(afresh, group), abs=1e-6)


@settings(max_examples=30)
@given(*FILLING)
def test_the_n1_shortcut_equals_the_plain_simulation(cluster, requests):
    for state in filled(cluster, requests):
        columns = state.columns
        found = {
            loss.node
            for group in columns.layout.members
            for loss in losses(columns, scope_of(columns), group, exact=False)
        }
        assert found == simulated_failures(columns)
        assert found >= {
            loss.node for group in columns.layout.members for loss in losses(columns, scope_of(columns), group)
        }


@settings(max_examples=30)
@given(*FILLING)
def test_a_failure_that_is_never_survivable_stays_so_after_any_placement(cluster, requests):
    hopeless = set()
    for state in filled(cluster, requests):
        hopeless |= {name for name in state.cluster.nodes if is_never_survivable(state.columns, name)}
        assert hopeless <= simulated_failures(state.columns)


SERIES_FEATURES = ("exclusion", "location", "stopped")


@settings(max_examples=30)
@given(clusters(features=SERIES_FEATURES), instances(features=SERIES_FEATURES))
def test_a_series_makes_the_allocators_choices(cluster, instance):
    state = state_of(cluster)
    after, series = place_series(state, in_order(state.cluster.groups), instance, "abcdef", check_n1=True)
    for placed in series:
        request = Allocate(replace(instance, name=placed.name), instance.node_count)
        state = commit(state, try_mg_alloc(search_for(state, request, Options())).unwrap())
    assert as_values(after) == as_values(state)
