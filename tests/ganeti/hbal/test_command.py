import json
import os
import pty
import random
import re
import subprocess
from pathlib import Path

import pytest

from htools.ganeti.dump import write_dump
from htools.ganeti.formats import read_cluster
from tests.support.clusters import Dice, cluster, group, node, piled, shared_on, vm
from tests.support.commands import BIN, run
from tests.support.ganeti import needs_ganeti, theirs
from tests.support.gnt_instance import Shell
from tests.support.luxi import INFO, INSTANCE, LIVE, NODE, TABLES


def saved(path):
    return read_cluster(Path(path).read_bytes()).unwrap().cluster


FLAGS = (
    *("-vvvv", "-q", "-E", "-Oa1", "-e1", "-g0.1 --min-gain-limit=50", "--no-disk-moves", "--no-instance-moves"),
    *("--restricted-migration", "--ignore-soft-errors", "--ignore-dynu", "--max-cpu=0.5", "--min-disk=0.7", "-Uloads"),
    *("--exclusion-tags=rack", "--select-instances=vm1,vm2", "--exclude-instances=vm1,vm2", "--first-job-group"),
)


@needs_ganeti
@pytest.mark.parametrize(("seed", "flags"), list(enumerate(FLAGS)))
def test_output_and_commands_are_ganetis(hbal, seed, flags):
    dice, loads = Dice(seed, {"exclusion", "location", "migration", "stopped"}), random.Random(seed)
    dice.templates = ("drbd", "drbd", "rbd", "plain", "diskless")
    before = dice.cluster()
    Path("loads").write_text("".join(f"{name} {loads.random():.3f} 1 0.5 0\n" for name in sorted(before.instances)))
    words = ["-Guuid-a", "-l6", "-C", "--print-instances", *flags.split()]
    ours = hbal(before, *words, "--no-capacity-checks")
    done = theirs("hbal", "-tdump", *words)

    def lines(text):
        """Ganeti lets a migration shrink its instance, and names no target for DRBD."""
        text = re.sub(r"(migrate|failover) -f( --no-runtime-changes)?( -n \S+)?", r"\1 -f", text)
        return [line for line in text.splitlines() if not line.startswith(("Loaded cluster ipolicy", "Warning"))]

    def words_and_scores(text):
        """A score that lies halfway rounds its eighth decimal either way, by the order of a sum."""
        parts = re.split(r"(\d+\.\d{8})\b", "\n".join(lines(text)))
        return parts[::2], [float(score) for score in parts[1::2]]

    (our_words, our_scores), (their_words, their_scores) = map(words_and_scores, (ours.out, done.stdout))
    assert our_words == their_words
    assert our_scores == pytest.approx(their_scores, abs=1.5e-8, rel=0)
    assert lines(ours.err) == lines(done.stderr)


def test_rules_take_candidates_away(hbal):
    nodes = [node("a", tags=("disk:ssd",)), node("b"), node("c", tags=("disk:ssd",))]
    assert hbal(piled(nodes)).moves == [("x", "fa:b"), ("y", "fa:c")]
    pinned = cluster(nodes, [shared_on(name, "a", tags=("htools:require:disk:ssd",)) for name in "xyz"])
    assert hbal(pinned, "--ignore-soft-errors").moves == [("x", "fa:c")]


def test_a_reserved_node_takes_no_outsider(hbal):
    hbal(piled())
    terms = ["ReservationName=r", "StartTime=now", "Duration=1-0", "Users=ann", "Nodes=b"]
    made = run("htools", "reservation", "create", "--state=db", "--cluster=dump", *terms, cwd=".")
    assert made.returncode == 0, made.stderr
    assert hbal(piled(), "--reservations=db").moves == [("x", "fa:c")]


def test_a_cluster_whose_reservations_are_missing_is_not_balanced_unawares(hbal):
    tagged = piled(tags=["htools:reservations"])
    assert hbal(tagged, "--reservations=db")[:2] == (1, "")
    assert len(hbal(tagged, "--no-reservations").moves) == 2


