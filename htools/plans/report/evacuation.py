"""An evacuation: why instances cannot leave, and how a script checks that the nodes are clear."""

import shlex
from collections.abc import Iterable

from htools.model.status import MEANINGS

_STOPPED = "|".join(status for status, meaning in MEANINGS.items() if meaning.runs == "nowhere")

# `gnt-instance list` asks only the nodes that have primaries. An instance that runs astray on a node which has just
# been emptied therefore looks as if it had crashed, and it takes `gnt-cluster verify` to find it.
CLEAR_FUNCTION = rf"""
# check_clear running|all 'NODE ...' [INSTANCE ...]: fails if such an instance, other than these, is on those nodes.
check_clear() {{
    which=$1 cleared=$2
    shift 2
    rows=$(gnt-instance list --no-headers --separator=: -o status,pnode,snodes,name) || return 1
    astray=
    case $rows in *ERROR_down:*) astray=$(gnt-cluster verify 2>&1 | grep 'should not run on node') || true ;; esac
    found=$(printf '%s\n' "$@" : "$rows" "$astray" | cleared=" $cleared " awk -F: -v which="$which" '
        function held(node) {{ return node != "" && index(ENVIRON["cleared"], " " node " ") }}
        $0 == ":" {{ listing = 1; next }}
        !listing {{ allowed[$0]; next }}
        /should not run on node/ {{ if ((n = split($0, words, " ")) && held(words[n])) print; next }}
        $4 in allowed {{ next }}
        held($2) && (which == "all" || $1 !~ /^({_STOPPED})$/) ||
        held($3) && which == "all" ||
        $1 == "ERROR_wrongnode" && ($3 == "" || held($3)) {{ print $4 " (" $1 ")" }}') || return 1
    [ -z "$found" ] || {{ printf '%s\n' "These are on $cleared, or may be running there:" "$found" >&2; return 1; }}
}}
""".strip()


def clear_check(nodes: Iterable[str], migrate_only: bool, allowed: Iterable[str] = ()) -> str:
    """A line that fails unless the nodes are clear of all but the `allowed`. It needs `CLEAR_FUNCTION`."""
    return shlex.join(["check_clear", "running" if migrate_only else "all", " ".join(nodes), *allowed])
