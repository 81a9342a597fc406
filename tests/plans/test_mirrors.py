"""Plans and `check` beside DRBD mirrors that are not in sync, on a stand-in master."""

import json

import pytest

import htools
from htools.ganeti.disks import FOR_A_CHECK, Effort, cluster_with_storage, with_mirrors_seen
from htools.ganeti.luxi import live_cluster
from htools.model.status import bad_half, once_synced
from tests.support.master import serving
from tests.support.mirrors import ALONE, FAILED, GOOD, INCONSISTENT, SYNCING, MirrorMaster, asked, drbd, info_of
from tests.support.rapi import account, as_rapi, pems, rapi, send  # noqa: F401


def lost(name, nodes, secondary=ALONE, **fields):
    return drbd(name, nodes, None, secondary, status="ERROR_nodeoffline", oper_state=False, **fields)


def steps(plan, name):
    return [command.split()[1] for command in plan["commands"] if command.endswith(f" {name}")]


def seen(master, effort=FOR_A_CHECK):
    with serving(master):
        return with_mirrors_seen(master.path, live_cluster(master.path, 0).unwrap(), effort)


@pytest.mark.parametrize(
    ("row", "offline", "half"),
    [
        (drbd("web", "ab"), "", None),
        (drbd("web", "ab", GOOD, FAILED), "", ("b", "failed")),
        (drbd("web", "ab", FAILED, GOOD), "", ("a", "failed")),
        (drbd("web", "ab", ALONE, SYNCING), "", ("b", "syncing")),
        (drbd("web", "ab", ALONE, ALONE), "", ("b", "disconnected")),
        (drbd("web", "ab", ALONE, None), "b", None),
        (lost("web", "ab"), "a", None),
        (lost("web", "ab", standalone=True), "a", ("b", "disconnected")),
        (lost("web", "ab", None), "a", ("b", "unassembled")),
        (lost("web", "ab", INCONSISTENT), "a", ("b", "inconsistent")),
    ],
)
def test_each_state_of_a_mirror_is_read(row, offline, half):
    cluster, warnings = seen(master := MirrorMaster([row], offline))
    assert (bad_half(cluster.instances["web"]), warnings) == (half, [])
    assert len(master.archived) == len(master.queries)


def test_check_lists_bad_mirrors():
    rows = [drbd("db", "ab", GOOD, FAILED), drbd("new", "bc", ALONE, SYNCING), drbd("web", "cd")]
    found = {each["kind"]: each for each in asked(MirrorMaster(rows), "check")["findings"]}
    assert {kind: each["instances"] for kind, each in found.items()} == {"mirror": ["db"], "resync": ["new"]}
    assert "replace-disks -s db" in found["mirror"]["text"]


def test_a_check_of_many_mirrors_asks_only_about_the_suspects():
    rows = [drbd("db", "ab", GOOD, FAILED), *(drbd(f"web{number}", "cd") for number in range(30))]
    cluster, warnings = seen(master := MirrorMaster(rows))
    assert (master.examined(), bad_half(cluster.instances["db"]), warnings) == (["db"], ("b", "failed"), [])


@pytest.mark.parametrize("lock", ["instance/db", "node/uuid-b"])
def test_no_job_is_sent_to_wait_for_a_lock(lock):
    master = MirrorMaster([drbd("db", "ab"), drbd("web", "cd")])
    master.locks = [lock]
    _, (warning,) = seen(master)
    assert master.examined() == ["web"]
    assert "mirrors of db were not examined" in warning


def test_a_job_that_waits_too_long_is_canceled():
    master = MirrorMaster([drbd("db", "ab")])
    master.query_status = "waiting"
    cluster, warnings = seen(master, Effort(20, 0.5, for_moves=False))
    assert (master.canceled, len(warnings), cluster.instances["db"].mirror.seen) == ([1000], 1, False)


def test_a_plan_that_could_not_look_says_so():
    master = MirrorMaster([lost("db", "ab")], offline="a")
    master.query_status = "error"
    assert "db fails over to its copy on b, which was not seen to be in sync" in asked(master, "repair")["warnings"]
    assert any("a file does not tell" in each for each in htools.repair(htools.load("examples/drifted.data")).warnings)


@pytest.mark.parametrize(("secondary", "consent_helps"), [(None, True), (FAILED, False), (INCONSISTENT, False)])
def test_a_bad_mirror_stays_without_consent_and_blocks_no_other(secondary, consent_helps):
    def master():
        return MirrorMaster([lost("db", "ab", secondary), lost("log", "ac", None), lost("web", "ab")], offline="a")

    plan = asked(master(), "repair")
    assert (steps(plan, "db"), steps(plan, "web"), plan["success"]) == ([], ["failover", "replace-disks"], False)
    (advice,) = (each["next_step"] for each in plan["undone"] if each["problem"].startswith("db has its primary"))
    assert advice.startswith("bring back a")
    assert ("--accept-stale db" in advice) == consent_helps
    agreed = asked(master(), "repair", "--accept-stale", "db")
    assert (bool(steps(agreed, "db")), steps(agreed, "log")) == (consent_helps, [])
    assert any("later writes are lost" in each for each in agreed["warnings"]) == consent_helps


