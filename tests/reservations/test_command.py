import codecs
import json

import pytest

from htools.model.values import replace
from htools.reservations.store import parse_export
from tests.support.clusters import cluster, node, vm
from tests.support.commands import run
from tests.support.messages import allocate
from tests.support.reservation_admin import AFTER, DURING, Admin, error_of
from tests.support.reservations import MONDAY

NODES = [node(f"n{number}.org", tags=(f"rack:{(number + 1) // 2}",)) for number in range(1, 5)]


@pytest.fixture
def admin(tmp_path):
    admin = Admin(tmp_path, cluster(NODES))
    assert admin.text(f"create ReservationName=équipe {MONDAY} NodeCnt=2") == "Reservation created: équipe\n"
    return admin


def test_a_reservation_from_creation_to_deletion(admin):
    admin.text("update ReservationName=équipe Users+=bob Flags=WEEKLY")
    admin.use(cluster([replace(NODES[0], offline=True), *NODES[1:]]))
    assert admin.json("tick", AFTER)["events"][-1]["nodes"] == ["n2.org", "n3.org"]
    shown = admin.text("show reservation équipe", AFTER, "Europe/Berlin")
    assert "StartTime=2031-03-10T11:00:00+01:00" in shown and "Nodes=n[2-3].org" in shown and "Users=ann,bob" in shown
    assert admin.json("show --as eve") == {}
    admin.text("delete ReservationName=équipe")
    assert [event["kind"] for event in admin.json("events")] == ["added", "modified", "added", "modified", "removed"]


def test_a_refusal_names_its_kind_and_what_is_in_the_way(admin):
    admin.use(cluster(NODES, [vm("web", template="rbd", on=["n3.org"])]))
    taken = error_of(admin.call(f"create {MONDAY} Nodes=n[2,4]"))
    assert "overlap" in taken and "n2.org (reservation équipe" in taken and "until 2031-03-03T11:00" in taken
    busy = error_of(admin.call(f"create {MONDAY} Nodes=n3"))
    assert all(word in busy for word in ("nodes_busy", "web", "IGNORE_JOBS", "vacate"))
    assert "names no time zone" in error_of(admin.call("show", zone="Mars/Olympus"))


def test_bad_usage_exits_with_2(tmp_path):
    lines = (["reserve"], ["tick", "--state", tmp_path / "db"], ["delete", "a", "--json", "--as", "bob"])
    assert [run("htools", "reservation", *words).returncode for words in lines] == [2, 2, 2]


def test_an_export_saved_on_windows_is_imported_though_a_node_has_vanished(admin, tmp_path):
    exported, file = admin.text("export"), tmp_path / "export.json"
    file.write_bytes(codecs.BOM_UTF8 + exported.replace("\n", "\r\n").encode())
    admin.state.unlink()
    admin.use(cluster(NODES[1:]))
    assert "no longer has: n1.org" in admin.call(f"import {file}").stderr
    assert admin.text("export") == exported


def test_an_import_that_double_books_is_refused_whole(admin, tmp_path):
    document, file, before = json.loads(admin.text("export")), tmp_path / "export.json", admin.state.read_bytes()
    document["reservations"].append(document["reservations"][0] | {"name": "twin", "id": 2})
    file.write_text(json.dumps(document))
    assert "overlap" in error_of(admin.call(f"import {file}"))
    file.write_text(json.dumps(document | {"version": 3}))
    assert "a newer htools" in error_of(admin.call(f"import {file}"))
    assert admin.state.read_bytes() == before


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (b"\xff", "not UTF-8"), (b"{}", "not what"), (b'{"version": 2, "nodegroups": {}}', "not what")],
)
def test_a_file_that_is_no_export_is_not_blamed_on_its_version(data, cause):
    assert cause in parse_export(data).failure().message


def test_looking_ahead_reports_a_vanished_node(admin):
    admin.use(cluster(NODES[1:]))
    assert all("no longer has: n1.org" in admin.call(line).stderr for line in ("vacate équipe", "calendar"))


