"""Time `capacity` at the edge of N+1 and buying by price, and how it and `check` grow with ten times the work."""

import json
import sys
import tempfile

from benchmarks.requests import large_cluster, newcomers
from benchmarks.timing import BIN, Timing, import_floor_s, timed, verdict
from htools.model.cluster import Cluster, by_name, in_order
from htools.model.values import replace
from tests.support.messages import allocate, message

MOST_FLOORS, MOST_PURCHASE_FLOORS, MOST_GROWTH = 25, 60, 15
MODELS = ("memory=256g,cpus=32,price=9000", "memory=512g,cpus=48,price=14500", "memory=1t,cpus=96,price=27000")


def time_of(command: str, cluster: Cluster, *flags: str) -> Timing:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as saved:
        saved.write(json.dumps(message(cluster, allocate(newcomers(1)[0]))))
        saved.flush()
        return timed(BIN / "htools", command, saved.name, "--json", *flags)


def edge() -> bool:
    timing = time_of("capacity", large_cluster(60, storage="shared"), "--size=memory=12g,vcpus=2,disk=50g,template=rbd")
    count, floors = json.loads(timing.output or "")["count"], timing.seconds / import_floor_s()
    line = f"{count} instances on 60 shared nodes: {timing.seconds:.1f} s, {floors:.0f} times the imports"
    return verdict(f"{line} (target {MOST_FLOORS})", floors <= MOST_FLOORS)


def purchase(storage: str, template: str, need: int) -> bool:
    size = f"--size=memory=32g,vcpus=8,disk=300g,template={template}"
    nodes = (f"--node={model}" for model in MODELS)
    timing = time_of("capacity", large_cluster(100, 2, storage), size, f"--need={need}", *nodes)
    bought, floors = json.loads(timing.output or "")["buy"], timing.seconds / import_floor_s()
    line = f"three models for {need} instances on 100 {storage} nodes: {bought['nodes']} nodes for {bought['price']}"
    line += f" (at least {bought['least_price']}), {timing.seconds:.1f} s, {floors:.0f} times the imports"
    return verdict(f"{line} (target {MOST_PURCHASE_FLOORS})", floors <= MOST_PURCHASE_FLOORS)


def growth(label: str, small: Timing, large: Timing) -> bool:
    ratio = large.seconds / small.seconds
    line = f"{label}: {small.seconds:.1f} s, then {large.seconds:.1f} s, {ratio:.1f} times (target {MOST_GROWTH})"
    return verdict(line, ratio <= MOST_GROWTH)


def count_on(nodes: int) -> Timing:
    return time_of("capacity", large_cluster(nodes, nodes // 50), "--size=memory=32g,vcpus=8,disk=300g")


def check_of(replicas: int) -> Timing:
    """Every instance is a replica of one clone, within its limit."""
    cluster = large_cluster(replicas // 16, storage="shared")
    tagged = [replace(each, tags=("htools:clone:db",)) for each in in_order(cluster.instances)]
    return time_of("check", replace(cluster, instances=by_name(tagged), tags=("htools:clonemax:db:rack:1000",)))


def main() -> int:
    met = [
        edge(),
        purchase("shared", "rbd", 800),
        purchase("drbd", "drbd", 500),
        purchase("drbd", "drbd", 800),
        growth("capacity on 100 and 1,000 DRBD nodes", count_on(100), count_on(1000)),
        growth("check of about 1,000 and 10,000 replicas", check_of(1000), check_of(10_000)),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
