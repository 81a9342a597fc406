"""The guards of a printed script."""

import pytest

from htools.backend import Operation
from htools.ganeti.commands import command_line
from htools.ganeti.script import MOVE_FUNCTIONS, goal_checks, guarded_lines, script_lines
from tests.support.clusters import cluster, node, vm
from tests.support.gnt_instance import Shell

# x steps aside for y, and comes back. The mirror of m goes to two new nodes.
STEPS = [
    Operation(verb, name, tuple(old), tuple(new))
    for verb, name, old, new in map(
        str.split,
        (
            *("migrate x a b", "failover y c a", "migrate x b a"),
            *("replace-disks m ab ac", "migrate m ac ca", "replace-disks m ca cd"),
        ),
    )
]
SCRIPT = "\n".join(script_lines([MOVE_FUNCTIONS, *guarded_lines(STEPS), *goal_checks(STEPS)]))


@pytest.fixture
def shell(tmp_path):
    shared = vm("x", template="rbd", on="a"), vm("y", template="rbd", on="c", status="ADMIN_down")
    return Shell(tmp_path, cluster([node(name) for name in "abcd"], [*shared, vm("m", on="ab")]))


@pytest.mark.parametrize("failing", range(len(STEPS) + 1))
def test_a_second_run_takes_just_the_steps_that_the_first_did_not(shell, failing):
    first, second = shell.run(SCRIPT, failing), shell.run(SCRIPT)
    assert first.commands + second.commands == [command_line(step) for step in STEPS]
    assert (first.status, second.status) == (bool(failing), 0)


@pytest.mark.parametrize(
    ("row", "said", "moved"),
    [
        (("y", "c", "running"), "y is running, and this would reboot it", "x"),
        (("x", "a", "running", "Y"), "x is running, and this would reboot it", ""),
        (("m", "db"), "m is on d:b, not on a:b as planned", "xyx"),
    ],
)
def test_it_stops_at_an_instance_that_has_changed(shell, row, said, moved):
    shell.put(*row)
    done = shell.run(SCRIPT)
    assert (done.status, said in done.stderr, done.instances) == (1, True, list(moved))


def test_it_stops_at_an_instance_that_is_gone(shell, tmp_path):
    (tmp_path / "m.row").unlink()
    assert shell.run(SCRIPT).status == 1


def test_it_fails_if_an_instance_is_not_where_its_steps_left_it(shell):
    done = shell.run(SCRIPT.replace("\ncheck_on x", "\ngnt-instance migrate -n d x\ncheck_on x"))
    assert (done.status, done.stderr) == (1, "x is on d, not on a as planned.\n")
