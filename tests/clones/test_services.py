import json
import random
import re
import shlex
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for
from htools.clones.services.plan import plan_services
from htools.clones.services.reader import read_services
from htools.clones.services.report import services_json, services_text
from htools.ganeti.formats import read_cluster
from htools.ganeti.services import service_commands
from htools.kernel.state import add_instance, state_of
from htools.model.cluster import Network
from htools.model.instance import Disk, Instance, disk_needed_mib
from htools.model.options import Options
from htools.model.values import replace
from tests.support.clusters import cluster, group, node, vm
from tests.support.commands import ROOT, run
from tests.support.gnt_instance import Shell
from tests.support.messages import message

PROMOTED = "htools:role:promoted"


def service(name="db", table="service", **fields):
    fields = {"template": "rbd", "memory_mib": 4096, "vcpus": 1, "disks_mib": [10240], "os": "debian"} | fields
    lines = [f"{key.replace('_', '-')} = {json.dumps(value).replace(': ', ' = ')}" for key, value in fields.items()]
    return "\n".join([f"[[{table}]]", f'name = "{name}"', *lines, ""])


def replica(name, *on, template="rbd", tags=(), **fields):
    return vm(name, template=template, on=on, tags=(f"htools:clone:{name.split('-')[0]}", *tags), **fields)


def racks(*instances, layout="aabbcc", **special):
    hosts = [node(f"n{at}", tags=(f"rack:{rack}",), **special.get(f"n{at}", {})) for at, rack in enumerate(layout, 1)]
    return cluster(hosts, instances)


def plan(spec, site):
    return plan_services(allocator_for(site, Options()), read_services(spec.encode()).unwrap()).unwrap()


def reasons(planned):
    return {each["instance"]: each["reason"] for each in services_json(planned)["instances"]}


def applied(site, script):
    """The cluster after Ganeti has run these commands."""
    state = state_of(site)
    for line in script:
        _, verb, *words = shlex.split(line)
        changed = created(words) if verb == "add" else altered(state.cluster, verb, words)
        state = add_instance(state, changed, changed.nodes)
    return state.cluster


def created(words):
    pairs = list(zip(words[:-1:2], words[1::2], strict=True))
    flags = dict(pairs)
    memory, vcpus = (int(part.split("=")[1]) for part in flags["-B"].split(","))
    disks = tuple(Disk(int(value.split("=")[1])) for flag, value in pairs if flag == "--disk")
    hosts, tags = tuple(flags["-n"].split(":")), tuple(flags["--tags"].split(","))
    return Instance(words[-1], memory, vcpus, disk_needed_mib(flags["-t"], disks), disks, flags["-t"], hosts, tags)


def altered(site, verb, words):
    if verb.endswith("-tags"):
        instance = site.instances[words[0]]
        others = tuple(tag for tag in instance.tags if tag != words[1])
        return replace(instance, tags=(*others, words[1]) if verb == "add-tags" else others)
    instance = site.instances[words[-1]]
    if verb in ("startup", "shutdown"):
        return replace(instance, status="running" if verb == "startup" else "ADMIN_down")
    if verb == "replace-disks":
        return replace(instance, nodes=(instance.nodes[0], words[1]))
    assert verb == ("failover" if site.nodes[instance.nodes[0]].offline else "migrate")
    return replace(instance, nodes=(words[-2], instance.nodes[0])[: len(instance.nodes)])


def running(site, name):
    members = (each for each in site.instances.values() if f"htools:clone:{name}" in each.tags)
    return [each for each in members if each.status == "running"]


