"""What hbal does not do by default, although Ganeti's would."""

from pathlib import Path

from tests.support.clusters import beside_a_standby, cluster, node, piled, shared, vm
from tests.support.commands import run


def one_empty_node():
    """Only the empty node has room for `large`."""
    guests = [shared("large", 40, "a"), *(shared(f"small{at}", 14, "b") for at in range(3))]
    return cluster([node("a"), node("b"), node("c", 48)], guests)


def test_a_move_that_costs_n1_is_made_only_without_capacity_checks(hbal):
    kept = hbal(one_empty_node(), "-Skept")
    assert (kept.status, kept.err.count("Warning")) == (0, 0)
    assert run("htools", "check", Path("kept.balanced").resolve()).returncode == 0
    lost = hbal(one_empty_node(), "-Slost", "--no-capacity-checks")
    assert "will not be N+1 after these moves" in lost.err
    assert run("htools", "check", Path("lost.balanced").resolve()).returncode == 1


def test_where_n1_is_not_at_stake_the_moves_are_ganetis(hbal):
    assert hbal(piled()).moves == hbal(piled(), "--no-capacity-checks").moves != []


def test_a_rescue_may_cost_n1_until_the_next_moves_win_it_back(hbal):
    hosts = [node("gone", 4, 7, offline=True), node("a", 4, 7), node("b", 4, 5), node("c", 4, 7)]
    homes = [("gone", "a"), ("gone", "c"), ("b", "gone"), ("a", "b"), ("c", "b"), ("c", "b")]
    before = cluster(hosts, [vm(f"vm{at}", 1, 1, on=nodes) for at, nodes in enumerate(homes)])
    done = hbal(before)
    assert done.moves == hbal(before, "--no-capacity-checks").moves
    assert f"Solution length={len(done.moves)}" in done.out and "will not be N+1" not in done.err


def test_repeated_lists_add_up(hbal):
    assert [name for name, _ in hbal(piled(), "--exclude-instances=x", "--exclude-instances=y").moves] == ["z"]
    assert [name for name, _ in hbal(piled(), "--select-instances=y", "--select-instances=z").moves] == ["y", "z"]


def test_a_rescue_spares_the_memory_of_a_stopped_instance(hbal):
    assert hbal(beside_a_standby(30), "-E", "--no-capacity-checks").moves == [("web", "fa:n1")]
    assert hbal(beside_a_standby(30), "-E").moves == [("web", "fa:n2")]
    assert "too little memory to start standby" in hbal(beside_a_standby(50), "-E").err


def test_instances_that_are_left_on_an_offline_node_are_named(hbal):
    guests = [shared("web", 4, "a"), vm("router", template="diskless", on=["a"])]
    done = hbal(cluster([node("a", offline=True), node("b"), node("c")], guests), "-E")
    assert [name for name, _ in done.moves] == ["web"]
    assert "Warning: no move takes router off a, which is offline; see `htools repair`" in done.err
