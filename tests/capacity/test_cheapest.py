"""The cheapest purchase, against trying every mix; and results that stand alone."""

import json
import pickle
import sys
import warnings
from itertools import product

import pytest

import htools
from tests.support.commands import ROOT, run

MODELS = {
    "small": {"memory": "68g", "price": 4},
    "medium": {"memory": "132g", "cpus": 4, "price": 6.5},
    "large": {"memory": "260g", "price": 11},
}
WEB = htools.size(name="web", memory="15g", vcpus=3, disk="10g", template="rbd")
MIRRORED = htools.size(name="db", memory="20g", disk="200g")
THREE = htools.new_cluster(3, memory="68g", disk="1t", cpus=32)


def holds(cluster, demand, count, counts, **options):
    for model, number in reversed(list(zip(MODELS.values(), counts, strict=True))):
        cluster = htools.add_nodes(cluster, number, **{key: model[key] for key in model.keys() - {"price"}})
    return htools.capacity(cluster, demand, **options).count >= count


def price_of(counts):
    return sum(number * model["price"] for model, number in zip(MODELS.values(), counts, strict=True))


@pytest.mark.parametrize(
    ("demand", "count", "options"),
    [(WEB, 22, {}), (WEB, 35, {"check_n1": False}), (MIRRORED, 11, {}), ({WEB: 2, MIRRORED: 1}, 16, {})],
)
def test_no_cheaper_mix_holds_the_demand(demand, count, options):
    bought = htools.cheapest(THREE, demand, count, MODELS, **options)
    assert (bought.proved, bought.price) == (True, price_of([bought.by_model[name] for name in MODELS]))
    assert htools.capacity(bought.cluster, demand, **options).count >= count
    cheaper = [counts for counts in product(range(8), repeat=3) if price_of(counts) < bought.price]
    assert len(cheaper) > 3
    assert not any(holds(THREE, demand, count, counts, **options) for counts in cheaper)


def test_each_size_gets_nodes_in_its_own_group():
    cluster = htools.add_nodes(THREE, 2, group="annex")
    sizes = {htools.size(name=group, memory="15g", template="diskless", group=group): 1 for group in cluster.groups}
    bought = htools.cheapest(cluster, sizes, 24, MODELS)
    assert (bought.by_group, bought.price, bought.proved) == ({"default": 1, "annex": 2}, 12, True)


def test_a_model_has_only_the_gpus_that_it_is_sold_with():
    cluster = htools.new_cluster(1, memory="68g", disk="1t", cpus=32, resources={"gpu": 2})
    size = htools.size(memory="4g", template="diskless", resources={"gpu": 1})
    bought = htools.cheapest(cluster, size, 6, MODELS | {"gpu": {"gpu": 4, "price": 30}}, check_n1=False)
    assert [(row["model"], row["nodes"]) for row in bought.rows()] == [("gpu", 1)]


def test_nothing_to_buy_and_nothing_that_helps():
    assert repr(htools.cheapest(THREE, WEB, 2, MODELS)) == "<Cheapest: nothing for 0, proved least>"
    hopeless = htools.cheapest(THREE, htools.size(memory="300g", template="diskless"), 2, MODELS)
    assert (hopeless.nodes, hopeless.price, hopeless.proved, hopeless.cluster) == (None, None, False, THREE)
    assert "300 GiB of memory" in hopeless.reason and "300 GiB of memory" in hopeless.html()


def test_what_the_budget_leaves_untried_is_not_called_proved(monkeypatch):
    proved = htools.cheapest(THREE, MIRRORED, 18, MODELS)
    monkeypatch.setattr(sys.modules["htools.capacity.cheapest"], "MAX_PLACED", 0)
    hasty = htools.cheapest(THREE, MIRRORED, 18, MODELS)
    assert (proved.proved, hasty.proved) == (True, False)
    assert hasty.least_price <= proved.price <= hasty.price


