"""The inputs that the commands share: a cluster, a request, and the flags that shape the allocator."""

import argparse
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from returns.curry import partial
from returns.result import Result

from htools.allocator.admission import allocations_in, with_known_names
from htools.allocator.answer import Allocator, allocator_for
from htools.allocator.hooks import NO_HOOKS, Hooks
from htools.check.findings import Inspection
from htools.ganeti.formats import read_cluster
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster
from htools.model.names import offer
from htools.model.options import Options
from htools.model.requests import Allocate, Request
from htools.model.restriction import only_on
from htools.model.tags import LICENSE_TAG, RESERVATION_TAG, RESERVATIONS_IN_USE_TAG, tags_with
from htools.model.values import BadInput, NodeDown, either, replace
from htools.reservations.cluster.check import reservation_findings
from htools.reservations.cluster.hooks import reservation_hooks
from htools.reservations.loader import load_reserved
from htools.shell.addresses import hide_account
from htools.shell.command import NodeDownExit, fail, misused, or_fail, print_warning, read_input, settings_from
from htools.shell.flags import DEFAULT_RESERVATIONS, Reserving, Source, is_live

if TYPE_CHECKING:
    from pathlib import Path


def load_cluster(path: str, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Cluster:
    return or_fail(read_cluster(read_input(path), static_kvm_memory_mib)).cluster


def cluster_from(args: argparse.Namespace) -> Cluster:
    """What `add_cluster_arguments` asked for; or a `--cluster` flag beside `add_live_flag`."""
    cluster = _cluster_at_source(args, settings_from(Source, vars(args)).host_memory_mib)
    return with_reservations_in_reach(args, cluster)


def cluster_for_moves(args: argparse.Namespace) -> Cluster:
    """As `cluster_from`, with the mirrors' state. While a plan is carried out, `args.due` names those that matter."""
    cluster = _with_mirrors_seen(args, cluster_from(args), for_moves=True, only=getattr(args, "due", None))
    if not (accepted := getattr(args, "accept_stale", None)):
        return cluster
    from htools.plans.arguments import with_stale_accepted  # for start-up: only `repair` has the flag

    return or_fail(with_stale_accepted(cluster, [name.strip() for names in accepted for name in names.split(",")]))


def cluster_for_check(args: argparse.Namespace) -> Cluster:
    """As `cluster_from`, with as much of the mirrors' state as can be asked for every few minutes."""
    return _with_mirrors_seen(args, cluster_from(args), for_moves=False)


def _with_mirrors_seen(
    args: argparse.Namespace, cluster: Cluster, for_moves: bool, only: Collection[str] | None = None
) -> Cluster:
    if not is_live(args):
        return cluster
    from htools.ganeti.disks import FOR_A_CHECK, FOR_A_PLAN, with_mirrors_seen  # for start-up: a file needs no socket

    effort = FOR_A_PLAN if for_moves else FOR_A_CHECK
    if args.rapi is None:
        cluster, warnings = with_mirrors_seen(args.luxi, cluster, effort, only)
    else:
        from htools.ganeti.rapi import with_remote_mirrors  # for start-up: TLS is slow to import

        cluster, warnings = with_remote_mirrors(args.rapi, args.rapi_ca, cluster, effort)
    for warning in warnings:
        print_warning(warning)
    return cluster


def with_reservations_in_reach(args: argparse.Namespace, cluster: Cluster) -> Cluster:
    """A cluster that has reservations is not judged without them unawares."""
    if RESERVATIONS_IN_USE_TAG not in cluster.tags or "reservations" not in args:
        return cluster
    database = args.reservations or DEFAULT_RESERVATIONS
    if ignores_reservations(args):
        print_warning(f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but its reservations are left out")
    elif args.rapi is not None and not os.path.lexists(database):
        fail(
            f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but RAPI does not serve reservations and there is "
            f"no {database} here; give --reservations a copy of the master's, or go on with --no-reservations"
        )
    return cluster


def _cluster_at_source(args: argparse.Namespace, static_kvm_memory_mib: int) -> Cluster:
    if args.rapi_ca is not None and args.rapi is None:
        misused("--rapi-ca goes with --rapi")
    if not is_live(args):
        if args.cluster is None:
            misused("name a cluster's file, or give -L or --rapi URL for the live cluster")
        return load_cluster(args.cluster, static_kvm_memory_mib)
    if args.rapi is not None:
        if args.cluster is not None:
            misused(f"give either {hide_account(args.cluster)} or --rapi, not both")
        from htools.ganeti.rapi import remote_cluster  # for start-up: TLS is slow to import

        return _live_or_fail(remote_cluster(args.rapi, args.rapi_ca, static_kvm_memory_mib))
    if args.cluster is not None:
        misused(f"give either {hide_account(args.cluster)} or -L, not both; a socket's path is attached, as in -L/path")
    from htools.ganeti.disks import cluster_with_storage  # for start-up: the master's requests need no socket

    return _live_or_fail(cluster_with_storage(args.luxi, static_kvm_memory_mib))


def _live_or_fail(read: Result[Cluster, BadInput]) -> Cluster:
    if isinstance(fault := either(read), NodeDown):
        fail(fault.message, NodeDownExit)
    if (cluster := or_fail(read)).unread_volume_group:
        _warn_once_of(cluster.unread_volume_group)
    return cluster


@cache
def _warn_once_of(volume_group: str) -> None:
    print_warning(
        f"the volume group {volume_group} could not be read, so its room is estimated from the size of file storage; "
        "put plain or drbd before file in `gnt-cluster modify --enabled-disk-templates`"
    )


def ignores_reservations(args: argparse.Namespace) -> bool:
    ignores = getattr(args, "no_reservations", False)
    if ignores and args.reservations is not None:
        misused("give either --reservations or --no-reservations, not both")
    return ignores


def named_database(args: argparse.Namespace) -> "Path | None":
    """The database that `--reservations` names: on this command line, or else with -L for the master's allocator."""
    named: Path | None = args.reservations
    if named is not None or getattr(args, "luxi", None) is None:
        return named
    from htools.ganeti.plugin.master_flags import master_database  # for start-up: the master's requests need no socket

    return master_database(args.luxi)


def load_request(args: argparse.Namespace) -> tuple[Cluster, Request]:
    """What `add_request_arguments` asked for."""
    return request_from(args, request_bytes(args))


def request_bytes(args: argparse.Namespace) -> bytes:
    if args.file is None and os.isatty(0):
        fail("give a request file, or pipe one in")
    return read_input(args.file or "-")


def request_from(
    args: argparse.Namespace, data: bytes, other: Cluster | None = None, advice: str = ""
) -> tuple[Cluster, Request]:
    """`other` takes the place of the message's own cluster. `advice` ends the error if it has no request."""
    message = or_fail(read_cluster(data, settings_from(Source, vars(args)).host_memory_mib))
    if message.request is None:
        fail(f"the input describes a cluster, but has no `request`{advice}")
    cluster = message.cluster if other is None else other
    request = or_fail(with_known_names(cluster, message.request))
    if args.restrict_allocation_to is not None and isinstance(request, Allocate):
        # As in Ganeti, the flag takes the place of the request's own list.
        request = replace(request, only_nodes=None)
    return cluster, request


def allocator_from(args: argparse.Namespace, cluster: Cluster, request: Request | None = None) -> Allocator:
    """What `add_allocator_flags` asked for. Give the request if there is one: it may be an emergency."""
    if ignores_reservations(args) or (named_database(args) is None and not _may_meet_reservations(cluster, request)):
        return allocator_with(args, cluster, NO_HOOKS, request)
    from htools.reservations.loader import load_hooks  # for start-up: most clusters have no reservations

    return allocator_with(
        args, cluster, or_fail(load_hooks(settings_from(Reserving, vars(args)), named_database(args), cluster, request))
    )


def allocator_for_moves(args: argparse.Namespace, cluster: Cluster) -> Allocator:
    """For a command that admits no new instance, on which reservations bear only if there are some."""
    if named_database(args) is None and not _has_reservations(cluster):
        return allocator_with(args, cluster, NO_HOOKS)
    return allocator_from(args, cluster)


def _has_reservations(cluster: Cluster) -> bool:
    return RESERVATIONS_IN_USE_TAG in cluster.tags or os.path.lexists(DEFAULT_RESERVATIONS)


def _may_meet_reservations(cluster: Cluster, request: Request | None) -> bool:
    if request is None or _has_reservations(cluster):
        return True
    return any(tags_with((RESERVATION_TAG, LICENSE_TAG), each.instance.tags) for each in allocations_in(request))


def allocator_with(
    args: argparse.Namespace, cluster: Cluster, reservations: Hooks, sole: Request | None = None
) -> Allocator:
    """What `add_placement_flags` asked for."""
    options = Options(
        check_n1=not args.no_capacity_checks,
        ignore_soft_errors=args.ignore_soft_errors,
        partial=getattr(args, "partial", False),
    )
    if args.restrict_allocation_to is not None:
        allowed = frozenset(args.restrict_allocation_to.split(","))
        unknown = sorted(name for name in allowed if name and name not in cluster.nodes)
        hint = (
            f" (no node has the full name {unknown[0]!r}; {offer('nodes', unknown[0], cluster.nodes)})"
            if unknown
            else ""
        )
        options = replace(options, restrict=(partial(only_on, allowed, f"not in --restrict-allocation-to{hint}"),))
    return allocator_for(cluster, options, reservations, sole)


def inspector_from(
    args: argparse.Namespace, cluster: Cluster, request: Request | None = None
) -> tuple[Allocator, list[Inspection]]:
    """The allocator, and what `findings_in` needs to find all that this command does."""
    if ignores_reservations(args):
        return allocator_with(args, cluster, NO_HOOKS), []
    reserved = or_fail(load_reserved(settings_from(Reserving, vars(args)), named_database(args), cluster))
    allocator = allocator_with(args, cluster, reservation_hooks(reserved, request))
    return allocator, [partial(reservation_findings, reserved)]
