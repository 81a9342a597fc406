"""`released.pickle` holds one of each public value, as commit 350d83e pickled them. It must never be written again."""

import pickle
from pathlib import Path

import pytest

import htools
from tests.commands import ROOT

THREE = htools.new_cluster(3, memory="36g", disk="1t", cpus=8, tags="rack:1")
WEB = htools.size(name="web", memory="8g", vcpus=2, disk="50g", tags="service:web")


@pytest.fixture(scope="module")
def stored():
    return pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())


def test_a_stored_cluster_and_size_are_whole_and_can_be_asked_again(stored):
    assert stored["cluster"] == htools.load(ROOT / "examples/datacenter.data")
    assert stored["size"] == WEB
    assert htools.capacity(stored["cluster"], stored["size"]).count == 114


def test_stored_results_are_whole(stored):
    capacity = htools.capacity(THREE, WEB)
    assert (stored["capacity"].count, stored["capacity"].cluster) == (capacity.count, capacity.cluster)
    assert stored["capacity"].rows() == capacity.rows()
    assert stored["capacity"].node_rows() == capacity.node_rows()
    assert stored["survival"].rows() == htools.survival(capacity.cluster, "node1").rows()
    assert stored["purchase"].rows() == htools.nodes_to_buy(THREE, WEB, 9).rows()
    assert stored["sweep"].rows() == htools.sweep({"today": THREE}, WEB).rows()
    assert stored["placed"] == htools.allocate(THREE, WEB, "www")
    assert "96 GiB" in stored["refused"].failure().reason
    assert isinstance(stored["error"], htools.InputError)
