"""Plans as shell scripts of `gnt-instance` commands, in which names stay names."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from htools.formats.phrases import printable
from htools.model.cluster import Cluster
from htools.model.instance import STOPPED, Instance
from htools.model.outcomes import Step


def gnt_instance(words: Iterable[str], name: str, *after_name: str) -> str:
    end_of_flags = ["--"] if name.startswith("-") else []
    return shlex.join(["gnt-instance", *words, *end_of_flags, name, *after_name])


def move_commands(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[str]:
    """`instance` is as it was before the move."""
    runs = not (instance.forthcoming or instance.status in STOPPED)
    # Nothing migrates live off a node that is offline; after one failover the instance has left it.
    live = runs and not cluster.nodes[instance.nodes[0]].offline
    for step in steps:
        target = ["-n", step.node] if step.node else []
        if step.action == "replace-secondary":
            yield gnt_instance(["replace-disks", *target], instance.name)
        else:
            yield gnt_instance(["migrate" if live else "failover", "-f", *target], instance.name)
            live = runs


def comment(text: str) -> str:
    """A name with a line break in it must not end the comment."""
    return f"# {printable(text)}"


def script_lines(commands: Sequence[str]) -> list[str]:
    """`set -e`, because each command counts on the room that those before it leave."""
    return ["set -e", *commands] if commands else []
