import random

import pytest

from htools.ganeti.hspace.filling import (
    DIMENSIONS,
    AllocSize,
    Filled,
    Kind,
    Rules,
    attempt,
    fill,
    fill_in_tiers,
    guarded_bench,
    instance_of,
    shrunk,
    steps_above,
)
from htools.ganeti.hspace.passes import Question, measure_space
from htools.kernel.state import state_of
from htools.model.cluster import in_order, with_free, with_total
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.refusals import failure_counts
from tests.support.clusters import GIB, ROOMY, cluster, group, node, vm

EIGHT_GIB = AllocSize(8 * GIB, 10 * GIB, 1, 1)
TOO_SMALL = AllocSize(1, 1, 1, 1)


def space(found, template="rbd", **asked):
    question = Question(**{"template": template, "standard": EIGHT_GIB, "tiered": TOO_SMALL} | asked)
    return measure_space(found, question)


def count(found, template="rbd", **asked):
    return len(space(found, template, **asked).unwrap().standard.placed)


def empty(names="abc", **fields):
    """Each node holds four instances of 8 GiB."""
    return [node(name, memory_gib=33, **fields) for name in names]


def test_one_nodes_worth_is_kept_for_n_plus_1():
    assert count(cluster(empty())) == 8
    assert count(cluster(empty()), check_n1=False) == 12
    assert space(cluster(empty())).unwrap().standard.main_failure == "FailN1"


def test_flags_change_the_cluster():
    three = cluster([node(f"{name}.example.org", 33, disk_gib=100) for name in "abc"])
    assert count(three, check_n1=False, offline=("a",)) == 8
    assert count(three, check_n1=False, vcpu_ratio=0.125) == 6
    assert count(three, "plain", check_n1=False, kept_disk_share=0.8) == 6
    assert count(three, "plain", check_n1=False, spindle_use=13) == 0
    assert space(three, offline=("d",)).failure().message.startswith("the cluster has no node 'd'; the nodes are a.")


def test_allocation_policy_counts_only_if_unallocable():
    groups = [group("a"), group("b", alloc_policy="last_resort"), group("c", alloc_policy="unallocable")]
    found = cluster([node(name, 33, group=name) for name in "abc"], groups=groups)
    after = space(found, check_n1=False, most=2).unwrap().standard.after.cluster
    assert sorted(instance.nodes for instance in after.instances.values()) == [("a",), ("b",)]


def test_a_group_that_is_not_n_plus_1_stops_the_others_unless_they_are_independent():
    found = cluster([*empty(), node("alone", group="b")], [vm("stuck", template="rbd", on=["alone"])])
    assert (count(found), count(found, independent_groups=True)) == (0, 8)


def test_a_node_short_of_its_reserve_stops_all_unless_that_is_accepted():
    found = cluster([*empty(), node("small", 4)], [vm("large", 8, on=["a", "small"])])
    assert space(found, "drbd").unwrap().standard.failures == (("FailN1", 1),)
    assert count(found, "drbd", accept_existing_errors=True) > 0


def test_the_limit_holds_across_tiers_and_does_not_end_them_early():
    found = cluster([node(name, memory_gib) for name, memory_gib in zip("abcd", (33, 24, 16, 8), strict=True)])
    tiers = space(found, tiered=AllocSize(32 * GIB, GIB, 1, 1), check_n1=False, most=4).unwrap().tiered.tiers
    assert [(size.memory_mib // GIB, placed) for size, placed in tiers] == [(32, 1), (23, 1), (15, 1), (7, 1)]


def test_the_instances_of_an_earlier_run_keep_their_names():
    earlier = space(cluster(empty()), most=3).unwrap().standard.after.cluster
    assert len(space(earlier).unwrap().standard.after.cluster.instances) == 8


@pytest.mark.parametrize(
    ("found", "asked", "cause"),
    [
        (cluster([]), {}, "No online nodes"),
        (cluster(empty("a")), {"template": "drbd"}, "Not enough online nodes"),
        (cluster(empty()), {"standard": AllocSize(0, 0, 0, 0)}, "needs some memory"),
        (cluster([node("huge", 2**20)]), {"standard": AllocSize(1, 0, 0, 0)}, "more than the limit"),
    ],
)
def test_a_question_with_no_answer_is_refused(found, asked, cause):
    assert cause in space(found, **asked).failure().message


def step_by_step(rules, filled, size):
    """Tiered allocation with no jumps: every size on the way is tried."""
    filled = fill(rules, filled, size, None)
    counts = failure_counts(filled.fail_stats)
    modes = sorted(counts, key=counts.get)[::-1]
    if modes[0] in DIMENSIONS and steps_above(size, DIMENSIONS[modes[0]], 0):
        deeper = step_by_step(rules, filled, shrunk(size, DIMENSIONS[modes[0]], 1))
        if len(deeper.placed) > len(filled.placed):
            return deeper
    bench = guarded_bench(rules, filled.state)
    for mode in filter(DIMENSIONS.get, modes):
        for step in range(steps_above(size, DIMENSIONS[mode], 0)):
            smaller = shrunk(size, DIMENSIONS[mode], step)
            tried = attempt(bench, instance_of(rules.kind, smaller))
            if tried.nodes:
                return step_by_step(rules, filled, smaller)
            if not failure_counts(tried.fail_stats)[mode]:
                break
    return filled


@pytest.mark.parametrize("seed", range(18))
def test_jumping_finds_the_tiers_that_single_steps_do(seed):
    rng = random.Random(seed)
    small, large = (
        (Spec(192, 1, 512, 0, 0, 0), Spec(320, 2, 1024, 8, 8, 8)),
        (Spec(512, 1, 768, 0, 0, 0), ROOMY.ranges[0].most),
    )
    policy = Policy(ranges=(SpecRange(*small), SpecRange(*large)), vcpu_ratio=1.0)
    sizes = [(rng.randrange(300, 2500), rng.randrange(1000, 9000), rng.randrange(3, 12)) for _ in "abc"]
    nodes = [
        with_free(with_total(node(name, cpus=cpus), memory=memory), memory=memory, disk=disk)
        for name, (memory, disk, cpus) in zip("abc", sizes, strict=True)
    ]
    found = cluster(nodes, groups=[group("a", policy=policy)])
    rules = Rules(Kind(("drbd", "plain", "rbd")[seed % 3], 1), tuple(in_order(found.groups)), ("a",), blocked=False)
    start, first = Filled(state_of(found)), AllocSize(900, 3000, 3, 1)
    assert fill_in_tiers(rules, start, first, None).placed == step_by_step(rules, start, first).placed
