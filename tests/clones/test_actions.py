from htools.clones import INFINITY
from htools.clones.actions.graph import NotifyEntry
from tests.support.scenarios import (
    after,
    beside,
    clone,
    group,
    homes,
    label,
    nodes,
    plan,
    prefers,
    primitive,
    steps,
    waits_for,
)

SCORES = {"n1": 100, "n2": 10, "n3": 5}


def milestones(planned):
    return [action.task for action in planned.actions if action.node is None]


def blocked(planned):
    return {label(each): (each.reason.kind, each.reason.subject) for each in planned.blocked}


def failover(**fields):
    """db:0 is promoted on n1, which goes to standby; it moves to n3, and db:1 takes over."""
    return plan(clone("db", 2, on=["n1", "n2"], leader="n1", scores=SCORES, **fields), on=nodes(n1="standby"))


def test_a_settled_clone_has_no_action():
    assert plan(clone("db", 2, on=["n1", "n2"], leader="n1", scores=SCORES)).actions == ()


def test_the_phases_come_in_order_between_their_milestones():
    planned = failover()
    assert milestones(planned) == ["demote", "demoted", "stop", "stopped", "start", "running", "promote", "promoted"]
    assert waits_for(planned, "stop db:0 n1", "demote db:0 n1")
    assert waits_for(planned, "promote db:1 n2", "start db:0 n3")


def test_agents_receive_the_clones_limits():
    start = next(action for action in failover(promoted_max=2).actions if label(action) == "start db:0 n3")
    assert start.meta == {
        "CRM_meta_clone": "0",
        "CRM_meta_globally_unique": "false",
        "CRM_meta_notify": "false",
        "CRM_meta_clone_max": "2",
        "CRM_meta_clone_node_max": "1",
        "CRM_meta_promoted_max": "2",
        "CRM_meta_promoted_node_max": "1",
        "CRM_meta_master_max": "2",
        "CRM_meta_master_node_max": "1",
    }


def test_agents_of_a_plain_clone_hear_nothing_of_promotion():
    metas = [action.meta for action in plan(clone("a", 2, unique=True)).actions if action.node]
    assert [(meta["CRM_meta_clone"], meta["CRM_meta_globally_unique"], len(meta)) for meta in metas] == [
        ("0", "true", 5),
        ("1", "true", 5),
    ]


def test_each_notification_goes_to_those_running_at_that_moment():
    notices = [action for action in failover(notify=True).actions if action.task == "notify"]
    heard = [(each.meta["CRM_meta_notify_type"], each.meta["CRM_meta_notify_operation"], each.node) for each in notices]
    assert [" ".join(each) for each in heard] == [
        *("pre demote n1", "pre demote n2", "post demote n1", "post demote n2"),
        *("pre stop n1", "pre stop n2", "post stop n2"),
        *("pre start n2", "post start n2", "post start n3"),
        *("pre promote n2", "pre promote n3", "post promote n2", "post promote n3"),
    ]


def test_a_notification_lists_what_changes_and_what_is():
    db = clone("db", 3, on=["n1", "n2"], leader="n1", scores=SCORES, notify=True)
    planned = plan(db, on=nodes(n1="standby"))
    assert next(action.lists for action in planned.actions if action.task == "notify") == {
        "starting": [NotifyEntry("db:2", "n3")],
        "stopping": [NotifyEntry("db:0", "n1")],
        "promoting": [NotifyEntry("db:1", "n2")],
        "demoting": [NotifyEntry("db:0", "n1")],
        "active": [NotifyEntry("db:0", "n1"), NotifyEntry("db:1", "n2")],
        "promoted": [NotifyEntry("db:0", "n1")],
        "unpromoted": [NotifyEntry("db:1", "n2")],
        "inactive": [NotifyEntry("db:2", None)],
    }


def test_a_dependent_waits_for_the_last_notification():
    planned = plan(clone("a", 1, notify=True), primitive("b"), after("a-clone", "b"))
    assert waits_for(planned, "start b n2", "notify a:0 n1")


