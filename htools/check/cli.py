"""`htools check`: list what is wrong with a cluster now."""

import os
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.check.findings import findings_in
from htools.check.monitoring import Health, failure_output, health_of, metrics_text, plugin_output
from htools.check.report import check_json, check_text
from htools.model.cluster import Cluster, groups_meant
from htools.model.values import BadInput, collected
from htools.model.violation import Violation
from htools.rules.volume_groups import hidden_disk_warnings
from htools.shell.command import (
    CommandParser,
    Help,
    Misuse,
    Outcome,
    Settings,
    command_parser,
    parse,
    parse_known,
    print_json,
    print_warning,
    unless_misused,
    warn_once,
)
from htools.shell.files import write_whole
from htools.shell.flags import (
    Inputs,
    add_allocator_flags,
    add_cluster_arguments,
    add_group_flag,
    add_size_flag,
    whole_number,
)
from htools.shell.loader import allocator_from, cluster_from, inspector_from

Value = TypeVar("Value")

MONITORS = ("nagios", "prometheus")
# Just under the 60 s after which Nagios, Icinga and NRPE kill a plugin, and the 15 minutes of the package's timer.
DEFAULT_TIMEOUTS_S = {"nagios": 50, "prometheus": 840}
MAX_TIMEOUT_S = 86_400


class Destination(Settings, frozen=True):
    format: str = "text"
    output: Path | None = None


class CheckSettings(Inputs, frozen=True):
    destination: Destination = Destination()
    groups: tuple[str, ...] = ()
    size: tuple[str, ...] = ()
    timeout: int | None = None


class Checked(Struct, frozen=True):
    # As it was read, before the reservations marked any node.
    cluster: Cluster
    allocator: Allocator
    groups: tuple[str, ...]
    findings: Sequence[Violation]