def test_a_diskless_instance_stays(hbal):
    assert hbal(cluster([node("a"), node("b")], [vm(name, template="diskless", on="a") for name in "xy"])).moves == []


def test_instances_migrate_off_a_node_that_is_only_called_offline(hbal):
    done = hbal(piled(), "-Oa", "-C")
    assert [command.split()[0] for command in done.commands] == ["migrate"] * 3
    assert done.err == ""


def test_a_failover_off_a_dead_node_is_announced(hbal):
    done = hbal(piled([node("a", offline=True), node("b"), node("c")], status="ERROR_nodeoffline"), "-C", "-q")
    assert [command.split()[0] for command in done.commands] == ["failover"] * 3
    assert done.err.count("Warning: failover reboots") == 3


def test_a_result_that_is_not_n1_gets_a_warning(hbal):
    before = cluster(
        [node(name) for name in "abc"], [shared_on(name, on, 20) for name, on in zip("wxyz", "aaab", strict=True)]
    )
    assert hbal(before).err == ""
    done = hbal(before, "-Oc")
    assert (done.status, bool(done.moves)) == (0, True)
    assert "Warning: group a will not be N+1 after these moves: if " in done.err


def test_the_saved_dumps_hold_the_moves_but_not_the_flags(hbal):
    before = piled([node("a"), node("b"), node("c", group="other")])
    hbal(before, "-Ga", "--save-cluster=state", "--max-cpu=9", "--exclusion-tags=app")
    original, balanced = saved("state.original"), saved("state.balanced")
    assert original == saved("dump")
    assert {name: each.free_memory_mib // 1024 for name, each in balanced.nodes.items()} == {"a": 56, "b": 60}
    assert (balanced.tags, balanced.groups) == (original.tags, original.groups)
    assert "No solution found" in hbal(balanced).out


def test_an_instance_across_two_groups_stays_and_its_dump_can_be_read(hbal):
    before = cluster([node("a"), node("b"), node("c", group="other")], [vm(name, on="ac") for name in "xy"])
    done = hbal(before, "-Ga", "-v", "-Sstate")
    assert done.moves == []
    assert "multiple node groups:\n  x\n  y\n" in done.err
    assert saved("state.balanced").instances == saved("dump").instances


def test_the_script_keeps_names_whole_stops_at_a_failure_and_goes_on_from_there(hbal, tmp_path):
    names = ["web.org", "web.test.org", "$(touch oops);.org", "last.org"]
    before = cluster([node(f"{name}.org") for name in "abcd"], [shared_on(name, "a.org") for name in names])
    assert [command.split(maxsplit=5)[-1] for command in hbal(before, "-C").commands] == [
        *("web.org", "web.test", "'$(touch oops);'")
    ]
    hbal(before, "-Cscript")
    shell, script = Shell(tmp_path, before), Path("script").read_text()
    first, second = shell.run(script, failing=2), shell.run(script)
    assert (first.status, first.instances, second.status, second.instances) == (1, names[:1], 0, names[1:3])


@pytest.mark.parametrize(
    ("before", "words", "said"),
    [
        (cluster([node("a")]), [], "Cluster is empty, exiting."),
        (cluster([node("a")], [shared_on("x", "a")]), [], "Nothing to do, exiting"),
        (cluster([node("a")], [shared_on("x", "a")], [group("a"), group("b")]), ["-Gb", "-vvp"], "Group size 0 nodes"),
        (cluster([node("a")], [shared_on("x", "a")], [group("a"), group("b")]), ["-Gb", "-e0"], "Group size 0 nodes"),
        (piled(), ["-Oa", "-Ob", "-Oc"], "No solution found"),
        (piled(), ["-l0", "-X"], "No solution found"),
    ],
)
def test_nothing_to_do_is_a_success(hbal, before, words, said):
    done = hbal(before, *words)
    assert (done.status, done.moves) == (0, [])
    assert said in done.out


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--no-such-flag", 2, "unrecognized"),
        ("-G", 2, "expected one argument"),
        ("-Ga -C script", 1, "as in -CFILE"),
        ("--priority=urgent", 1, "--priority: the choices are low, normal and high"),
        ("-l1.5", 1, "--max-length: '1.5' is not a whole number"),
        ("-gnan", 1, "--min-gain: 'nan' is not a number"),
        ("--max-cpu=0", 1, "--max-cpu: 0 is not a ratio"),
        ("-Idump", 1, "Only one of"),
        ("", 1, "Found multiple node groups: a and other"),
        ("-Gb", 1, "unknown group 'b'"),
        ("-Ga -Od", 1, "no node 'd'"),
        ("-Ga --exclude-instances=x,w", 1, "no instance 'w'"),
        ("-Ga -X", 1, "possible only on LUXI"),
        ("-Ga -Cnowhere/script", 1, "cannot write nowhere/script"),
        ("-Ga -Udump", 1, "dump: Cannot parse line 1"),
        ("-Ga --mond --mond-data=dump", 1, "dump: not a list of nodes"),
    ],
)
def test_errors_have_ganetis_statuses(hbal, words, status, said):
    done = hbal(piled([node("a"), node("b"), node("c", group="other")]), *words.split())
    assert done.status == status
    assert said in done.err


