"""`htools sets`: the placement sets for a request, in order, and the verdict on each."""

from returns.result import Result

from htools.rules.report import SetReport, report_text, review_sets, set_report
from htools.shell.command import Outcome, command_parser, parse, print_json
from htools.shell.flags import Inputs, Output, add_output_flags, add_request_arguments
from htools.shell.loader import allocator_from, request_bytes, request_from


class SetsSettings(Inputs, frozen=True):
    file: str | None = None
    output: Output = Output()


def main(argv: list[str]) -> Outcome:
    description = "Show the placement sets for a request, in the order in which hail tries them."
    parser = command_parser("htools sets", description, "htools sets examples/one-switch.json")
    add_request_arguments(parser)
    add_output_flags(parser, "json")
    return Result.do(
        _show(settings.output, set_report(review))
        for settings in parse(parser, SetsSettings, argv)
        for data in request_bytes(settings.file)
        for cluster, request in request_from(settings, data)
        for allocator in allocator_from(settings, cluster, request)
        for review in review_sets(allocator, request)
    )


def _show(output: Output, report: SetReport) -> int:
    if output.json:
        print_json(report)
    else:
        print(report_text(report))
    return 0
