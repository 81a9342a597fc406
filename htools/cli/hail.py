"""`hail`: Ganeti's iallocator plugin. A request in, a reply out."""

import argparse
import gc
import sys

import msgspec

from htools.cli.inputs import add_request_arguments, allocator_from, load_request
from htools.cli.shell import command_parser
from htools.formats.iallocator.reply import as_ascii, reply_to
from htools.formats.reasons import warnings_of
from htools.planning.answer import answer
from htools.version import __version__


def hail_parser() -> argparse.ArgumentParser:
    parser = command_parser("hail", "Answer a Ganeti iallocator request.", "hail examples/allocate.json")
    add_request_arguments(parser)
    parser.add_argument("-v", "--verbose", action="count", default=0, help="describe the input on stderr")
    parser.add_argument("-V", "--version", action="version", version=f"hail (htools) version {__version__}")
    return parser


def main(argv: list[str]) -> int:
    # The process answers one request and ends, so looking for garbage only costs time.
    gc.disable()
    args = hail_parser().parse_args(argv)
    cluster, request = load_request(args)
    if args.verbose:
        print(f"Received cluster data: {cluster!r}\nReceived request: {request!a}", file=sys.stderr)
    answered = answer(allocator_from(args, cluster, request), request)
    sys.stdout.buffer.write(msgspec.json.encode(reply_to(answered)) + b"\n")
    for warning in warnings_of(answered):
        warn(warning)
    return 0


def warn(warning: str) -> None:
    """The master discards a successful reply's text, so the operator must find it elsewhere."""
    import syslog

    line = f"Warning: {as_ascii(warning)}"
    print(line, file=sys.stderr)
    syslog.openlog("hail")
    syslog.syslog(syslog.LOG_WARNING, line.replace("\0", ""))