def test_stated_loads_steer_the_choice(hbal):
    Path("loads").write_bytes(b"\xef\xbb\xbfz\t2  2 2 2\r\n\r\ngone 1 1 1 1\r\n")
    done = hbal(piled([node("a"), node("b")]), "-Uloads", "-l1")
    assert (done.moves, done.err) == ([("z", "fa:b")], "Warning: loads: the cluster has no instance gone\n")
    assert hbal(piled([node("a"), node("b")]), "-Uloads", "--ignore-dynu").moves == [("x", "fa:b")]


def test_saved_reports_stand_in_for_the_daemons(hbal):
    def save(**loads):
        reports = {name: [{"name": "cpu-avg-load", "data": {"cpu_total": load}}] for name, load in loads.items()}
        Path("mond").write_text(json.dumps([{"node": name, "reports": each} for name, each in reports.items()]))

    words = ["--mond", "--mond-data=mond", "-l1"]
    save(a=9, b=8, c=0)
    assert hbal(piled(), *words).moves == [("x", "fa:c")]
    save(a=9, b=8)
    done = hbal(piled(), *words)
    assert (done.moves, "on c (not in the file)" in done.err) == ([("x", "fa:b")], True)
    assert hbal(piled(), *words, "--exit-on-missing-mond-data")[:2] == (1, "")


def test_saved_replies_of_rapi_are_a_source(hbal, tmp_path):
    def nested(row):
        sections = {"beparams": "be/", "ndparams": "ndp/"}
        parts = {
            name: {key.removeprefix(start): value for key, value in row.items() if key.startswith(start)}
            for name, start in sections.items()
        }
        return {key: value for key, value in row.items() if "/" not in key} | parts

    placed = {"pnode": "a", "snodes": [], "disk_template": "rbd", "status": "running"}
    replies = {
        "info": INFO,
        "groups": TABLES["group"],
        "nodes": [nested(NODE | LIVE | {"name": name}) for name in "ab"],
        "instances": [nested(INSTANCE | placed | {"name": name}) for name in "xy"],
    }
    for name, reply in replies.items():
        Path(f"{name}.json").write_text(json.dumps(reply))
    assert hbal(None, f"-mfile://{tmp_path}").moves == [("x", "fa:b")]
    Path("nodes.json").write_text("{}")
    assert hbal(None, f"-mfile://{tmp_path}").err.startswith("Error: nodes.json: Expected `array`")


def test_a_terminal_counts_the_moves_that_go_to_a_file(tmp_path):
    (tmp_path / "dump").write_text(write_dump(piled()).unwrap())
    screen, terminal = pty.openpty()
    command, environment = [BIN / "htools", "hbal", "-t", tmp_path / "dump"], os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, env=environment, check=True)
    os.write(terminal, b"\n")
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert (b"Planning" in shown, b"a=fa" in shown, done.stdout.count("a=fa")) == (True, False, 2)
