"""The commands of `hbal -C`, in sets of jobs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from htools.formats.node_table import common_domain
from htools.formats.script import move_commands
from htools.model.cluster import Cluster
from htools.model.names import short_names
from htools.model.values import replace
from htools.plans.plan import PlannedMove

CHECK = "  check"
OPENING = """#!/bin/sh

# Auto-generated script for executing cluster rebalancing

# To stop, touch the file /tmp/stop-htools

set -e

check() {
  if [ -f /tmp/stop-htools ]; then
    echo 'Stop requested, exiting'
    exit 0
  fi
}

"""


def hbal_script(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> str:
    return OPENING + "".join(f"{line}\n" for line in _lines(cluster, job_sets))


def command_listing(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> list[str]:
    return [f"  {line}" for line in _lines(cluster, job_sets) if line != CHECK]


def _lines(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> Iterator[str]:
    domain = common_domain(cluster)
    node_name, instance_name = _shortener(list(cluster.nodes), domain), _shortener(list(cluster.instances), domain)
    for set_number, moves in enumerate(job_sets, 1):
        yield from ("", f"echo jobset {set_number}, {len(moves)} jobs")
        for number, move in enumerate((each.move for each in moves), 1):
            yield from (f"  echo job {set_number}/{number}", CHECK)
            instance = replace(move.instance, name=instance_name(move.instance.name))
            steps = [replace(step, node=step.node and node_name(step.node)) for step in move.steps]
            yield from (f"  {command}" for command in move_commands(cluster, instance, steps))


def _shortener(names: Sequence[str], domain: str) -> Callable[[str], str]:
    """Without the domain, unless the master could take that for another: `web` also means web.test.example.org."""
    meanings = Counter(short.lower() for name in names for short in short_names(name))
    return lambda name: short if meanings[(short := name.removesuffix(domain)).lower()] == 1 else name
