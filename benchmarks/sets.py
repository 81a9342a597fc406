"""What placement sets add to a batch of 20 on 1,000 nodes in 100 racks.

Times are of whole calls of `hail`, the best of several runs. Run it as `python -m benchmarks.sets`.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.requests import large_cluster, newcomers
from benchmarks.timing import BIN, best_of, verdict
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.values import replace
from tests.support.clusters import vm
from tests.support.messages import message, multi_allocate

NODES, BATCH, RUNS, TARGET = 1000, 20, 3, 2
BY_RACK = ("htools:pset:rack",)


def hail_time(cluster: Cluster, batch: list[Instance]) -> tuple[float, set[tuple[str, ...]]]:
    """With the racks that it puts the batch in."""
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder, "request.json")
        request.write_text(json.dumps(message(cluster, multi_allocate(*batch))))
        seconds, output = best_of(RUNS, BIN / "hail", request)
    reply = json.loads(output or "")
    if not reply["success"]:
        sys.exit(f"hail refused the batch: {reply['info']}")
    return seconds, {cluster.nodes[nodes[0]].tags for _, nodes in reply["result"][0]}


def compare(label: str, cluster: Cluster, batch: list[Instance], spans: bool = False) -> bool:
    with_sets = replace(cluster, tags=(*cluster.tags, *BY_RACK))
    (plain, _), (confined, racks) = hail_time(cluster, batch), hail_time(with_sets, batch)
    if (len(racks) > 1) != spans:
        sys.exit(f"{label}: hail put the batch in {len(racks)} racks")
    ratio = confined / plain
    line = f"batch of 20, {label}: {plain:.2f} s, and {confined:.2f} s with sets, {ratio:.2f} times (target {TARGET})"
    return verdict(line, ratio <= TARGET)


def main() -> int:
    drbd, shared = large_cluster(NODES, storage="drbd"), large_cluster(NODES, storage="shared")
    large = [vm(f"new{at}", 64, template="rbd") for at in range(BATCH)]
    apart = [replace(each, tags=("service:one",)) for each in newcomers(BATCH, "shared")]
    replicas = [replace(each, tags=("htools:clone:db",)) for each in newcomers(BATCH, "shared")]
    met = [
        compare("DRBD", drbd, newcomers(BATCH, "drbd")),
        compare("shared storage", shared, newcomers(BATCH, "shared")),
        compare("too large for the smaller racks", shared, large),
        compare("spanning, one to a node", replace(shared, tags=("htools:iextags:service",)), apart, spans=True),
        compare("spanning, under a limit", replace(shared, tags=("htools:clonemax:db:node:1",)), replicas, spans=True),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