def test_vacating_no_node_is_not_a_yes(admin):
    assert "no node matches" in error_of(admin.call("vacate Nodes=n1 Features=rack:2"))


def test_names_are_printed_whole_in_an_ascii_locale(admin):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "=équipe " in run("htools", "reservation", "show", "--state", admin.state, env=ascii_only).stdout


def test_the_calendar_draws_every_occurrence(admin):
    admin.text("create StartTime=2031-03-03T10:30 Duration=30 Users=root Nodes=n[2-3] Flags=MAINT,HOURLY")
    rows = admin.text("calendar StartTime=2031-03-03T09:00 Duration=10:00:00").splitlines()[2:6]
    assert [row[:24] for row in rows] == [
        "n1.org  ....AAAA........",
        "n2.org  ....AA**..BB..BB",
        "n3.org  ......BB..BB..BB",
        "n4.org  ................",
    ]


def test_when_answers_for_nodes_and_for_an_instance(admin):
    assert admin.text("when NodeCnt=3 Duration=60", DURING) == f"StartTime={AFTER}:00+00:00 Nodes=n[1-3].org\n"
    assert admin.json("when NodeCnt=5 Duration=60")["start"] is None
    member = "tag=htools:reservation:équipe,tag=htools:user:ann"
    found = admin.json(f"when --size memory=4g,vcpus=1,disk=10g,template=drbd,{member}")
    assert (found["start"], sorted(found["nodes"])) == ("2031-03-03T10:00:00+00:00", ["n1.org", "n2.org"])


def test_vacate_prints_a_script_in_which_names_stay_names(admin):
    odd = vm("a; b\nrm c", template="plain", on=["n1.org"])
    admin.use(cluster(NODES[:3], [vm("-$(web)", template="rbd", on=["n2.org"]), odd]))
    verdict, stuck, *commands = admin.text("vacate équipe").splitlines()
    assert verdict.startswith("# No: n[1-2].org cannot be clear") and stuck.startswith("# a; b\\nrm c cannot move")
    assert (commands[0], commands[-1]) == ("set -e", "exit 1")
    assert "gnt-instance migrate -f --no-runtime-changes -n n3.org -- '-$(web)'" in commands
    assert "rm c cannot move" in admin.call("vacate équipe").stderr


def test_when_names_a_misspelt_resource_or_network(admin):
    admin.use(cluster([replace(each, tags=("htools:has:gpu:2",)) for each in NODES]))
    assert "there is only gpu" in error_of(admin.call("when --size memory=4g,disk=10g,gpus=1"))
    assert admin.text("when --size memory=4g,disk=10g,network=lan").startswith("Never: unknown network 'lan'")


def test_vacate_heeds_what_is_reserved_around_a_window_far_ahead(admin):
    admin.use(cluster(NODES, [vm("web", template="rbd", on=["n1.org"])]))
    far = "StartTime=2035-01-01T10:00 Duration=60"
    admin.text(f"create ReservationName=far {far} Users=bob Nodes=n[3-4]")
    assert "held by reservation far" in admin.json(f"vacate {far} Nodes=n[1-2]")["warnings"][0]


def test_vacate_tells_of_an_instance_that_leaves_only_its_mirror_behind(admin):
    admin.use(cluster(NODES[:3], [vm("db", template="drbd", on=["n1.org", "n3.org"])]))
    assert "# db moves, but cannot leave altogether" in admin.text("vacate équipe")


def test_a_line_break_in_a_name_stays_visible(admin):
    admin.use(cluster([*NODES, node("odd\nnode", tags=("odd",))]))
    assert "odd\\nnode" in admin.text("when Duration=60 NodeCnt=1 Features=odd")
    admin.text(f"create {MONDAY} NodeCnt=1 Features=odd")
    assert "odd\\nnode" in admin.text("show") and "odd\\nnode" in admin.text("events")


