import subprocess

import pytest

from htools.allocator.report.outages import move_outages, outages
from htools.backend import operations
from htools.ganeti.commands import command_line
from htools.ganeti.script import script_lines
from htools.model.outcomes import Step
from tests.support.clusters import cluster, node, vm


@pytest.mark.parametrize(
    ("offline", "status", "verb", "warned"),
    [
        (False, "running", "migrate", False),
        (False, "ADMIN_down", "failover", False),
        (True, "ADMIN_down", "failover", False),
        (True, "running", "failover", True),
        (True, "ERROR_nodeoffline", "failover", True),
    ],
)
def test_a_failover_of_what_may_be_running_names_the_instance_and_its_node(offline, status, verb, warned):
    place, web = cluster([node("n1", offline=offline), node("n2")]), vm("web", on=["n1", "n2"], status=status)
    [command] = map(command_line, operations(place, web, [Step("migrate")]))
    assert command.startswith(f"gnt-instance {verb} -f ") and command.endswith(" -n n2 web")
    warnings = move_outages(place, web, [Step("migrate")])
    assert ["web, which may still be running on n1" in warning for warning in warnings] == [True] * warned
    assert move_outages(place, web, [Step("replace-secondary", "n3")]) == []


def test_a_shutdown_on_a_healthy_node_is_announced_too():
    warnings = outages(cluster([node("n1")]), vm("web", on=["n1"]), "shutdown")
    assert warnings == ["shutdown stops web, which may still be running on n1"]


@pytest.mark.parametrize("commands", [[], ["true"]])
def test_a_script_that_leaves_work_undone_says_so_and_fails(commands):
    def ran(undone):
        done = subprocess.run("sh", input="\n".join(script_lines(commands, undone)), capture_output=True, text=True)
        return done.returncode, done.stderr

    assert ran(None) == (0, "")
    assert ran("-n $(web) stays\nhere") == (1, "-n $(web) stays\\nhere\n")
