"""Showing a search while it runs, and its plan when it ends."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from htools.allocator.report.phrases import counted
from htools.plans.plan import PartialPlan, Watch
from htools.plans.report.summary import PlanReport
from htools.plans.report.views import plan_page, plan_script, plan_text
from htools.shell.command import print_json, write_output
from htools.shell.visible import unguarded


@contextmanager
def watching() -> Iterator[Watch]:
    """On a terminal, a line that counts the moves. No search knows in advance how many there will be."""
    if not sys.stderr.isatty():
        yield iter
        return
    from rich.console import Console  # for start-up: only a terminal needs rich

    with Console(file=unguarded(sys.stderr)).status("Planning") as status:

        def watch(partial_plans: Iterator[PartialPlan]) -> Iterator[PartialPlan]:
            for partial_plan in partial_plans:
                status.update(f"Planning: {counted(len(partial_plan.moves), 'move')} so far")
                yield partial_plan

        yield watch


def write_page(args: argparse.Namespace, report: PlanReport) -> None:
    if args.html:
        write_output(args.html, plan_page(report))


def show(args: argparse.Namespace, report: PlanReport) -> int:
    """What `add_output_flags` asked for. The result is the exit status."""
    write_page(args, report)
    if args.json:
        print_json(report)
    else:
        print(plan_script(report) if args.script else plan_text(report))
    return 0 if report.success else 1
