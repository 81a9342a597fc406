"""The local search on its own: what it returns is feasible, and it finds layouts that are known to exist."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from htools.kernel.local_search import UNPLACED, Mirroring, Problem, Quotas, search

STEPS = 5_000


def planted(nodes, seed, per_node=4):
    """Sizes in two resources, and nodes that they fill exactly."""
    takes = np.random.default_rng(seed).integers(1, 12, (2, nodes * per_node)).astype(float)
    return Problem(
        takes.reshape(2, nodes, per_node).sum(axis=2),
        takes,
        np.zeros((takes.shape[1], nodes)),
        np.arange(takes.shape[1]),
    )


def unplaced(problem):
    return np.full(len(problem.kinds), UNPLACED)


def loads(problem, hosts):
    return np.array([np.bincount(hosts, row, problem.room.shape[1]) for row in problem.takes])


def ones(parts, room, prices=None, **more):
    prices = np.zeros((parts, len(room))) if prices is None else np.array(prices, float)
    return Problem(np.array([room], float), np.ones((1, parts)), prices, np.arange(parts), **more)


@settings(max_examples=15)
@given(st.integers(2, 6), st.integers(0, 1000))
def test_it_fills_nodes_exactly_and_the_same_each_time(nodes, seed):
    problem = planted(nodes, seed)
    hosts = search(problem, unplaced(problem), STEPS).hosts
    assert (loads(problem, hosts) == problem.room).all()
    assert (search(problem, unplaced(problem), STEPS).hosts == hosts).all()


def test_it_gives_up_after_its_steps_and_changes_no_argument():
    problem, start = ones(3, [1, 1]), np.array([0, 0, 1])
    assert search(problem, start, 40) == (None, 41)
    assert start.tolist() == [0, 0, 1]


def test_a_part_leaves_a_closed_node_though_there_is_room():
    assert search(ones(1, [5, 5], [[np.inf, 0]]), np.array([0]), STEPS).hosts.tolist() == [1]


def test_it_lowers_the_prices_once_it_has_a_layout():
    problem, start = ones(3, [1, 1, 1], [[1, 0, 1], [1, 1, 0], [0, 1, 1]]), np.arange(3)
    assert search(problem, start, STEPS).hosts.tolist() == [0, 1, 2]
    assert search(problem, start, STEPS, price_steps=50).hosts.tolist() == [1, 2, 0]


def test_a_quota_spreads_parts_over_domains():
    racks = Quotas(np.ones((4, 1), int), np.array([[0, 0, 0, 0], [1, 1, 1, 2]]), np.array([np.inf, 2, 2]))
    hosts = search(ones(4, [9, 9, 9, 9], quotas=racks), np.zeros(4, int), STEPS).hosts
    assert (hosts == 3).sum() == 2


def mirrored(count, room, may_pair):
    """`count` mirrors of one unit of memory each."""
    is_secondary, nodes = np.arange(2 * count) % 2 == 1, len(room)
    standby, kept = np.ones((1, 2 * count)), np.zeros((1, nodes, nodes))
    mirroring = Mirroring(np.arange(2 * count) ^ 1, is_secondary, standby, kept, np.where(may_pair, 0, np.inf))
    return Problem(
        np.array([room], float), ~is_secondary[None] * 1.0, np.zeros((2, nodes)), is_secondary * 1, mirroring
    )


def test_mirrors_are_spread_so_that_each_reserve_is_least():
    problem = mirrored(12, [4, 4, 4, 4], ~np.eye(4, dtype=bool))
    hosts = search(problem, np.array([0, 1] * 12), STEPS).hosts
    assert sorted(map(tuple, hosts.reshape(-1, 2).tolist())) == [(a, b) for a in range(4) for b in range(4) if a != b]


def test_a_mirror_changes_its_group_with_both_halves():
    groups = np.array([0, 0, 1, 1])
    problem = mirrored(4, [2, 2, 2, 2], (groups[:, None] == groups) & ~np.eye(4, dtype=bool))
    hosts = search(problem, np.array([0, 1] * 4), STEPS).hosts
    assert sorted(groups[hosts].reshape(-1, 2).tolist()) == [[0, 0], [0, 0], [1, 1], [1, 1]]
