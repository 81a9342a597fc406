"""Time `hail` and `hspace`, beside Ganeti's where those are installed, and chart time against cluster size."""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.chart import Point, draw
from benchmarks.requests import large_cluster, newcomers
from benchmarks.timing import BIN, Timing, best_of, import_floor_s, timed, verdict
from htools.model.cluster import in_order
from tests.support.messages import allocate, message, multi_allocate

GANETI_HAIL, GANETI_HSPACE = Path("/usr/lib/ganeti/iallocators/hail"), Path("/usr/bin/hspace")
PEER_LIMIT_S = 60
CHART = Path(__file__).parent.parent / "docs" / "speed.svg"
NODE_COUNTS = (5, 10, 20, 50, 100, 200, 500, 1000, 3000, 10_000)
GROUP_SIZE = 100

Json = dict[str, Any]


class Race(NamedTuple):
    ours: Timing
    peer: Timing | None


def race_hail(sent: Json, with_peer: bool = True) -> Race:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as request:
        request.write(json.dumps(sent))
        request.flush()
        peer = timed(GANETI_HAIL, request.name, limit_s=PEER_LIMIT_S) if with_peer and GANETI_HAIL.exists() else None
        return Race(best_of(3, BIN / "hail", request.name), peer)


def decision(output: str) -> object:
    """What two right answers share. Where candidates tie, Ganeti's rounding picks the nodes, so these are left out."""
    reply = json.loads(output)
    scores = [round(float(score), 5) for score in re.findall(r"score: ([\d.]+)", reply["info"])]
    return reply["success"], scores or sorted(entry[0] for entry in reply["result"][0])


def report(name: str, race: Race, right: bool) -> bool:
    line = f"{name:36} htools {race.ours.seconds:6.2f} s"
    if race.peer:
        over = " " if race.peer.output else ">"
        line += (
            f"   Ganeti {over}{race.peer.seconds:6.2f} s   speedup {over}{race.peer.seconds / race.ours.seconds:6.1f}"
        )
    return verdict(line if right else f"{line}   wrong answer", right)


def report_hail(name: str, race: Race) -> bool:
    output = race.ours.output or ""
    agrees = not (race.peer and race.peer.output) or decision(output) == decision(race.peer.output)
    return report(name, race, agrees and json.loads(output)["success"])


def by_size(storage: str) -> Iterator[tuple[bool, Point]]:
    peer_answers = True
    for count in NODE_COUNTS:
        cluster = large_cluster(count, max(1, count // GROUP_SIZE), storage)
        race = race_hail(message(cluster, allocate(newcomers(1, storage)[0])), peer_answers)
        peer_answers = bool(race.peer and race.peer.output)
        peer_s = race.peer.seconds if race.peer and peer_answers else None
        yield report_hail(f"allocate, {count} nodes, {storage}", race), Point(storage, count, race.ours.seconds, peer_s)


def other_requests() -> Iterator[tuple[str, Json]]:
    yield "batch of 50, 40 nodes", message(large_cluster(40), multi_allocate(*newcomers(50)))
    wide = large_cluster(200)
    mirrored = [each.name for each in in_order(wide.instances) if each.nodes[1] == "node00000"]
    evacuation = {"type": "node-evacuate", "evac_mode": "secondary-only", "instances": mirrored}
    yield f"evacuate {len(mirrored)}, 200 nodes", message(wide, evacuation)
    halves = large_cluster(60, 2)
    leaving = [each.name for each in in_order(halves.instances)[:20]]
    change = {"type": "change-group", "instances": leaving, "target_groups": []}
    yield "change the group of 20, 60 nodes", message(halves, change)


def report_hspace(nodes: int, template: str) -> bool:
    flags = [f"--simulate=p,{nodes},7000g,256g,48,8", f"--disk-template={template}", "--machine-readable"]
    flags += ["--standard-alloc=50g,4g,2", "--tiered-alloc=200g,16g,8"]
    peer = timed(GANETI_HSPACE, *flags, limit_s=3 * PEER_LIMIT_S) if GANETI_HSPACE.exists() else None
    race = Race(best_of(2, BIN / "htools", "hspace", *flags), peer)
    outputs = "".join(timing.output or "" for timing in race if timing)
    counts = [int(count) for count in re.findall(r"HTS_ALLOC_INSTANCES=(\d+)", outputs)]
    # Identical empty nodes tie, so the counts may differ a little.
    return report(f"hspace, {nodes} nodes, {template}", race, min(counts) >= 0.98 * max(counts) > 0)


def main() -> int:
    print(f"Python's start and imports: {import_floor_s():.2f} s")
    sized = [each for storage in ("drbd", "mixed") for each in by_size(storage)]
    right = [each for each, _ in sized]
    right += [report_hail(name, race_hail(sent)) for name, sent in other_requests()]
    right += [report_hspace(40, "drbd"), report_hspace(16, "rbd")]
    draw([point for _, point in sized], CHART)
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
