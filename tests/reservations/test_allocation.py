"""The allocator under reservations, for each type of request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for, answer
from htools.check.findings import findings_in
from htools.ganeti.iallocator.reply import reply_to
from htools.model.options import Options
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.values import replace
from htools.reservations.cluster.hooks import reservation_findings, reservation_hooks, reserved_at
from htools.reservations.cluster.plans import earliest_placement
from htools.reservations.cluster.site import site_of
from tests.support.clusters import Dice, cluster, node, vm
from tests.support.reservations import DURING, MONDAY, NOW, TEAM, at, booked, reserved_on, vacated

MEMBER = ("htools:reservation:team", "htools:user:ann")
# The score prefers the two large nodes.
NODES = [node("n1"), node("n2"), node("n3", 256), node("n4", 256)]
PLAIN = cluster(NODES, tags=["htools:license:matlab:4"])


def reply(request, *lines, place=PLAIN, now=DURING, **options):
    hooks = reservation_hooks(reserved_on(place, lines, now), request)
    return reply_to(answer(allocator_for(place, Options(**options), hooks), request))


def new(*tags, name="new", template="drbd", memory_gib=4):
    instance = vm(name, memory_gib, template=template, tags=tags)
    return Allocate(instance, instance.node_count)


@pytest.mark.parametrize(
    ("words", "tags", "now", "nodes"),
    [
        ("Nodes=n[3-4]", (), DURING, "n1 n2"),
        ("Nodes=n[3-4]", ("htools:user:ann",), DURING, "n1 n2"),
        ("Nodes=n[3-4]", (), at("03-03T11:00"), "n3 n4"),
        ("Nodes=n[3-4] Flags=WEEKLY", (), at("09-01T10:30"), "n1 n2"),
        ("Nodes=n[3-4]", (), NOW, "n1 n2"),
        ("Nodes=n[3-4]", ("htools:until:2031-03-03T10:00",), NOW, "n3 n4"),
        ("Nodes=n[1-2]", MEMBER, DURING, "n1 n2"),
        ("Nodes=n[1-2] Flags=MAINT", MEMBER, DURING, "n1 n2"),
        ("Nodes=n[1-2] Groups=bio", (*MEMBER, "htools:usergroup:bio", "htools:usergroup:chem"), DURING, "n1 n2"),
        ("Nodes=n[1-2] Flags=NO_HOLD_JOBS_AFTER", MEMBER, at("04-01"), "n3 n4"),
        ("Nodes=n[1-2] Flags=MAGNETIC", ("htools:user:ann",), DURING, "n1 n2"),
        ("Nodes=n[1-2] Flags=FLEX", MEMBER, DURING, "n1 n2"),
        ("Nodes=n[1-2] Flags=FLEX", MEMBER, at("04-01"), "n3 n4"),
        ("Nodes=n[1-2] Flags=ANY_NODES", MEMBER, DURING, "n3 n4"),
    ],
)
def test_where_a_new_instance_goes(words, tags, now, nodes):
    placed = reply(new(*tags), f"{TEAM} {words}", now=now)
    assert sorted(placed.result) == nodes.split() and "Warning" not in placed.info


@pytest.mark.parametrize(
    ("tags", "now", "cause"),
    [
        ((), DURING, "reservation team, from 2031-03-03T10:00:00+00:00 until 2031-03-03T11:00:00+00:00"),
        (("htools:until:2031-03-03T10:01",), NOW, "closed: held by reservation team"),
        (MEMBER, NOW, "invalid_time: it has not begun (reservation team"),
        (MEMBER, at("04-01"), "it has ended (reservation team"),
        (("htools:reservation:team", "htools:user:eve"), DURING, "access_denied: team"),
        (("htools:reservation:other",), DURING, "other: no such reservation"),
        (("htools:until:soon",), NOW, "tag htools:until:soon"),
        ((*MEMBER, "htools:user:eve"), DURING, "more than one tag begins htools:user:"),
        (("htools:license:matlab:x",), NOW, "tag htools:license:matlab:x"),
    ],
)
def test_a_refusal_names_the_reservation_or_the_tag(tags, now, cause):
    refused = reply(new(*tags), f"{TEAM} Nodes=n[2-4]", now=now)
    assert not refused.success and cause in refused.info


def test_coming_maintenance_of_every_node_warns_but_does_not_hide_other_reservations():
    patch = "Name=patch StartTime=2031-03-02 Duration=60 Users=root Nodes=ALL Flags=MAINT,WEEKLY"
    placed = reply(new(), patch, f"{TEAM} Nodes=n[3-4]", now=NOW)
    assert sorted(placed.result) == ["n1", "n2"] and "patch" in placed.info.partition("Warning")[2]


def test_a_reservation_far_ahead_steers_only_an_instance_whose_end_reaches_it():
    far = "StartTime=2031-04-15 Duration=60 Users=root Nodes=n[3-4]"
    open_ended = reply(new(), far, now=NOW)
    assert sorted(open_ended.result) == ["n3", "n4"] and "root_1" in open_ended.info.partition("Warning")[2]
    assert sorted(reply(new(), far, now=at("03-17")).result) == ["n1", "n2"]
    assert sorted(reply(new("htools:until:2031-05-01"), far, now=NOW).result) == ["n1", "n2"]


def test_a_node_in_maintenance_is_no_refuge():
    place = cluster([node("n1"), node("n2", 16), node("n3")])
    large = new(template="rbd", memory_gib=32)
    assert reply(large, f"{TEAM} Nodes=n3", place=place).result == ["n1"]
    assert "N+1" in reply(large, f"{TEAM} Nodes=n3 Flags=MAINT", place=place).info


def test_a_node_that_joins_a_followed_partition_is_held_without_a_tick():
    book = booked(f"{TEAM} Nodes=ALL PartitionName=a", where=site_of(cluster(NODES[:2]), "UTC", NOW))
    assert reserved_at(book, PLAIN, "UTC", DURING).book.reservations["team"].nodes == ("n1", "n2", "n3", "n4")


def test_licences_add_up_over_a_batch_and_are_kept_for_members():
    def batch(*tags):
        return MultiAllocate(tuple(new("htools:license:matlab:2", *tags, name=name) for name in "abc"))

    held = f"{TEAM} Licenses=matlab:2"
    assert reply(batch(), held, partial=True).result[1] == ["b", "c"]
    assert reply(batch(*MEMBER), held, partial=True).result[1] == ["c"]
    assert "invalid_licenses" in reply(batch(), held).info
    assert "will run short" in reply(new("htools:license:matlab:3"), held, now=NOW).info


def with_guest(template, on, *tags, nodes=NODES):
    return cluster(nodes, [vm("guest", template=template, on=on, tags=tags)])


def test_moves_keep_an_outsider_off_reserved_nodes():
    held = f"{TEAM} Nodes=n[3-4]"
    assert reply(Relocate("guest", 1, ("n1",)), held, place=with_guest("rbd", ["n1"])).result == ["n2"]
    assert reply(AllocateSecondary("guest"), held, place=with_guest("plain", ["n1"])).result == "n2"
    failover = reply(Evacuate(("guest",), "primary-only"), held, place=with_guest("drbd", ["n1", "n3"]))
    assert "reservation team" in failover.result[1][0][1]
    split = with_guest("rbd", ["n1"], nodes=[*NODES[:2], *(replace(each, group="b") for each in NODES[2:])])
    assert "reservation team" in reply(ChangeGroup(("guest",), ()), held, place=split).result[1][0][1]


def test_a_member_is_confined_while_its_reservation_lasts_and_free_to_move_afterwards():
    place, move = with_guest("rbd", ["n1"], *MEMBER), Relocate("guest", 1, ("n1",))
    assert "outside its reservation team" in reply(move, f"{TEAM} Nodes=n1", place=place).info
    assert reply(move, f"{TEAM} Nodes=n1", place=place, now=at("04-01")).success


def test_an_emergency_only_avoids_reservations_other_than_maintenance():
    place = with_guest("rbd", ["n1"], "htools:until:never", nodes=[replace(NODES[0], drained=True), *NODES[1:]])
    move = Relocate("guest", 1, ("n1",))
    assert reply(move, f"{TEAM} Nodes=n[3-4]", place=place).result == ["n2"]
    forced = reply(move, f"{TEAM} Nodes=n2", f"{MONDAY} Nodes=n[3-4] Flags=MAINT", place=place)
    assert forced.result == ["n2"] and "reservation team" in forced.info and "htools:until:never" in forced.info
    assert not reply(move, f"{TEAM} Nodes=n[2-4] Flags=MAINT", place=place).success


def test_the_earliest_placement_waits_for_room_and_for_a_gap_that_is_long_enough():
    leaving = vm("old", 40, template="rbd", on=["n1"], tags=("htools:until:2031-03-03T09:30",))
    place = cluster(NODES[:1], [leaving])
    reserved = reserved_on(place, [f"{TEAM} Nodes=n1 Flags=DAILY"], NOW)

    def earliest(minutes):
        def allocator(cluster, hooks):
            return allocator_for(cluster, Options(), hooks)

        large = new(template="rbd", memory_gib=40)
        start, answered = earliest_placement(allocator, reserved, place, large, NOW, minutes * 60)
        return start if answered.success else None

    assert [earliest(30), earliest(31), earliest(50 * 60)] == [at("03-03T09:30"), at("03-03T11:00"), None]


def test_the_earliest_placement_waits_for_a_refuge_whose_node_stays_closed():
    place = cluster(NODES[:2])
    reserved = reserved_on(place, [f"{TEAM} Nodes=n2 Flags=MAINT,DAILY"], NOW)

    def allocator(cluster, hooks):
        return allocator_for(cluster, Options(), hooks)

    start, answered = earliest_placement(allocator, reserved, place, new(template="rbd"), DURING, 3 * 86400)
    assert (start, answered.success) == (at("03-03T11:00"), True)


def test_check_finds_what_was_placed_behind_the_allocators_back():
    instances = [
        vm("outsider", on=["n1", "n3"], tags=("htools:license:matlab:5",)),
        vm("member", on=["n3", "n4"], tags=MEMBER),
        vm("strayed", on=["n3", "n2"], tags=MEMBER),
        vm("impostor", on=["n4", "n2"], tags=("htools:reservation:team", "htools:until:never")),
    ]
    place = cluster(NODES, instances, tags=PLAIN.tags)

    def found(now):
        reserved = reserved_on(place, [f"{TEAM} Nodes=n[3-4]"], now)
        allocator = allocator_for(place, Options(), reservation_hooks(reserved))
        return findings_in(allocator, [lambda _: reservation_findings(reserved, allocator)])

    assert [(each.kind, *each.instances, *each.nodes) for each in found(DURING)] == [
        ("outsiders", "outsider", "n3"),
        ("outsiders", "impostor", "n4"),
        ("reservations", "strayed", "n2"),
        ("reservations", "impostor"),
        ("reservations", "outsider"),
        ("reservations", "impostor"),
    ]
    assert found(at("04-01"))[0].reason == "member has over-run reservation team"


def test_vacate_takes_the_cheapest_way_and_leaves_members_and_those_that_end_in_time():
    instances = [
        vm("mirror", on=["n2", "n1"]),
        vm("stopped", on=["n1", "n2"], status="ADMIN_down"),
        vm("member", on=["n1", "n2"], tags=MEMBER),
        vm("brief", on=["n1", "n2"], tags=("htools:until:2031-03-03T10:00",)),
    ]
    report = vacated(cluster(NODES[:3], instances), "Nodes=n1")
    assert report.clear and report.commands == (
        "gnt-instance failover -f -n n2 stopped",
        "gnt-instance replace-disks -n n3 mirror",
        "gnt-instance replace-disks -n n3 stopped",
    )
    assert report.warnings[-1] == "the reservation's own instances stay on its nodes: member"


def commands_to_vacate(instances, words="Nodes=n1", migrate_only=False, nodes=NODES[:3]):
    report = vacated(cluster(nodes, instances), words, migrate_only)
    assert report.clear
    return [line.removeprefix("gnt-instance ") for line in report.commands], " ".join(report.warnings)


def test_migrate_only_leaves_mirrors_and_stopped_instances():
    instances = [
        vm("mirror", on=["n2", "n1"]),
        vm("idle", on=["n1", "n2"], status="ADMIN_down"),
        vm("db", on=["n1", "n2"]),
    ]
    commands, warnings = commands_to_vacate(instances, migrate_only=True)
    assert commands == ["migrate -f --no-runtime-changes -n n2 db"] and "disks are copied" not in warnings
    commands, warnings = commands_to_vacate(instances, "Nodes=n[1-2]", migrate_only=True)
    assert (
        commands[:2] == ["replace-disks -n n3 mirror", "migrate -f --no-runtime-changes -n n3 mirror"]
        and "disks are copied" in warnings
    )


def test_vacate_clears_a_node_for_an_instance_that_fits_nowhere():
    instances = [
        vm(name, gib, template="rbd", on=[on])
        for name, gib, on in (("big", 40, "n1"), ("a", 30, "n2"), ("b", 31, "n3"))
    ]
    assert commands_to_vacate(instances, nodes=[node(f"n{at}") for at in (1, 2, 3)])[0] == [
        "migrate -f --no-runtime-changes -n n3 a",
        "migrate -f --no-runtime-changes -n n2 big",
    ]


@pytest.mark.parametrize("pin", [{"auto_balance": False}, {"always_failover": True}])
def test_vacate_moves_a_pinned_instance_only_off_a_dead_node(pin):
    def report(host, status):
        place = cluster([host, *NODES[1:]], [vm("db", template="rbd", on=["n1"], status=status, **pin)])
        return vacated(place, "Nodes=n1")

    healthy = report(node("n1"), "running")
    assert not healthy.clear and not healthy.commands and next(iter(pin)) in healthy.stuck["db"]
    assert report(node("n1", offline=True), "ERROR_nodeoffline").clear


def test_vacate_calls_no_node_clear_on_which_an_instance_may_be_running():
    place = cluster(NODES, [vm("shop", on=["n2", "n1"], status="ERROR_wrongnode")])
    report = vacated(place, "Nodes=n1", migrate_only=True)
    assert (report.clear, report.commands, list(report.stuck)) == (False, (), ["shop"])


@pytest.mark.parametrize(("template", "hosts"), [("rbd", ["n1"]), ("drbd", ["n1", "n4"])])
def test_vacate_leaves_the_group_only_for_one_that_is_named(template, hosts):
    nodes = [*map(node, hosts), node("n2", group="b"), node("n3", group="b")]
    place = with_guest(template, hosts, nodes=nodes)
    kept, let_go = (vacated(place, "Nodes=n1", to_groups=to) for to in ((), ("b",)))
    assert not kept.clear and "--to-group" in " ".join(kept.warnings)
    assert let_go.clear and set(let_go.moves["guest"]) <= {"n2", "n3"} and "networks" in let_go.warnings[-1]
    live = vacated(replace(place, networks=()), "Nodes=n1", to_groups=("b",))
    assert "networks" not in " ".join(live.warnings)


def test_vacate_announces_a_failover_off_a_node_that_may_only_be_drained():
    place = with_guest("drbd", ["n1", "n2"], nodes=[replace(NODES[0], offline=True), *NODES[1:]])
    report = vacated(place, "Nodes=n1")
    assert "failover" in report.commands[0] and "may still be running on n1" in report.warnings[0]


def test_vacate_warns_when_maintenance_leaves_the_rest_not_n1():
    report = vacated(with_guest("rbd", ["n1"]), "Nodes=n[1-3] Flags=MAINT")
    assert report.moves == {"guest": ("n4",)} and "if n4 failed, guest" in report.warnings[0]


@given(st.integers(0, 10_000))
def test_the_commands_of_vacate_leave_only_the_stuck_and_never_arrive_on_a_held_node(seed):
    place = Dice(seed).cluster()
    report = vacated(place, "Nodes=a[0-1]" if seed % 2 else "Nodes=a0")
    held = set(report.nodes)
    homes = {name: instance.nodes for name, instance in place.instances.items()}
    for _, verb, *flags, name in map(str.split, report.commands):
        target = flags[-1]
        assert target != homes[name][0] and (target in homes[name] or target not in held)
        if verb == "replace-disks":
            homes[name] = (homes[name][0], target)
        else:
            homes[name] = (target, homes[name][0])[: len(homes[name])]
    assert homes == {name: instance.nodes for name, instance in report.plan.after.cluster.instances.items()}
    assert {name for name, nodes in homes.items() if held & set(nodes)} == set(report.stuck)
