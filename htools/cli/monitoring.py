"""`htools check` for a monitoring system, which must hear of a failed check as surely as of a failed cluster."""

import io
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from pathlib import Path

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.cli.shell import NodeDownExit, fail, or_fail, print_warning
from htools.files import write_whole
from htools.formats.capacity.figures import allowed_on, mix_from, resources_known
from htools.formats.capacity.words import read_weighted_size
from htools.formats.monitoring.nagios import failure_output, plugin_output
from htools.formats.monitoring.prometheus import metrics_text
from htools.model.values import BadInput, NodeDown
from htools.planning.answer import Allocator
from htools.planning.capacity.demand import Size, mix_of
from htools.planning.capacity.fill import fill
from htools.planning.health import Health


def sizes_from(texts: Sequence[str]) -> list[Size]:
    return list(or_fail(mix_from([or_fail(read_weighted_size(text)) for text in texts]))) if texts else []


def room_for(allocator: Allocator, sizes: Sequence[Size]) -> Iterator[tuple[str, dict[str, int]]]:
    """Each size is counted on its own. One that the cluster cannot take must not hide the findings."""
    for size in sizes:
        cluster = allocator.state.cluster
        mix = resources_known(cluster, mix_of({size: 1})).bind(partial(allowed_on, cluster))
        if not is_successful(mix):
            print_warning(f"no room is counted, since {mix.failure().message}")
        placed = or_fail(fill(allocator, mix.unwrap())).by_group if is_successful(mix) else {}
        yield size.name, {group: placed.get(group, 0) for group in sorted(allocator.state.cluster.groups)}


def report_to_nagios(examine: Callable[[], Health]) -> int:
    examined = _whatever_happens(examine)
    status, line = plugin_output(examined.unwrap()) if is_successful(examined) else failure_output(examined.failure())
    print(line)
    return status


def report_to_prometheus(examine: Callable[[], Health], output: Path | None) -> int:
    """The status tells of the check, not of the cluster: a finding is no failure of the timer's unit."""
    examined = _whatever_happens(examine)
    metrics = metrics_text(examined.value_or(None), time.time())
    if output is None:
        print(metrics, end="")
    else:
        _replace(output, metrics)
    if not is_successful(examined):
        fail(examined.failure().message)
    return 0


def _whatever_happens(examine: Callable[[], Health]) -> Result[Health, BadInput]:
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            health = examine()
    except SystemExit as ending:
        if not ending.code:
            raise
        cause = ending.code if isinstance(ending.code, str) else said.getvalue().strip().rpartition("\n")[2]
        fault = NodeDown if isinstance(ending, NodeDownExit) else BadInput
        return Failure(fault(cause.removeprefix("Error: ").removeprefix("htools check: error: ")))
    except Exception as error:
        # Python's own status for a crash is 1, which to Nagios is only a warning.
        traceback.print_exc()
        return Failure(BadInput(f"the check failed: {error!r}"))
    print(said.getvalue(), end="", file=sys.stderr)
    return Success(health)


def _replace(path: Path, text: str) -> None:
    """In one step. node_exporter reads only *.prom, so it never meets the unfinished file, and it is not root."""
    if os.path.lexists(path) and not path.is_file():
        fail(f"cannot replace {path}: it is not a regular file")
    try:
        write_whole(path.resolve(), text.encode(), 0o644)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")
