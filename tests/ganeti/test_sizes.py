import pytest

from htools.ganeti.simulate import simulated_cluster
from htools.model.cluster import in_order
from htools.shell.text import read_size


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        *(("8g", 8192), ("8G", 7629), ("8 GiB", 8192), ("8gb", 7629), ("512", 512), ("512m", 512), ("512M", 488)),
        *(("2t", 2097152), ("8T", 7629394), ("4096.0", 4096), ("0", 0)),
        *(("1.5g", 1536), (".5t", 524288), ("0.1g", 102), ("1.5G", 1430)),
    ],
)
def test_units_are_ganetis(text, mib):
    assert read_size("disk", text, decimal=True).unwrap() == mib


@pytest.mark.parametrize("text", ["8g", "8G", "8 GB", "8192M", "8192.25", "8388608k", "8589934592 bytes"])
def test_elsewhere_every_unit_is_binary(text):
    assert read_size("disk", text).unwrap() == 8192


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("8k", "unknown unit 'k'"),
        ("-1g", "not a size"),
        ("1.5", "fraction with no unit"),
        ("", "not a size"),
        ("9999999t", "limit"),
    ],
)
def test_a_bad_size_is_named(text, cause):
    assert cause in read_size("disk", text, decimal=True).failure().message


def test_each_specification_is_a_group():
    cluster = simulated_cluster(["p,2,1t,64g,8", "last_resort,1,100G,4096,2,6,True"]).unwrap()
    first, _, last = nodes = in_order(cluster.nodes)
    assert [node.name for node in nodes] == ["node-01-001", "node-01-002", "node-02-001"]
    assert [group.alloc_policy for group in in_order(cluster.groups)] == ["preferred", "last_resort"]
    assert (first.master, first.free_disk_mib, first.free_memory_mib, first.total_spindles) == (True, 2**20, 65536, 1)
    assert (last.master, last.group, last.total_spindles, last.exclusive_storage) == (False, "group-02", 6, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p,2,1t,64g", "is not POLICY,NODES"),
        ("x,2,1t,64g,8", "allocation policy 'x'"),
        ("p,two,1t,64g,8", "node count: 'two'"),
        ("p,2,1t,64g,8,1,maybe", "True or False"),
        ("p,999999999999,1t,64g,8", "more than the limit of 50000"),
        ("p,5001,1t,64g,8", "more than the limit of 5000"),
    ],
)
def test_a_bad_simulation_is_named(text, cause):
    assert cause in simulated_cluster([text]).failure().message
