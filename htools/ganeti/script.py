"""Plans as shell scripts of `gnt-instance` commands, in which names stay names and no outage goes unannounced."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from toolz import groupby, unique

from htools.allocator.report.mirrors import mirror_warnings
from htools.allocator.report.reasons import move_warnings
from htools.ganeti.steps import Operation, command_line, operations
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import printable
from htools.model.outcomes import Move, Step
from htools.model.status import MEANINGS, may_run
from htools.model.values import replace

_EFFECTS = {"failover": "reboots", "shutdown": "stops"}
_NOT_RUNNING = " | ".join(status for status, meaning in MEANINGS.items() if meaning.runs in ("nowhere", "lost"))

# They return their verdict, and do not count on `set -e`, which is off inside a condition.
MOVE_FUNCTIONS = rf"""
# is_on INSTANCE 'PRIMARY:SECONDARY ...': whether it is on one of these. The script ends if it cannot be listed.
is_on() {{
    row=$(gnt-instance list --no-headers --separator=: -o status,be/always_failover,pnode,snodes -- "$1") || exit 1
    state=${{row%%:*}} row=${{row#*:}} always_failover=${{row%%:*}} nodes=${{row#*:}} nodes=${{nodes%:}}
    case " $2 " in *"${{nodes:+ $nodes }}"*) ;; *) return 1 ;; esac
}}
check_on() {{ is_on "$@" || {{ printf '%s is on %s, not on %s as planned.\n' "$1" "$nodes" "$2" >&2; return 1; }}; }}
# move FROM 'TO ...' COMMAND: runs it, unless its instance has got further already, is elsewhere, or would reboot.
move() {{
    start=$1 further=$2
    shift 2
    for instance; do :; done
    is_on "$instance" "$further" && return
    [ "$nodes" = "$start" ] || check_on "$instance" "$start" || return
    case $2:$always_failover in failover:* | migrate:Y)
        case $state in {_NOT_RUNNING}) ;; *)
            printf '%s is %s, and this would reboot it: %s\n' "$instance" "$state" "$*" >&2
            return 1
        esac
    esac
    "$@"
}}
""".strip()


def guarded_lines(steps: Sequence[Operation]) -> list[str]:
    """A command for each step, which a second run skips. They need `MOVE_FUNCTIONS`.

    Each is broken after its guard, so that `grep ^gnt-instance` lists a script's steps.
    """
    places = groupby(lambda at: steps[at].instance, range(len(steps)))
    routes = {name: [steps[ats[0]].old_nodes, *(steps[at].new_nodes for at in ats)] for name, ats in places.items()}
    lines, witness = [], ""
    for at, step in reversed(list(enumerate(steps))):
        route, taken = routes[step.instance], places[step.instance].index(at) + 1
        further = _places(nodes for nodes in route[taken:] if nodes != step.old_nodes)
        line = f"{shlex.join(['move', _places([step.old_nodes]), further])} \\\n{command_line(step)}"
        # An instance that comes back cannot show whether it has been away. A later step that is never undone can.
        lines.append(witness + line if step.old_nodes in route[taken:] else line)
        if set(route[:taken]).isdisjoint(route[taken:]):
            witness = f"{shlex.join(['is_on', step.instance, further])} || "
    return lines[::-1]


def goal_checks(steps: Sequence[Operation]) -> list[str]:
    """Lines that fail unless each instance is where these steps leave it. They need `MOVE_FUNCTIONS`."""
    return [place_check(name, nodes) for name, nodes in {step.instance: step.new_nodes for step in steps}.items()]


def place_check(instance: str, nodes: tuple[str, ...]) -> str:
    return shlex.join(["check_on", instance, _places([nodes])])


def _places(places: Iterable[tuple[str, ...]]) -> str:
    return " ".join(unique(map(":".join, places)))


def move_commands(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[str]:
    """`instance` is as it was before the move. Whoever prints these prints `move_outages` too."""
    return map(command_line, operations(cluster, instance, steps))


def move_outages(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> list[str]:
    """The warning, if any, that goes with `move_commands`."""
    fails_over = any(step.verb == "failover" for step in operations(cluster, instance, steps))
    return outages(cluster, instance, "failover") if fails_over else []


def warnings_about(cluster: Cluster, move: Move) -> Iterator[str]:
    yield from move_outages(cluster, move.instance, move.steps)
    yield from mirror_warnings(cluster, move.instance)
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
