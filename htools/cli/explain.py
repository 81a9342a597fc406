"""`htools explain`: why a request goes where it does, why not elsewhere, and what would make it fit."""

import argparse
import shlex
import sys
from pathlib import Path

import msgspec

from htools.cli.inputs import add_request_arguments, allocator_from, load_request
from htools.cli.recording import REPLY, REQUEST
from htools.cli.shell import command_parser, or_fail, print_json, print_warning
from htools.formats.explain.document import explanation_json
from htools.formats.explain.text import explanation_text
from htools.formats.iallocator.reply import Reply, reply_to
from htools.formats.phrases import printable
from htools.planning.explain.explanation import Explanation, explain


class RecordedReply(msgspec.Struct, frozen=True):
    success: bool
    result: object
    arguments: list[str]


def explain_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools explain",
        "Say why hail answers a request as it does, and what would make a refused one fit.\n"
        "Give the flags that hail was given.",
        "htools explain examples/too-large.json\n  htools explain examples/allocate.json --node node1.example.org",
    )
    parser.add_argument("--node", metavar="NAME", help="say why not on this node")
    parser.add_argument("--instance", metavar="NAME", help="of a request's several instances, explain this one")
    parser.add_argument("--json", action="store_true", help="print the explanation as JSON")
    add_request_arguments(parser)
    parser.add_argument("more_files", nargs="*", metavar="FILE", help="more requests, each explained in turn")
    return parser


def main(argv: list[str]) -> int:
    args = explain_parser().parse_args(argv)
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
            print(f"{printable(file)}: {ending.code}", file=sys.stderr)
            status = 1
            continue
        if args.json:
            documents.append({"file": printable(file), **explanation_json(explanation)})
        else:
            print(f"==> {printable(file)} <==\n{explanation_text(explanation)}\n", flush=True)
    if args.json:
        print_json(documents)
    return status


def explained(args: argparse.Namespace) -> Explanation:
    cluster, request = load_request(args)
    explanation = or_fail(explain(allocator_from(args, cluster, request), request, args.instance, args.node))
    if args.file is not None and args.file.endswith(REQUEST):
        compare_with_record(Path(args.file.removesuffix(REQUEST) + REPLY), reply_to(explanation.answer))
    return explanation


def compare_with_record(path: Path, reply: Reply) -> None:
    """Flags, reservations and the time are not in a request, so today's answer to it may not be yesterday's."""
    try:
        recorded = msgspec.json.decode(path.read_bytes(), type=RecordedReply)
    except (OSError, msgspec.DecodeError):
        # A request that ended in an error has no reply, and one that was copied elsewhere may have lost it.
        return
    if (recorded.success, msgspec.json.encode(recorded.result)) != (reply.success, msgspec.json.encode(reply.result)):
        called = shlex.join(["hail", *recorded.arguments])
        print_warning(f"hail answered otherwise at the time, when run as: {called} (see {path})")