def test_the_example_is_planned_applied_and_planned_again():
    first = run("htools", "clones", "examples/services.toml", "--cluster", "examples/racks.json", "--json")
    before = read_cluster((ROOT / "examples/racks.json").read_bytes()).unwrap().cluster
    script = json.loads(first.stdout)["commands"]
    site = applied(before, script)

    db, web = running(site, "db"), running(site, "web")
    assert sorted(site.nodes[each.nodes[0]].tags for each in db) == [("rack:a",), ("rack:b",), ("rack:c",)]
    assert sum(PROMOTED in each.tags for each in db) == 1
    assert len(web) == 6
    assert max(Counter(each.nodes[0] for each in web).values()) <= 2
    assert len({each.nodes[0] for each in running(site, "cache")}) == 2
    concerns = [line.split()[-1][:3] for line in script]
    assert max(concerns.index("db-"), concerns.index(PROMOTED[:3])) < concerns.index("web")

    again = run("htools", "clones", "examples/services.toml", "--cluster", "-", stdin=json.dumps(message(site)))
    assert again.stdout.endswith("\n# Nothing to do.\n")


def test_a_surplus_replica_is_shut_down_but_never_the_promoted_one():
    site = racks(replica("db-1", "n1"), replica("db-2", "n2", tags=[PROMOTED]))
    assert service_commands(plan(service(count=1, promoted=1), site)) == ["gnt-instance shutdown db-1"]


def test_a_stopped_replica_is_started_before_any_is_made():
    site = racks(replica("db-1", "n1", status="ADMIN_down"))
    assert service_commands(plan(service(count=1), site)) == ["gnt-instance startup db-1"]


def test_a_promoted_replica_fails_over_from_an_offline_node_and_keeps_its_role():
    site = racks(replica("db-1", "n1", "n3", template="drbd", tags=[PROMOTED]), n1={"offline": True})
    assert service_commands(plan(service(count=1, promoted=1), site)) == ["gnt-instance failover -f -n n3 db-1"]


def test_a_replica_that_is_lost_with_its_node_is_replaced():
    lost = replica("db-1", "n1", template="plain", tags=[PROMOTED])
    site = racks(lost, replica("db-2", "n2"), layout="abc", n1={"offline": True})
    script = service_commands(plan(service(count=2, promoted=1, template="plain"), site))
    assert script[:2] == [f"gnt-instance remove-tags db-1 {PROMOTED}", "gnt-instance shutdown --ignore-offline db-1"]
    assert script[2].startswith("gnt-instance add -t plain -n n3 ")
    assert script[3:] == [f"gnt-instance add-tags db-2 {PROMOTED}"]


def test_a_replica_leaves_a_drained_node_if_it_can_and_otherwise_keeps_running():
    site = racks(replica("db-1", "n1"), replica("log-1", "n1", template="plain"), layout="abc", n1={"drained": True})
    planned = plan(service(count=1) + service("log", count=1), site)
    assert service_commands(planned) == ["gnt-instance migrate -f --no-runtime-changes -n n3 db-1"]
    assert reasons(planned)["db-1"].endswith("n1 is drained")
    assert "plain disks cannot leave n1" in reasons(planned)["log-1"]


@pytest.mark.parametrize(
    "state", [{"status": "ERROR_nodedown"}, {"status": "ERROR_wrongnode"}, {"always_failover": True}]
)
def test_a_replica_that_a_move_might_reboot_stays_on_a_drained_node(state):
    planned = plan(service(count=1), racks(replace(replica("db-1", "n1"), **state), n1={"drained": True}))
    assert service_commands(planned) == []
    assert state.get("status", "always_failover") in reasons(planned)["db-1"]


def test_a_replica_that_must_move_displaces_no_other():
    crowd = [replica(f"db-{at}", host) for at, host in enumerate(["n1", "n1", "n1", "n2", "n2"], 1)]
    assigning = vm("other", 24, template="rbd", on=["n3"])
    script = service_commands(plan(service(count=5, max_per={"node": 2}), racks(*crowd, assigning, layout="abc")))
    assert script == ["gnt-instance migrate -f --no-runtime-changes -n n3 db-3"]


def test_a_service_that_is_short_says_why():
    planned = plan(service(count=3, max_per={"rack": 1}), racks(layout="aabb"))
    assert len(service_commands(planned)) == 2
    assert "db may have only 1 a node and 1 a rack" in reasons(planned)["db-3"]


