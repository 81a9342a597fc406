"""`htools explain`: why a request goes where it does, why not elsewhere, and what would make it fit."""

import argparse
import re
import shlex
import sys
from pathlib import Path

import msgspec

from htools.explain.explanation import Explanation, explain
from htools.explain.report.document import explanation_json
from htools.explain.report.text import explanation_text
from htools.ganeti.hail.cli import flagged_cluster
from htools.ganeti.hail.recording import REPLY, REQUEST, newest_request, recorded_at, recorded_reply
from htools.ganeti.iallocator.reply import Reply, reply_to
from htools.ganeti.plugin.launcher import hail_arguments, record_folder
from htools.ganeti.plugin.master_flags import ANSWER_FLAGS, master_flags, with_master_flags
from htools.model.cluster import Cluster
from htools.model.names import printable, unused_names
from htools.model.requests import Request
from htools.shell.addresses import hide_account
from htools.shell.command import command_parser, fail, misused, or_fail, print_json, print_warning
from htools.shell.flags import add_live_flag, add_request_arguments, is_live
from htools.shell.legacy import allocator_from, cluster_from, request_bytes, request_from


def explain_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools explain",
        "Say why hail answers a request as it does, and what would make a refused one fit.\n"
        "Give the flags that hail was given. On the live cluster, those of the master's allocator apply.",
        "htools explain examples/too-large.json\n  htools explain examples/allocate.json --node node1.example.org\n"
        "  htools explain -L --size memory=8g,vcpus=2,disk=50g\n  htools explain --last",
    )
    parser.add_argument("--node", metavar="NAME", help="say why not on this node")
    parser.add_argument("--instance", metavar="NAME", help="of a request's several instances, explain this one")
    parser.add_argument("--json", action="store_true", help="print the explanation as JSON")
    question = parser.add_mutually_exclusive_group().add_argument
    described = "in place of a request: one new instance, as `htools capacity` takes it, on the live cluster or FILE's"
    question("--size", action="append", metavar="KEY=VALUE,...", help=described)
    described = "the newest request that hail recorded, with its flags and time; by default in pyhail's folder"
    question("--last", nargs="?", const="", metavar="DIR", help=described)
    add_live_flag(parser)
    add_request_arguments(parser)
    parser.set_defaults(cluster=None, text_data=None, simulate=None, mond="no", mond_xen=False, ignore_dynu=False)
    parser.add_argument("more_files", nargs="*", metavar="FILE", help="more requests, each explained in turn")
    return parser


def main(argv: list[str]) -> int:
    args = explain_parser().parse_args(argv)
    if len(args.size or ()) > 1:
        misused("--size asks about one instance, so give it once")
    if args.more_files and (args.size is not None or args.last is not None):
        misused("--size and --last ask one question, so they take one FILE or DIR at most")
    if args.last is not None:
        args = as_last_recorded(args, argv)
    args = with_master_flags(explain_parser(), argv, args, or_fail(master_flags(args, ANSWER_FLAGS)))
    if args.more_files:
        return explain_each(args, [args.file, *args.more_files])
    explanation = explained(args)
    if args.json:
        print_json(explanation_json(explanation))
    else:
        print(explanation_text(explanation))
    return 0


def explain_each(args: argparse.Namespace, files: list[str]) -> int:
    """A record may well be of a request that ended in an error, and that must not hide the others."""
    documents, status = [], 0
    for file in files:
        try:
            explanation = explained(argparse.Namespace(**vars(args) | {"file": file}))
        except SystemExit as ending:
            if not isinstance(ending.code, str):
                raise
            print(f"{printable(hide_account(file))}: {ending.code}", file=sys.stderr)
            status = 1
            continue
        if args.json:
            documents.append({"file": printable(file), **explanation_json(explanation)})
        else:
            print(f"==> {printable(file)} <==\n{explanation_text(explanation)}\n", flush=True)
    if args.json:
        print_json(documents)
    return status


def as_last_recorded(args: argparse.Namespace, argv: list[str]) -> argparse.Namespace:
    """The newest record's flags, and over them those given here."""
    folder = Path(args.last or args.file or record_folder())
    try:
        request = newest_request(folder)
    except OSError as error:
        hint = "run this as root" if isinstance(error, PermissionError) else "give the folder of hail's --record"
        fail(f"cannot read {folder}: {error.strerror}; {hint}")
    if request is None:
        fail(f"hail has recorded no request in {folder}")
    recorded, time = recorded_reply(str(request)), recorded_at(request)
    how = "no reply, so its flags are unknown" if recorded is None else shlex.join(["hail", *recorded.arguments])
    print(printable(f"Recorded at {time:%Y-%m-%d %H:%M:%S} UTC in {request}: {how}"), file=sys.stderr)
    then = or_fail(hail_arguments([] if recorded is None else recorded.arguments))
    if args.no_reservations:
        then.reservations = None
    if then.now is None and not is_live(args):
        then.now = time.isoformat()
    return argparse.Namespace(**vars(explain_parser().parse_args(argv, then)) | {"file": str(request)})


def explained(args: argparse.Namespace) -> Explanation:
    cluster, request = recorded_question(args) if args.size is None else sized_question(args)
    if is_live(args) and args.mond == "yes" and not args.ignore_dynu:
        from htools.ganeti.flags import with_mond_loads  # for start-up, as in hail

        cluster = with_mond_loads(cluster, args.mond_xen)
    explanation = or_fail(explain(allocator_from(args, cluster, request), request, args.instance, args.node))
    if args.file is not None and args.size is None and not is_live(args):
        compare_with_record(args.file, reply_to(explanation.answer))
    return explanation


def recorded_question(args: argparse.Namespace) -> tuple[Cluster, Request]:
    if is_live(args) and args.file is None:
        misused("say what to ask of the live cluster: --size KEY=VALUE,..., --last or a request's FILE")
    other = cluster_from(args) if is_live(args) or args.rapi_ca else flagged_cluster(args)
    return request_from(args, request_bytes(args), other)


def sized_question(args: argparse.Namespace) -> tuple[Cluster, Request]:
    # For start-up: a request's file needs none of capacity planning.
    from htools.capacity.demand import mix_of, request_for
    from htools.capacity.sizes import connected, read_weighted_size, resources_known

    size, _ = or_fail(read_weighted_size(args.size[0]))
    cluster = cluster_from(argparse.Namespace(**vars(args) | {"cluster": args.file}))
    or_fail(resources_known(cluster, mix_of({size: 1})))
    named = re.search(r"(^|,)\s*name\s*=", args.size[0])
    name = size.name if named else next(unused_names(cluster.instances, "new-instance-"))
    return cluster, request_for(or_fail(connected(cluster, size)), name)


def compare_with_record(request: str, reply: Reply) -> None:
    """Flags, reservations and the time are not in a request, so today's answer to it may not be yesterday's."""
    recorded = recorded_reply(request)
    if recorded is None:
        return
    if (recorded.success, msgspec.json.encode(recorded.result)) != (reply.success, msgspec.json.encode(reply.result)):
        called, path = shlex.join(["hail", *recorded.arguments]), request.removesuffix(REQUEST) + REPLY
        print_warning(f"hail answered otherwise at the time, when run as: {called} (see {path})")
