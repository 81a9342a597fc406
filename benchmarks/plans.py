"""Plans of moves on large clusters. Times are of whole commands. Run it as `python -m benchmarks.plans`."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import htools
from benchmarks.requests import large_cluster
from benchmarks.timing import BIN, best_of, import_floor_s, timed, verdict
from htools.ganeti.dump import write_dump
from htools.model.cluster import Cluster, in_order, with_free
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.values import replace
from tests.support.clusters import GIB, numbered

GANETI_HBAL, PEER_LIMIT_S = Path("/usr/bin/hbal"), 300
GANETI_HSQUEEZE = Path("/usr/bin/hsqueeze")
ANY_SIZE = Policy(ranges=(SpecRange(Spec(128, 1, 1024, 0, 0, 0), Spec(1024 * GIB, 64, 1024 * GIB, 8, 8, 12)),))


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    output: str


def run_on(cluster: Cluster, *words: str) -> Run:
    """`htools` with these words, and then the cluster's dump."""
    with tempfile.TemporaryDirectory() as folder:
        dump, output = Path(folder, "cluster.data"), Path(folder, "output")
        dump.write_text(write_dump(cluster).unwrap())
        with output.open("w") as file:
            start = time.perf_counter()
            with subprocess.Popen([BIN / "htools", *words, dump], stdout=file) as process:
                # Unlike the usage of all children, this is the peak of the one.
                *_, usage = os.wait4(process.pid, 0)
        return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output.read_text())


def with_new_nodes(cluster: Cluster, every: int = 20) -> Cluster:
    """An empty node beside every twentieth, which is when a cluster most needs balancing."""
    nodes = in_order(cluster.nodes)
    new = (
        with_free(replace(each, name=f"new-{each.name}"), memory=each.total_memory_mib, disk=each.total_disk_mib)
        for each in nodes[::every]
    )
    return replace(cluster, nodes=numbered([*nodes, *new]))


def damaged(cluster: Cluster) -> Cluster:
    """One node is offline, and ten others each run two instances that share an exclusion tag."""
    lost, *others = in_order(cluster.nodes)
    instances = in_order(cluster.instances)
    changed = {each.name: replace(each, status="ERROR_nodeoffline") for each in instances if each.nodes[0] == lost.name}
    for node in others[:10]:
        pair = [each for each in instances if each.nodes[0] == node.name][:2]
        changed |= {each.name: replace(each, tags=(f"service:{node.name}",)) for each in pair}
    return replace(
        cluster,
        nodes=cluster.nodes.set(lost.name, replace(lost, offline=True)),
        instances=cluster.instances.update(changed),
        tags=("htools:iextags:service",),
    )


def cramped(cluster: Cluster, template: str) -> tuple[Cluster, str]:
    """With the flag for an instance that needs 20 GiB more than any node has free."""
    memory_mib = max(node.free_memory_mib for node in cluster.nodes.values()) + 20 * GIB
    groups = numbered(replace(each, policy=ANY_SIZE) for each in in_order(cluster.groups))
    return replace(cluster, groups=groups), f"--size=memory={memory_mib},disk=50g,template={template}"


def is_balanced(plan: Any) -> bool:
    return bool(plan["after"]["score"] < 0.8 * plan["before"]["score"] and not plan["after"]["violations"])


def is_repaired(plan: Any) -> bool:
    return bool(plan["before"]["violations"] and not plan["after"]["violations"])


def has_room(plan: Any) -> bool:
    return bool(plan["placements"])


def measure(
    label: str,
    floor_s: float,
    run: Run,
    is_right: Callable[[Any], bool],
    times: float | None = None,
    most_mib: float | None = None,
) -> bool:
    """`times` is the target, as a multiple of the import time."""
    plan = json.loads(run.output)
    unit = "waves" if "waves" in plan else "moves"
    if not (plan["success"] and plan[unit] and is_right(plan)):
        sys.exit(f"{label}: {plan.get('headline') or plan['stuck']}")
    line = f"{label}: {len(plan[unit])} {unit} in {run.seconds:.1f} s, {run.seconds / floor_s:.0f} times the imports"
    line += f" (target {times})" * bool(times) + f", {run.peak_mib:.0f} MiB" + f" (target {most_mib})" * bool(most_mib)
    return verdict(line, (not times or run.seconds <= times * floor_s) and (not most_mib or run.peak_mib <= most_mib))


