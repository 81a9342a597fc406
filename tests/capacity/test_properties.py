"""The count is what `hail` places, and the bound is what no placement beats."""

import json
from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator.answer import allocator_for, answer
from htools.capacity.bound import upper_bound
from htools.capacity.demand import arrivals, mix_of, request_for
from htools.ganeti.iallocator.message import read_message
from htools.ganeti.iallocator.reply import reply_to
from htools.kernel.state import add_instance, remove_instance, state_of
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace
from tests.support.capacity import count_at_random
from tests.support.clusters import cluster, node
from tests.support.commands import run
from tests.support.messages import instance_entry, message
from tests.support.strategies import EVERY_FEATURE, clusters, demands

QUESTION = clusters(features=EVERY_FEATURE), demands(features=EVERY_FEATURE)


def asked_of_hail(size, name):
    """The request as the master writes it. The metadata is worked out here, apart from the product."""
    entry = instance_entry(request_for(size, name).instance)
    entry["disk_space_total"] = sum(mib + 128 * (size.template == "drbd") for mib in size.disks_mib)
    return entry | {"type": "allocate", "name": name, "required_nodes": 1 + (size.template == "drbd")}


def carry_out(sent, request, nodes):
    """Do the master's bookkeeping on the message."""
    sent["instances"][request["name"]] = request | {"nodes": nodes}
    sent["nodes"][nodes[0]]["free_memory"] -= request["memory"]
    for host in (sent["nodes"][name] for name in nodes):
        host["free_disk"] -= request["disk_space_total"] * (request["disk_template"] in ("drbd", "plain"))
        host["free_spindles"] -= len(request["disks"]) * host["ndparams"]["exclusive_storage"]


def placed_by(hail, sent, weights):
    """The nodes of each instance, up to the first that `hail` refuses."""
    placed, sizes = [], arrivals(mix_of(weights))
    while True:
        request = asked_of_hail(next(sizes), f"new{len(placed) + 1}")
        reply = hail(json.dumps(sent | {"request": request}))
        if not reply["success"]:
            return placed
        placed.append(tuple(reply["result"]))
        carry_out(sent, request, reply["result"])


def hail_in_process(text):
    read = read_message(text).unwrap()
    reply = reply_to(answer(allocator_for(read.cluster, Options()), read.request))
    return {"success": reply.success, "result": reply.result}


def hail_command(text):
    return json.loads(run("hail", stdin=text).stdout)


def counted_places(capacity):
    return [capacity.cluster.instances[f"new{number + 1}"].nodes for number in range(capacity.count)]


@settings(max_examples=25)
@given(*QUESTION)
def test_hail_places_the_counted_instances_one_after_another_and_refuses_the_next(drawn, weights):
    capacity = htools.capacity(drawn, weights)
    assert placed_by(hail_in_process, message(drawn), weights) == counted_places(capacity)
    assert sum(capacity.by_group.values()) == sum(capacity.by_size.values()) == capacity.count <= capacity.bound


def test_the_hail_command_agrees_too():
    three = cluster([node("a", 48), node("b", 64), node("c", 64)])
    large = htools.size(memory="20g", disk="10g")
    capacity = htools.capacity(three, large)
    assert capacity.count >= 4
    assert placed_by(hail_command, message(three), {large: 1}) == counted_places(capacity)


@given(*QUESTION, st.randoms(use_true_random=True), st.booleans(), st.booleans())
def test_no_other_way_of_placing_beats_the_bound(drawn, weights, dice, check_n1, ignore_soft_errors):
    allocator = allocator_for(drawn, Options(check_n1=check_n1, ignore_soft_errors=ignore_soft_errors))
    assert count_at_random(allocator, weights, dice) <= upper_bound(allocator, mix_of(weights))


def most_by_exhaustion(allocator, size):
    """Try every set of placements that `hail` would accept one by one."""
    places = list(permutations(sorted(allocator.state.cluster.nodes), 1 + (size.template == "drbd")))
    reached, count = {(): allocator.state}, 0
    while True:
        following = {}
        for taken, state in reached.items():
            for nodes in places:
                key = tuple(sorted((*taken, nodes)))
                if key not in following and (after := placed_on(allocator, state, size, f"new{count}", nodes)):
                    following[key] = after
        if not following:
            return count
        reached, count = following, count + 1


def placed_on(allocator, state, size, name, nodes):
    def only_there(cluster, _):
        closed = zip(ROLES, nodes, strict=False)
        return tuple(Restriction(frozenset(cluster.nodes) - {host}, "", (role,)) for role, host in closed)

    confined = replace(allocator, state=state, options=Options(restrict=(only_there,)))
    answered = answer(confined, request_for(size, name))
    return answered.after if answered.success else None


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(9, 30), st.integers(15, 60)), min_size=3, max_size=3),
    st.sampled_from(["drbd", "plain", "rbd"]),
)
def test_the_bound_holds_against_exhaustive_search(hardware, template):
    small = cluster([node(f"n{at}", memory, disk) for at, (memory, disk) in enumerate(hardware)])
    size = htools.size(memory="8g", disk="10g", template=template)
    capacity = htools.capacity(small, size)
    assert capacity.count <= most_by_exhaustion(allocator_for(small, Options()), size) <= capacity.bound


@given(st.lists(st.sampled_from([0.1, 0.25, 1, 2, 3, 7.5]), min_size=1, max_size=4))
def test_a_mix_never_falls_behind_its_weights(weights):
    mix = mix_of({htools.size(name=f"s{at}", memory="1m", disk="1m"): weight for at, weight in enumerate(weights)})
    counts = dict.fromkeys(mix, 0)
    for total, size in zip(range(1, 120), arrivals(mix), strict=False):
        counts[size] += 1
        assert all(counts[each] >= int(total * share) for each, share in mix.items())


@given(clusters(), st.data())
def test_a_loss_accounts_for_every_instance_and_leaves_true_figures(before, data):
    lost = data.draw(st.lists(st.sampled_from(sorted(before.nodes)), min_size=1, max_size=2, unique=True))
    survival = htools.survival(before, *lost)
    after = survival.cluster

    assert sorted([*after.instances, *survival.lost]) == sorted(before.instances)
    assert not any(each.nodes[0] in lost for each in after.instances.values())
    assert set(survival.unmirrored) == {each.name for each in after.instances.values() if set(each.nodes) & set(lost)}
    assert all(bool(row["reason"]) == (row["fate"] in ("lost", "unmirrored")) for row in survival.rows())

    afresh = state_of(before)
    for name in before.instances:
        afresh = remove_instance(afresh, name)
    for instance in in_order(after.instances):
        afresh = add_instance(afresh, instance, instance.nodes)
    assert all(after.nodes[name] == afresh.cluster.nodes[name] for name in set(before.nodes) - set(lost))
