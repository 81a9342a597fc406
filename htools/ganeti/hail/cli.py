"""`hail`: Ganeti's iallocator plugin. A request in, a reply out.

Start-up is most of the time that a small cluster takes, so the code behind a flag is imported only when it is given.
"""

import argparse
import gc

import msgspec

from htools.allocator.answer import answer
from htools.allocator.report.reasons import warnings_of
from htools.ganeti.iallocator.reply import Reply, reply_to
from htools.model.cluster import Cluster
from htools.shell.command import CommandParser, command_parser, misused, visible_json, warn
from htools.shell.files import as_path
from htools.shell.flags import add_ganeti_flags, add_request_arguments
from htools.shell.legacy import allocator_from, request_bytes, request_from


def hail_parser() -> CommandParser:
    parser = command_parser("hail", "Answer a Ganeti iallocator request.", "hail examples/allocate.json")
    add_request_arguments(parser)
    flag = parser.add_argument
    flag("--record", type=as_path, metavar="DIR", help="keep the last 100 requests here, with their replies")
    described = "weigh the CPU load that the nodes' monitoring daemons report: --mond, or --mond=no"
    flag("--mond", nargs="?", const="yes", default="no", choices=("yes", "no"), help=described)
    flag("--mond-xen", action="store_true", help="with --mond, take each instance's load from Xen")
    flag("--ignore-dynu", action="store_true", help="ignore measured load; with -t, count instances as idle")
    add_ganeti_flags(parser, parser.add_mutually_exclusive_group())
    return parser


def main(argv: list[str]) -> int:
    # The process answers one request and ends, so looking for garbage only costs time.
    gc.disable()
    parser = hail_parser()
    args = parser.parse_args(argv)
    if args.help_completion:
        from htools.ganeti.flags import print_completions

        print_completions(parser)
    elif args.text_data == "-" and args.file in (None, "-"):
        misused("only one of the request and the text dump can be stdin")
    elif args.record is None:
        respond(args, request_bytes(args))
    else:
        from htools.ganeti.hail.recording import record_reply, record_request

        data = request_bytes(args)
        record = record_request(args.record, data)
        record_reply(record, respond(args, data), argv)
    return 0


def respond(args: argparse.Namespace, data: bytes) -> Reply:
    cluster, request = request_from(args, data, flagged_cluster(args))
    if args.mond == "yes" and not args.ignore_dynu:
        from htools.ganeti.flags import with_mond_loads

        cluster = with_mond_loads(cluster, args.mond_xen)
    allocator = allocator_from(args, cluster, request)
    answered = answer(allocator, request)
    if args.verbose or args.print_nodes is not None or args.save is not None:
        from htools.ganeti.flags import describe

        describe(args, allocator.state, answered)
    reply = reply_to(answered)
    print(visible_json(msgspec.json.encode(reply)))
    for warning in warnings_of(answered):
        warn(warning)
    return reply


def flagged_cluster(args: argparse.Namespace) -> Cluster | None:
    if args.text_data is None and not args.simulate:
        return None
    from htools.ganeti.flags import other_cluster

    return other_cluster(args)