def check_parser() -> CommandParser:
    parser = command_parser(
        "htools check",
        "List what is wrong with a cluster now. The exit status is 1 if anything is.\n"
        "For nagios it is 0 to 3, as a plugin's. For prometheus it is 1 only if the check itself failed.",
        "htools check examples/allocate.json\n  htools check -L --format prometheus --size memory=8g,vcpus=2,disk=50g",
    )
    add_cluster_arguments(parser)
    add_group_flag(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", dest="format", action="store_const", const="json", help="print the findings as JSON")
    form("--format", choices=("text", "json", *MONITORS), help="report in this form (default: text)")
    flag = parser.add_argument
    described = "for monitoring, also count the room for this instance, as `htools capacity` takes it; repeatable"
    add_size_flag(parser, described)
    flag("--output", type=Path, metavar="FILE", help="replace this *.prom file with the metrics, in one step")
    defaults = ", ".join(f"{seconds} for {form}" for form, seconds in DEFAULT_TIMEOUTS_S.items())
    described = f"fail the check if it takes longer than this; 0 for no limit (default: {defaults}, else 0)"
    flag("-t", "--timeout", type=whole_number, metavar="SECONDS", help=described)
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> Outcome:
    destination = _destination(argv)
    form, output = destination.format, destination.output
    if form == "prometheus" and output is not None and output.suffix != ".prom":
        # This also keeps a slip from replacing the cluster's file, or the reservations.
        return Failure(Misuse(f"node_exporter reads only files named *.prom, so it would not read {output}"))
    settings = parse(check_parser(), CheckSettings, argv).bind(_consistent)
    if form not in MONITORS:
        return Result.do(_print_findings(given, checked) for given in settings for checked in _in_time(_check, given))
    if not is_successful(settings) and isinstance(settings.failure(), Help):
        return Failure(settings.failure())
    health = settings.bind(_health_or_crash)
    return _tell_nagios(health) if form == "nagios" else _tell_prometheus(health, output)


def _destination(argv: list[str]) -> Destination:
    """Read --format and --output apart from the other flags, since a monitoring system must be told of their faults."""
    parser = CommandParser(add_help=False)
    parser.add_argument("--format")
    format_alone = parse_known(parser, Destination, argv).value_or(Destination())
    parser.add_argument("--output", type=Path)
    return parse_known(parser, Destination, argv).value_or(format_alone)


def _consistent(settings: CheckSettings) -> Result[CheckSettings, BadInput]:
    form, output = settings.destination.format, settings.destination.output
    return unless_misused(
        settings,
        (
            settings.size and form not in MONITORS,
            "--size goes with --format nagios or prometheus; to see what fits, run `htools capacity`",
        ),
        ((settings.timeout or 0) > MAX_TIMEOUT_S, f"--timeout is at most {MAX_TIMEOUT_S} seconds; 0 sets no limit"),
        (output is not None and form != "prometheus", "--output goes with --format prometheus"),
    )


def _in_time(
    work: Callable[[CheckSettings], Result[Value, BadInput]], settings: CheckSettings
) -> Result[Value, BadInput]:
    """Do the work, and fail if `--timeout` runs out first."""
    timeout_s = DEFAULT_TIMEOUTS_S.get(settings.destination.format, 0) if settings.timeout is None else settings.timeout
    if not timeout_s:
        return work(settings)
    from htools.shell.timeouts import within  # for start-up: threads

    try:
        return within(timeout_s, partial(work, settings))
    except TimeoutError:
        return Failure(BadInput(f"the check timed out after {timeout_s} s; --timeout sets that limit"))


def _check(settings: CheckSettings) -> Result[Checked, BadInput]:
    return Result.do(
        Checked(cluster, inspector.allocator, groups, findings_in(inspector.allocator, inspector.inspections, groups))
        for cluster in cluster_from(settings, "check")
        for groups in groups_meant(cluster, settings.groups)
        for inspector in inspector_from(settings, cluster)
    )


def _print_findings(settings: CheckSettings, checked: Checked) -> int:
    cluster = checked.allocator.state.cluster
    for warning in hidden_disk_warnings(cluster):
        warn_once(warning)
    if settings.destination.format == "json":
        print_json(check_json(cluster, checked.findings, checked.groups))
    else:
        print(check_text(cluster, checked.findings, checked.groups))
    return 0 if all(finding.is_intended for finding in checked.findings) else 1


def _health_or_crash(settings: CheckSettings) -> Result[Health, BadInput]:
    """Turn a crash into a failure too: Python's own status for one is 1, which to Nagios is only a warning."""
    try:
        return _in_time(_health, settings)
    except Exception as error:
        traceback.print_exc()
        return Failure(BadInput(f"the check failed: {error!r}"))


def _health(settings: CheckSettings) -> Result[Health, BadInput]:
    return Result.do(
        health_of(checked.allocator, checked.findings, room, checked.groups)
        for checked in _check(settings)
        for room in (_room(settings, checked) if settings.size else Success({}))
    )


def _room(settings: CheckSettings, checked: Checked) -> Result[dict[str, Mapping[str, int]], BadInput]:
    """Count each --size on its own, with the flags of the master's allocator, which never bear on the findings."""
    # For start-up: only --size needs these.
    from htools.capacity.demand import Size, mix_of
    from htools.capacity.question import Question, capacities, validated
    from htools.capacity.scenario import WhatIf
    from htools.capacity.sizes import read_mix, resources_known
    from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, as_master

    def count(allocator: Allocator, size: Size) -> Result[Mapping[str, int], BadInput]:
        question = Question(checked.cluster, lambda _: allocator, mix_of({size: 1}), checked.groups)
        asked = resources_known(checked.cluster, question.mix).bind(lambda _: validated(question))
        if not is_successful(asked):
            # A size that the cluster cannot take must not hide the findings.
            print_warning(f"no room is counted, since {asked.failure().message}")
            return Success({})
        return capacities(asked.unwrap(), [WhatIf()]).map(lambda found: found[0].by_group)

    flags = as_master(settings, [name for name in PLACEMENT_FLAGS if name != "static_kvm_node_memory"])
    placing = flags.alt(lambda fault: print_warning(fault.message)).value_or(settings)
    return Result.do(
        {size.name: by_group for size, by_group in zip(mix, counts, strict=True)}
        for mix in read_mix(settings.size)
        for allocator in (
            Success(checked.allocator) if placing == settings else allocator_from(placing, checked.cluster)
        )
        for counts in collected(count(allocator, size) for size in mix)
    )


def _tell_nagios(health: Result[Health, BadInput]) -> Outcome:
    status, line = plugin_output(health.unwrap()) if is_successful(health) else failure_output(health.failure())
    print(line)
    return Success(status)


def _tell_prometheus(health: Result[Health, BadInput], output: Path | None) -> Outcome:
    """Write the metrics. The status tells of the check, not of the cluster: a finding is no failure."""
    metrics = metrics_text(health.value_or(None), time.time())
    if output is None:
        print(metrics, end="")
    written = Success(None) if output is None else _replace(output, metrics)
    return Result.do(0 for _ in written for _ in health.alt(lambda fault: BadInput(fault.message)))


def _replace(path: Path, text: str) -> Result[None, BadInput]:
    """Replace the file in one step, readable by all, since node_exporter is not root."""
    if os.path.lexists(path) and not path.is_file():
        return Failure(BadInput(f"cannot replace {path}: it is not a regular file"))
    try:
        write_whole(path.resolve(), text.encode(), 0o644)
    except OSError as error:
        return Failure(BadInput(f"cannot write {path}: {error.strerror}"))
    return Success(None)
