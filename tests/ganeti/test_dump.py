import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htools.ganeti.dump import write_dump
from htools.ganeti.formats import read_cluster
from htools.ganeti.hspace.report import totals_of
from htools.kernel.state import state_of
from htools.model.cluster import with_total
from htools.model.instance import Disk
from htools.model.policy import Policy
from htools.model.values import replace
from tests.support.clusters import Dice, cluster, node, vm
from tests.support.fuzz_dumps import FUZZERS
from tests.support.ganeti import needs_ganeti, theirs
from tests.support.messages import allocate, message

POLICY = "128,1,1024,1,1,1|128,1,1024,1,1,1;32768,8,1048576,16,8,12|plain,drbd|2.5|32.0"
DUMP = f"""\
main|uuid-1|last_resort|gold|net-1,net-2

nœud1|65536|1024|60416|1024000|1013632|16|M|uuid-1|8|rack:1,ssd|N|0|2|1.5
node2|65536|1024|64512|1024000|1013632|16|N|uuid-1|8||Y|7|1|1.0

web|4096|10368|2|running|Y|nœud1|node2|drbd|service:web|3|1|N

htools:iextags:service

|{POLICY}
main|{POLICY}
"""


def read(text):
    return read_cluster(text.encode()).unwrap().cluster


def refusal(text):
    return read_cluster(text.encode()).failure().message


def test_every_column_is_read_and_written_back():
    found = read(DUMP)
    first, web, main = found.nodes["nœud1"], found.instances["web"], found.groups["main"]
    assert (first.master, first.host_memory_mib, first.host_cpus, first.cpu_speed) == (True, 1024, 2, 1.5)
    assert (first.tags, first.group) == (("rack:1", "ssd"), "main")
    assert (found.nodes["node2"].exclusive_storage, found.nodes["node2"].free_spindles) == (True, 7)
    assert (web.nodes, web.disks, web.spindle_use) == (("nœud1", "node2"), (Disk(10368, 1),), 3)
    assert (main.alloc_policy, main.networks, main.policy.vcpu_ratio) == ("last_resort", ("net-1", "net-2"), 2.5)
    assert (found.tags, found.policy.templates) == (("htools:iextags:service",), ("plain", "drbd"))
    assert write_dump(found).unwrap() == DUMP


def test_older_dumps_get_ganetis_defaults():
    found = read("g|u|preferred|\n\nn1|64|0|32|100|90|4|N|u\nn2|?|?|?|?|?|?|N|u\n\ni|32|10|1|running|Y|n1||plain|\n\n")
    assert replace(with_total(found.nodes["n1"], spindles=1), host_cpus=1, cpu_speed=1.0) == found.nodes["n1"]
    assert (found.nodes["n2"].offline, found.nodes["n2"].total_memory_mib) == (True, 0)
    assert (found.instances["i"].spindle_use, found.instances["i"].spindles) == (1, None)
    assert found.groups["g"].policy == Policy()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + DUMP,
        DUMP.replace("\n", "\r\n"),
        DUMP.replace("\n", "\r"),
        DUMP.replace("\n", "\n\n"),
        DUMP.replace("\n", " \t\n"),
        DUMP.replace("|", " | "),
        DUMP.replace("|4096|", "|4096.0|"),
        DUMP.replace("|1.5\n", "|1.5|a later column\n"),
        f"\n\n{DUMP}\n\n",
        DUMP.rstrip(),
    ],
    ids=range(10),
)
def test_a_dump_reads_the_same_as_editors_save_it(saved):
    assert read(saved) == read(DUMP)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("|60416|", "|lots|", "line 3: node 'nœud1': `free_memory` cannot be 'lots'"),
        ("web|4096", "web|-4096", "line 6: instance 'web': `memory` cannot be '-4096'"),
        ("|1.5\n", "|nan\n", "`cpu_speed` cannot be 'nan'"),
        ("|N|uuid-1|8||Y|7|1|1.0", "", "line 4: node 'node2': only 7 columns, so `role` is missing"),
        ("|node2|drbd", "|node9|drbd", "unknown node 'node9'"),
        ("|node2|drbd", "||drbd", "drbd needs 2 nodes"),
        ("node2|65536", "nœud1|65536", "node 'nœud1' occurs twice"),
        ("|M|uuid-1", "|M|uuid-9", "unknown group 'uuid-9'"),
        ("service\n\n", "service\n", "line 9: a cluster tag cannot hold `|`"),
        ("\nmain|128", "\nother|128", "line 11: policy: unknown group 'other'"),
        ("plain,drbd", "plain,tape", "unknown disk template 'tape'"),
        (";32768,8,1048576,16,8,12", "", "a minimum but no maximum"),
        (DUMP[DUMP.index("\nhtools") :], "", "cut short"),
        (DUMP, "\n", "the input is empty"),
    ],
)
def test_a_fault_is_named(old, new, cause):
    assert cause in refusal(DUMP.replace(old, new))


def test_too_much_is_refused_before_it_is_parsed():
    assert "50001 nodes are more than the limit" in refusal("g|u|preferred|\n\n" + "n|?|?|?|?|?\n" * 50_001 + "\n\n")
    assert "characters in one line are more than the limit" in refusal(DUMP + "|" * 2**21)
    assert "lines are more than the limit" in refusal("g|u|preferred|" + "\n" * 2_000_001)


def test_what_the_format_cannot_hold_is_refused():
    assert "'a|b'" in write_dump(cluster([node("a|b")])).failure().message
    assert "'x,y'" in write_dump(cluster([node("a", tags=("x,y",))])).failure().message


def test_mixed_disks_are_written_as_a_template_that_cannot_move_either():
    assert "|a||file|" in write_dump(cluster([node("a")], [vm("odd", template="mixed", on="a")])).unwrap()


@given(st.integers(0, 10**6))
def test_a_cluster_keeps_its_figures_through_a_dump(seed):
    original = Dice(seed).cluster()
    assert totals_of(state_of(read(write_dump(original).unwrap()))) == totals_of(state_of(original))


@pytest.mark.parametrize("fuzzer", FUZZERS)
def test_damaged_input_is_read_or_refused(fuzzer):
    assert {fuzzer(seed) for seed in range(150)} == {"read", "refused"}


@needs_ganeti
@pytest.mark.parametrize("seed", range(4))
def test_ganeti_writes_the_same_dump_and_reads_ours(seed, tmp_path):
    sent = json.dumps(message(Dice(seed).cluster(), allocate(vm("new"))))
    theirs("hail", "-", "--no-capacity-checks", f"--save={tmp_path}/theirs", stdin=sent)
    ours = tmp_path / "ours"
    ours.write_text(write_dump(read(sent)).unwrap())
    assert ours.read_text() == (tmp_path / "theirs.pre-ialloc").read_text()
    assert f"{len(read(sent).nodes)} nodes" in theirs("hinfo", "-t", ours).stdout
    assert "Initial" in theirs("hbal", "-t", ours, "-G", "a", "-l", "0").stdout
