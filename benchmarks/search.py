"""The hard cases: a packing with no room to spare, the edge of N+1, racks that fail, and DRBD in one large group."""

import json
import random
import sys
import tempfile
from pathlib import Path

import htools
from benchmarks.capacity import growth, time_of
from benchmarks.requests import large_cluster, newcomers
from benchmarks.timing import BIN, Timing, best_of, import_floor_s, timed, verdict
from htools.model.values import replace
from tests.support.messages import allocate, message

PACKED_NODES, MAX_PACKING_FLOORS, MAX_EDGE_RATIO, MAX_RACKS_RATIO = 60, 15, 5, 2


def placing(folder: Path, nodes: list[str], instances: list[str], *flags: str) -> Timing:
    for name, rows in (
        ("nodes", ["name,cpus,memory,disk", *nodes]),
        ("vms", ["name,vcpus,memory,disk,template", *instances]),
    ):
        (folder / f"{name}.csv").write_text("\n".join(rows) + "\n")
    return timed(BIN / "htools", "place", folder / "nodes.csv", folder / "vms.csv", "--json", *flags)


def packing(folder: Path) -> bool:
    """Each node is cut into three instances, which leave a fiftieth of its memory and CPUs."""
    dice, sizes = random.Random(1), []
    for _ in range(PACKED_NODES):
        first, second = ((dice.randint(20, 38), dice.randint(20, 38)) for _ in range(2))
        sizes += [first, second, (98 - first[0] - second[0], 98 - first[1] - second[1])]
    dice.shuffle(sizes)
    nodes = [f"n{at},100,100g,1t" for at in range(PACKED_NODES)]
    instances = [f"vm{at},{vcpus},{gib}g,1g,rbd" for at, (vcpus, gib) in enumerate(sizes)]
    seconds, output = placing(
        folder, nodes, instances, "--pack", "--vcpu-ratio=1", "--host-memory=0", "--no-capacity-checks"
    )
    placed, floors = len(json.loads(output or "")["placed"]), seconds / import_floor_s()
    line = f"{placed} of {len(sizes)} packed on {PACKED_NODES} nodes: {seconds:.1f} s, {floors:.0f} times the imports"
    return verdict(f"{line} (target {MAX_PACKING_FLOORS})", placed == len(sizes) and floors <= MAX_PACKING_FLOORS)


def edge() -> bool:
    fleet = htools.new_cluster(96, memory="256g", disk="4t", cpus=64)
    mix = [
        f"--size=memory={gib}g,vcpus=2,disk=50g,template=rbd,weight={weight}"
        for gib, weight in ((4, 4), (16, 2), (48, 1))
    ]
    guarded, plain = (time_of("capacity", fleet, *mix, *flags).seconds for flags in ((), ("--no-capacity-checks",)))
    line = f"a mix on 96 shared nodes: {guarded:.1f} s, and {plain:.1f} s without N+1, {guarded / plain:.1f} times"
    return verdict(f"{line} (target {MAX_EDGE_RATIO})", guarded <= MAX_EDGE_RATIO * plain)


def racks(folder: Path, storage: str) -> bool:
    cluster, path = large_cluster(1000, storage=storage, rack_size=20, apart=True), folder / "request.json"
    seconds = []
    for tags in ((), ("htools:tolerate:rack",)):
        path.write_text(json.dumps(message(replace(cluster, tags=tags), allocate(newcomers(1, storage)[0]))))
        timing = best_of(3, BIN / "hail", path)
        if not (reply := json.loads(timing.output or ""))["success"] or "Warning" in reply["info"]:
            sys.exit(f"racks: {reply['info']}")
        seconds.append(timing.seconds)
    plain, tolerant = seconds
    line = f"1,000 {storage} nodes in 50 racks: {plain:.2f} s, and {tolerant:.2f} s if racks fail"
    return verdict(f"{line} (target {MAX_RACKS_RATIO} times)", tolerant <= MAX_RACKS_RATIO * plain)


def mirrors_on(folder: Path, nodes: int) -> Timing:
    instances = [f"vm{at},2,{2 << at % 4}g,50g,drbd" for at in range(15 * nodes)]
    return placing(folder, [f"n{at},48,256g,4t" for at in range(nodes)], instances)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        met = [packing(folder), edge(), *(racks(folder, storage) for storage in ("drbd", "shared", "mixed"))]
        met.append(growth("place on 40 and 400 DRBD nodes", mirrors_on(folder, 40), mirrors_on(folder, 400)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
