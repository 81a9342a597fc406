"""Reaching the other master candidates, by `gnt-cluster copyfile` and `gnt-cluster command`.

Both exit with 0 whatever became of a node, so only the answer of `htools reservation peer` there counts.
"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.model.cluster import Cluster
from htools.model.values import BadInput
from htools.reservations.store import DamagedDatabase, Revision, decode

CANDIDATES = Path("/var/lib/ganeti/ssconf_master_candidates")
WAIT_SECONDS = 90
# A login may print lines of its own.
ANSWER_MARK, DAMAGE_MARK = "htools-peer: ", "htools-peer-damaged: "


class PeerAnswer(Struct, frozen=True):
    """`revision` is the last of its database, if it has one."""

    revision: Revision | None
    contents: bytes = b""


def other_candidates(cluster: Cluster) -> Result[list[str], BadInput]:
    try:
        listed = CANDIDATES.read_text().split()
    except OSError as error:
        return Failure(BadInput(f"cannot read {CANDIDATES}: {error.strerror}"))
    nodes = (cluster.nodes[name] for name in listed if name in cluster.nodes)
    return Success([node.name for node in nodes if not (node.master or node.offline)])


def gnt_cluster(*words: str) -> Result[str, BadInput]:
    """Run it, and give all that it prints. It has a process group of its own, so that a time-out ends its ssh too."""
    try:
        process = subprocess.Popen(
            ["gnt-cluster", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"},
            start_new_session=True,
        )
    except OSError as error:
        return Failure(BadInput(f"cannot run gnt-cluster: {error.strerror}"))
    with process:
        try:
            return Success(process.communicate(timeout=WAIT_SECONDS)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Failure(BadInput(f"no answer within {WAIT_SECONDS} s"))


def _complaint(output: str) -> BadInput:
    said = [line for line in output.splitlines() if line.strip("- ") and not line.startswith(("node:", "return code"))]
    return BadInput((said or ["no answer"])[-1].strip().removeprefix("Error: "))


def _answer_in(output: str) -> Result[PeerAnswer, BadInput]:
    if cause := output.partition(DAMAGE_MARK)[2].partition("\n")[0]:
        return Failure(DamagedDatabase(cause, cause))
    _, mark, rest = output.partition(ANSWER_MARK)
    return decode(rest.partition("\n")[0], PeerAnswer) if mark else Failure(_complaint(output))


def ask_peer(node: str, path: Path, *words: str) -> Result[PeerAnswer, BadInput]:
    """Run `htools reservation peer` on a node. htools is looked for where it is here, then on the node's PATH."""
    folder = shlex.quote(str(Path(sys.argv[0]).absolute().parent))
    command = shlex.join(["htools", "reservation", "peer", f"--state={path.absolute()}", *words])
    return gnt_cluster("command", f"--node={node}", f"TZ=UTC PATH={folder}:$PATH {command}").bind(_answer_in)


def hand_over(node: str, path: Path, file: Path, force: bool) -> Result[PeerAnswer, BadInput]:
    """Copy the file beside the node's database. The node decides whether to take it in."""
    copied = gnt_cluster("copyfile", f"--node={node}", str(file))
    return Result.do(
        answer
        for output in copied
        for _ in (Failure(_complaint(output)) if " failed" in output else Success(None))
        for answer in ask_peer(node, path, "take", str(file), *(["--force"] if force else []))
    )
