"""Time `htools clones` on 20 clones, beside Pacemaker's crm_simulate where that is installed."""

import hashlib
import json
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

from benchmarks.timing import BIN, best_of, timed, verdict

NODE_COUNTS = (10, 30, 100)
CLONES = 20
COLOCATIONS = 15
COLD_SPEEDUP, COLOCATED_SPEEDUP = 3, 5
RESOURCES = [f"r{number}" for number in range(CLONES)]
AGENT = 'class="ocf" provider="pacemaker" type="Dummy"'
NO_PARAMETERS = hashlib.md5(b" <parameters/>\n", usedforsecurity=False).hexdigest()


def history(resource: str, call: int, is_running: bool) -> str:
    task, result = ("start", 0) if is_running else ("monitor", 7)
    key = f"{call}:1:{result}:00000000-0000-0000-0000-000000000000"
    return (
        f'<lrm_resource id="{resource}" {AGENT}><lrm_rsc_op id="{resource}_last_0" operation="{task}" interval="0" '
        f'call-id="{call}" rc-code="{result}" op-status="0" transition-key="{key}" op-digest="{NO_PARAMETERS}"/>'
        "</lrm_resource>"
    )


def finite_colocations() -> str:
    dice = random.Random(1)
    return "".join(
        f'<rsc_colocation id="{dependent}-{primary}" rsc="{dependent}-clone" with-rsc="{primary}-clone" '
        f'score="{dice.choice((-50, 50, 500))}"/>'
        for primary, dependent in dice.sample(list(combinations(RESOURCES, 2)), COLOCATIONS)
    )


def cib(node_count: int, is_running: bool) -> str:
    """Every clone has been probed on every node. Either none runs, or all run everywhere and are colocated."""
    numbers = range(1, node_count + 1)
    nodes = "".join(f'<node id="{number}" uname="n{number}"/>' for number in numbers)
    clones = "".join(f'<clone id="{name}-clone"><primitive id="{name}" {AGENT}/></clone>' for name in RESOURCES)
    histories = "".join(history(name, call, is_running) for call, name in enumerate(RESOURCES, 1))
    states = "".join(
        f'<node_state id="{number}" uname="n{number}" in_ccm="true" crmd="online" join="member" expected="member">'
        f'<lrm id="{number}"><lrm_resources>{histories}</lrm_resources></lrm></node_state>'
        for number in numbers
    )
    return (
        '<cib validate-with="pacemaker-3.7" admin_epoch="0" epoch="1" num_updates="0" have-quorum="1" dc-uuid="1">'
        '<configuration><crm_config><cluster_property_set id="options">'
        '<nvpair id="no-fencing" name="stonith-enabled" value="false"/></cluster_property_set></crm_config>'
        f"<nodes>{nodes}</nodes><resources>{clones}</resources>"
        f"<constraints>{finite_colocations() if is_running else ''}</constraints></configuration>"
        f"<status>{states}</status></cib>"
    )


def placement_after(summary: str, before: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    """Pacemaker 2.1.5 also swaps anonymous instances between nodes, so the answers are compared by where they end."""
    after = before.copy()
    for task, resource, nodes in re.findall(r"\* (Start|Stop|Move) +(\w+):\d+ +\((.*?)\)", summary):
        names = nodes.split()
        after[resource, names[0]] -= task != "Start"
        after[resource, names[-1]] += task != "Stop"
    return after


def race(node_count: int, is_running: bool, path: Path, peer: str | None) -> bool:
    """Print one line, and say whether the answers were right and the target met."""
    path.write_text(cib(node_count, is_running))
    everywhere = Counter((name, f"n{number}") for name in RESOURCES for number in range(1, node_count + 1))
    seconds, output = best_of(3, BIN / "htools", "clones", path, "--json")
    placement = json.loads(output)["placement"]
    answers = [Counter((name, place["node"]) for name, places in placement.items() for place in places)]
    work = f"running, {COLOCATIONS} finite colocations" if is_running else "cold start"
    line, faults = f"{node_count:4} nodes, {work:30}  htools {seconds:5.2f} s", []
    if peer:
        peer_seconds, summary = timed(peer, "-R", "-x", path)
        answers.append(placement_after(summary, everywhere if is_running else Counter()))
        line += f"  crm_simulate {peer_seconds:5.2f} s  speedup {peer_seconds / seconds:4.1f}"
        target = COLOCATED_SPEEDUP if is_running else COLD_SPEEDUP
        if node_count == max(NODE_COUNTS) and peer_seconds < target * seconds:
            faults.append(f"under {target}x")
    if any(answer != everywhere for answer in answers):
        faults.append("the placements differ")
    return verdict("  ".join([line, *faults]), not faults)


def main() -> int:
    peer = shutil.which("crm_simulate") or shutil.which("crm_simulate", path="/usr/sbin")
    workloads = [*((node_count, False) for node_count in NODE_COUNTS), (max(NODE_COUNTS), True)]
    with tempfile.TemporaryDirectory() as folder:
        held = [race(*workload, Path(folder, "cib.xml"), peer) for workload in workloads]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
