import json
import subprocess

import pytest

from htools.ganeti.dump import write_dump
from tests.support.clusters import Dice, cluster, node, vm
from tests.support.commands import run
from tests.support.ganeti import needs_ganeti, theirs
from tests.support.messages import message

SIMULATION = (
    "--simulate=p,3,1t,33g,16",
    "--disk-template=rbd",
    "--standard-alloc=10g,8g,2",
    "--tiered-alloc=10g,32g,4",
)


def keys(*flags, stdin=""):
    done = run("htools", "hspace", "--machine-readable", *flags, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def test_a_shell_can_source_the_report():
    report = run("htools", "hspace", *SIMULATION, "--machine-readable=yes").stdout
    script = f'{report}echo "$HTS_OK $HTS_ALLOC_INSTANCES $HTS_FIN_MEM_INST $HTS_TSPEC"'
    shown = subprocess.run(["sh", "-euc", script], capture_output=True, text=True, check=True).stdout
    assert shown.startswith("1 8 65536 32768,10240,4,1=2")


def test_an_iallocator_message_counts_each_instance_once():
    sent = json.dumps(message(cluster([node("a"), node("b")], [vm("one", on="ab", vcpus=3)])))
    report = keys("-I", "-", "-l0", stdin=sent)
    assert (report["HTS_INI_INST_CNT"], report["HTS_INI_MEM_INST"], report["HTS_INI_CPU_INST"]) == ("1", "4096", "3")


def test_a_saved_pass_is_full(tmp_path):
    keys(*SIMULATION, "-S", tmp_path / "saved")
    again = keys("-t", tmp_path / "saved.standard", *SIMULATION[1:])
    assert (again["HTS_INI_INST_CNT"], again["HTS_ALLOC_INSTANCES"]) == ("8", "0")


def test_a_size_outside_the_policy_is_explained():
    flags = (*SIMULATION, "--standard-alloc=10g,64m,1")
    assert "no standard instance can be placed: the instance policy" in run("htools", "hspace", *flags).stderr
    assert run("htools", "hspace", "-q", *flags).stderr == ""


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ([], 2, "-L, -t FILE"),
        (["-m", "ftp://master"], 1, "RAPI's address"),
        ([*SIMULATION, "-t", "file"], 2, "not allowed with"),
        ([*SIMULATION, "--max-cpu=nan"], 2, "not a ratio"),
        ([*SIMULATION, "--min-disk=2"], 2, "between 0 and 1"),
        ([*SIMULATION, "--standard-alloc=10g,8x,1"], 1, "memory size: unknown unit 'x'"),
    ],
)
def test_bad_flags_are_named(flags, status, cause):
    done = run("htools", "hspace", *flags)
    assert (done.returncode, done.stdout, cause in done.stderr) == (status, "", True)


@needs_ganeti
@pytest.mark.parametrize(
    ("seed", "features", "flags"),
    [
        (1, set(), ["--disk-template=drbd", "--machine-readable"]),
        (2, {"policies", "stopped"}, ["--disk-template=plain", "--machine-readable", "--no-capacity-checks"]),
        (3, {"exclusive"}, ["--disk-template=plain", "--no-capacity-checks"]),
        (4, set(), ["--disk-template=rbd", "--accept-existing-errors"]),
    ],
)
def test_the_report_is_ganetis(seed, features, flags, tmp_path):
    dump = tmp_path / "cluster.data"
    dump.write_text(write_dump(Dice(seed, features).cluster()).unwrap())
    words = ("-t", dump, "--standard-alloc=20g,6g,2", "--tiered-alloc=8g,8g,4", *flags)
    assert run("htools", "hspace", *words).stdout == theirs("hspace", *words).stdout