def balancing(floor_s: float) -> list[bool]:
    hundred, thousand = with_new_nodes(large_cluster(95)), with_new_nodes(large_cluster(950, 10), 19)
    small, large = (run_on(with_new_nodes(large_cluster(n, storage="shared")), "balance", "--json") for n in (38, 380))
    growth = large.seconds / small.seconds
    return [
        measure("balance, 400 shared nodes in one group", floor_s, large, is_balanced),
        verdict(f"balance, 400 shared nodes against 40: {growth:.1f} times as long (target 15)", growth <= 15),
        measure("balance, 100 DRBD nodes", floor_s, run_on(hundred, "balance", "--json"), is_balanced, 25, 400),
        measure("balance, 1,000 DRBD nodes in 10 groups", floor_s, run_on(thousand, "balance", "--json"), is_balanced),
    ]


def mending(floor_s: float) -> list[bool]:
    met = []
    for storage, name, template in (("drbd", "DRBD", "drbd"), ("shared", "shared", "rbd")):
        cluster = large_cluster(100, storage=storage)
        run = run_on(damaged(cluster), "repair", "--json")
        met.append(measure(f"repair, 100 {name} nodes", floor_s, run, is_repaired, 40))
        full, size = cramped(cluster, template)
        met.append(
            measure(f"make-room, 100 {name} nodes", floor_s, run_on(full, "make-room", "--json", size), has_room, 40)
        )
    return met


def is_home_again(plan: Any) -> bool:
    return bool(plan["before"]["nodes"] == plan["after"]["nodes"])


def maintaining(floor_s: float) -> list[bool]:
    met = []
    for storage, name in (("drbd", "DRBD"), ("shared", "shared")):
        cluster = large_cluster(100, storage=storage)
        met.append(measure(f"roll, 100 {name} nodes", floor_s, run_on(cluster, "roll", "--json"), is_home_again, 40))
        rack = ",".join(node.name for node in in_order(cluster.nodes)[:10])
        window = f"Nodes={rack}", "StartTime=tomorrow", "Duration=60"
        run = run_on(cluster, "reservation", "vacate", *window, "--json", "--cluster")
        met.append(measure(f"vacate, 10 of 100 {name} nodes", floor_s, run, lambda plan: not plan["stuck"], 40))
    return met


