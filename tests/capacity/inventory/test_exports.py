"""Other programs' exports, as they are saved, and what an inventory's columns mean."""

import csv
import json
import warnings
import zipfile

import openpyxl
import pytest

import htools
from htools.model.values import replace
from tests.support.commands import ROOT, run

GIB = 2**30
VHOST = """Host,Datacenter,Cluster,in Maintenance Mode,Speed,# CPU,# Cores,# Memory,Memory usage %,vRAM,Note,Note
esx1.example.org,West,prod,False,2400,2,32,"262,144",9,16384,,
esx2.example.org,West,prod,True,2400,2,32,"262,144",9,16384,,
esx3.example.org,East,prod,False,2400,2,16,"131,072",9,16384,,
esx4.example.org,East,,False,2400,2,16,"131,072",9,16384,,
"""
VINFO = """\
VM,Powerstate,Template,SRM Placeholder,CPUs,Memory,Active Memory,Disks,Provisioned MB,In Use MB,Cluster,Host,VM ID
erp,poweredOn,False,False,4,"16,384",1200,2,"221,300",90000,prod,esx1.example.org,vm-1
web,poweredOff,False,False,2,"8,192",0,1,"59,500",20000,prod,esx2.example.org,vm-2
web,poweredOn,False,False,2,"8,192",700,1,"59,500",20000,prod,esx3.example.org,vm-3
golden,poweredOff,True,False,2,"4,096",0,1,"55,000",10000,prod,esx3.example.org,vm-4
standby,poweredOff,False,True,2,"4,096",0,1,"55,000",10000,prod,esx3.example.org,vm-5
"""


