from collections import Counter
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from htools.clones import Clone, make_plan
from htools.clones.scenario import primitives
from tests.support.scenarios import clone, homes, nodes, plan, random_scenario, steps

seeds = st.integers(0, 10**9)


@settings(max_examples=300)
@given(seeds)
def test_limits_are_never_exceeded(seed):
    scenario = random_scenario(seed)
    planned = make_plan(scenario).unwrap()
    for each in (each for each in scenario.resources if isinstance(each, Clone)):
        for resource in {part.resource for part in primitives(each)}:
            placed, promoted = Counter(homes(planned, resource)), Counter(homes(planned, resource, "Promoted"))
            assert placed.total() <= each.total_max
            assert promoted.total() <= each.promoted_max
            assert max(placed.values(), default=0) <= each.node_max
            assert max(promoted.values(), default=0) <= each.promoted_node_max


@settings(max_examples=300)
@given(seeds)
def test_the_graph_has_no_cycle(seed):
    planned = make_plan(random_scenario(seed)).unwrap()
    assert all(earlier < action.id for action in planned.actions for earlier in action.after)
    # A cycle would be cut out of the graph and show up here.
    assert [each for each in planned.blocked if each.reason.kind == "loop"] == []


@settings(max_examples=200)
@given(st.data(), st.integers(2, 7), st.integers(1, 3), st.integers(1, 12))
def test_losing_a_node_moves_no_instance_on_another(data, count, node_max, total):
    names = [node.name for node in nodes(count)]
    shape = {"node_max": node_max, "unique": node_max > 1}
    settled = homes(plan(clone("a", total, **shape), on=nodes(count)), "a")
    lost = data.draw(st.sampled_from(names))
    state = data.draw(st.sampled_from(["offline", "standby"]))
    running = [node for node in data.draw(st.permutations(settled)) if node != lost or state == "standby"]
    planned = plan(clone("a", total, on=running, **shape), on=nodes(count, **{lost: state}))
    assert [step for step in steps(planned, "stop") if not step.endswith(lost)] == []


@settings(max_examples=200)
@given(st.integers(0, 10**9))
def test_skipping_to_the_last_trial_changes_no_plan(seed):
    def decided():
        planned = make_plan(random_scenario(seed)).unwrap()
        return planned.actions, [each.after for each in planned.outcomes]

    with patch("htools.clones.placement.assign._last_trial_decides", return_value=False):
        slow = decided()
    assert decided() == slow
