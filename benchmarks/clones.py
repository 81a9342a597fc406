"""Time `htools clones` on a cold start of 20 clones, beside Pacemaker's crm_simulate where that is installed."""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import BIN, best_of, timed, verdict

NODE_COUNTS = (10, 30, 100)
CLONES = 20
TARGET_SPEEDUP = 3
AGENT = 'class="ocf" provider="pacemaker" type="Dummy"'
NO_PARAMETERS = hashlib.md5(b" <parameters/>\n", usedforsecurity=False).hexdigest()


def found_stopped(resource: str, call: int) -> str:
    key = f"{call}:1:7:00000000-0000-0000-0000-000000000000"
    return (
        f'<lrm_resource id="{resource}" {AGENT}><lrm_rsc_op id="{resource}_last_0" operation="monitor" interval="0" '
        f'call-id="{call}" rc-code="7" op-status="0" transition-key="{key}" op-digest="{NO_PARAMETERS}"/>'
        "</lrm_resource>"
    )


def cold_start(node_count: int) -> str:
    """A CIB in which every clone has been probed on every node, and runs on none."""
    numbers, resources = range(1, node_count + 1), [f"r{number}" for number in range(CLONES)]
    nodes = "".join(f'<node id="{number}" uname="n{number}"/>' for number in numbers)
    clones = "".join(f'<clone id="{name}-clone"><primitive id="{name}" {AGENT}/></clone>' for name in resources)
    history = "".join(found_stopped(name, call) for call, name in enumerate(resources, 1))
    states = "".join(
        f'<node_state id="{number}" uname="n{number}" in_ccm="true" crmd="online" join="member" expected="member">'
        f'<lrm id="{number}"><lrm_resources>{history}</lrm_resources></lrm></node_state>'
        for number in numbers
    )
    return (
        '<cib validate-with="pacemaker-3.7" admin_epoch="0" epoch="1" num_updates="0" have-quorum="1" dc-uuid="1">'
        '<configuration><crm_config><cluster_property_set id="options">'
        '<nvpair id="no-fencing" name="stonith-enabled" value="false"/></cluster_property_set></crm_config>'
        f"<nodes>{nodes}</nodes><resources>{clones}</resources><constraints/></configuration>"
        f"<status>{states}</status></cib>"
    )


def race(node_count: int, path: Path, peer: str | None) -> bool:
    """Print one line, and say whether the answers were right and the target met."""
    path.write_text(cold_start(node_count))
    seconds, output = best_of(3, BIN / "htools", "clones", path, "--json")
    starts = [sum(action["task"] == "start" and bool(action["node"]) for action in json.loads(output)["actions"])]
    line, faults = f"{node_count:4} nodes  htools {seconds:5.2f} s", []
    if peer:
        peer_seconds, summary = timed(peer, "-R", "-x", path)
        starts.append(summary.count("* Start "))
        line += f"  crm_simulate {peer_seconds:5.2f} s  speedup {peer_seconds / seconds:4.1f}"
        if node_count == max(NODE_COUNTS) and peer_seconds < TARGET_SPEEDUP * seconds:
            faults.append(f"under {TARGET_SPEEDUP}x")
    if set(starts) != {node_count * CLONES}:
        faults.append(f"wrong number of starts: {starts}")
    return verdict("  ".join([line, *faults]), not faults)


def main() -> int:
    peer = shutil.which("crm_simulate") or shutil.which("crm_simulate", path="/usr/sbin")
    with tempfile.TemporaryDirectory() as folder:
        held = [race(node_count, Path(folder, "cib.xml"), peer) for node_count in NODE_COUNTS]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
