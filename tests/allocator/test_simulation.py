"""Failures that are simulated side by side lose the very instances that they lose one by one."""

from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from htools.kernel.n1 import simulation
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.state import add_instance, state_of
from tests.support.clusters import FEATURES
from tests.support.one_by_one import after_failure
from tests.support.tagging import PORTS, PortDice


def crowded(seed):
    """So full that a failure's outcome hangs on each choice. Some DRBD instances are split between groups."""
    dice = PortDice(seed, set(FEATURES) - {"migration", "exclusive"} if seed % 2 else None, require=seed % 7 < 3)
    if seed % 3:
        dice.templates = ("drbd", "rbd", "rbd", "plain")
    state = state_of(dice.cluster(), (PORTS,) if seed % 5 == 0 else ())
    names = sorted(state.cluster.nodes)
    for at in range(6 * len(names)):
        host = dice.random.choice(names)
        resident = dice.resident(f"more{at}", host, [name for name in names if name != host])
        if state.cluster.nodes[host].free_memory_mib > resident.memory_mib + 12 * 1024:
            state = add_instance(state, resident, resident.nodes)
    return state


def lost_one_by_one(columns, scope, group):
    failed = columns.layout.members[group].tolist()
    return [(each.nodes[0], each.name) for node in failed for each in after_failure(columns, scope, node)[1]]


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.booleans())
def test_side_by_side_equals_one_by_one(seed, per_group):
    columns = crowded(seed).columns
    for group in columns.layout.members:
        scope = scope_of(columns, group if per_group else None)
        found = [(loss.node, loss.instance) for loss in losses(columns, scope, group, exact=False)]
        assert sorted(found, key=lambda loss: loss[0]) == lost_one_by_one(columns, scope, group)


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_side_by_side_makes_the_same_choices(seed):
    """Most wrong choices lose no instance, so this looks at what each node holds in the end."""
    columns, rehome, stages = crowded(seed).columns, simulation._place_displaced, []
    scope, failed = scope_of(columns), columns.layout.members["a"].tolist()
    with patch.object(simulation, "_place_displaced", lambda *given: stages.append(rehome(*given)) or stages[-1]):
        list(simulation.left_over(columns, scope, "a", failed))
    for copies, _ in stages[-1:]:
        for at, node in enumerate(failed):
            gained = after_failure(columns, scope, node)[0].used - columns.used
            assert np.array_equal(copies.gained[:, at], gained[:, copies.nodes])


def test_a_group_too_large_for_one_block_loses_the_same(monkeypatch):
    columns = crowded(10).columns
    whole = list(losses(columns, scope_of(columns), "a", exact=False))
    monkeypatch.setattr(simulation, "MAX_CELLS", 2 * len(columns.layout.members["a"]))
    assert len({loss.node for loss in whole}) > 2
    assert list(losses(columns, scope_of(columns), "a", exact=False)) == whole


def test_the_suspect_comes_first():
    columns = crowded(10).columns
    *_, last = losses(columns, scope_of(columns), "a")
    assert next(losses(columns, scope_of(columns), "a", exact=False)).node != last.node
    assert next(losses(columns, scope_of(columns), "a", last.node)).node == last.node