@pytest.mark.parametrize(
    ("row", "first"),
    [
        (drbd("web", "ab", GOOD, FAILED), ["replace-disks"]),
        (drbd("web", "ab", ALONE, SYNCING), ["replace-disks"]),
        (drbd("web", "ab", disks_active=False, status="ADMIN_down", oper_state=False), ["replace-disks"]),
        (drbd("web", "ab", FAILED, GOOD), []),
    ],
)
def test_a_drained_primary_is_not_left_for_a_bad_half_nor_copied_from_one(row, first):
    assert steps(asked(MirrorMaster([row], drained="a"), "balance"), "web")[:1] == first


def test_repair_replaces_a_failed_secondary():
    plan = asked(MirrorMaster([drbd("db", "ab", GOOD, FAILED)]), "repair")
    assert (steps(plan, "db"), plan["success"]) == (["replace-disks"], True)


def test_what_should_run_is_rescued_first():
    stopped = lost("archive", "ab", admin_state="down", disks_active=False, **{"be/maxmem": 16384})
    plan = asked(MirrorMaster([stopped, lost("web", "ab")], offline="a"), "repair")
    assert [move["instance"] for move in plan["moves"][:2]] == ["web", "archive"]


def test_the_advice_for_a_drained_secondary_is_to_undrain_it():
    plan = asked(MirrorMaster([lost("db", "ab")], offline="a", drained="b"), "repair")
    assert "gnt-node modify --drained=no b" in plan["undone"][0]["next_step"]


def test_apply_sends_nothing_to_a_half_that_has_failed_since_the_plan():
    master = MirrorMaster([lost("db", "ab")], offline="a")

    def fail_the_disk(question):
        if master.examined():
            master.instances["db"]["halves"] = (None, FAILED)

    master.before = fail_the_disk
    plan = asked(master, "repair", "--apply", "--yes")
    assert (steps(plan, "db")[0], master.sent(), plan["success"]) == ("failover", [], False)
    assert "has failed" in json.dumps(plan["applied"])


def test_a_roll_may_count_on_a_resync_but_not_on_a_failed_half():
    cluster, _ = seen(MirrorMaster([drbd("db", "ab", GOOD, FAILED), drbd("new", "bc", ALONE, SYNCING)]))
    assert [bad_half(once_synced(cluster).instances[name]) for name in ("db", "new")] == [("b", "failed"), None]


def test_the_library_sees_mirrors_through_rapi(pems):  # noqa: F811
    master = MirrorMaster([lost("db", "ab", None)], offline="a")

    def answer(request):
        job = {"status": "success", "opresult": [{"db": info_of(master.instances["db"])}]}
        if request.path.startswith("/2/query/"):
            what, fields = request.path.removeprefix("/2/query/").split("?fields=")
            body = master.answer({"method": "Query", "args": [what, fields.split(","), None]})["result"]
        else:
            body = {"/2/instances/db/info": "7", "/2/jobs/7": job}.get(request.path)
        return send(request, 200, json.dumps(body).encode()) if body else as_rapi(request)

    with rapi(pems / "ganeti", answer) as url:
        cluster = htools.load(url, rapi_ca=pems / "ganeti")
    assert htools.repair(cluster).commands == ()
    assert "failover" in htools.repair(cluster, accept_stale=["db"]).commands[0]
    unmoved = htools.repair(cluster, accept_stale=["db"], max_moves=0).cluster
    assert htools.repair(unmoved).commands == ()


@pytest.mark.parametrize(
    ("templates", "status", "figures", "unread"),
    [
        (["file", "drbd"], "success", (9000, 700), None),
        (["file", "drbd"], "error", (512000, 512000 - 10368), "xenvg"),
        (["rbd", "drbd", "file"], "success", (512000, 512000 - 10368), None),
    ],
)
def test_disk_figures_are_those_of_the_volume_group(templates, status, figures, unread):
    master = MirrorMaster([drbd("db", "ab")])
    master.info, master.query_status = {"enabled_disk_templates": templates, "volume_group_name": "xenvg"}, status
    if templates[0] == "file":
        # A file system does not count the volume.
        tables = master.tables()
        master.tables = lambda: tables | {"node": [node | {"dfree": 512000} for node in tables["node"]]}
    with serving(master):
        cluster = cluster_with_storage(master.path, 0).unwrap()
    assert (cluster.nodes["a"].total_disk_mib, cluster.nodes["a"].free_disk_mib) == figures
    assert cluster.unread_volume_group == unread
