"""`hail`: Ganeti's iallocator plugin. A request in, a reply out.

Start-up is most of the time that a small cluster takes, so the code behind a flag is imported only when it is given.
"""

import gc
from typing import TYPE_CHECKING

import msgspec
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.allocator.report.reasons import warnings_of
from htools.ganeti.iallocator.reply import Reply, reply_to
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.shell.command import (
    CommandParser,
    Outcome,
    command_parser,
    log_warning,
    parse,
    unless_misused,
    visible_json,
)
from htools.shell.files import as_path
from htools.shell.flags import Inputs, Loads, Verbosity, add_ganeti_flags, add_load_flags, add_request_arguments
from htools.shell.loader import allocator_from, load_cluster, request_bytes, request_from

if TYPE_CHECKING:
    from pathlib import Path


class HailSettings(Inputs, frozen=True):
    file: str | None = None
    record: "Path | None" = None
    loads: Loads = Loads()
    verbosity: Verbosity = Verbosity()


def hail_parser() -> CommandParser:
    parser = command_parser("hail", "Answer a Ganeti iallocator request.", "hail examples/allocate.json")
    add_request_arguments(parser)
    described = "keep the last 100 requests here, with their replies"
    parser.add_argument("--record", type=as_path, metavar="DIR", help=described)
    add_load_flags(parser)
    add_ganeti_flags(parser, parser.add_mutually_exclusive_group())
    return parser


def main(argv: list[str]) -> Outcome:
    # The process answers one request and ends, so looking for garbage only costs time.
    gc.disable()
    return Result.do(
        0
        for settings in parse(hail_parser(), HailSettings, argv).bind(_one_stdin)
        for data in request_bytes(settings.file)
        for _ in _respond_and_record(settings, data, argv)
    )


def _one_stdin(settings: HailSettings) -> Result[HailSettings, BadInput]:
    both = settings.source.text_data == "-" and settings.file in (None, "-")
    return unless_misused(settings, (both, "only one of the request and the text dump can be stdin"))


def _respond_and_record(settings: HailSettings, data: bytes, argv: list[str]) -> Result[Reply, BadInput]:
    if settings.record is None:
        return _respond(settings, data)
    from htools.ganeti.hail.recording import record_reply, record_request

    record = record_request(settings.record, data)
    return _respond(settings, data).map(partial(record_reply, record, argv))


def _respond(settings: HailSettings, data: bytes) -> Result[Reply, BadInput]:
    return Result.do(
        _print_reply(answered)
        for other in replacement_cluster(settings)
        for cluster, request in request_from(settings, data, other)
        for allocator in allocator_from(settings, with_mond_loads(settings.loads, cluster), request)
        for answered in _answer(settings.verbosity, allocator, request)
    )


def replacement_cluster(settings: HailSettings) -> Result[Cluster | None, BadInput]:
    """Read the cluster that -t or --simulate puts in place of the request's. Only there does --ignore-dynu count."""
    if settings.source.text_data is None and not settings.source.simulate:
        return Success(None)
    from htools.ganeti.loads import without_loads

    cluster = load_cluster(settings.source)
    return cluster.map(without_loads) if settings.loads.ignore_dynu else cluster


def with_mond_loads(loads: Loads, cluster: Cluster) -> Cluster:
    """Add the loads that --mond asks for. If they cannot be had, that is only a warning."""
    if not loads.from_mond:
        return cluster
    from htools.ganeti.mond import with_measured_loads

    measured = with_measured_loads(cluster, loads.mond_xen)
    if not is_successful(measured):
        log_warning(f"{measured.failure().message}; measured load is ignored for this request")
    return measured.value_or(cluster)


def _answer(verbosity: Verbosity, allocator: Allocator, request: Request) -> Result[Answer, BadInput]:
    answered = answer(allocator, request)
    if verbosity == Verbosity():
        return Success(answered)
    from htools.ganeti.flags import describe_answer

    return describe_answer(verbosity, allocator.state, answered)


def _print_reply(answered: Answer) -> Reply:
    reply = reply_to(answered)
    print(visible_json(msgspec.json.encode(reply)))
    for warning in warnings_of(answered):
        log_warning(warning)
    return reply
