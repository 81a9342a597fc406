"""Ganeti's commands: the line and the opcode of each operation, and those that messages give as advice."""

import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:  # for start-up: hail needs none of its records
    from htools.backend import Operation, Verb
    from htools.model.instance import Instance

Opcode: TypeAlias = dict[str, object]

SHUTDOWN_TIMEOUT_S = 120
# Each command's flags, and the opcode that `gnt-instance` makes of them.
VERBS: dict["Verb", tuple[tuple[str, ...], Opcode]] = {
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
    "move": (
        ("-f",),
        {"OP_ID": "OP_INSTANCE_MOVE", "shutdown_timeout": SHUTDOWN_TIMEOUT_S, "ignore_consistency": False},
    ),
}

# For messages, which put them between backticks.
LET_MOVE = "gnt-instance modify -B auto_balance=true"
FAIL_OVER = "gnt-instance failover"
CLEAN_UP_MIGRATION = "gnt-instance migrate --cleanup"
MOVE_STOPPED = "gnt-instance move"
NEW_SECONDARY = "gnt-instance replace-disks -n"
NEW_MASTER = "gnt-cluster master-failover"
LIST_NODES, LIST_INSTANCES = "gnt-node list", "gnt-instance list"
SHOW_MIRRORS = "gnt-instance info"


def activate_disks(instance: str) -> str:
    return gnt_instance(["activate-disks"], instance)


def rebuild_half(instance: str, on_primary: bool) -> str:
    return gnt_instance(["replace-disks", "-p" if on_primary else "-s"], instance)


def undrain(node: str) -> str:
    return shlex.join(["gnt-node", "modify", "--drained=no", node])


def set_drained(node: str) -> str:
    """The master refuses to drain a master candidate unless it may promote another node."""
    return shlex.join(["gnt-node", "modify", "--drained=yes", "--auto-promote", node])


def resize_lines(old: "Instance", new: "Instance") -> list[str]:
    """Give the commands that make `old` as large as `new`."""
    figures = {"memory": (old.memory_mib, new.memory_mib), "vcpus": (old.vcpus, new.vcpus)}
    figures["spindle_use"] = old.spindle_use, new.spindle_use
    changed = ",".join(f"{key}={after}" for key, (before, after) in figures.items() if before != after)
    gone, added = ([tag for tag in one.tags if tag not in other.tags] for one, other in ((old, new), (new, old)))
    return [
        *[gnt_instance(["modify", "-B", changed], old.name)] * bool(changed),
        *(
            gnt_instance(["grow-disk", "--absolute"], old.name, str(index), str(after.size_mib))
            for index, (before, after) in enumerate(zip(old.disks, new.disks, strict=True))
            if before != after
        ),
        *(gnt_instance([verb], old.name, *tags) for verb, tags in (("remove-tags", gone), ("add-tags", added)) if tags),
    ]


def add_cluster_tag(tag: str) -> str:
    return shlex.join(["gnt-cluster", "add-tags", tag])


def gnt_instance(words: Iterable[str], name: str, *after_name: str) -> str:
    end_of_flags = ["--"] if name.startswith("-") else []
    return shlex.join(["gnt-instance", *words, *end_of_flags, name, *after_name])


def command_line(operation: "Operation") -> str:
    return gnt_instance([operation.verb, *VERBS[operation.verb][0], "-n", operation.target], operation.instance)


def opcode(verb: "Verb", instance: str, target: str | None) -> Opcode:
    node = {"remote_node" if verb == "replace-disks" else "target_node": target} if target else {}
    return {**VERBS[verb][1], "instance_name": instance, "ignore_ipolicy": False, **node}
