"""Lists as spreadsheets and programs give them: the clean result, or an error that says where."""

import csv
import itertools
import warnings

import pytest

import htools

NODES = "name,cpus,memory,disk,gpu\na,16,65536,512000,2\nb,8,32768,1048576,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "nodes.csv").write_text(text, encoding, newline="")
        return htools.from_records(
            tmp_path / "nodes.csv", [{"name": "vm", "vcpus": 1, "memory": "1g", "disk": 0, "gpu": 0, "node": "a"}]
        )

    return read


def figures(cluster):
    nodes = sorted(cluster.nodes.values(), key=lambda node: node.order)
    return [(node.name, node.total_cpus, node.total_memory_mib, node.total_disk_mib, *node.tags) for node in nodes]


CLEAN = [("a", 16, 65536, 512000, "htools:has:gpu:2"), ("b", 8, 32768, 1048576, "htools:has:gpu:0")]


@pytest.mark.parametrize(
    "text",
    [
        NODES,
        "\ufeff" + NODES.replace("\n", "\r\n"),
        NODES.replace("\n", "\r"),
        NODES.replace("name", "Node name").replace(",0\n", ", - \n"),
        NODES.replace(",", "\t"),
        NODES.replace(",", ", ").replace("\n", ",,\n"),
        "sep=;\n" + NODES.replace(",", ";"),
        'Nodes; as of "May",,\n\n' + NODES.replace("\nb", "\n,,,,\n\nname,cpus,memory,disk,gpu\nb"),
        "GPU;Hostname;Cores;RAM;DISK\n2,0;a;16;64 GiB;500g\n;b;8;32\u00a0GiB;1,0 TiB\n",
        "Name,CPUs,Memory (GiB),disk_mib,GPU\na,16,64,500 GiB,2\nb,8.0,32,1 048 576,0\n",
        'name,cpus,memory,disk,gpu\na,16,"65,536","512,000",2\nb,8,"32,768","1,048,576",0\n',
        "name;cpus;memory;disk;gpu\na;1,6E+01;65.536;512.000;2\nb;8;32.768;1.048.576,00;0\n",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(read, text):
    assert figures(read(text)) == CLEAN


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("65536", '"64,000"', "row 2, column memory: '64,000' could be 64000 or 64"),
        ("65536", "1.024 GiB", "could be 1024 or 1.024"),
        ("65536", "6.55E+04", "may have been rounded"),
        ("65536", "64", "row 2, column memory: 64 MiB leaves nothing .* give a unit"),
        ("65536", "", "row 2, column memory: the cell is empty"),
        ("65536", "-", "row 2, column memory: the cell is empty"),
        (",0\n", ",none\nc,8,32g,1t,none\n", "row 3, column gpu: 'none' is not a whole number"),
        ("65536", "65,536", "row 2: it has more cells than the header"),
        ("65536", '"65536', "row 2: .* is a quote left open"),
        (",0\n", ",n/a\n", "row 3, column gpu: 'n/a' is not a whole number"),
        (",0\n", ",0.5\n", "row 3, column gpu: '0.5' is not a whole number"),
        ("b,8", "a,8", "row 3, column name: 'a' is in row 2 too"),
        ("disk", "Memory", "columns 3 and 4 both give memory"),
        ("memory", "memroy", "has no memory; its header has 'name', 'cpus', 'memroy'"),
        ("gpu", "gpu" + ",x" * 200, "limit of 200"),
        pytest.param("b,", "\n" * 2**21, "limit of 1100000", id="lines"),
        pytest.param("b,", "," * 2**17, "limit of 100000", id="line"),
        (NODES, "", "is empty"),
        (NODES, "name,cpus,memory\n", "there is no node"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_an_error_that_says_where(read, old, new, error):
    with pytest.raises(htools.InputError, match=f"nodes.csv.*{error}"):
        read(NODES.replace(old, new))


def test_another_encoding_is_named(read):
    with pytest.raises(htools.InputError, match="save it as UTF-8"):
        read(NODES, "utf-16")


def test_what_is_ignored_is_named(read):
    with warnings.catch_warnings(record=True, action="always") as caught:
        cluster = read(",id,name,cpus,memory,disk,gpu,Owner\n0,1,a,16,64g,500g,2,it\n1,2,b,8,32g,1t,0,\n,,Total,24\n")
    assert figures(cluster) == CLEAN
    told = " ".join(str(each.message) for each in caught)
    assert all(words in told for words in ("row 4 is taken for", "column #1", "column id", "column Owner"))


def test_records_of_any_kind():
    typed = [
        {"name": "a", "cpus": 16.0, "memory": "64g", "disk": 512000, "gpu": 2, "tags": []},
        {"name": "b", "cpus": 8, "memory": 32768.0, "disk": "1t", "gpu": float("nan"), "group": None},
    ]
    for records in (typed, iter(typed), csv.DictReader(f"\ufeff{NODES}".splitlines())):
        assert figures(htools.from_records(records)) == CLEAN
    with pytest.raises(htools.InputError, match="as mappings"):
        htools.from_records(typed[0])
    with pytest.raises(htools.InputError, match="more nodes than the limit of 50000"):
        htools.from_records(itertools.repeat(typed[0]))


def test_data_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"name": ["a", "b"], "cpus": [16, 8], "memory_gib": [64, 32], "disk": ["500g", "1t"]})
    for each in (frame.assign(gpu=[2, None]), frame.assign(gpu=[2, None]).convert_dtypes().set_index("name")):
        assert figures(htools.from_records(each)) == CLEAN
    cluster = htools.from_records(frame)
    found = htools.place(cluster, [{"name": "vm", "vcpus": 1, "memory": "8g", "disk": "9g", "template": "drbd"}])
    again = htools.place(cluster, pandas.DataFrame(found.rows()))
    assert (again.placed, again.rows()[0]["fate"]) == (found.placed, "kept")


@pytest.mark.parametrize(("head", "cell", "told"), [("disk", 50, 1), ("disk", "50m", 0), ("disk_mib", 50, 0)])
def test_a_bare_disk_that_was_likely_meant_as_gib_is_named(read, head, cell, told):
    found = htools.place(read(NODES), [{"VM name": "new", "vcpus": 1, "memory": "1g", head: cell}], check_n1=False)
    assert sum("gives new under 1 GiB of disk" in each for each in found.warnings) == told
