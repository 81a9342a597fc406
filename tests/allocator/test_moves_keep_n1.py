"""Evacuations, relocations and changes of group keep N+1 where they can, and warn where they cannot."""

import json
from itertools import product

import pytest

from htools.allocator.moves import evacuate as evacuation
from htools.allocator.moves.n1 import Exposure, exposure_of
from htools.kernel.state import move_instance, state_of
from htools.model.options import Options
from htools.model.requests import Evacuate
from tests.support.clusters import Dice, cluster, node, shared, vm, with_node
from tests.support.commands import run
from tests.support.messages import ask, evacuate, message, relocate

# Only `spare` has room for `large`, and it is also the node with the best score for anything else.
HOSTS = [node("busy", 50), node("half"), node("spare", 48)]
RESIDENTS = [shared("large", 40, "busy"), shared("small1", 14, "half"), shared("small2", 14, "half")]
LEAVING = node("old", drained=True)


def site(memory_gib=10, hosts=(*HOSTS, LEAVING), more=(), **fields):
    return cluster(hosts, [*RESIDENTS, *more, shared("web", memory_gib, "old", **fields)], tags=["htools:iextags:svc"])


def target_of(reply):
    return reply["result"][0] if isinstance(reply["result"][0], str) else reply["result"][0][0][2][0]


def warning_of(reply):
    return reply["info"].partition("; Warning: ")[2]


@pytest.mark.parametrize("request_", [evacuate("all", "web"), evacuate("primary-only", "web"), relocate("web", "old")])
def test_a_move_spares_the_only_failover_target_of_a_large_instance(request_):
    assert target_of(ask(site(), request_, "--no-capacity-checks")) == "spare"
    reply = ask(site(), request_)
    assert (target_of(reply), warning_of(reply)) == ("half", "")


def test_the_best_score_wins_where_it_keeps_n1():
    assert target_of(ask(site(4), evacuate("all", "web"))) == "spare"


def test_a_move_that_must_cost_n1_is_made_and_warns():
    reply = ask(site(38), evacuate("all", "web"))
    assert target_of(reply) == "spare"
    assert "group a will not be N+1: if busy failed, large would have nowhere to go" in warning_of(reply)


def test_a_node_that_is_emptied_is_no_failover_target_though_it_is_not_drained():
    hosts = [*HOSTS, node("old")]
    assert target_of(ask(site(hosts=hosts), evacuate("all", "web"))) == "half"
    assert "will not be N+1 without old" in warning_of(ask(site(38, hosts), evacuate("all", "web")))
    # A relocation is about the instance, so its node stays in use.
    assert target_of(ask(site(hosts=hosts), relocate("web", "old"))) == "spare"


def test_an_exclusion_tag_does_not_yield_for_n1():
    twins = [shared(f"twin-{host}", 1, host, tags=("svc:web",)) for host in ("busy", "half")]
    reply = ask(site(more=twins, tags=("svc:web",)), evacuate("all", "web"))
    assert target_of(reply) == "spare"
    assert "will not be N+1" in warning_of(reply) and "svc:web" not in warning_of(reply)


def test_a_change_of_group_chooses_its_nodes_for_n1_too():
    hosted = site(hosts=[*HOSTS, node("old", group="b"), node("other", group="b")])
    request = {"type": "change-group", "instances": ["web"], "target_groups": ["a"]}
    assert target_of(ask(hosted, request, "--no-capacity-checks")) == "spare"
    assert target_of(ask(hosted, request)) == "half"


def test_an_instance_that_is_newly_stranded_is_named_though_no_more_failures_are_fatal():
    hosts = [node("n1", tags=("hv:new",)), node("n2"), node("n3", drained=True)]
    guests = [shared("stuck", 4, "n1"), shared("full", 56, "n2"), shared("web", 16, "n3")]
    reply = ask(cluster(hosts, guests, tags=["htools:migration:hv"]), evacuate("all", "web"))
    assert target_of(reply) == "n1"
    assert "n1" in warning_of(reply)


def test_explain_says_why_the_best_score_lost():
    done = run("htools", "explain", "-", stdin=json.dumps(message(site(), evacuate("all", "web"))))
    assert "N+1 rules out 1 better candidate" in done.stdout
    assert "if busy failed, large would have nowhere to go" in done.stdout


def test_a_forced_move_names_the_stopped_instance_whose_memory_it_takes():
    guests = [shared("standby", 48, "n1", status="ADMIN_down"), shared("web", 20, "old")]
    reply = ask(cluster([node("n1"), LEAVING], guests), evacuate("all", "web"))
    assert "the move of web leaves n1 too little memory to start standby" in warning_of(reply)


def test_a_new_secondary_is_never_a_drained_node():
    hosted = cluster(with_node([node("n1"), node("n2")], "n2", drained=True), [vm("db", template="plain", on=["n1"])])
    reply = ask(hosted, {"type": "allocate-secondary", "name": "db"})
    assert not reply["success"] and "n2 is drained" in reply["info"]


def test_no_choice_of_nodes_survives_more_failures_than_the_one_made():
    improved = 0
    for seed in range(60):
        pick = Dice(seed).random.choice
        names = [f"n{at}" for at in range(4)]
        guests = [shared(f"{host}-{at}", pick((4, 8, 12, 28)), host) for host in names for at in range(2)]
        leaving = [shared(f"vm{at}", pick((4, 8, 12)), "old") for at in range(2)]
        state = state_of(cluster([*map(node, names), LEAVING], guests + leaving))
        request = Evacuate(("vm0", "vm1"), "all")
        (chosen, moves), (greedy, _) = (
            evacuation.evacuate(state, request, Options(check_n1=n1)) for n1 in (True, False)
        )
        assert not moves.stuck
        least = min(failures_with(state, targets) for targets in product(names, repeat=2))
        assert exposure_of(chosen.columns, "a").failures == least
        if exposure_of(greedy.columns, "a").failures == least:
            assert chosen.cluster == greedy.cluster
        improved += chosen.cluster != greedy.cluster
    assert improved >= 3


def failures_with(state, targets):
    for at, target in enumerate(targets):
        state = move_instance(state, state.cluster.instances[f"vm{at}"], (target,))
    fits = all(state.cluster.nodes[target].free_memory_mib > 0 for target in targets)
    return exposure_of(state.columns, "a").failures if fits else 99


def test_exposure_is_worse_if_either_count_is_higher():
    assert [Exposure(*counts).is_within(Exposure(1, 1)) for counts in ((1, 1), (2, 0), (1, 2))] == [True, False, False]
