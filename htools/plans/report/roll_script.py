"""A rolling reboot as a shell script. Its steps are numbered, so that it can go on from wherever it stopped."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import count

from htools.backend import Operation
from htools.ganeti.script import MOVE_FUNCTIONS, comment, goal_checks, guarded_lines, script_lines
from htools.model.names import listing
from htools.plans.report.evacuation import CLEAR_FUNCTION, clear_check
from htools.plans.report.roll import RollReport, Wave

# The boot IDs are kept in a file, since the master's reboot ends the script. Ganeti has none for a node that is not
# vm_capable. After a reboot, DRBD stays down until `verify-disks` or the watcher activates it, and neither waits for
# the resync. `verify-disks` also fails for faults elsewhere, such as a mirror on an offline node, so only the wait is
# the judge. `gnt-instance info` has no line for a half that is down, so the good halves are counted against the disks.
FUNCTIONS = r"""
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
USAGE = (
    "Run it on the master: sh THIS_FILE [--from STEP] COMMAND [ARGUMENT ...]",
    "COMMAND is given each wave's nodes as further arguments, and must reboot them. Their old boot IDs are kept in",
    "THIS_FILE.boot-ids. Each wait for nodes or for DRBD gives up after ROLL_PATIENCE seconds, 3600 unless set.",
)


def roll_script(report: RollReport) -> str:
    remarks = [
        *(f"{name} cannot move: {why}." for name, why in report.stuck.items()),
        f"{report.headline}.",
        *(f"Warning: {warning}." for warning in report.warnings),
    ]
    undone = None if report.success else f"Not every node has had its turn: {listing(report.left_out)}"
    if not report.waves:
        return "\n".join((*map(comment, remarks), *script_lines([], undone)))
    numbers = count(1)
    body = list(_body(report, numbers))
    lines = [f"steps={next(numbers) - 1}", FUNCTIONS.rstrip(), MOVE_FUNCTIONS, CLEAR_FUNCTION, *body, "trap - EXIT"]
    return "\n".join(("#!/bin/sh", *map(comment, (*remarks, *USAGE)), *script_lines(lines, undone)))


def _step(number: int, what: str, line: str) -> str:
    """Lines may share a number, so that going on from there repeats the checks with what they guard."""
    return f"skip {number} {shlex.quote(what)} || {line}"


def _body(report: RollReport, numbers: Iterator[int]) -> Iterator[str]:
    moves = [move for wave in report.waves for move in (*wave.steps_before, *wave.steps_after)]
    if migrating := sorted({move.instance for move in moves if move.verb == "migrate"}):
        yield "\n" + _step(next(numbers), "look for always_failover", shlex.join(["check_live_migration", *migrating]))
    for number, wave in enumerate(report.waves, 1):
        yield "\n" + comment(f"Wave {number} of {len(report.waves)}: {', '.join(wave.nodes)}")
        yield from _wave_lines(wave, report.master, numbers)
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
    yield _step(work, f"check that nothing runs on {names}", clear_check(wave.nodes, migrate_only=True))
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