def test_nothing_is_made_for_a_service_whose_predecessor_does_not_fit():
    planned = plan(service("web", count=1, after=["db"]) + service(count=1, memory_mib=65536), racks())
    assert service_commands(planned) == []
    assert "of memory free" in reasons(planned)["db-1"]
    assert reasons(planned)["web-1"] == "no replica of db can run, and it must be up first"


def test_replicas_keep_the_cluster_n_plus_one():
    planned = plan(service(count=2, memory_mib=40960), racks(layout="ab"))
    assert len(service_commands(planned)) == 1
    assert "N+1" in reasons(planned)["db-2"]


def test_a_bundle_has_a_count_and_a_count_per_host():
    site = racks(layout="ab")
    after = applied(site, service_commands(plan(service(table="bundle", replicas=5, replicas_per_host=2), site)))
    assert sorted(each.nodes[0] for each in running(after, "db")) == ["n1", "n1", "n2", "n2"]


def test_new_names_avoid_those_in_use():
    site = racks(vm("db-1.example.org", template="rbd", on=["n1"]))
    assert service_commands(plan(service(count=1, dns_domain="example.org"), site))[0].endswith(" db-2.example.org")


def test_odd_names_reach_ganeti_unchanged_and_run_nothing():
    name = "db-$(echo one)'\necho two; é"
    text = services_text(plan(service(count=0), racks(replica(name, "n1"))))
    script = 'function gnt-instance { printf "%s|" "$@"; }\n' + text
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == f"shutdown|{name}|"


def random_case(seed):
    dice = random.Random(seed)
    layout = "".join(dice.choice("abc") for _ in range(dice.randint(3, 6)))
    names = [f"n{at}" for at in range(1, len(layout) + 1)]
    special = {dice.choice(names): {dice.choice(("offline", "drained")): dice.random() < 0.6}}
    instances, spec, limits = [], "", {}
    for name in ("db", "web"):
        template = dice.choice(("drbd", "rbd", "plain"))
        for at in range(dice.randint(0, 4)):
            hosts = dice.sample(names, 2 if template == "drbd" else 1)
            status, tags = dice.choice(("running", "running", "ADMIN_down")), [PROMOTED] * (dice.random() < 0.3)
            instances.append(replica(f"{name}-{at}", *hosts, template=template, status=status, tags=tags))
        count = dice.randint(1, 5)
        limits[name] = count, {"node": dice.randint(1, 2), "rack": dice.randint(1, 3)}
        shape = {"template": template, "memory_mib": dice.choice((4096, 16384)), "promoted": dice.randint(0, 1)}
        spec += service(name, count=count, max_per=limits[name][1], after=["db"] * (name == "web"), **shape)
    return spec, racks(*instances, layout=layout, **special), limits


@given(st.integers(0, 10**9))
def test_an_applied_plan_keeps_the_limits_and_leaves_nothing_to_do(seed):
    spec, before, limits = random_case(seed)
    site = applied(before, service_commands(plan(spec, before)))
    for name, (count, most) in limits.items():
        hosts = [site.nodes[each.nodes[0]] for each in running(site, name)]
        assert len(hosts) <= count
        assert max(Counter(host.name for host in hosts).values(), default=0) <= most["node"]
        assert max(Counter(host.tags for host in hosts).values(), default=0) <= most["rack"]
        assert sum(PROMOTED in each.tags for each in running(site, name)) <= 1
    assert set(before.instances) <= set(site.instances)
    assert service_commands(plan(spec, site)) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected from 1 to 200"),
        ("[[service]\n", "malformed TOML"),
        (service(count=1, cuont=2), "unknown field `cuont`"),
        (service(count=-1), "`$.service[0].count`"),
        (service(count=2001), "<= 2000"),
        (service(count=1, promoted=2), "2 cannot be promoted out of 1"),
        (service(count=1) * 2, "used twice"),
        (service("café", count=1), "as in a host name"),
        (service(count=1, tags=["a,b"]), "Ganeti does not take 'a,b'"),
        (service(count=1, disks_mib=[]), "at least one disk"),
        (service(count=1, after=["ghost"]), "unknown service 'ghost'"),
        (service(count=1, after=["web"]) + service("web", count=1, after=["db"]), "loop"),
        ("a = " + "[\n" * 5000, "nested too deeply"),
        ("a" + ".a" * 5000 + " = 1", "longer than the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_names_its_cause(text, words):
    assert words in read_services(text.encode()).failure().message


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (service(count=1, max_per={"rakc": 1}), "no node has a tag that starts with rakc:"),
        (service(count=1, group="far"), "db asks for group far"),
        (service(count=1) + service("web", count=1), "db-1 is tagged as a replica of both"),
    ],
    ids=["domain", "group", "tags"],
)
def test_services_that_do_not_suit_the_cluster_are_refused(spec, words):
    allocator = allocator_for(racks(replica("db-1", "n1", tags=["htools:clone:web"])), Options())
    assert words in plan_services(allocator, read_services(spec.encode()).unwrap()).failure().message


