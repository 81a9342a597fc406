"""Sets of moves that may run side by side, and the check of a set against a cluster that has changed."""

from itertools import combinations

import pytest

from htools.allocator.answer import allocator_for
from htools.allocator.moves.routes import move_along, mover_for
from htools.kernel.state import add_instance, remove_instance, state_of
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.values import replace
from htools.plans.balance import balance_plan
from htools.plans.jobsets import checked_sets, failed_precondition, job_sets, start_of
from htools.plans.plan import Bounds, empty_plan, finished, with_move
from htools.plans.repair import repair_plan
from tests.support.clusters import Dice, cluster, node, shared_on


def plan_of(before, *moves, check_n1=True):
    """Each move is an instance's name, then the node that it migrates to."""
    allocator = allocator_for(before, Options(check_n1=check_n1))
    partial_plan = first = empty_plan(allocator.state, allocator.options, Bounds())
    for name, target in moves:
        mover = mover_for(partial_plan.state, partial_plan.state.cluster.instances[name], partial_plan.options)
        partial_plan = with_move(
            partial_plan, move_along(mover, ("FailoverToAny",), (target,)), "FailoverToAny", "score"
        )
    return finished(first, partial_plan, (), success=True)


def names_in(plan):
    return ["".join(planned.move.instance.name for planned in moves) for moves in job_sets(plan)]


def precondition_failing(plan, now, count=1):
    allocator, steps = allocator_for(now, Options()), [step for steps in checked_sets(plan) for step in steps]
    return failed_precondition(start_of(plan, allocator.state, allocator.options), steps, count)


def with_node(before, name, **fields):
    return replace(before, nodes=before.nodes.set(name, replace(before.nodes[name], **fields)))


def with_vm(before, instance):
    return add_instance(state_of(before), instance, instance.nodes).cluster


NODES = [node(name, tags=(f"rack:{rack}",)) for name, rack in zip("abcdef", "112233", strict=True)]
THREE = cluster(NODES, [shared_on("x", "a"), shared_on("y", "c"), shared_on("z", "e")])


def test_sets_are_cut_from_the_end_as_in_ganeti():
    assert names_in(plan_of(THREE, ("x", "b"), ("y", "d"), ("z", "f"))) == ["xyz"]
    assert names_in(plan_of(THREE, ("x", "b"), ("y", "d"), ("z", "a"))) == ["x", "yz"]


def test_a_replica_enters_a_rack_only_after_the_other_has_left():
    replicas = [shared_on(name, on, tags=("htools:clone:db",)) for name, on in ("xa", "yc")]
    before = cluster(NODES, replicas, tags=["htools:clonemax:db:rack:1"])
    assert names_in(plan_of(before, ("x", "e"), ("y", "b"))) == ["x", "y"]


def test_an_anchor_and_its_follower_do_not_move_together():
    before = cluster(NODES, [shared_on("x", "a"), shared_on("y", "c", tags=("htools:pset-with:x",))])
    assert names_in(plan_of(before, ("x", "b"), ("y", "d"))) == ["x", "y"]


def test_a_move_waits_for_the_one_that_clears_its_failover_target():
    nodes = [node("a", 40), node("b", 12), node("c", 40), node("d", 40)]
    exempt_from_n1 = [
        shared_on("p", "a", 1),
        shared_on("x", "a", 10),
        shared_on("y", "c", 10),
        shared_on("big", "c", 29),
    ]
    # Only d can take in `big`, until x has left a.
    before = cluster(nodes, [*exempt_from_n1, shared_on("q", "d", 1)])
    moves = ("x", "b"), ("y", "d")
    assert names_in(plan_of(before, *moves)) == ["x", "y"]
    assert names_in(plan_of(before, *moves, check_n1=False)) == ["xy"]


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (remove_instance(state_of(THREE), "x").cluster, "gone"),
        (with_vm(THREE, shared_on("x", "f")), "moved"),
        (with_vm(THREE, shared_on("x", "a", status="ADMIN_down")), "status"),
        (with_node(THREE, "a", offline=True), "status"),
        (with_vm(THREE, shared_on("x", "a", 8)), "changed"),
        (with_vm(THREE, shared_on("x", "a", auto_balance=False)), "fixed"),
        (with_node(THREE, "b", drained=True), "target"),
        (replace(THREE, nodes=THREE.nodes.remove("b")), "target"),
        (with_vm(THREE, shared_on("new", "b", 62)), "limits"),
        (with_node(with_vm(THREE, shared_on("x", "a", tags=("htools:require:ssd",))), "a", tags=("ssd",)), "limits"),
        (with_vm(THREE, shared_on("new", "b", 8)), None),
        (with_node(THREE, "a", drained=True), None),
    ],
)
def test_what_changed_meanwhile_is_named(now, cause):
    found = precondition_failing(plan_of(THREE, ("x", "b")), now)
    assert (found and found.cause) == cause


def test_a_move_that_would_cost_n1_only_now_is_refused_unless_the_plan_has_no_such_check():
    before = cluster([node("a", 64), node("b", 64), node("c", 16)], [shared_on("x", "c", 10)])
    now = with_vm(before, shared_on("big", "a", 56))
    assert precondition_failing(plan_of(before, ("x", "b")), now).cause == "n+1"
    assert precondition_failing(plan_of(before, ("x", "b"), check_n1=False), now) is None


def test_a_move_that_costs_n1_for_a_while_waits_for_the_move_that_wins_it_back():
    before = cluster(
        [node("a", 72), node("b", 64), node("c", 16)], [shared_on("x", "c", 10), shared_on("big", "a", 56)]
    )
    plan = plan_of(before, ("x", "b"), ("x", "c"))
    assert precondition_failing(plan, before) is None
    assert precondition_failing(plan, with_node(before, "c", drained=True)).node == "c"


def test_a_node_that_is_drained_meanwhile_earns_no_right_to_break_a_limit():
    before = cluster(NODES, [shared_on("x", "a", tags=("service:db",))], tags=["htools:iextags:service"])
    now = with_node(with_vm(before, shared_on("twin", "b", tags=("service:db",))), "a", drained=True)
    assert precondition_failing(plan_of(before, ("x", "b")), now).cause == "limits"
    assert precondition_failing(plan_of(now, ("x", "b")), now) is None


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("planner", [balance_plan, repair_plan])
def test_a_plan_of_the_search_passes_set_by_set_on_a_cluster_that_nothing_else_changes(planner, seed):
    before = Dice(seed).cluster()
    if seed % 2:
        before = with_node(before, in_order(before.nodes)[0].name, offline=True)
    allocator = allocator_for(before, Options())
    plan = planner(allocator, Bounds(max_moves=8))
    sets, partial_plan = checked_sets(plan), empty_plan(allocator.state, allocator.options, Bounds())
    assert tuple(step.planned for steps in sets for step in steps) == plan.moves
    for at, steps in enumerate(sets):
        nodes = [{*step.planned.move.nodes, *step.planned.move.instance.nodes} for step in steps]
        assert all(one.isdisjoint(other) for one, other in combinations(nodes, 2))
        remaining = [step for later in sets[at:] for step in later]
        assert failed_precondition(start_of(plan, partial_plan.state, plan.options), remaining, len(steps)) is None
        for step in steps:
            partial_plan = with_move(partial_plan, step.planned.move, step.planned.kind, "score")
