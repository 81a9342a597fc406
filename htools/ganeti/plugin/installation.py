"""How a running cluster is set up to call its allocator: the master's settings, and the launcher on each node."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.ganeti.luxi import ask
from htools.ganeti.peers import gnt_cluster
from htools.ganeti.queries import Table, question, result_of
from htools.model.values import BadInput
from htools.shell.flags import Source

MASTER_ENVIRONMENT = {"PATH": "/sbin:/bin:/usr/sbin:/usr/bin", "LC_ALL": "C"}


class AllocatorSettings(Struct, frozen=True):
    master: str
    tags: tuple[str, ...]
    default_iallocator: str = ""
    default_iallocator_params: Mapping[str, object] = {}


class Launcher(Struct, frozen=True):
    """`line` is that which starts our `hail`, and `version` what that says to --version. Both are empty for another
    program, and `path` too if there is none."""

    path: str
    line: str
    version: str


def allocator_settings(source: Source) -> Result[AllocatorSettings, BadInput]:
    if source.rapi is not None:
        from htools.ganeti.rapi import remote_info  # for start-up: TLS is slow to import

        return remote_info(source.rapi, source.rapi_ca, AllocatorSettings)
    replies = ask(source.socket, [question("QueryClusterInfo")])
    return replies.bind(lambda replies: result_of(AllocatorSettings, replies[0]))


def as_flags(parameters: Mapping[str, object]) -> list[str]:
    """Write the allocator's parameters as the node daemon does on its command line."""
    return [f"--{key}" if value is None else f"--{key}={value}" for key, value in parameters.items()]


def master_candidates(socket: str) -> Result[list[str], BadInput]:
    """List the master candidates. The master is one, and no offline node is."""
    replies = ask(socket, [question("Query", "node", ["name"], ["?", "master_candidate"])])
    table = replies.bind(lambda replies: result_of(Table, replies[0]))
    return table.map(lambda found: sorted(str(name) for row in found.data for _, name in row))


def launcher_on(node: str, places: Sequence[Path], mark: str) -> Result[Launcher, BadInput]:
    """Ask a node, over Ganeti's own SSH, for the first of `places` that it has. It is run only if it holds `mark`."""
    bare = shlex.join(["env", "-i", *(f"{key}={value}" for key, value in MASTER_ENVIRONMENT.items())])
    script = (
        f'cd /; for each in {shlex.join(map(str, places))}; do [ -f "$each" ] || continue; echo "path=$each"; '
        f'line=$(grep -IF -m1 {shlex.quote(mark)} "$each") && printf "line=%s\\n" "$line" && '
        f'echo "version=$({bare} "$each" --version 2>&1 | tail -n 1)"; break; done; echo asked=yes'
    )
    return gnt_cluster("command", "--show-machine-names", f"--node={node}", script).bind(partial(_launcher, node))


def _launcher(node: str, output: str) -> Result[Launcher, BadInput]:
    said = [line.removeprefix(f"{node}: ") for line in output.splitlines() if line.startswith(f"{node}: ")]
    facts = {key: value for key, _, value in (line.partition("=") for line in said)}
    if "asked" not in facts:
        return Failure(BadInput((said or output.splitlines() or ["no answer"])[-1].strip()))
    return Success(Launcher(facts.get("path", ""), facts.get("line", ""), facts.get("version", "")))