def with_racks_to_drain(node_count: int, storage: str, group_count: int = 1) -> tuple[Cluster, str]:
    """With the flag that drains a tenth of each group."""
    cluster = large_cluster(node_count, group_count, storage)
    return cluster, "--nodes=" + ",".join(f"rack:{rack}" for rack in range(0, node_count // 10, 10))


def is_n1(plan: Any) -> bool:
    return not plan["after"]["violations"] and not any("N+1" in warning for warning in plan["warnings"])


def emptying(floor_s: float) -> list[bool]:
    met = []
    for storage, name in (("drbd", "DRBD"), ("shared", "shared")):
        (small, rack), (large, racks) = with_racks_to_drain(100, storage), with_racks_to_drain(1000, storage, 10)
        for label, times, flags, more_flags in (("drain", 10, [rack], [racks]), ("consolidate", 40, [], [])):
            run, tenfold = run_on(small, label, "--json", *flags), run_on(large, label, "--json", *more_flags)
            met.append(measure(f"{label}, 100 {name} nodes", floor_s, run, is_n1, times, 200))
            measure(f"{label}, 1,000 {name} nodes in 10 groups", floor_s, tenfold, is_n1)
            growth = tenfold.seconds / run.seconds
            met.append(
                verdict(
                    f"{label}, {name}: ten times the nodes take {growth:.0f} times as long (target 15)", growth <= 15
                )
            )
    return met


def race_hsqueeze(label: str, cluster: Cluster) -> bool:
    """hsqueeze frees only the nodes that are tagged for it."""
    first, *others = in_order(cluster.nodes)
    tagged = (replace(node, tags=(*node.tags, "htools:standby:auto")) for node in others)
    cluster = replace(cluster, nodes=numbered([replace(first, master=True), *tagged]))
    ours = run_on(cluster, "consolidate", "--json")
    plan = json.loads(ours.output)
    line = f"{label}: {len(plan['freed'])} freed (bound {plan['bound']}) in {ours.seconds:.1f} s"
    if not GANETI_HSQUEEZE.exists():
        return verdict(f"{line}; Ganeti's hsqueeze is not installed", True)
    with tempfile.TemporaryDirectory() as folder:
        (dump := Path(folder, "cluster.data")).write_text(write_dump(cluster).unwrap())
        peer = timed(GANETI_HSQUEEZE, "-t", dump, "--no-headers", "-S", f"{folder}/after", limit_s=PEER_LIMIT_S)
        if peer.output is None:
            return verdict(f"{line}, hsqueeze over {peer.seconds:.0f} s", True)
        freed = set(peer.output.split()).intersection(cluster.nodes)
        keeps_n1 = not freed or not htools.repair(htools.load(f"{folder}/after.squeezed")).violations_before
    line += f", hsqueeze {len(freed)} in {peer.seconds:.1f} s" + ", with the rest not N+1" * (not keeps_n1)
    return verdict(line, len(plan["freed"]) >= len(freed) or not keeps_n1)


def beside_hsqueeze() -> list[bool]:
    storages = (("drbd", "DRBD"), ("shared", "shared"))
    return [race_hsqueeze(f"consolidate, 12 {name} nodes", large_cluster(12, 1, storage)) for storage, name in storages]


def final_score(output: str | None) -> float:
    found = re.search(r"improved from [\d.]+ to ([\d.]+)", output or "")
    return float(found[1]) if found else sys.exit(f"hbal found no moves:\n{output}")


def race_hbal(label: str, cluster: Cluster, speedup: float, *flags: str) -> bool:
    with tempfile.NamedTemporaryFile("w") as dump:
        dump.write(write_dump(cluster).unwrap())
        dump.flush()
        ours = best_of(3, BIN / "htools", "hbal", "-t", dump.name, *flags)
        peer = timed(GANETI_HBAL, "-t", dump.name, *flags, limit_s=PEER_LIMIT_S) if GANETI_HBAL.exists() else None
    score = final_score(ours.output)
    line = f"{label}: score {score:.3f} in {ours.seconds:.2f} s"
    if peer is None:
        return verdict(f"{line}; Ganeti's hbal is not installed", True)
    # After a tie the two may take other paths.
    if peer.output and score > 1.02 * final_score(peer.output):
        sys.exit(f"{line}, but Ganeti reaches {final_score(peer.output):.3f}")
    over = "" if peer.output else "over "
    line += f", Ganeti {over}{peer.seconds:.1f} s, speedup {over}{peer.seconds / ours.seconds:.0f} (target {speedup})"
    return verdict(line, peer.seconds >= speedup * ours.seconds)


def beside_ganeti() -> list[bool]:
    mirrored, shared = with_new_nodes(large_cluster(10), 5), with_new_nodes(large_cluster(36, storage="shared"), 9)
    return [race_hbal("hbal, 12 DRBD nodes", mirrored, 25), race_hbal("hbal, 40 shared nodes", shared, 50, "-l85")]


def main() -> int:
    floor_s = import_floor_s()
    return (
        0
        if all(
            [
                *mending(floor_s),
                *maintaining(floor_s),
                *emptying(floor_s),
                *beside_hsqueeze(),
                *balancing(floor_s),
                *beside_ganeti(),
            ]
        )
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
