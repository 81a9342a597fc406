"""The warnings that go with a move or a shutdown, so that no outage goes unannounced."""

from collections.abc import Iterable, Iterator
from typing import Literal

from htools.allocator.report.mirrors import mirror_warnings
from htools.allocator.report.reasons import move_warnings
from htools.backend import operations
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.outcomes import Move, Step
from htools.model.status import may_run
from htools.model.values import replace

_EFFECTS = {"failover": "reboots", "shutdown": "stops"}


def move_outages(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> list[str]:
    """Warn if the move reboots the instance, which is as it was before the move."""
    fails_over = any(step.verb == "failover" for step in operations(cluster, instance, steps))
    return outages(cluster, instance, "failover") if fails_over else []


def warnings_about(cluster: Cluster, move: Move) -> Iterator[str]:
    yield from move_outages(cluster, move.instance, move.steps)
    yield from mirror_warnings(cluster, move.instance)
    # What will hold every node would be repeated for every move, and says nothing about this plan.
    steering = tuple(restriction for restriction in move.avoided if restriction.steers)
    yield from move_warnings(cluster, replace(move, avoided=steering))


def outages(cluster: Cluster, instance: Instance, verb: Literal["failover", "shutdown"]) -> list[str]:
    """Warn of the outage that such a command causes, unless the instance is known to be stopped."""
    if not may_run(instance):
        return []
    node = cluster.nodes[instance.nodes[0]]
    warning = f"{verb} {_EFFECTS[verb]} {instance.name}, which may still be running on {node.name}"
    doubt = ": that node counts as offline, but so does a drained one in a text dump; make sure that it is down"
    return [warning + doubt if node.offline else warning]
