"""`htools clones`: place, promote and order replicated services."""

import gc
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from returns.result import Failure, Result, Success

from htools.clones.cib.document import parse_date
from htools.clones.cib.reader import MAX_CIB_MIB, plan_cib
from htools.clones.plan import Plan
from htools.clones.report import CauseText, Changes, cause_text, plan_dot, plan_json, plan_page, plan_text
from htools.model.values import BadInput, replace
from htools.shell.command import (
    CommandParser,
    Misuse,
    Outcome,
    command_parser,
    parse,
    parse_known,
    print_json,
    print_warning,
)
from htools.shell.files import read_file, write_file
from htools.shell.flags import Inputs, add_allocator_flags, add_cluster_flag

if TYPE_CHECKING:
    from htools.clones.services.plan import ServicePlan


class ClonesSettings(Inputs, frozen=True):
    file: str = ""
    json: bool = False
    dot: bool = False
    html: str | None = None


def clones_parser(for_cib: bool = True) -> CommandParser:
    parser = command_parser(
        "htools clones",
        "Plan where replicated services run, which copies are promoted, and in what order. Nothing is carried out.\n"
        "With --cluster or -L, the flags that shape hail's answers apply too, such as --reservations.",
        "cibadmin -Q | htools clones -\n  htools clones examples/services.toml --cluster examples/racks.json",
    )
    parser.add_argument("file", metavar="FILE", help="a Pacemaker CIB or, with --cluster, TOML services; - for stdin")
    add_cluster_flag(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the plan as JSON")
    output.add_argument("--dot", action="store_true", help="print the graph of actions for Graphviz")
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page; - prints that alone")
    if for_cib:
        parser.add_argument("--now", metavar="TIME", help="judge rules and failures at this time, not the clock's")
    else:
        add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> Outcome:
    # The process makes one plan and ends, and plans have no cycles, so looking for garbage only costs time.
    gc.disable()

    def run(known: ClonesSettings) -> Outcome:
        for_cib = known.source.cluster is None and not known.source.is_live
        return parse(clones_parser(for_cib), ClonesSettings, argv).bind(_plan_cib if for_cib else _plan_services)

    return parse_known(clones_parser(), ClonesSettings, argv).bind(_check_page).bind(run)


def _check_page(settings: ClonesSettings) -> Result[ClonesSettings, BadInput]:
    if settings.html == "-" and (settings.json or settings.dot):
        return Failure(Misuse("--html - cannot share stdout with --json or --dot"))
    if settings.html not in (None, "-") and Path(settings.html).exists():
        for source in filter(None, (settings.file, *settings.source.files)):
            if Path(source).exists() and Path(source).samefile(settings.html):
                return Failure(BadInput(f"--html would overwrite the input, {source}"))
    return Success(settings)


def _write_page(
    page: str | None, plan: Plan, describe: CauseText, changes: Changes | None = None
) -> Result[None, BadInput]:
    if page == "-":
        sys.stdout.buffer.write(plan_page(plan, describe, changes).encode())
    return Success(None) if page is None or page == "-" else write_file(page, plan_page(plan, describe, changes))


def _plan_cib(settings: ClonesSettings) -> Outcome:
    if settings.file.lower().endswith(".toml"):
        return Failure(BadInput(f"{settings.file} lists services, so name their cluster with --cluster or -L"))
    given = settings.reserving.now
    now = datetime.now() if given is None else parse_date(given, None)
    if now is None or not 1 < now.year < 9999:
        return Failure(Misuse(f"--now needs a time such as 2030-01-31T12:00:00, not {given!r}"))
    return Result.do(
        _print_plan(settings, plan)
        for data in read_file(settings.file, MAX_CIB_MIB)
        for plan in plan_cib(data, now if now.tzinfo else now.astimezone(), is_exact=given is not None)
        for _ in _write_page(settings.html, plan, cause_text)
    )


def _print_plan(settings: ClonesSettings, plan: Plan) -> int:
    if settings.json:
        print_json(plan_json(plan))
    elif settings.html != "-":
        print(plan_dot(plan) if settings.dot else plan_text(plan))
    for warning in plan.warnings:
        print_warning(warning)
    return 0


def _plan_services(given: ClonesSettings) -> Outcome:
    # For start-up: these bring in numpy, which a CIB does not need.
    from htools.clones.services.plan import plan_services
    from htools.clones.services.reader import MAX_SPEC_MIB, read_services
    from htools.ganeti.plugin.master_flags import CLUSTER_FLAGS, as_master
    from htools.shell.loader import allocator_from, cluster_from

    if given.file == given.source.cluster == "-":
        return Failure(Misuse("only one of FILE and CLUSTER can be stdin"))
    return Result.do(
        status
        for services in read_file(given.file, MAX_SPEC_MIB).bind(read_services)
        # The allocator's laxer limits must not weaken a plan, but the nodes that it is kept off stay closed.
        for settings in as_master(given, (*CLUSTER_FLAGS, "restrict_allocation_to"))
        for cluster in cluster_from(settings, mirrors="plan")
        for allocator in allocator_from(settings, cluster)
        for planned in plan_services(allocator, services)
        for status in _print_services(settings, planned)
    )


def _print_services(settings: ClonesSettings, planned: "ServicePlan") -> Outcome:
    from htools.clones.services.report import (
        changes_of,
        services_cause_text,
        services_json,
        services_text,
        services_warnings,
    )

    plan = replace(planned.plan, warnings=tuple(services_warnings(planned)))

    def printed(_: None) -> int:
        if settings.json:
            print_json(services_json(planned))
        elif settings.html != "-":
            print(plan_dot(plan) if settings.dot else services_text(planned))
            # Nobody reads the comments of a script that goes down a pipe.
            for warning in plan.warnings if settings.dot or not sys.stdout.isatty() else ():
                print_warning(warning)
        return 0

    return _write_page(settings.html, plan, services_cause_text(planned), changes_of(planned)).map(printed)