def test_an_ordered_clone_starts_upward_and_stops_downward():
    assert waits_for(plan(clone("a", 2, ordered=True)), "start a:1 n2", "start a:0 n1")
    stopping = plan(clone("a", 2, on=["n1", "n2"], ordered=True), on=nodes(2, n1="standby", n2="standby"))
    assert waits_for(stopping, "stop a:0 n1", "stop a:1 n2")


def test_one_new_instance_restarts_a_later_clone_unless_it_interleaves():
    def restarted(interleave):
        things = clone("a", 2, on=["n1"]), clone("b", 2, on=["n1"], interleave=interleave), after("a-clone", "b-clone")
        return steps(plan(*things, on=nodes(2)), "stop")

    assert restarted(interleave=False) == ["stop b:0 n1"]
    assert restarted(interleave=True) == []


def test_a_restart_that_an_order_forces_leaves_promotion_to_the_next_plan():
    planned = plan(primitive("a"), clone("db", 1, on=["n1"], leader="n1", scores=SCORES), after("a", "db-clone"))
    assert steps(planned, "demote", "promote") == ["demote db:0 n1"]
    assert planned.outcomes[1].reasons[-1].kind == "promoted-later"


def test_a_failed_member_restarts_those_after_it():
    members = primitive("a", "n1"), primitive("b", "n1", failed=True, recovery="restart"), primitive("c", "n1")
    planned = plan(group("g", *members))
    assert [label(each) for each in planned.actions if each.node] == [
        "stop c n1",
        "stop b n1",
        "start b n1",
        "start c n1",
    ]


def test_what_cannot_start_blocks_and_stops_what_is_after_it():
    planned = plan(primitive("a", max_role="Stopped"), primitive("b", "n1"), after("a", "b"))
    assert steps(planned) == ["stop b n1"]
    assert blocked(planned) == {"start b n1": ("order", "a-b")}


def test_clone_min_blocks_until_enough_can_run():
    def planned(**states):
        return plan(clone("a", 3, total_min=3), primitive("b"), after("a-clone", "b"), on=nodes(**states))

    assert blocked(planned(n3="standby")) == {"start b n1": ("too-few", "a-clone-b")}
    assert homes(planned(), "b") == ["n1"]


def test_nothing_starts_without_quorum():
    planned = plan(primitive("a"), without_quorum="stop")
    assert (steps(planned), blocked(planned)) == ([], {"start a n1": ("no-quorum", "")})


def test_a_dependent_that_cannot_be_stopped_holds_up_what_it_stands_on():
    stuck = primitive("b", "n1", recovery="block", managed=False)
    planned = plan(primitive("a", "n1", max_role="Stopped"), stuck, after("a", "b"))
    assert steps(planned) == []
    assert blocked(planned)["stop a n1"] == ("blocked", "b")


def test_a_loop_of_orders_is_blocked():
    planned = plan(primitive("a"), primitive("b"), primitive("c"), after("a", "b"), after("b", "a"))
    assert steps(planned) == ["start c n3"]
    assert {kind for kind, _ in blocked(planned).values()} == {"loop"}


def test_of_two_that_must_be_apart_one_leaves_before_the_other_comes():
    planned = plan(primitive("a"), primitive("b", "n1"), beside("b", "a", -INFINITY), prefers("a", n1=INFINITY))
    assert waits_for(planned, "start a n1", "stop b n1")


def test_an_anonymous_clone_is_probed_once_a_node_and_a_unique_one_for_each_instance():
    assert steps(plan(clone("a", 2, on=["n1"]), probes=True), "probe") == ["probe a:0 n3", "probe a:1 n2"]
    planned = plan(clone("a", 2, unique=True), probes=True, on=nodes(n3="offline"))
    assert len(steps(planned, "probe")) == 4
    assert waits_for(planned, "start a:0 n1", "probe a:1 n2")
