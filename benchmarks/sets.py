"""What placement sets add to a batch of 20 on 1,000 nodes in 100 racks.

Times are CPU seconds, the best of several runs. Run it as `python -m benchmarks.sets`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.requests import large_cluster, newcomers
from benchmarks.reservations import timed, verdict
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.requests import Allocate, MultiAllocate
from htools.model.values import replace
from htools.planning.answer import allocator_for, answer
from tests.clusters import vm
from tests.messages import message, multi_allocate

NODES, BATCH, RUNS, TARGET = 1000, 20, 5, 2
BY_RACK = ("htools:pset:rack",)


def hail_time(cluster: Cluster, batch: list[Instance]) -> tuple[float, set[tuple[str, ...]]]:
    """A whole call of `hail`, and the racks that it puts the batch in."""
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder, "request.json")
        request.write_text(json.dumps(message(cluster, multi_allocate(*batch))))
        seconds, output = min(timed([Path(sys.executable).with_name("hail"), request]) for _ in range(RUNS))
    reply = json.loads(output)
    if not reply["success"]:
        sys.exit(f"hail refused the batch: {reply['info']}")
    return seconds, {cluster.nodes[nodes[0]].tags for _, nodes in reply["result"][0]}


def decision_time(cluster: Cluster, batch: list[Instance]) -> float:
    """The decision alone, without start-up and reading."""
    allocator = allocator_for(cluster, Options())
    request = MultiAllocate(tuple(Allocate(each, each.node_count) for each in batch))

    def once() -> float:
        began = time.process_time()
        answer(allocator, request)
        return time.process_time() - began

    return min(once() for _ in range(RUNS))


def compare(label: str, cluster: Cluster, batch: list[Instance], spans: bool = False) -> bool:
    with_sets = replace(cluster, tags=(*cluster.tags, *BY_RACK))
    (plain, _), (confined, racks) = hail_time(cluster, batch), hail_time(with_sets, batch)
    if (len(racks) > 1) != spans:
        sys.exit(f"{label}: hail put the batch in {len(racks)} racks")
    ratio, decision = confined / plain, decision_time(with_sets, batch) / decision_time(cluster, batch)
    line = (
        f"{label}: {plain:.2f} s, and {confined:.2f} s with sets: {ratio:.2f} times (target {TARGET}); "
        f"the decision alone {decision:.2f} times"
    )
    return verdict(line, ratio <= TARGET)


def main() -> int:
    drbd, shared = large_cluster(NODES, storage="drbd"), large_cluster(NODES, storage="shared")
    large = [vm(f"new{at}", 64, template="rbd") for at in range(BATCH)]
    apart = [replace(each, tags=("service:one",)) for each in newcomers(BATCH, "shared")]
    met = [
        compare("DRBD", drbd, newcomers(BATCH, "drbd")),
        compare("shared storage", shared, newcomers(BATCH, "shared")),
        compare("too large for the smaller racks", shared, large),
        compare("spanning, one to a node", replace(shared, tags=("htools:iextags:service",)), apart, spans=True),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