@pytest.mark.parametrize(
    ("models", "error"),
    [
        ({}, "give the models by name"),
        ({"price": 1}, "give the models by name"),
        ({"a": {"memory": "9g"}}, "model a: it has no price"),
        ({"a": {"price": 0}}, "model a: price: 0 is not a number above 0"),
        ({"a": {"price": 1, "mem": "9g"}}, "model a: unknown key 'mem'"),
        ({"a": {"price": 1, "memory": "2g"}}, "more memory than the 4096 MiB"),
    ],
)
def test_models_that_make_no_sense(models, error):
    with pytest.raises(htools.InputError, match=error):
        htools.cheapest(THREE, WEB, 5, models)


def test_the_command_buys_by_price_and_its_page_says_what_was_asked(tmp_path):
    htools.save(THREE, tmp_path / "three")
    ask = (
        "htools",
        "capacity",
        tmp_path / "three",
        "--size=name=web,memory=15g,vcpus=3,disk=10g,template=rbd",
        "--need=22",
    )
    nodes = [
        f"--node=name={name}," + ",".join(f"{key}={value}" for key, value in model.items())
        for name, model in MODELS.items()
    ]
    done = run(*ask, *nodes, "--json", "--growth=0.5", "--now=2027-01-01", "--html", tmp_path / "page.html")
    assert json.loads(done.stdout)["buy"]["rows"] == htools.cheapest(THREE, WEB, 22, MODELS).rows()
    page = (tmp_path / "page.html").read_text()
    assert all(words in page for words in ("15 GiB / 3 vCPUs", "0.5 instances a week, from 2027-01-01", "proved least"))
    assert "give each a price" in run(*ask, "--node=memory=99g", "--node=memory=300g").stderr


def test_a_purchase_goes_to_another_group_if_the_first_takes_nothing():
    hosts = [
        {"name": f"{group}{at}", "cpus": 8, "memory": "68g", "disk": "1t", "group": group}
        for group in "ab"
        for at in range(3)
    ]
    pair = {"vcpus": 1, "memory": "40g", "disk": "1g", "template": "drbd"}
    stuck = [
        pair | {"name": "x", "node": "a0", "secondary": "a1"},
        pair | {"name": "y", "node": "a1", "secondary": "a0"},
    ]
    with warnings.catch_warnings(action="ignore"):
        cluster = htools.from_records(hosts, stuck)
    assert "in group b" in htools.nodes_to_buy(cluster, WEB, 14).hardware
    assert list(htools.cheapest(cluster, WEB, 14, MODELS).by_group) == ["b"]


def test_the_example_goes_from_an_rvtools_export_to_a_purchase_that_survives_a_rack(tmp_path):
    done = run("python", ROOT / "examples/rvtools_purchase.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(": 0 instances lost") == 3
    page = (tmp_path / "purchase.html").read_text()
    assert all(words in page for words in ("That is proved least", "any one rack", "shared storage", "rack:"))


def test_results_cannot_be_changed():
    room, bought = htools.capacity(THREE, WEB), htools.cheapest(THREE, WEB, 12, MODELS)
    found = htools.place(THREE, [{"name": "vm", "vcpus": 1, "memory": "1g"}])
    plan, sweep = htools.make_room(THREE, WEB), htools.sweep({"a": THREE}, WEB)
    for mapping in (
        room.by_group,
        room.unusable,
        room.headroom["vcpus"],
        bought.by_model,
        found.placed,
        plan.placements,
        sweep,
    ):
        with pytest.raises(TypeError, match="cannot be changed"):
            mapping["default"] = 1
        assert pickle.loads(pickle.dumps(mapping)) == mapping
    assert "<svg" in room.html()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: htools.capacity("cluster.data", WEB), "capacity: cluster must be a Cluster, not str; htools.load"),
        (lambda: htools.balance(htools.capacity(THREE, WEB)), r"not Capacity; give its \.cluster"),
        (lambda: htools.allocate(THREE, {"memory": 1}), "size must be a Size, not dict"),
        (lambda: htools.sweep({"a": 1}, WEB), "must be a Cluster, not int"),
        (lambda: htools.sweep([THREE], WEB), "scenarios must be a Mapping, not list"),
        (lambda: htools.load(THREE), "path must be a str or a PathLike, not Cluster"),
        (lambda: htools.add_nodes(THREE, 1, like=3), "like must be a str, not int"),
    ],
)
def test_a_wrong_type_of_argument_is_named(call, error):
    with pytest.raises(htools.InputError, match=error):
        call()