def test_vacate_has_the_table_and_the_page_of_other_plans(admin, tmp_path):
    admin.use(cluster(NODES[:3], [vm("web", template="rbd", on=["n2.org"])]))
    table = admin.text(f"vacate équipe --table --migrate-only --html {tmp_path}/page")
    assert "leaves n2.org" in table and "can be free of running instances" in table
    assert "leaves n2.org" in (tmp_path / "page").read_text()
    assert admin.call("vacate équipe --table --json").returncode == 2


def test_a_database_path_that_names_no_file_is_warned_of(admin):
    admin.state.unlink()
    warning = f"no reservation database at {admin.state}"
    assert warning in json.loads(admin.hail(allocate(vm("new"))).stdout)["info"]
    assert warning in admin.hail(allocate(vm("new", tags=("htools:reservation:ml",)))).stderr
    assert [done.stderr.count(warning) for done in (admin.call("show"), admin.call("tick"))] == [1, 1]
    assert warning in error_of(admin.call("vacate Nodes=n1"))
    assert not admin.state.exists()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("check", 1),
        ("check --format nagios", 3),
        ("repair", 1),
        ("balance", 1),
        ("roll", 1),
        ("capacity --size memory=1g,disk=1g", 1),
        ("make-room --size memory=1g,disk=1g", 1),
        ("clones examples/services.toml --cluster", 1),
        ("hbal -I", 1),
    ],
)
def test_no_verdict_or_plan_rests_on_a_mistyped_database(command, status, tmp_path):
    done = run("htools", *command.split(), "examples/racks.json", f"--reservations={tmp_path}/typo.db")
    said = done.stdout + done.stderr
    assert (done.returncode, "typo.db; correct --reservations" in said, "gnt-" in said) == (status, True, False)


def test_a_name_that_no_tag_can_hold_is_warned_of(admin):
    assert "htools:reservation:rack#4" in admin.call(f"create Name=rack#4 {MONDAY} Nodes=n3").stderr


def test_hail_reads_the_database_and_never_writes(admin):
    before = admin.state.read_bytes()
    assert sorted(json.loads(admin.hail(allocate(vm("new"))).stdout)["result"]) == ["n3.org", "n4.org"]
    assert admin.state.read_bytes() == before


def test_explain_check_and_capacity_see_the_same_reservations(admin):
    admin.use(cluster(NODES, [vm("web", template="rbd", on=["n1.org"])]), allocate(vm("new")))

    def output(command, *words):
        return run(
            "htools", command, admin.cluster_file, "--reservations", admin.state, *words, env={"TZ": "UTC"}
        ).stdout

    assert "held by reservation équipe" in output("explain", "--now", DURING)
    assert "web is on n1.org, held by reservation équipe" in output("check", "--now", DURING)
    size = ("--size", "memory=30g,vcpus=1,disk=10g,template=plain", "--no-capacity-checks", "--json")
    assert [json.loads(output("capacity", *size, "--at", time))["count"] for time in (DURING, AFTER)] == [4, 7]


@pytest.mark.parametrize("cause", ["is damaged", "is missing"])
def test_without_its_database_hail_serves_only_emergencies(admin, cause):
    admin.state.write_bytes(b"") if cause == "is damaged" else admin.state.unlink()
    instances = [vm("hurt", template="rbd", on=["n1.org"]), vm("well", template="rbd", on=["n2.org"])]
    admin.use(cluster([replace(NODES[0], drained=True), *NODES[1:]], instances, tags=["htools:reservations"]))
    evacuation = {"type": "node-evacuate", "evac_mode": "all"}
    assert cause in error_of(admin.call("show"))
    assert cause in error_of(admin.hail(evacuation | {"instances": ["well"]}))
    reply = json.loads(admin.hail(evacuation | {"instances": ["hurt"]}).stdout)
    assert reply["result"][0][0][0] == "hurt" and cause in reply["info"].partition("Warning")[2]


def test_hail_imports_nothing_of_reservations_where_there_are_none(tmp_path):
    admin = Admin(tmp_path, cluster(NODES))
    admin.use(admin.cluster, allocate(vm("new")))
    imports = run("hail", admin.cluster_file, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "htools.groups" in imports and "reserv" not in imports and "sqlite3" not in imports
