"""`explain --last` and `explain --size`."""

from htools.ganeti.plugin import launcher
from tests.support.commands import ROOT, run
from tests.support.luxi import master


def test_the_newest_request_is_explained_with_its_flags(tmp_path):
    run("hail", f"--record={tmp_path}", "examples/too-large.json")
    pair = "node2.example.org,node3.example.org"
    run("hail", f"--record={tmp_path}", f"--restrict-allocation-to={pair}", "examples/allocate.json")
    done = run("htools", "explain", "--last", tmp_path)
    assert "Placed on node2.example.org (primary) and node3.example.org (secondary)" in done.stdout
    assert "otherwise" not in done.stderr
    overruled = run("htools", "explain", f"--last={tmp_path}", "--restrict-allocation-to=node2.example.org")
    assert "Refused" in overruled.stdout
    assert "answered otherwise" in overruled.stderr


def test_an_empty_folder_is_one_line(tmp_path):
    done = run("htools", "explain", "--last", tmp_path)
    assert (done.returncode, done.stderr) == (1, f"Error: hail has recorded no request in {tmp_path}\n")


def test_the_folder_is_that_of_the_launcher_that_ganeti_would_find(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "SEARCH_PATH", (tmp_path, ROOT / "debian/bin"))
    assert launcher.installed_flags("pyhail") == [f"--record={launcher.DEFAULT_RECORDS}"]
    run("htools", "install-plugin", "--folder", tmp_path, "--", "--record", "/srv/it's #1")
    assert str(launcher.record_folder()) == "/srv/it's #1"


def test_a_size_that_the_live_cluster_refuses_is_explained():
    with master() as path:
        done = run("htools", "explain", f"-L{path}", "--size", "name=big,memory=62g,disk=1g,network=front")
    assert done.stdout.startswith("big: drbd, 62 GiB of memory"), done.stderr
    assert "ask for at most" in done.stdout
