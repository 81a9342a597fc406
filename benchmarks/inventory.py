"""`htools place --pack` on 6,901 instances and 1,523 nodes, with every GPU wanted.

Run it as `python -m benchmarks.inventory [FOLDER]`. FOLDER has a `nodes.csv` and an `instances.csv`. By default that is
the production trace beside the checkout or, where that is missing, made-up lists of the same length.
"""

import csv
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.timing import BIN, timed, verdict

TRACE = Path(__file__).absolute().parents[2] / "shared/cases/trace"
NODES, INSTANCES, TARGET_S, LEAST_PLACED = 1523, 6901, 30, 0.999
FLAGS = ("--pack", "--vcpu-ratio=1", "--host-memory=0", "--no-capacity-checks", "--json")
# CPUs, GiB of memory and GPUs.
SHAPES = ((96, 384, 8), (96, 384, 8), (104, 512, 2), (32, 256, 0), (32, 128, 4))


def make_lists(folder: Path) -> None:
    """The instances are cut out of the nodes, so that all of them fit."""
    pick = random.Random(0).choice
    nodes = [pick(SHAPES) for _ in range(NODES)]
    parts = []
    for cpus, gib, gpus in nodes:
        share = pick((1, 1, 1, 1, 2, gpus)) if gpus else 1
        vcpus, memory = cpus * share // (gpus or 1), gib * share // (gpus or 1)
        parts += [(vcpus // pick((2, 3, 4)), memory // pick((2, 4)), share) for _ in range(gpus // share)]
    parts += [(pick((1, 2, 4)), pick((2, 4, 8)), 0) for _ in range(INSTANCES - len(parts))]
    random.Random(1).shuffle(parts)
    for name, head, rows in (("nodes", "cpus", nodes), ("instances", "vcpus", parts)):
        lines = (f"{name[0]}{at},{cpus},{gib * 1024},{gpus}\n" for at, (cpus, gib, gpus) in enumerate(rows))
        (folder / f"{name}.csv").write_text(f"name,{head},memory,gpu\n" + "".join(lines))


def measure(label: str, folder: Path) -> bool:
    paths = [folder / "nodes.csv", folder / "instances.csv"]
    nodes, instances = ({row["name"]: row for row in csv.DictReader(path.read_text().splitlines())} for path in paths)
    seconds, output = timed(BIN / "htools", "place", *paths, *FLAGS)
    placed, used = json.loads(output or "")["placed"], Counter[tuple[str, str]]()
    for name, (node,) in placed.items():
        for has, uses in (("cpus", "vcpus"), ("memory", "memory"), ("gpu", "gpu")):
            used[node, has] += int(instances[name][uses])
    if over := [(node, has) for (node, has), amount in used.items() if amount > int(nodes[node][has])]:
        sys.exit(f"{label}: {len(over)} limits are exceeded, such as {over[0]}")
    line = f"{label}: {len(placed)} of {len(instances)} placed on {len(nodes)} nodes in {seconds:.1f} s"
    return verdict(f"{line} (target {TARGET_S})", seconds <= TARGET_S and len(placed) >= LEAST_PLACED * len(instances))


def main(folder: Path = TRACE) -> int:
    if folder.is_dir():
        return 0 if measure(folder.name, folder) else 1
    with tempfile.TemporaryDirectory() as scratch:
        make_lists(Path(scratch))
        return 0 if measure("made-up lists", Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:2])))
