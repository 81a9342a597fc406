"""Plans as shell scripts of `gnt-instance` commands, which quote every name and can be run a second time."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Literal

from toolz import groupby, unique

from htools.backend import ClearCheck, Commands, Operation, RollScript, Script, Wave
from htools.ganeti.commands import command_line, gnt_instance
from htools.model.names import listing, printable
from htools.model.status import MEANINGS

_STOPPED = "|".join(status for status, meaning in MEANINGS.items() if meaning.runs == "nowhere")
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

# `gnt-instance list` asks only the nodes that have primaries. An instance that runs astray on a node which has just
# been emptied therefore looks as if it had crashed, and it takes `gnt-cluster verify` to find it.
CLEAR_FUNCTION = rf"""
# check_clear running|all 'NODE ...' [INSTANCE ...]: fails if such an instance, other than these, is on those nodes.
check_clear() {{
    which=$1 cleared=$2
    shift 2
    rows=$(gnt-instance list --no-headers --separator=: -o status,pnode,snodes,name) || return 1
    astray=
    case $rows in *ERROR_down:*) astray=$(gnt-cluster verify 2>&1 | grep 'should not run on node') || true ;; esac
    found=$(printf '%s\n' "$@" : "$rows" "$astray" | cleared=" $cleared " awk -F: -v which="$which" '
        function held(node) {{ return node != "" && index(ENVIRON["cleared"], " " node " ") }}
        $0 == ":" {{ listing = 1; next }}
        !listing {{ allowed[$0]; next }}
        /should not run on node/ {{ if ((n = split($0, words, " ")) && held(words[n])) print; next }}
        $4 in allowed {{ next }}
        held($2) && (which == "all" || $1 !~ /^({_STOPPED})$/) ||
        held($3) && which == "all" ||
        $1 == "ERROR_wrongnode" && ($3 == "" || held($3)) {{ print $4 " (" $1 ")" }}') || return 1
    [ -z "$found" ] || {{ printf '%s\n' "These are on $cleared, or may be running there:" "$found" >&2; return 1; }}
}}
""".strip()

# The boot IDs are kept in a file, since the master's reboot ends the script. Ganeti has none for a node that is not
# vm_capable. After a reboot, DRBD stays down until `verify-disks` or the watcher activates it, and neither waits for
# the resync. `verify-disks` also fails for faults elsewhere, such as a mirror on an offline node, so only the wait is
# the judge. `gnt-instance info` has no line for a half that is down, so the good halves are counted against the disks.
ROLL_FUNCTIONS = r"""
usage() { echo "usage: sh $0 [--from STEP] COMMAND [ARGUMENT ...]" >&2; exit 2; }
from=1
if [ "${1-}" = --from ] && [ $# -gt 1 ]; then from=$2; shift 2; fi
case $from in '' | *[!0-9]*) usage ;; esac
[ $# -gt 0 ] && [ "$from" -le "$steps" ] || usage
command -v -- "$1" >/dev/null || { echo "$1: no such command" >&2; exit 2; }

say() { printf '%s\n' "$@" >&2; }
# skip STEP WHAT: true before the step to start from.
skip() { [ "$1" -lt "$from" ] || { number=$1; say "Step $1 of $steps: $2"; return 1; }; }
stopped() { say "Step $number failed. Once the cause is removed, go on with: sh $0 --from $number COMMAND"; exit 1; }
trap '[ $? = 0 ] || stopped' EXIT

check_live_migration() {
    rows=$(gnt-instance list --no-headers --separator=' ' -o name,be/always_failover -- "$@") || return 1
    found=$(printf '%s\n' "$rows" | grep -v ' N$') || return 0
    say 'always_failover is set, so a migration would reboot these. Plan again with -L.' "$found"
    return 1
}
patiently() {
    deadline=$(($(date +%s) + ${ROLL_PATIENCE:-3600}))
    until "$@"; do
        [ "$(date +%s)" -lt "$deadline" ] || { say "Gave up after ${ROLL_PATIENCE:-3600} seconds."; return 1; }
        sleep 5
    done
}
read_boot_ids() {
    ids=$(gnt-node list --verbose --no-headers --separator=' ' -o name,bootid -- "$@") &&
        ! printf '%s\n' "$ids" | grep -Eq ' \((nodata|offline)\)$'
}
note_boot_ids() { patiently read_boot_ids "$@" && printf '%s\n' "$ids" >"$0.boot-ids"; }
rebooted() {
    read_boot_ids "$@" && printf '%s\n' "$old_ids" "$ids" | awk '
        $1 in old { if (old[$1] == "(unavail)" || ($2 != old[$1] && $2 != "(unavail)")) changed++; next }
        { old[$1] = $2 }
        END { exit changed != wanted }' wanted=$#
}
wait_for_reboot() { old_ids=$(cat -- "$0.boot-ids") && patiently rebooted "$@"; }
in_sync() {
    info=$(gnt-instance info -- "$@") && printf '%s\n' "$info" | awk '
        /disk\/[0-9]+: drbd,/ { disks++ }
        /on (primary|secondary): .* in sync, status ok$/ { halves++ }
        END { exit !(disks && halves == 2 * disks) }'
}
wait_for_sync() { patiently in_sync "$@"; }
activate_mirrors() { gnt-cluster verify-disks || true; }
"""
ROLL_USAGE = (
    "Run it on the master: sh THIS_FILE [--from STEP] COMMAND [ARGUMENT ...]",
    "COMMAND is given each wave's nodes as further arguments, and must reboot them. Their old boot IDs are kept in",
    "THIS_FILE.boot-ids. Each wait for nodes or for DRBD gives up after ROLL_PATIENCE seconds, 3600 unless set.",
)


class GanetiCommands:
    """Ganeti's `Commands`."""

    show_job = "gnt-job info ID"
    list_jobs = "gnt-job list"

    def line(self, operation: Operation) -> str:
        return command_line(operation)

    def power(self, verb: Literal["shutdown", "startup"], instance: str) -> str:
        return gnt_instance([verb], instance)

    def script(self, script: Script) -> str:
        return "\n".join((*map(comment, script.comments), *script_lines(list(_plan_lines(script)), script.undone)))

    def roll_script(self, roll: RollScript) -> str:
        if not roll.waves:
            return self.script(Script(roll.comments, (), roll.undone))
        numbers = count(1)
        body = list(_roll_lines(roll, numbers))
        functions = ROLL_FUNCTIONS.rstrip(), MOVE_FUNCTIONS, CLEAR_FUNCTION
        lines = script_lines([f"steps={next(numbers) - 1}", *functions, *body, "trap - EXIT"], roll.undone)
        return "\n".join(("#!/bin/sh", *map(comment, (*roll.comments, *ROLL_USAGE)), *lines))


GANETI_COMMANDS: Commands = GanetiCommands()


def _plan_lines(script: Script) -> Iterator[str]:
    steps = [step for _, move in script.moves for step in move]
    if not (functions := [MOVE_FUNCTIONS] * bool(steps) + [CLEAR_FUNCTION] * bool(script.clear)):
        return
    yield from (*functions, "")
    lines = iter(guarded_lines(steps))
    for remark, move in script.moves:
        yield from (*[comment(remark)] * bool(remark), *islice(lines, len(move)))
    yield from [_clear_line(script.clear)] if script.clear else ("", *goal_checks(steps))


def _clear_line(check: ClearCheck) -> str:
    return shlex.join(
        ["check_clear", "running" if check.migrate_only else "all", " ".join(check.nodes), *check.allowed]
    )


def guarded_lines(steps: Sequence[Operation]) -> list[str]:
    """Give a command for each step, which a second run skips. They need `MOVE_FUNCTIONS`.

    Each is broken after its guard, so that `grep ^gnt-instance` lists a script's steps.
    """
    places = groupby(lambda at: steps[at].instance, range(len(steps)))
    routes = {name: [steps[ats[0]].old_nodes, *(steps[at].new_nodes for at in ats)] for name, ats in places.items()}
    lines, already = [], ""
    for at, step in reversed(list(enumerate(steps))):
        route, taken = routes[step.instance], places[step.instance].index(at) + 1
        further = _places(nodes for nodes in route[taken:] if nodes != step.old_nodes)
        line = f"{shlex.join(['move', _places([step.old_nodes]), further])} \\\n{command_line(step)}"
        # An instance that comes back cannot show whether it has been away. A later step that is never undone can.
        lines.append(already + line if step.old_nodes in route[taken:] else line)
        if set(route[:taken]).isdisjoint(route[taken:]):
            already = f"{shlex.join(['is_on', step.instance, further])} || "
    return lines[::-1]


def goal_checks(steps: Sequence[Operation]) -> list[str]:
    """Give lines that fail unless each instance is where these steps leave it. They need `MOVE_FUNCTIONS`."""
    return [place_check(name, nodes) for name, nodes in {step.instance: step.new_nodes for step in steps}.items()]


def place_check(instance: str, nodes: tuple[str, ...]) -> str:
    return shlex.join(["check_on", instance, _places([nodes])])


def _places(places: Iterable[tuple[str, ...]]) -> str:
    return " ".join(unique(map(":".join, places)))


def comment(text: str) -> str:
    """Make a shell comment, which a line break in a name does not end."""
    return f"# {printable(text)}"


def script_lines(commands: Sequence[str], undone: str | None = None) -> list[str]:
    """Put `set -e` first, because each command counts on the room that those before it leave.

    `undone` says what the plan leaves undone. The script then ends in failure, so that no reboot follows it.
    """
    ending = [f"printf '%s\\n' {shlex.quote(printable(undone))} >&2", "exit 1"] if undone else []
    return ["set -e", *commands, *ending] if commands else ending


def _step(number: int, what: str, line: str) -> str:
    """Number a line. Lines may share a number, so that going on from there repeats the checks too."""
    return f"skip {number} {shlex.quote(what)} || {line}"


def _roll_lines(roll: RollScript, numbers: Iterator[int]) -> Iterator[str]:
    moves = [move for wave in roll.waves for move in (*wave.steps_before, *wave.steps_after)]
    if migrating := sorted({move.instance for move in moves if move.verb == "migrate"}):
        yield "\n" + _step(next(numbers), "look for always_failover", shlex.join(["check_live_migration", *migrating]))
    for number, wave in enumerate(roll.waves, 1):
        yield "\n" + comment(f"Wave {number} of {len(roll.waves)}: {', '.join(wave.nodes)}")
        yield from _wave_lines(wave, roll.master, numbers)
    if moves:
        checks = "\n    ".join(goal_checks(moves))
        yield "\n" + _step(next(numbers), "check where the instances are", f"{{\n    {checks}\n}}")


def _move_lines(moves: Sequence[Operation], numbers: Iterator[int]) -> Iterator[str]:
    for move, line in zip(moves, guarded_lines(moves), strict=True):
        number = next(numbers)
        if move.verb == "migrate" and len(move.old_nodes) > 1:
            yield _step(number, f"wait for the mirror of {move.instance}", shlex.join(["wait_for_sync", move.instance]))
        yield _step(number, f"{move.verb} {move.instance}", line)


def _wave_lines(wave: Wave, master: str | None, numbers: Iterator[int]) -> Iterator[str]:
    nodes, names, sync = shlex.join(wave.nodes), listing(wave.nodes), shlex.join(["wait_for_sync", *wave.mirrored])
    yield from _move_lines(wave.steps_before, numbers)
    yield from (_step(next(numbers), line, line) for line in wave.before[len(wave.steps_before) :])
    work = next(numbers)
    if wave.mirrored:
        yield _step(work, "wait until no mirror on these nodes is the only good copy", sync)
    yield _step(work, f"check that nothing runs on {names}", _clear_line(ClearCheck(wave.nodes, migrate_only=True)))
    yield _step(work, "note the boot IDs", f"note_boot_ids {nodes}")
    if master in wave.nodes:
        yield f'[ "$from" -gt {work} ] || say ' + " \\\n    ".join(map(shlex.quote, _for_the_master(master, work)))
    yield _step(work, f"reboot {names}", f'"$@" {nodes}')
    yield _step(next(numbers), f"wait for a new boot ID from {names}", f"wait_for_reboot {nodes}")
    if wave.mirrored:
        yield _step(number := next(numbers), "activate the mirrors", "activate_mirrors")
        yield _step(number, "wait until they are in sync", sync)
    yield from (_step(next(numbers), line, line) for line in wave.after[: len(wave.after) - len(wave.steps_after)])
    yield from _move_lines(wave.steps_after, numbers)


def _for_the_master(master: str, work: int) -> tuple[str, ...]:
    return (
        f"{master} is the master, and comes last. If its reboot ends this script, the instances run on.",
        f"Once it is back, run the script again there with --from {work + 1}.",
        "To keep a master throughout, run `gnt-cluster master-failover` on a master candidate outside this wave,",
        f"and run the script there with --from {work}.",
    )
