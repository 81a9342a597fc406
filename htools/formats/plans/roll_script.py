"""A rolling reboot as a shell script. Its steps are numbered, so that it can go on from wherever it stopped."""

import shlex
from collections.abc import Iterator
from itertools import count

from htools.formats.phrases import listing
from htools.formats.plans.roll import RollReport, Wave
from htools.formats.script import comment, script_lines

# After a reboot, DRBD stays down until `verify-disks` or the watcher activates it, and neither waits for the resync.
# `verify-disks` also fails for faults elsewhere, such as a mirror on an offline node, so only the wait is the judge.
# `gnt-instance info` has no line for a half that is down, so the good halves are counted against the disks.
FUNCTIONS = r"""
usage() { echo "usage: sh $0 [--from STEP] COMMAND [ARGUMENT ...]" >&2; exit 2; }
from=1
if [ "${1-}" = --from ] && [ $# -gt 1 ]; then from=$2; shift 2; fi
case $from in '' | *[!0-9]*) usage ;; esac
[ $# -gt 0 ] && [ "$from" -le "$steps" ] || usage
command -v -- "$1" >/dev/null || { echo "$1: no such command" >&2; exit 2; }

step() {
    number=$1
    shift
    [ "$number" -ge "$from" ] || return 0
    printf 'Step %s of %s: %.150s\n' "$number" "$steps" "$*" >&2
    "$@" && return 0
    echo "Step $number failed. Once the cause is mended, go on with: sh $0 --from $number COMMAND" >&2
    exit 1
}

# Lists instances, and fails on the rows that begin with one of the names given and do not end in N.
refuse() {
    fields=$1 complaint=$2
    shift 2
    rows=$(gnt-instance list --no-headers --separator=' ' -o "$fields") || return 1
    found=$(printf '%s\n' "$@" '' "$rows" | awk '
        !NF { listing = 1; next }
        !listing { given[$1]; next }
        $1 in given && $NF != "N"')
    [ -z "$found" ] || { printf '%s\n' "$complaint" "$found" >&2; return 1; }
}
check_live_migration() { refuse name,be/always_failover 'always_failover is set, so a migration reboots:' "$@"; }
check_nothing_runs_on() { refuse pnode,name,oper_state 'These run there, or may:' "$@"; }

patiently() {
    deadline=$(($(date +%s) + ${ROLL_PATIENCE:-3600}))
    until "$@"; do
        [ "$(date +%s)" -lt "$deadline" ] || { echo "Gave up after ${ROLL_PATIENCE:-3600} seconds." >&2; return 1; }
        sleep 5
    done
}
answering() {
    rows=$(gnt-node list --verbose --no-headers -o bootid -- "$@") && ! echo "$rows" | grep -Eq 'nodata|offline'
}
in_sync() {
    info=$(gnt-instance info -- "$@") && printf '%s\n' "$info" | awk '
        /disk\/[0-9]+: drbd,/ { disks++ }
        /on (primary|secondary): .* in sync, status ok$/ { halves++ }
        END { exit !(disks && halves == 2 * disks) }'
}
wait_for_nodes() { patiently answering "$@"; }
activate_mirrors() { gnt-cluster verify-disks || true; }
wait_for_sync() { patiently in_sync "$@"; }
say() { printf '%s\n' "$@" >&2; }
"""
USAGE = (
    "Run it on the master: sh THIS_FILE [--from STEP] COMMAND [ARGUMENT ...]",
    "COMMAND is given each wave's nodes as further arguments, and must not return before it has rebooted them.",
    "Each wait for nodes or for DRBD gives up after ROLL_PATIENCE seconds, 3600 unless set.",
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
    lines = [f"steps={next(numbers) - 1}", FUNCTIONS.rstrip(), *body]
    return "\n".join(("#!/bin/sh", *map(comment, (*remarks, *USAGE)), *script_lines(lines, undone)))


def _body(report: RollReport, numbers: Iterator[int]) -> Iterator[str]:
    commands = (shlex.split(line) for wave in report.waves for line in wave.before if " migrate " in line)
    if migrating := sorted({words[-1] for words in commands if words[1] == "migrate"}):
        yield f"\nstep {next(numbers)} {shlex.join(['check_live_migration', *migrating])}"
    for number, wave in enumerate(report.waves, 1):
        yield "\n" + comment(f"Wave {number} of {len(report.waves)}: {', '.join(wave.nodes)}")
        yield from _wave_lines(wave, report.master, numbers)


def _wave_lines(wave: Wave, master: str | None, numbers: Iterator[int]) -> Iterator[str]:
    def steps(*commands: str) -> list[str]:
        return [f"step {next(numbers)} {command}" for command in commands]

    nodes, sync = shlex.join(wave.nodes), [shlex.join(["wait_for_sync", *wave.mirrored])] * bool(wave.mirrored)
    yield from steps(*wave.before)
    # The checks share the number of the work, so that going on from there repeats them.
    work = next(numbers)
    yield from (f"step {work} {check}" for check in (*sync, f"check_nothing_runs_on {nodes}"))
    if master in wave.nodes:
        yield f'[ "$from" -gt {work} ] || say ' + " \\\n    ".join(map(shlex.quote, _for_the_master(master, work)))
    yield f'step {work} "$@" {nodes}'
    yield from steps(f"wait_for_nodes {nodes}", *["activate_mirrors"] * bool(sync), *sync, *wave.after)


def _for_the_master(master: str, work: int) -> tuple[str, ...]:
    return (
        f"{master} is the master, and comes last. If its reboot ends this script, the instances run on.",
        f"Once all of the nodes of this wave are back, run the script again there with --from {work + 1}.",
        "To keep a master throughout, run `gnt-cluster master-failover` on a master candidate outside this wave,",
        f"and run the script there with --from {work}.",
    )
