"""A shell whose `gnt-instance` is a stand-in that keeps each instance's row and tags in files."""

import shlex
import subprocess
from typing import NamedTuple

STAND_IN = r"""#!/bin/sh
verb=$1 target= previous=
for name; do [ "$previous" != -n ] || target=$name; previous=$name; done
case $verb in *-tags) name=$2 ;; esac
case $verb in
    list) exec cat -- "$name.row" ;;
    list-tags) exec cat -- "$name.tags" ;;
    add) [ ! -e "$name.row" ] && echo "running:N:$target:" >"$name.row" || exit 1 ;;
esac
[ $(($(wc -l <log) + 1)) != "$FAILING" ] || exit 1
IFS=: read -r status always primary secondary <"$name.row"
case $verb in
    migrate | failover)
        [ "$target" = "${secondary:-$target}" ] && [ "$target" != "$primary" ] || exit 1
        secondary=${secondary:+$primary} primary=$target ;;
    replace-disks) [ "$target" != "$secondary" ] && secondary=$target || exit 1 ;;
    remove-tags) grep -qx "$3" "$name.tags" && : >"$name.tags" || exit 1 ;;
esac
echo "$status:$always:$primary:$secondary" >"$name.row"
{ printf '%s\t' gnt-instance "$@"; echo; } >>log
"""


class Done(NamedTuple):
    status: int
    stderr: str
    # Those that changed something, and their instances.
    commands: list[str]
    instances: list[str]


class Shell:
    def __init__(self, folder, cluster):
        self.folder = folder
        (folder / "gnt-instance").write_text(STAND_IN)
        (folder / "gnt-instance").chmod(0o755)
        for instance in cluster.instances.values():
            self.put(instance.name, instance.nodes, instance.status)
            (folder / f"{instance.name}.tags").write_text("".join(f"{tag}\n" for tag in instance.tags))

    def put(self, name, nodes, status="running", always_failover="N"):
        (self.folder / f"{name}.row").write_text(f"{status}:{always_failover}:{nodes[0]}:{''.join(nodes[1:])}\n")

    def run(self, script, failing=0):
        """The command with the number `failing`, counted from 1, fails."""
        (self.folder / "log").write_text("")
        environment = {"PATH": f"{self.folder}:/usr/bin:/bin", "FAILING": str(failing)}
        done = subprocess.run(["sh", "-c", script], cwd=self.folder, env=environment, capture_output=True, text=True)
        commands = [line.split("\t")[:-1] for line in (self.folder / "log").read_text().splitlines()]
        return Done(done.returncode, done.stderr, [*map(shlex.join, commands)], [words[-1] for words in commands])
