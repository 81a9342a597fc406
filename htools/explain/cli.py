"""`htools explain`: why a request goes where it does, why not elsewhere, and what would make it fit."""

import re
import shlex
import sys
from pathlib import Path

import msgspec
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.explain.explanation import Explanation, explain
from htools.explain.report.document import explanation_json
from htools.explain.report.text import explanation_text
from htools.ganeti.hail.cli import HailSettings, replacement_cluster, with_mond_loads
from htools.ganeti.hail.recording import REPLY, REQUEST, newest_request, recorded_at, recorded_reply
from htools.ganeti.iallocator.reply import Reply, reply_to
from htools.ganeti.plugin.launcher import hail_arguments, record_folder
from htools.ganeti.plugin.master_flags import ANSWER_FLAGS, as_master
from htools.model.cluster import Cluster
from htools.model.names import printable, unused_names
from htools.model.requests import Request
from htools.model.values import BadInput, replace
from htools.shell.command import (
    CommandParser,
    Outcome,
    command_parser,
    given_flags,
    parse,
    print_json,
    print_warning,
    unless_misused,
    with_defaults,
)
from htools.shell.flags import Loads, Output, add_live_flag, add_output_flags, add_request_arguments, add_size_flag
from htools.shell.loader import allocator_from, cluster_from, request_bytes, request_from
from htools.shell.visible import hide_account


class ExplainSettings(HailSettings, frozen=True):
    """hail's own settings come from the command line, or else from a record or from the master."""

    node: str | None = None
    instance: str | None = None
    size: tuple[str, ...] = ()
    last: str | None = None
    more_files: tuple[str, ...] = ()
    output: Output = Output()


def explain_parser() -> CommandParser:
    parser = command_parser(
        "htools explain",
        "Say why hail answers a request as it does, and what would make a refused one fit.\n"
        "Give the flags that hail was given. On the live cluster, those of the master's allocator apply.",
        "htools explain examples/too-large.json\n  htools explain examples/allocate.json --node node1.example.org\n"
        "  htools explain -L --size memory=8g,vcpus=2,disk=50g\n  htools explain --last",
    )
    parser.add_argument("--node", metavar="NAME", help="say why not on this node")
    parser.add_argument("--instance", metavar="NAME", help="of a request's several instances, explain this one")
    add_output_flags(parser, "json")
    question = parser.add_mutually_exclusive_group()
    described = "in place of a request: one new instance, as `htools capacity` takes it, on the live cluster or FILE's"
    add_size_flag(question, described)
    described = "the newest request that hail recorded, with its flags and time; by default in pyhail's folder"
    question.add_argument("--last", nargs="?", const="", metavar="DIR", help=described)
    add_live_flag(parser)
    add_request_arguments(parser)
    parser.add_argument("more_files", nargs="*", metavar="FILE", help="more requests, each explained in turn")
    return parser


def main(argv: list[str]) -> Outcome:
    given = parse(explain_parser(), ExplainSettings, argv).bind(_checked).bind(_as_last_recorded)
    return given.bind(partial(as_master, wanted=ANSWER_FLAGS)).bind(_run)


def _checked(settings: ExplainSettings) -> Result[ExplainSettings, BadInput]:
    asks_once = bool(settings.size) or settings.last is not None
    return unless_misused(
        settings,
        (len(settings.size) > 1, "--size asks about one instance, so give it once"),
        (
            asks_once and settings.more_files[bool(settings.size) :],
            "--size and --last ask one question, so they take one cluster or DIR at most",
        ),
        (
            settings.source.is_live and settings.file is None and not asks_once,
            "say what to ask of the live cluster: --size KEY=VALUE,..., --last or a request's FILE",
        ),
        (settings.source.rapi_ca is not None and settings.source.rapi is None, "--rapi-ca goes with --rapi"),
    )


def _run(settings: ExplainSettings) -> Outcome:
    if settings.more_files and not settings.size:
        return Success(_explain_files(settings, [settings.file or "-", *settings.more_files]))
    return _explained(settings).map(partial(_show, settings.output))


def _show(output: Output, explanation: Explanation) -> int:
    if output.json:
        print_json(explanation_json(explanation))
    else:
        print(explanation_text(explanation))
    return 0


