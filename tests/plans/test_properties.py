"""What holds of every plan, on clusters with rules, sets and nodes that are down."""

from collections import Counter

from hypothesis import given, settings

from htools.allocator.answer import allocator_for, answer
from htools.allocator.moves.routes import stops
from htools.check.findings import findings_in
from htools.kernel.state import move_instance, rebuilt, state_of
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.requests import MultiAllocate
from htools.model.values import replace
from htools.plans.balance import balance_plan
from htools.plans.feasible import feasible_moves
from htools.plans.gains import gain_bounds, instance_batches_of
from htools.plans.hbal import HbalFlags, hbal_plan
from htools.plans.plan import Bounds, empty_plan, group_score
from htools.plans.repair import repair_plan
from htools.plans.room import room_plan
from tests.support.columns import as_values
from tests.support.strategies import allocations, clusters, with_rules


@settings(max_examples=40)
@given(clusters(max_groups=1))
def test_the_estimate_never_promises_less_than_a_move_gains(site):
    partial_plan = empty_plan(state_of(site), Options(check_n1=False), Bounds())
    before, instances = group_score(partial_plan.state, "a"), in_order(partial_plan.state.cluster.instances)
    found = gain_bounds(partial_plan, "a", instance_batches_of(partial_plan, instances), least_gain=-1000)
    promises = {(each.instance.name, each.kind): each.worth for each in found}
    for instance in instances[:6]:
        for feasible in feasible_moves(partial_plan, instance, lambda *_: 0, forced=True):
            assert before - feasible.score <= promises[instance.name, feasible.kind]


def sizes(allocator, state):
    found = Counter()
    for violation in findings_in(replace(allocator, state=state)):
        found[violation.kind] += 1 if violation.kind in ("n+1", "reserve") else violation.size
    # An instance that comes to obey its tags may be pinned by them.
    del found["pinned"]
    return found


def assert_feasible(allocator, plan, guarded=True):
    """Replayed one command at a time, on columns built afresh."""
    state, unguarded = allocator.state, replace(allocator, options=replace(allocator.options, check_n1=False))
    all_up = all(node.usable for node in state.cluster.nodes.values())
    for planned in plan.moves:
        instance = state.cluster.instances[planned.move.instance.name]
        before = sizes(unguarded, state)
        targets = (step.node for step in planned.move.steps if step.node)
        for nodes in stops(planned.kind, instance.nodes, targets)[1:]:
            was = state.cluster.instances[instance.name]
            state = move_instance(state, was, nodes)
            gaining = state.cluster.nodes[nodes[0] if nodes[0] != was.nodes[0] else nodes[1]]
            assert gaining.usable
            assert gaining.free_disk_mib >= 0 or gaining.name in was.nodes or was.template != "drbd"
            assert gaining.free_memory_mib >= 0 or was.forthcoming
            assert not all_up or not {"rule", "exclusion"} & set(sizes(unguarded, state) - before)
    after = replace(plan.after.columns, hardware=state.columns.hardware)
    assert as_values(state.columns) == as_values(after) == as_values(rebuilt(state, state.cluster).columns)
    if all_up:
        judge = allocator if guarded else unguarded
        assert not sizes(judge, plan.after) - sizes(judge, plan.before)


@settings(max_examples=20)
@given(with_rules())
def test_balance_is_feasible_lowers_each_score_and_is_done_after_one_run(site):
    allocator = allocator_for(site, Options())
    plan = balance_plan(allocator, Bounds())
    assert_feasible(allocator, plan)
    assert all(group_score(plan.after, name) <= group_score(plan.before, name) for name in plan.groups)
    assert not balance_plan(replace(allocator, state=plan.after), Bounds()).moves


@settings(max_examples=15)
@given(with_rules())
def test_hbal_is_feasible(site):
    allocator = allocator_for(site, Options())
    assert_feasible(allocator, hbal_plan(allocator, Bounds(groups=("a",)), HbalFlags()), guarded=False)


@settings(max_examples=20)
@given(with_rules())
def test_repair_is_feasible_and_names_all_that_it_leaves(site):
    allocator = allocator_for(site, Options())
    plan = repair_plan(allocator, Bounds())
    assert_feasible(allocator, plan)
    left = [finding for finding in findings_in(replace(allocator, state=plan.after)) if not finding.is_intended]
    assert [undone.violation for undone in plan.undone] == left
    assert not plan.moves or sizes(allocator, plan.before) - sizes(allocator, plan.after)


@settings(max_examples=10)
@given(with_rules(), allocations(2, rules=True))
def test_room_is_made_or_nothing_moves(site, drawn):
    allocator = allocator_for(site, Options(search_steps=0))
    requests = [replace(each, instance=replace(each.instance, memory_mib=36864)) for each in drawn]
    plan = room_plan(allocator, Bounds(), requests)
    assert_feasible(allocator, plan)
    assert answer(replace(allocator, state=plan.after), MultiAllocate(tuple(requests))).success == plan.success
    assert plan.success or (not plan.moves and plan.undone)