@pytest.mark.parametrize(("template", "verb"), [("rbd", "failover"), ("plain", "shutdown")])
def test_an_outage_on_a_node_that_may_only_be_drained_is_announced(template, verb):
    site = racks(replica("db-1", "n1", template=template, status="ERROR_nodeoffline"), n1={"offline": True})
    report = services_json(plan(service(count=1, template=template), site))
    assert report["commands"][0].split()[1] == verb
    assert re.match(rf"{verb} \w+ db-1, which may still be running on n1: .* drained", report["warnings"][0])
    assert any("plans from one repeat that" in each for each in report["warnings"]) == (verb == "shutdown")


def test_a_script_that_leaves_a_service_short_ends_in_failure():
    script = services_text(plan(service(count=3), racks(layout="ab")))
    done = subprocess.run(["sh"], input=script.replace("gnt-instance", "true"), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "db is left short of 1 replica\n")


def test_a_second_run_of_a_script_adds_moves_and_demotes_nothing(tmp_path):
    promoted = (replica(name, on, tags=("htools:clone:db", PROMOTED)) for name, on in (("db-1", "n1"), ("db-2", "n2")))
    site = racks(*promoted, n1={"drained": True})
    shell, script = Shell(tmp_path, site), services_text(plan(service(count=3), site))
    first, second = shell.run(script), shell.run(script)
    assert {command.split()[1] for command in first.commands} == {"remove-tags", "migrate", "add"}
    assert (first.status, second.status, second.commands) == (0, 0, [])


def test_a_migration_comes_before_a_resync():
    site = racks(replica("web-1", "n1"), n1={"drained": True})
    spec = service("db", count=1, template="drbd") + service("web", count=1)
    assert [line.split()[1] for line in service_commands(plan(spec, site))] == ["migrate", "add"]


def test_replicas_go_only_where_their_networks_are_and_get_a_nic_on_each():
    groups = [group("a", networks=("u1",)), group("b", networks=("u1", "u2"))]
    hosts = [node(f"{name}{at}", gib, group=name) for name, gib in (("a", 256), ("b", 32)) for at in (1, 2, 3)]
    from_file = cluster(hosts, groups=groups)
    live = replace(from_file, networks=(Network("lan", "u1"), Network("san", "u2")))
    assert " -n a" in service_commands(plan(service(count=1), live))[0]
    for site, words in ((live, ["san", "lan"]), (from_file, ["u2", "u1"])):
        (line,) = service_commands(plan(service(count=1, networks=words), site))
        assert " -n b" in line
        assert f"--net 0:network={words[0]} --net 1:network={words[1]} " in line

    misspelt = read_services(service(count=1, networks=["sam"]).encode()).unwrap()
    fault = plan_services(allocator_for(live, Options()), misspelt).failure().message
    assert fault == "db asks for an unknown network 'sam'; the networks are lan, san, u1 and u2"