def loaded(*paths):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return htools.load(*paths), " ".join(str(warning.message) for warning in caught)


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.fixture
def saved(tmp_path):
    def saved(*texts):
        paths = [tmp_path / name for name in ("nodes.csv", "instances.csv")[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return saved


def workbook(path, **tabs):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, text in tabs.items():
        tab = book.create_sheet(title)
        for row in csv.reader(text.splitlines()):
            values = (int(cell.replace(",", "")) if cell.replace(",", "").isdecimal() else cell or None for cell in row)
            tab.append([{"True": True, "False": False}.get(value, value) for value in values])
    book.save(path)
    return path


def test_rvtools_as_csv_and_as_a_workbook(saved, tmp_path):
    cluster, told = loaded(*saved(VHOST, VINFO))
    assert columns(cluster.node_rows(), "cpus", "memory_mib", "group", "state", "tags") == [
        (32, 262144, "West/prod", "online", "datacenter:West"),
        (32, 262144, "West/prod", "drained", "datacenter:West"),
        (16, 131072, "East/prod", "online", "datacenter:East"),
        (16, 131072, "esx4.example.org", "online", "datacenter:East"),
    ]
    assert columns(cluster.instance_rows(), "name", "memory_mib", "disk_mib", "template", "state") == [
        ("erp", 16384, 221300, "rbd", "running"),
        ("web#vm-2", 8192, 59500, "rbd", "stopped"),
        ("web#vm-3", 8192, 59500, "rbd", "running"),
    ]
    assert all(words in told for words in ("RVTools", "shared storage", "leaves out 2 rows", "holds for 1 row"))
    assert "ignored" not in told
    assert loaded(workbook(tmp_path / "rv.xlsx", vInfo=VINFO, vCPU="VM\nerp", vHost=VHOST))[0] == cluster


def test_lists_in_the_wrong_order_are_refused(saved):
    with pytest.raises(htools.InputError, match="give the vHost tab first"):
        htools.load(*saved(VINFO, VHOST))


def test_a_workbook_that_cannot_be_used(tmp_path):
    path = workbook(tmp_path / "book.xlsx", vHost=VHOST, Sheet2=VINFO)
    with pytest.raises(htools.InputError, match="no tab of instances is called vinfo"):
        htools.load(path)
    with pytest.raises(htools.InputError, match=r"tab vHost, row 4, column # Cores: 'many'"):
        htools.load(workbook(path, vHost=VHOST.replace("2,16", "2,many", 1)))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(htools.InputError, match=r"cannot be read as an \.xlsx workbook"):
        htools.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        packed.writestr("xl/worksheets/sheet1.xml", bytes(33 << 20))
    with pytest.raises(htools.InputError, match="unpacks to more than the limit of 32 MiB"):
        htools.load(path)


@pytest.mark.parametrize("wrap", [list, lambda records: {"data": records}])
def test_proxmox_resources(tmp_path, wrap):
    host = {"type": "node", "status": "online", "maxcpu": 8, "cpu": 0.1, "maxmem": 68 * GIB, "mem": GIB, "maxdisk": GIB}
    guest = {"node": "a", "name": "web", "maxcpu": 0.5, "cpu": 0.01, "maxmem": 2 * GIB, "mem": 5, "maxdisk": 9 * GIB}
    records = [
        guest | {"type": "lxc", "vmid": 100, "status": "running", "template": 0, "disk": 7, "tags": "x;y"},
        guest | {"type": "qemu", "vmid": 101, "status": "stopped"},
        guest | {"type": "qemu", "vmid": 102, "status": "stopped", "template": 1},
        host | {"node": "a", "disk": 5},
        host | {"node": "b", "hastate": "maintenance"},
        {"type": "node", "node": "c", "status": "offline"},
        {"type": "storage", "node": "a", "status": "available", "maxdisk": 999 * GIB},
    ]
    (tmp_path / "pve").write_text(json.dumps(wrap(records)))
    cluster, _ = loaded(tmp_path / "pve")
    assert columns(cluster.node_rows(), "name", "memory_mib", "disk_mib", "state") == [
        ("a", 69632, 0, "online"),
        ("b", 69632, 0, "drained"),
        ("c", 0, 0, "offline"),
    ]
    assert columns(cluster.instance_rows(), "name", "vcpus", "memory_mib", "disk_mib", "state", "tags") == [
        ("web#100", 0.5, 2048, 9216, "running", "x y"),
        ("web#101", 0.5, 2048, 9216, "stopped", ""),
    ]


GNT_NODES = """\
Node    CTotal MTotal DTotal Group   Role Tags
n1.test     16  64.0G   1.0T default M    rack:1,ssd
n2.test     16  64.0G   1.0T default D
n3.test      *      *      * default O
"""
GNT_INSTANCES = """\
Instance  ConfigVCPUs ConfigMaxMem DiskUsage Disk_template Primary_node Secondary_Nodes Status
wiki.test           2         8.0G    102400 plain         n1.test                      ADMIN_down
db.test             4         512M     51328 drbd          n1.test      n2.test         running
"""


def test_ganetis_lists_lined_up_with_spaces(saved):
    cluster, _ = loaded(*saved(GNT_NODES, GNT_INSTANCES))
    assert columns(cluster.node_rows(), "memory_mib", "state", "tags") == [
        (65536, "online", "rack:1 ssd"),
        (65536, "drained", ""),
        (0, "offline", ""),
    ]
    assert columns(cluster.instance_rows(), "memory_mib", "disk_mib", "secondary", "state") == [
        (8192, 102400, None, "stopped"),
        (512, 51200, "n2.test", "running"),
    ]
    assert not any(node.exact_fit for node in cluster.nodes.values())
    with pytest.raises(htools.InputError, match=r"has no vcpus, disk and template.* use gnt-instance list"):
        htools.load(
            *saved(
                GNT_NODES,
                "Instance Hypervisor OS Primary_node Memory\na        kvm        x  n1.test          1G\n",
            )
        )


def test_netbox_names_no_node_so_the_allocator_chooses(saved):
    devices = "Name,Status,Tenant,Site,Rack,Role,Cluster,cf_cpus,cf_memory_gb\n" + "".join(
        f"{name},{status},,New York,R 1,Host,prod,8,68\n" for name, status in (("a", "Active"), ("b", "Planned"))
    )
    machines = (
        "Name,Status,Site,Cluster,Role,Tenant,VCPUs,Memory (MB),Disk Size (GB)\nvm,Active,,prod,,,1.50,8192,\u2014\n"
    )
    cluster, told = loaded(*saved(devices, machines))
    assert columns(cluster.node_rows(), "state", "tags")[1] == ("offline", "rack:R_1 site:New_York")
    assert columns(cluster.instance_rows(), "vcpus", "memory_mib", "node") == [(1.5, 8192, "a")]
    assert "names no node for 1 instance" in told
    with pytest.raises(htools.InputError, match="no node is named for vm, and none has room"):
        htools.load(*saved(devices, machines.replace("8192", "81920")))


HOSTS = "name,cpus,memory,disk\na,8,64g,1t\n"


@pytest.mark.parametrize(
    ("nodes", "instances", "error"),
    [
        ("name,cpus,memory\na,8,137438953472", "", "row 2, column memory: no machine has 131072 TiB"),
        ("name,cpus,memory,Status\na,8,64g,flaky", "", "row 2, column Status: 'flaky' is none of the known words"),
        ("name,cpus,memory,Offline\na,8,64g,soon", "", "row 2, column Offline: 'soon'"),
        ("name,cpus,memory,Local SSD\na,8,64g,2 TB", ",disk\nvm,1,1g,9g", "row 2, column Local SSD: this looks like"),
        ("name,cpus,memory,Rack\na,8,64g,R1\nb,8,64g,r1", "", "row 3, column Rack: 'r1' is spelt 'R1' above"),
        (HOSTS, ",HDD\nvm,1,1g,500", "row 2, column HDD: this looks like the size of a disk"),
        (HOSTS, ",Belegt\nvm,1,1g,3 TB", "row 2, column Belegt: this looks like"),
        (HOSTS, ",Disk,Disk 2\nvm,1,1g,9g,3t", "row 2, column Disk 2: .* add it to"),
        (HOSTS, ",State\nvm,1,1g,deleted", "row 2, column State: 'deleted'"),
        (HOSTS, ',details\nvm,1,1g,"{""fields"":{""spindle_use"":1e99}}"', "column details: 1e99 is more than"),
    ],
)
def test_what_could_change_the_answer_is_refused(saved, nodes, instances, error):
    with pytest.raises(htools.InputError, match=error):
        htools.load(*saved(nodes, f"name,vcpus,memory{instances}"))


def test_a_size_beats_a_use_and_a_head_may_give_bytes(saved):
    nodes = "name,CPU,Cores,Memory (bytes),Online\na,2,32,68719476736,yes\nb,2,32,68719476736,no\n"
    cluster, _ = loaded(*saved(nodes, "name,cpus,Memory,Max memory,disk,Provisioned GB,node\nvm,1,300,8G,1g,50,a\n"))
    assert columns(cluster.node_rows(), "cpus", "memory_mib", "state") == [
        (32, 65536, "online"),
        (32, 65536, "offline"),
    ]
    assert columns(cluster.instance_rows(), "memory_mib", "disk_mib") == [(8192, 51200)]


def test_a_column_of_the_nodes_alone_bears_on_nothing_until_it_is_asked_for():
    cluster = htools.from_records(
        [{"name": name, "cpus": 8, "memory": "68g", "gpu": int(name == "b")} for name in "ab"]
    )
    plain = [{"name": f"vm{at}", "vcpus": 1, "memory": "8g"} for at in range(2)]
    assert sorted(htools.place(cluster, plain, check_n1=False).placed.values()) == [("a",), ("b",)]
    assert "gpu" not in htools.capacity(cluster, htools.size(memory="8g", template="diskless")).unusable
    found = htools.place(cluster, [*plain, {"name": "ml", "vcpus": 1, "memory": "8g", "gpu": 1}], check_n1=False)
    assert found.placed == {"vm0": ("a",), "vm1": ("a",), "ml": ("b",)}


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(("figures", "count"), [({"memory": "16g"}, 8), ({"disk": "50g"}, 4), ({"vcpus": 0.1}, 60)])
def test_nodes_can_be_filled_exactly(figures, count, pack):
    hosts = [{"name": name, "cpus": 3, "memory": "68g", "disk": "100g"} for name in "ab"]
    size = htools.size(**{"memory": "1g", "disk": "1g", "vcpus": 0.01, "template": "plain"} | figures)
    cluster = htools.from_records(hosts, vcpu_ratio=1)
    room = htools.capacity(cluster, size, check_n1=False, pack=pack)
    assert (room.count, room.bound, min(room.unusable.values())) == (count, count, 0)
    assert htools.allocate(room.cluster, size, check_n1=False).failure().room == 0


def test_n1_and_new_nodes_allow_an_exact_fit_too():
    cluster = htools.add_nodes(htools.from_records([{"name": "a", "cpus": 8, "memory": "68g"}]), 2)
    assert htools.capacity(cluster, htools.size(memory="16g", template="diskless")).count == 8


@pytest.mark.parametrize("name", ["datacenter.data", "drifted.data", "allocate.json", "racks.json"])
def test_a_clusters_rows_lose_nothing(name, tmp_path):
    cluster = htools.load(ROOT / "examples" / name)
    for path, rows in (("n.csv", cluster.node_rows()), ("i.csv", cluster.instance_rows())):
        with (tmp_path / path).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    with warnings.catch_warnings(action="ignore"):
        copies = [htools.from_records(cluster.node_rows(), cluster.instance_rows())]
    copies.append(loaded(tmp_path / "n.csv", tmp_path / "i.csv")[0])
    assert [replace(copy, is_inventory=False) for copy in copies] == [cluster, cluster]


def test_rows_can_be_resized_and_filtered():
    cluster = htools.load(ROOT / "examples/datacenter.data")
    annex = [row | {"memory_mib": 2 * row["memory_mib"]} for row in cluster.node_rows() if row["group"] == "annex"]
    grown = [row | {"disk_mib": row["disk_mib"] + 1024} for row in cluster.instance_rows() if row["group"] == "annex"]
    after = htools.from_records(annex, grown)
    before, node = cluster.nodes[annex[0]["name"]], after.nodes[annex[0]["name"]]
    copies = sum(node.name in instance.nodes for instance in after.instances.values())
    assert (list(after.groups), after.tags, copies > 0) == (["annex"], cluster.tags, True)
    assert node.free_memory_mib == before.free_memory_mib + before.total_memory_mib
    assert node.free_disk_mib == before.free_disk_mib - 1024 * copies


def test_every_command_takes_lists_and_none_gives_a_ganeti_command(saved, tmp_path):
    hosts = "name,cpus,memory,rack\n" + "".join(f"n{at},16,68g,{at}\n" for at in range(3))
    lists = saved(hosts, "name,vcpus,memory,node\n" + "".join(f"vm{at},1,8g,n0\n" for at in range(6)))
    page, size = tmp_path / "page.html", "--size=memory=8g,template=diskless"
    for command, *flags in (
        ["balance", "--json", "--html", page],
        ["roll", "--json", "--html", page],
        ["drain", "--nodes=n0", "--html", page],
    ):
        done = run("htools", command, *lists, *flags)
        assert (done.returncode, "vm" in done.stdout, "gnt-" in done.stdout + page.read_text()) == (0, True, False)
    refused = run("htools", "balance", *lists, "--script")
    assert (refused.returncode, refused.stdout, "no Ganeti" in refused.stderr) == (1, "", True)
    assert "n2" in run("htools", "explain", *lists, size).stdout
    assert "overwrite" in run("htools", "capacity", *lists, size, "--html", lists[1]).stderr
    (tmp_path / "s.toml").write_text(
        '[[service]]\nname = "dns"\ncount = 2\ntemplate = "diskless"\nmemory-mib = 512\nvcpus = 1\nos = "x"\n'
    )
    replicas = run("htools", "clones", "--cluster", *lists, tmp_path / "s.toml")
    assert (replicas.returncode, "dns-1" in replicas.stdout, "gnt-" in replicas.stdout) == (0, True, False)
    plan = htools.balance(htools.load(*lists))
    assert (len(plan.rows()), plan.commands) == (4, ())
    with pytest.raises(htools.InputError, match="no Ganeti"):
        plan.script()
