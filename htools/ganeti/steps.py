"""One definition of a step of a move, which gives both its `gnt-instance` line and its opcode."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.outcomes import Step
from htools.model.status import is_cut_off, may_run, should_run

Opcode: TypeAlias = dict[str, object]
Verb: TypeAlias = Literal["migrate", "failover", "replace-disks"]

SHUTDOWN_TIMEOUT_S = 120
# Each command's flags, and the opcode that `gnt-instance` makes of them.
VERBS: dict[Verb, tuple[tuple[str, ...], Opcode]] = {
    "migrate": (
        # By default the master shrinks an instance that does not fit on its target.
        ("-f", "--no-runtime-changes"),
        {"OP_ID": "OP_INSTANCE_MIGRATE", "cleanup": False, "allow_runtime_changes": False}
        | {"allow_failover": False, "ignore_hvversions": False},
    ),
    "failover": (
        ("-f",),
        {"OP_ID": "OP_INSTANCE_FAILOVER", "cleanup": False}
        | {"shutdown_timeout": SHUTDOWN_TIMEOUT_S, "ignore_consistency": False},
    ),
    "replace-disks": (
        (),
        {"OP_ID": "OP_INSTANCE_REPLACE_DISKS", "mode": "replace_new_secondary", "disks": (), "early_release": False},
    ),
}


class Operation(Struct, frozen=True):
    """A step as the master is asked to take it. Nodes come primary first."""

    verb: Verb
    instance: str
    old_nodes: tuple[str, ...]
    new_nodes: tuple[str, ...]

    @property
    def target(self) -> str:
        """Named for DRBD too: the master then refuses a migration that would take the instance back."""
        return self.new_nodes[-1 if self.verb == "replace-disks" else 0]


def operations(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[Operation]:
    """The steps of a move. `instance` is as it was before it."""
    nodes, live = instance.nodes, may_run(instance) and not is_cut_off(cluster, instance)
    for step in steps:
        verb: Verb = "replace-disks" if step.action == "replace-secondary" else "migrate" if live else "failover"
        after = nodes_after(nodes, step)
        yield Operation(verb, instance.name, nodes, after)
        # A failover starts what should run, so the next step finds it live.
        nodes, live = after, should_run(instance) if verb == "failover" else live


def nodes_after(nodes: tuple[str, ...], step: Step) -> tuple[str, ...]:
    if step.action == "replace-secondary":
        return nodes[0], step.node or nodes[-1]
    return (step.node,) if step.node and len(nodes) == 1 else nodes[::-1]


def gnt_instance(words: Iterable[str], name: str, *after_name: str) -> str:
    end_of_flags = ["--"] if name.startswith("-") else []
    return shlex.join(["gnt-instance", *words, *end_of_flags, name, *after_name])


def command_line(operation: Operation) -> str:
    return gnt_instance([operation.verb, *VERBS[operation.verb][0], "-n", operation.target], operation.instance)


def opcode(verb: Verb, instance: str, target: str | None) -> Opcode:
    node = {"remote_node" if verb == "replace-disks" else "target_node": target} if target else {}
    return {**VERBS[verb][1], "instance_name": instance, "ignore_ipolicy": False, **node}