def _explain_files(settings: ExplainSettings, files: list[str]) -> int:
    """Explain each request in turn. One that ended in an error must not hide the others."""
    documents, status = [], 0
    for file in files:
        explained = _explained(replace(settings, file=file))
        if not is_successful(explained):
            print(printable(f"{hide_account(file)}: Error: {explained.failure().message}"), file=sys.stderr)
            status = 1
        elif settings.output.json:
            documents.append({"file": printable(file), **explanation_json(explained.unwrap())})
        else:
            print(f"==> {printable(file)} <==\n{explanation_text(explained.unwrap())}\n", flush=True)
    if settings.output.json:
        print_json(documents)
    return status


def _as_last_recorded(settings: ExplainSettings) -> Result[ExplainSettings, BadInput]:
    """With --last, take the newest record, and its flags under those given here."""
    if settings.last is None:
        return Success(settings)
    folder = Path(settings.last or settings.file or record_folder())
    try:
        request = newest_request(folder)
    except OSError as error:
        hint = "run this as root" if isinstance(error, PermissionError) else "give the folder of hail's --record"
        return Failure(BadInput(f"cannot read {folder}: {error.strerror}; {hint}"))
    if request is None:
        return Failure(BadInput(f"hail has recorded no request in {folder}"))
    recorded, time = recorded_reply(str(request)), recorded_at(request)
    how = "no reply, so its flags are unknown" if recorded is None else shlex.join(["hail", *recorded.arguments])
    print(printable(f"Recorded at {time:%Y-%m-%d %H:%M:%S} UTC in {request}: {how}"), file=sys.stderr)
    clock = {} if settings.source.is_live else {"now": time.isoformat()}
    left_out = {"reservations": None} if settings.reserving.no_reservations else {}
    return Result.do(
        with_defaults(replace(settings, file=str(request)), {**clock, **given_flags(then), **left_out})
        for then in hail_arguments([] if recorded is None else recorded.arguments)
    )


def _explained(settings: ExplainSettings) -> Result[Explanation, BadInput]:
    loads = settings.loads if settings.source.is_live else Loads()
    explained = Result.do(
        explanation
        for cluster, request in (_sized_question if settings.size else _recorded_question)(settings)
        for allocator in allocator_from(settings, with_mond_loads(loads, cluster), request)
        for explanation in explain(allocator, request, settings.instance, settings.node)
    )
    if is_successful(explained) and settings.file is not None and not (settings.size or settings.source.is_live):
        compare_with_record(settings.file, reply_to(explained.unwrap().answer))
    return explained


def _recorded_question(settings: ExplainSettings) -> Result[tuple[Cluster, Request], BadInput]:
    return Result.do(
        question
        for other in (cluster_from(settings) if settings.source.is_live else replacement_cluster(settings))
        for data in request_bytes(settings.file)
        for question in request_from(settings, data, other)
    )


def _sized_question(settings: ExplainSettings) -> Result[tuple[Cluster, Request], BadInput]:
    # For start-up: a request's file needs none of capacity planning.
    from htools.capacity.demand import mix_of, request_for
    from htools.capacity.sizes import connected, read_weighted_size, resources_known

    source = replace(settings.source, cluster=settings.file, instance_list=next(iter(settings.more_files), None))
    is_named = re.search(r"(^|,)\s*name\s*=", settings.size[0])
    return Result.do(
        (cluster, request_for(known, size.name if is_named else next(unused_names(cluster.instances, "new-instance-"))))
        for size, _ in read_weighted_size(settings.size[0])
        for cluster in cluster_from(replace(settings, source=source))
        for _mix in resources_known(cluster, mix_of({size: 1}))
        for known in connected(cluster, size)
    )


def compare_with_record(request: str, reply: Reply) -> None:
    """Warn if hail answered otherwise at the time. Flags, reservations and the time are not in a request."""
    recorded = recorded_reply(request)
    if recorded is None:
        return
    if (recorded.success, msgspec.json.encode(recorded.result)) != (reply.success, msgspec.json.encode(reply.result)):
        called, path = shlex.join(["hail", *recorded.arguments]), request.removesuffix(REQUEST) + REPLY
        print_warning(f"hail answered otherwise at the time, when run as: {called} (see {path})")
