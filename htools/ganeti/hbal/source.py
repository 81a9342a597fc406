"""The cluster that hbal balances: read from its source, with its loads, and as the flags change it."""

import argparse

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.ganeti.hbal.question import in_order_of_names, with_exclusion_prefixes
from htools.ganeti.loads import with_stated_loads, without_loads
from htools.ganeti.overrides import with_overrides
from htools.model.cluster import MAX_FIGURE, Cluster
from htools.model.instance import Load
from htools.model.names import listing
from htools.model.values import BadInput, collected
from htools.shell.command import fail, or_fail, print_warning, read_input, settings_from
from htools.shell.flags import Source
from htools.shell.legacy import allocator_for_moves, cluster_for_moves, with_reservations_in_reach
from htools.shell.text import as_text

FORM = f"give a name, then the CPU, memory, disk and network load, each from 0 to {MAX_FIGURE}"


def read_utilisation(data: bytes) -> Result[dict[str, Load], BadInput]:
    return as_text(data).bind(_entries).map(dict)


def _entries(text: str) -> Result[tuple[tuple[str, Load], ...], BadInput]:
    return collected(_entry(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip())


def _entry(number: int, line: str) -> Result[tuple[str, Load], BadInput]:
    name, *words = line.split()
    try:
        figures = [float(word) for word in words]
    except ValueError:
        figures = []
    if len(figures) != len(Load.__struct_fields__) or not all(0 <= figure <= MAX_FIGURE for figure in figures):
        return Failure(BadInput(f"Cannot parse line {number}, {line!r:.80}: {FORM}"))
    return Success((name, Load(*figures)))


SAVED_REPLIES = "file://"


def cluster_at_source(args: argparse.Namespace) -> Cluster:
    sources = [each for each in (args.text_data, args.ialloc_src, args.luxi, args.rapi) if each is not None]
    if len(sources) > 1:
        fail("Only one of the rapi, luxi, and data files options should be given.")
    if not sources:
        fail("say where the cluster comes from: -L, -t FILE, -I FILE or -m ADDRESS")
    if args.rapi is not None and args.rapi.startswith(SAVED_REPLIES):
        from htools.ganeti.queries import FILES, read_saved_rapi  # for start-up: it brings all of LUXI's records

        files = {name: read_input(f"{args.rapi.removeprefix(SAVED_REPLIES)}/{name}") for name in FILES}
        return with_reservations_in_reach(
            args, or_fail(read_saved_rapi(files, settings_from(Source, vars(args)).host_memory_mib))
        )
    path = args.ialloc_src if args.text_data is None else args.text_data
    cluster = cluster_for_moves(argparse.Namespace(**vars(args), cluster=path))
    return in_order_of_names(cluster) if path is None else cluster


def with_loads(args: argparse.Namespace, cluster: Cluster) -> Cluster:
    if args.ignore_dynu:
        return without_loads(cluster)
    if args.dynu_file is not None:
        loads = or_fail(read_utilisation(read_input(args.dynu_file)).alt(partial(_in_file, args.dynu_file)))
        cluster, strangers = with_stated_loads(cluster, loads)
        if strangers:
            print_warning(f"{args.dynu_file}: the cluster has no instance {listing(strangers)}")
    if args.mond == "yes":
        return _with_measured_loads(args, cluster)
    if args.mond_data is not None:
        print_warning("--mond-data has no effect without --mond")
    return cluster


def allocator_as_asked(args: argparse.Namespace, cluster: Cluster) -> Allocator:
    changed = or_fail(with_overrides(cluster, args.offline, args.max_cpu, args.min_disk))
    return allocator_for_moves(args, with_exclusion_prefixes(changed, args.exclusion_tags))


def _with_measured_loads(args: argparse.Namespace, cluster: Cluster) -> Cluster:
    # For start-up: an HTTP client is slow to import.
    from htools.ganeti.mond import read_saved_reports, with_measured_loads

    saved = None
    if args.mond_data is not None:
        saved = or_fail(read_saved_reports(read_input(args.mond_data)).alt(partial(_in_file, args.mond_data)))
    measured: Result[Cluster, BadInput] = with_measured_loads(cluster, args.mond_xen, saved)
    if is_successful(measured) or args.exit_on_missing_mond_data:
        return or_fail(measured)
    print_warning(f"{measured.failure().message}; measured load is ignored")
    return cluster


def _in_file(path: str, fault: BadInput) -> BadInput:
    return BadInput(f"{path}: {fault.message}")
