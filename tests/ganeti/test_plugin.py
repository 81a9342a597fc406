import json
import os
import resource
import subprocess

import pytest

from tests.support.commands import BIN, ROOT, run

REQUEST = ROOT / "examples" / "allocate.json"
REFUSED = ROOT / "examples" / "too-large.json"


def install(folder, *words):
    return run("htools", "install-plugin", "--folder", folder, *words)


def test_the_launcher_runs_as_the_master_calls_it(tmp_path):
    records = tmp_path / "it's $HOME; a folder"
    done = install(tmp_path / "plugins", "--", f"--record={records}")
    launcher = tmp_path / "plugins" / "pyhail"
    assert "gnt-cluster modify --default-iallocator=pyhail" in done.stdout
    assert f"--default-iallocator=hail\n  rm {launcher}" in done.stdout
    bare = {"PATH": "/bin:/usr/bin", "LC_ALL": "C"}
    called = subprocess.run([launcher, REQUEST, "--ignore-dynu"], cwd="/", env=bare, capture_output=True, check=True)
    assert json.loads(called.stdout)["success"]
    assert len(list(records.iterdir())) == 2
    assert list(launcher.parent.iterdir()) == [launcher]


def test_only_its_own_launcher_is_replaced(tmp_path):
    assert install(tmp_path, "ours").returncode == install(tmp_path, "ours", "--", "--partial").returncode == 0
    assert "--partial" in (tmp_path / "ours").read_text()
    (tmp_path / "theirs").write_text("#!/bin/sh\n")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for name in ("theirs", "link"):
        done = install(tmp_path, name)
        assert (done.returncode, "so it stays" in done.stderr) == (1, True)
    assert (tmp_path / "theirs").read_text() == "#!/bin/sh\n"
    assert (tmp_path / "link").is_symlink()


@pytest.mark.parametrize(
    "words",
    [
        ["py.hail"],
        ["sub/hail"],
        ["--", "--nonsense"],
        ["--", "file.json"],
        ["--", "--record=here"],
        ["--", "-V"],
        ["--", "--simulate=x"],
    ],
)
def test_a_launcher_that_would_not_work_is_not_written(words, tmp_path):
    assert install(tmp_path, *words).returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_a_refusal_is_recorded_and_can_be_explained(tmp_path):
    done = run("hail", REFUSED, f"--record={tmp_path}")
    reply, request = sorted(tmp_path.iterdir())
    assert request.read_bytes() == REFUSED.read_bytes()
    assert request.stat().st_mode & 0o077 == 0
    assert json.loads(reply.read_text()) == json.loads(done.stdout) | {
        "arguments": [str(REFUSED), f"--record={tmp_path}"]
    }
    assert "memory" in run("htools", "explain", request).stdout


def test_only_the_last_hundred_records_stay(tmp_path):
    for number in range(120):
        for kind in ("request", "reply"):
            (tmp_path / f"20200101T000000_{number:06}Z-1.{kind}.json").touch()
    (tmp_path / "mine.request.json").touch()
    run("hail", REQUEST, f"--record={tmp_path}")
    names = sorted(path.name for path in tmp_path.iterdir())
    assert (len(names), names[0], names[-1]) == (201, "20200101T000000_000021Z-1.reply.json", "mine.request.json")


def test_a_request_that_ends_in_an_error_is_recorded_too(tmp_path):
    assert run("hail", f"--record={tmp_path}", stdin="{}").returncode == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_a_folder_that_cannot_be_made_only_warns(tmp_path):
    (tmp_path / "file").touch()
    done = run("hail", REQUEST, f"--record={tmp_path}/file/records")
    assert json.loads(done.stdout)["success"]
    assert done.stderr.startswith("Warning: cannot record the request")


def test_a_full_disk_only_warns_and_leaves_no_part_of_a_file(tmp_path):
    def allow_little():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command, environment = (
        [BIN / "hail", REQUEST, f"--record={tmp_path}"],
        os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    done = subprocess.run(command, preexec_fn=allow_little, env=environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["success"]
    assert "cannot record" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flag", "warning"),
    [
        ("--partial", "with --partial, the master drops"),
        ("--now=2041-03-01", "every request is judged at"),
        ("--reservations=/no/such.db", "no file at /no/such.db"),
    ],
)
def test_a_flag_that_harms_every_request_is_installed_with_a_warning(flag, warning, tmp_path):
    done = install(tmp_path, "--", flag)
    assert (done.returncode, warning in done.stderr) == (0, True)
