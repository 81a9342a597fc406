"""Rolling reboots: the waves, the way out and home, and what cannot move."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator.answer import allocator_for
from htools.allocator.moves.routes import stops
from htools.check.findings import findings_in
from htools.kernel.state import move_instance
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.status import may_run, may_run_on
from htools.model.values import replace
from htools.plans.plan import Bounds
from htools.plans.roll import Rolling, roll_plan
from htools.plans.waves import replica_sets
from tests.support.clusters import cluster, node, shared, vm
from tests.support.commands import run
from tests.support.mirrors import FAILED, GOOD, SYNCING, MirrorMaster, asked, drbd
from tests.support.tagging import TagDice


def nodes(count, **fields):
    return [node(f"n{at}", master=at == 0, **fields) for at in range(count)]


def waves(rolled):
    return [set(wave.nodes) for wave in rolled.waves]


def broken_rules(allocator, state):
    unguarded = replace(allocator, state=state, options=replace(allocator.options, check_n1=False))
    return sum(each.size for each in findings_in(unguarded) if each.kind == "rule")


def replayed(allocator, state, moves, down):
    for planned in moves:
        instance = state.cluster.instances[planned.move.instance.name]
        assert may_run(instance)
        for hosts in stops(planned.kind, instance.nodes, (step.node for step in planned.move.steps if step.node))[1:]:
            was, before = state.cluster.instances[instance.name], broken_rules(allocator, state)
            state = move_instance(state, was, hosts)
            gaining = state.cluster.nodes[hosts[0] if hosts[0] != was.nodes[0] else hosts[1]]
            assert gaining.usable and gaining.name not in down and gaining.free_memory_mib >= 0
            assert broken_rules(allocator, state) <= before
    return state


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.booleans())
def test_every_wave_is_safe_and_every_command_feasible(seed, stop):
    allocator = allocator_for(TagDice(seed).tagged_cluster(set_chance=0.2), Options())
    state, names = allocator.state, [each.name for each in in_order(allocator.state.cluster.nodes) if not each.offline]
    planned = roll_plan(allocator, Bounds(), Rolling(tuple(names), stop_unmovable=stop))
    stuck = {each.stuck.instance.name for each in planned.undone}
    for wave in planned.waves:
        state = replayed(allocator, state, wave.out, wave.nodes)
        instances = state.cluster.instances.values()
        running = {each.name for each in instances if may_run(each) and each.nodes[0] in wave.nodes}
        assert running == {each.name for each in wave.stopped} <= (stuck if stop else set())
        assert not any(len(set(each.nodes) & set(wave.nodes)) > 1 for each in instances)
        assert len(wave.nodes) == 1 or 2 * len(wave.nodes) < len(state.cluster.nodes)
        assert all(len(replicas) == 1 for replicas in replica_sets(state, wave.stopped))
        state = replayed(allocator, state, wave.back, ())
    assert state.cluster.instances == planned.after.cluster.instances
    assert sorted([*planned.left_out, *(name for wave in planned.waves for name in wave.nodes)]) == sorted(names)
    hosts = {host for name in stuck for host in may_run_on(state.cluster, state.cluster.instances[name])} & set(names)
    assert set(planned.left_out) <= hosts and (stop or set(planned.left_out) == hosts)


def test_a_ring_of_mirrors_takes_two_waves_with_the_master_last_and_all_come_home():
    ring = [vm(f"v{at}", on=[f"n{at}", f"n{(at + 1) % 8}"]) for at in range(8)]
    place = cluster(nodes(8), ring)
    rolled = htools.roll(place, max_wave=4)
    assert waves(rolled) == [{"n1", "n3", "n5", "n7"}, {"n0", "n2", "n4", "n6"}] and rolled.waves[1].nodes[-1] == "n0"
    assert rolled.cluster.instances == place.instances


@pytest.mark.parametrize(("count", "dead", "largest"), [(2, 0, 1), (4, 0, 1), (6, 0, 2), (7, 0, 3), (7, 1, 2)])
def test_by_default_more_than_half_of_the_nodes_stay_up(count, dead, largest):
    hosts = [*nodes(count - dead), *(node(f"dead{at}", offline=True) for at in range(dead))]
    rolled = htools.roll(cluster(hosts))
    assert max(map(len, waves(rolled))) == largest and "half" not in " ".join(rolled.warnings)


def test_a_wave_that_leaves_no_majority_is_warned_of():
    assert "at most half" in htools.roll(cluster(nodes(4)), max_wave=2).warnings[0]
    assert "at most half" in htools.roll(cluster([*nodes(2), node("dead", offline=True)])).warnings[0]


def test_groups_roll_side_by_side():
    hosts = [node(f"{group}{at}", group=group, master=(group, at) == ("a", 0)) for group in "ab" for at in range(3)]
    ring = [vm(f"v{group}{at}", on=[f"{group}{at}", f"{group}{(at + 1) % 3}"]) for group in "ab" for at in range(3)]
    rolled = htools.roll(cluster(hosts, ring))
    assert [sorted(name[0] for name in wave.nodes) for wave in rolled.waves] == [["a", "b"]] * 3
    assert rolled.waves[-1].nodes[-1] == "a0"


def test_a_stopped_instance_keeps_its_nodes_apart_and_stays():
    rolled = htools.roll(cluster(nodes(2), [vm("idle", on=["n0", "n1"], status="ADMIN_down")]))
    assert waves(rolled) == [{"n1"}, {"n0"}] and not any(wave.before or wave.mirrored for wave in rolled.waves)


def test_two_nodes_share_a_wave_only_if_their_secondary_holds_both():
    def wave_count(memory_gib):
        pair = [vm(f"v{at}", memory_gib, on=[f"n{at}", "n2"]) for at in (0, 1)]
        rolled = htools.roll(cluster(nodes(3), pair), max_wave=2)
        assert not any("replace-disks" in line for wave in rolled.waves for line in wave.before)
        return len(rolled.waves)

    assert (wave_count(30), wave_count(40)) == (2, 3)


def test_a_wave_shrinks_when_its_room_is_in_the_wrong_places():
    sizes = [35, 35, 33, 2, 2, 2]
    place = cluster(nodes(6), [shared(f"v{at}", size, f"n{at}") for at, size in enumerate(sizes)])
    rolled = htools.roll(place, max_wave=6)
    assert rolled.success and len(rolled.waves) == 2


def test_a_bystander_makes_way_and_comes_home():
    place = cluster(nodes(3), [shared("big", 40, "n0"), shared("a", 30, "n1"), shared("b", 30, "n2")])
    rolled = htools.roll(place, nodes=["n0"])
    assert [len(rolled.waves[0].before), len(rolled.waves[0].after)] == [2, 2]
    assert rolled.cluster.instances == place.instances


def test_disks_are_copied_only_when_a_rule_closes_the_secondary():
    replicas = [vm(f"db{at}", on=on, tags=("htools:clone:db",)) for at, on in enumerate((["n0", "n1"], ["n1", "n3"]))]
    rolled = htools.roll(cluster(nodes(4), replicas, tags=["htools:clonemax:db:node:1"]), nodes=["n0"])
    (wave,) = rolled.waves
    assert wave.before == (
        "gnt-instance replace-disks -n n2 db0",
        "gnt-instance migrate -f --no-runtime-changes -n n2 db0",
    )
    assert wave.after == ("gnt-instance migrate -f --no-runtime-changes -n n0 db0",) and "clonemax" in " ".join(
        rolled.warnings
    )


def test_exclusion_tags_hold_at_the_cost_of_a_wave_or_a_node():
    twins = [shared(f"dns{at}", 4, f"n{at}", tags=("service:dns",)) for at in (0, 1)]
    roomy, tight = (cluster(nodes(count), twins, tags=["htools:iextags:service"]) for count in (3, 2))
    assert waves(htools.roll(roomy, nodes=["n0", "n1"], max_wave=2)) == [{"n1"}, {"n0"}]
    rolled = htools.roll(tight)
    assert rolled.left_out == ("n0", "n1") and "exclusion tag service:dns" in rolled.stuck["dns0"]


@pytest.mark.parametrize("tag", ["service:etcd", "htools:clone:etcd"])
def test_no_two_replicas_are_stopped_at_once(tag):
    def rolled(*hosts):
        replicas = [vm(f"etcd{at}", template="plain", on=[host], tags=(tag,)) for at, host in enumerate(hosts)]
        return htools.roll(cluster(nodes(7), replicas, tags=["htools:iextags:service"]), stop_unmovable=True)

    assert sorted(wave.stopped for wave in rolled("n1", "n2", "n3").waves) == [("etcd0",), ("etcd1",), ("etcd2",)]
    assert rolled("n1", "n1", "n3").left_out == ("n1",)


@pytest.mark.parametrize(("status", "left_out"), [("ERROR_wrongnode", ("n1", "n2")), ("ERROR_nodedown", ("n1",))])
def test_no_node_goes_down_on_which_an_instance_may_be_running(status, left_out):
    rolled = htools.roll(cluster(nodes(4), [vm("shop", on=["n1", "n2"], status=status)]), stop_unmovable=True)
    assert rolled.left_out == left_out and "shop may be running there" in rolled.warnings[0]
    assert not any(wave.before for wave in rolled.waves)


def test_what_cannot_come_home_goes_where_it_keeps_n1():
    hosts = [node("n0", master=True, drained=True), node("n1", 96), node("n2", 32), node("n3", 32)]
    guests = [shared(f"v{at}", size, f"n{at % 4}") for at, size in enumerate([8, 8, 8, 4, 4, 24])]
    rolled = htools.roll(cluster(hosts, guests), nodes=["n0"])
    assert rolled.success and [warning.split(" on ")[0] for warning in rolled.warnings] == ["v0 stays", "v4 stays"]


def test_no_disk_is_copied_into_space_that_is_promised():
    def commands(*promised):
        hosts = [node("n0", master=True), node("n1", drained=True), node("n2", disk_gib=15)]
        return htools.roll(cluster(hosts, [vm("db", disk_gib=10, on=["n0", "n1"]), *promised]), nodes=["n0"]).waves

    assert commands() and not commands(vm("soon", disk_gib=10, template="plain", on=["n2"], forthcoming=True))


def test_an_instance_does_not_return_to_a_node_that_lacks_its_gpus():
    hosts = [node("n0", master=True), node("n1", tags=("htools:has:gpu:2",))]
    rolled = htools.roll(cluster(hosts, [shared("train", 4, "n0", tags=("htools:uses:gpu:1",))]), nodes=["n0"])
    assert rolled.cluster.instances["train"].nodes == ("n1",) and "train stays on n1" in rolled.warnings[0]


@pytest.mark.parametrize(
    ("home", "tags", "why"),
    [
        ({"drained": True}, [], "it is drained"),
        ({"tags": ("hv:old",)}, ["htools:migration:hv", "htools:allowmigration:hv:old::hv:new"], "migration tag"),
    ],
)
def test_an_instance_that_may_not_come_home_is_named(home, tags, why):
    place = cluster(
        [node("n0", master=True, **home), node("n1", tags=("hv:new",))], [shared("web", 4, "n0")], tags=tags
    )
    rolled = htools.roll(place, nodes=["n0"])
    assert rolled.waves[0].after == () and "web stays on n1" in rolled.warnings[0] and why in rolled.warnings[0]


@pytest.mark.parametrize(
    ("instance", "why"),
    [
        (vm("x", template="plain", on=["n1"]), "plain disks"),
        (shared("x", 4, "n1", auto_balance=False), "auto_balance"),
        (shared("x", 100, "n1"), "memory"),
    ],
)
def test_what_cannot_move_is_named_first_and_stopped_only_on_request(instance, why):
    place = cluster([node("n0", master=True), node("n1", 128)], [instance])
    rolled, stopping = htools.roll(place), htools.roll(place, stop_unmovable=True)
    assert (rolled.success, rolled.left_out, waves(rolled)) == (False, ("n1",), [{"n0"}]) and why in rolled.stuck["x"]
    assert str(rolled).startswith("These instances cannot move") and rolled.script().endswith("exit 1\n")
    (wave,) = (each for each in stopping.waves if "n1" in each.nodes)
    assert (wave.before, wave.after) == (("gnt-instance shutdown x",), ("gnt-instance startup x",))
    assert stopping.success and "x cannot move, and is shut down" in stopping.warnings[0]


def test_a_group_of_one_node_gets_its_reason():
    rolled = htools.roll(cluster(nodes(1), [shared("x", 4, "n0")]))
    assert not rolled.waves and "too few other nodes" in rolled.stuck["x"] and "exit 1" in rolled.script()


@pytest.mark.parametrize(
    ("asked", "error"),
    [({"max_wave": 0}, "at least 1"), ({"node_tags": ["x"]}, "no node has the tag x"), ({"nodes": ["n1"]}, "offline")],
)
def test_bad_choices_are_refused(asked, error):
    with pytest.raises(htools.InputError, match=error):
        htools.roll(cluster([node("n0"), node("n1", offline=True)]), **asked)


def test_the_command_chooses_nodes_and_writes_its_page(tmp_path):
    done = run("htools", "roll", "examples/allocate.json", "--node-tags=rack:4", "--json", "--html", tmp_path / "page")
    assert [wave["nodes"] for wave in json.loads(done.stdout)["waves"]] == [
        ["node7.example.org"],
        ["node8.example.org"],
    ]
    assert done.returncode == 0 and "<h2>Wave 2</h2>" in (tmp_path / "page").read_text()


def test_the_node_with_the_only_good_copy_is_left_out():
    plan = asked(MirrorMaster([drbd("web", "ab", FAILED, GOOD)]), "roll")
    assert plan["left_out"] == ["a", "b"] and "only good copy of web" in " ".join(plan["warnings"])
    assert "replace-disks -p web" in plan["stuck"]["web"]


def test_a_wave_that_would_wait_for_a_failed_disk_is_warned_of():
    plan = asked(MirrorMaster([drbd("web", "ab", GOOD, FAILED)]), "roll", "--nodes=b")
    assert "wave 1 cannot start while the copy of web" in " ".join(plan["warnings"])


@pytest.mark.parametrize(("secondary", "verbs"), [(SYNCING, ["migrate"]), (FAILED, ["replace-disks", "migrate"])])
def test_a_roll_waits_for_a_resync_and_replaces_a_failed_secondary(secondary, verbs):
    (wave,) = asked(MirrorMaster([drbd("web", "ab", GOOD, secondary)]), "roll", "--nodes=a")["waves"]
    assert [step["verb"] for step in wave["steps_before"]] == verbs


def test_vacate_migrates_to_no_bad_half():
    words = "reservation", "vacate", "Nodes=a", "--migrate-only"
    plan = asked(MirrorMaster([drbd("web", "ab", GOOD, FAILED)]), *words)
    assert [step["verb"] for step in plan["steps"]] == ["replace-disks", "migrate"]
    plan = asked(MirrorMaster([drbd("web", "ab", FAILED, GOOD)]), *words)
    assert not plan["commands"] and "replace-disks -p web" in plan["stuck"]["web"]
