"""The commands of `hbal -C`, in sets of jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from htools.ganeti.node_table import common_domain
from htools.ganeti.script import MOVE_FUNCTIONS, goal_checks, guarded_lines
from htools.ganeti.steps import command_line, operations
from htools.model.cluster import Cluster
from htools.model.names import short_names
from htools.model.outcomes import Move
from htools.model.values import replace
from htools.plans.plan import PlannedMove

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
    """Names are in full, since the guards compare them with the master's."""
    moves = [planned.move for moves in job_sets for planned in moves]
    steps = [step for move in moves for step in operations(cluster, move.instance, move.steps)]
    guarded = iter(guarded_lines(steps))
    lines = _lines(job_sets, lambda move: ("check", *islice(guarded, len(move.steps))))
    return OPENING + "".join(f"{line}\n" for line in (MOVE_FUNCTIONS, *lines, "", *goal_checks(steps)))


def command_listing(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> list[str]:
    domain = common_domain(cluster)
    node_name, instance_name = _shortener(list(cluster.nodes), domain), _shortener(list(cluster.instances), domain)

    def commands(move: Move) -> Iterator[str]:
        for step in operations(cluster, move.instance, move.steps):
            nodes = tuple(map(node_name, step.new_nodes))
            yield command_line(replace(step, instance=instance_name(step.instance), new_nodes=nodes))

    return [f"  {line}" for line in _lines(job_sets, commands)]


def _lines(job_sets: Sequence[Sequence[PlannedMove]], commands: Callable[[Move], Iterable[str]]) -> Iterator[str]:
    for set_number, moves in enumerate(job_sets, 1):
        yield from ("", f"echo jobset {set_number}, {len(moves)} jobs")
        for number, planned in enumerate(moves, 1):
            yield from (f"  {line}" for line in (f"echo job {set_number}/{number}", *commands(planned.move)))


def _shortener(names: Sequence[str], domain: str) -> Callable[[str], str]:
    """Without the domain, unless the master could take that for another: `web` also means web.test.example.org."""
    meanings = Counter(short.lower() for name in names for short in short_names(name))
    return lambda name: short if meanings[(short := name.removesuffix(domain)).lower()] == 1 else name
