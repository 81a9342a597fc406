"""Plans as shell scripts of `gnt-instance` commands, in which names stay names and no outage goes unannounced."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from htools.formats.phrases import printable
from htools.formats.reasons import move_warnings
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.outcomes import Move, Step
from htools.model.status import is_cut_off, may_run
from htools.model.values import replace

_EFFECTS = {"failover": "reboots", "shutdown": "stops"}


def gnt_instance(words: Iterable[str], name: str, *after_name: str) -> str:
    end_of_flags = ["--"] if name.startswith("-") else []
    return shlex.join(["gnt-instance", *words, *end_of_flags, name, *after_name])


def command_words(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[list[str]]:
    # Nothing migrates live off a node that is dead; after one failover the instance has left it.
    live = may_run(instance) and not is_cut_off(cluster, instance)
    for step in steps:
        target = ["-n", step.node] if step.node else []
        if step.action == "replace-secondary":
            yield ["replace-disks", *target]
        else:
            yield ["migrate" if live else "failover", "-f", *target]
            live = may_run(instance)


def move_commands(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[str]:
    """`instance` is as it was before the move. Whoever prints these prints `move_outages` too."""
    return (gnt_instance(words, instance.name) for words in command_words(cluster, instance, steps))


def move_outages(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> list[str]:
    """The warning, if any, that goes with `move_commands`."""
    fails_over = any(verb == "failover" for verb, *_ in command_words(cluster, instance, steps))
    return outages(cluster, instance, "failover") if fails_over else []


def warnings_about(cluster: Cluster, move: Move) -> Iterator[str]:
    yield from move_outages(cluster, move.instance, move.steps)
    # What will hold every node would be repeated for every move, and says nothing about this plan.
    yield from move_warnings(cluster, replace(move, avoided=tuple(each for each in move.avoided if each.steers)))


def outages(cluster: Cluster, instance: Instance, verb: Literal["failover", "shutdown"]) -> list[str]:
    """The warning that goes with such a command, unless the instance is known to be stopped."""
    if not may_run(instance):
        return []
    node = cluster.nodes[instance.nodes[0]]
    warning = f"{verb} {_EFFECTS[verb]} {instance.name}, which may still be running on {node.name}"
    doubt = ": that node counts as offline, but so does a drained one in a text dump; make sure that it is down"
    return [warning + doubt if node.offline else warning]


def comment(text: str) -> str:
    """A name with a line break in it must not end the comment."""
    return f"# {printable(text)}"


def script_lines(commands: Sequence[str], undone: str | None = None) -> list[str]:
    """`set -e`, because each command counts on the room that those before it leave.

    `undone` says what the plan leaves undone. The script then ends in failure, so that no reboot follows it.
    """
    ending = [f"printf '%s\\n' {shlex.quote(printable(undone))} >&2", "exit 1"] if undone else []
    return ["set -e", *commands, *ending] if commands else ending
