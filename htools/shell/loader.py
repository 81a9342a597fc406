"""The one loader: from settings to a cluster, a request and an allocator."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, with_known_names
from htools.allocator.answer import Allocator, allocator_for
from htools.allocator.hooks import NO_HOOKS, Hooks
from htools.ganeti.formats import read_cluster
from htools.model.cluster import Cluster, by_name
from htools.model.names import offer
from htools.model.options import Options
from htools.model.requests import Allocate, Request
from htools.model.restriction import only_on
from htools.model.tags import (
    ACCOUNT_TAG,
    DEFAULT_GROUP_TAG,
    LICENSE_TAG,
    RESERVATION_TAG,
    RESERVATIONS_IN_USE_TAG,
    UNTIL_TAG,
    USER_GROUP_TAG,
    USER_TAG,
    tags_with,
    tolerating,
    with_memory_ratio_tag,
)
from htools.model.values import BadInput, replace
from htools.shell.command import LIST_SUFFIXES, print_warning, unless_misused, warn_once
from htools.shell.files import read_file
from htools.shell.flags import DEFAULT_RESERVATIONS, Inputs, Placing, Source
from htools.shell.visible import hide_account

if TYPE_CHECKING:
    from pathlib import Path

    from htools.backend import Backend, MirrorDetail, Snapshot
    from htools.check.findings import Inspection

# Without a database, only a tag that starts so gives the reservations' checks something to find.
RESERVATION_TAGS = RESERVATION_TAG, LICENSE_TAG, USER_TAG, ACCOUNT_TAG, USER_GROUP_TAG, UNTIL_TAG, DEFAULT_GROUP_TAG
# A workbook, or a JSON list, which Proxmox's web API wraps in `data`.
INVENTORY_OPENING = rb'PK\x03\x04|(?:\xef\xbb\xbf)?\s*+(?:\{\s*"data"\s*:\s*)?\[\s*\{'


def read_source(
    source: Source, mirrors: MirrorDetail = "none", only: Collection[str] | None = None
) -> Result[Snapshot, BadInput]:
    """Read the cluster from wherever `source` says. `only` names the instances whose mirrors matter."""
    return _sole_source(source).bind(partial(_read_source, mirrors, only))


def _sole_source(source: Source) -> Result[Source, BadInput]:
    file = hide_account(source.cluster or "")
    return unless_misused(
        source,
        (source.rapi_ca is not None and source.rapi is None, "--rapi-ca goes with --rapi"),
        (not source.is_given, "name a cluster's file, or give -L or --rapi URL for the live cluster"),
        (source.instance_list is not None and source.cluster is None, "a list of instances goes with a list of nodes"),
        (source.cluster is not None and source.rapi is not None, f"give either {file} or --rapi, not both"),
        (
            source.cluster is not None and source.luxi is not None,
            f"give either {file} or -L, not both; a socket's path is attached, as in -L/path",
        ),
    )


def _read_source(mirrors: MirrorDetail, only: Collection[str] | None, source: Source) -> Result[Snapshot, BadInput]:
    # For start-up, each reader is imported when it is wanted: the master's requests need none.
    from htools.backend import Snapshot

    if (folder := source.saved_replies) is not None:
        from htools.ganeti.queries import FILES, read_saved_rapi
        from htools.model.values import collected

        return Result.do(
            Snapshot(cluster)
            for replies in collected(read_file(f"{folder}/{name}") for name in FILES)
            for cluster in read_saved_rapi(dict(zip(FILES, replies, strict=True)), source.host_memory_mib)
        )
    if source.rapi is not None:
        from htools.ganeti.rapi import RapiSource

        return RapiSource(source.rapi, source.rapi_ca, source.host_memory_mib).read(mirrors, only)
    if source.luxi is not None:
        return backend_of(source).read(mirrors, only)
    if source.simulate:
        from htools.ganeti.simulate import simulated_cluster

        return simulated_cluster(source.simulate).map(Snapshot)

    def in_file(data: bytes) -> Result[Snapshot, BadInput]:
        if not (source.instance_list or path.lower().endswith(LIST_SUFFIXES) or re.match(INVENTORY_OPENING, data)):
            return read_cluster(data, source.host_memory_mib).map(lambda message: Snapshot(message.cluster))
        from htools.capacity.inventory.loader import read_inventory

        return read_inventory(path, data, source.instance_list, source.static_kvm_node_memory)

    path = source.cluster or source.text_data or ""
    return read_file(path).bind(in_file)


def backend_of(source: Source) -> Backend:
    """Return the cluster manager that -L names. No other source can take jobs."""
    from htools.ganeti.backend import LuxiBackend  # for start-up: a file needs no socket

    return LuxiBackend(source.socket, source.host_memory_mib)


def load_cluster(
    source: Source, mirrors: MirrorDetail = "none", only: Collection[str] | None = None
) -> Result[Cluster, BadInput]:
    """Read the cluster and print its warnings, for a command that does not judge reservations."""
    return read_source(source, mirrors, only).map(_warned)


def _warned(snapshot: Snapshot) -> Cluster:
    for warning in snapshot.warnings:
        warn_once(warning)
    return snapshot.cluster


def cluster_from(
    inputs: Inputs, mirrors: MirrorDetail = "none", only: Collection[str] | None = None
) -> Result[Cluster, BadInput]:
    """Read the cluster, and make sure that it is not judged without its reservations unawares."""
    return read_source(inputs.source, mirrors, only).bind(partial(cluster_in, inputs))


def cluster_in(inputs: Inputs, snapshot: Snapshot) -> Result[Cluster, BadInput]:
    """Print a snapshot's warnings, and refuse a cluster whose reservations are out of reach."""
    return as_flagged(inputs.placing, _warned(snapshot)).bind(partial(_with_reservations_in_reach, inputs))


def as_flagged(placing: Placing, cluster: Cluster) -> Result[Cluster, BadInput]:
    """Give the cluster the tags that --tolerate and --memory-ratio stand for."""
    if placing.memory_ratio is not None:
        groups = (with_memory_ratio_tag(group, float(placing.memory_ratio)) for group in cluster.groups.itervalues())
        cluster = replace(cluster, groups=by_name(groups))
    return tolerating(cluster, placing.tolerate)


def _with_reservations_in_reach(inputs: Inputs, cluster: Cluster) -> Result[Cluster, BadInput]:
    if RESERVATIONS_IN_USE_TAG not in cluster.tags:
        return Success(cluster)
    database, tagged = inputs.reserving.reservations or DEFAULT_RESERVATIONS, RESERVATIONS_IN_USE_TAG
    if inputs.reserving.no_reservations:
        print_warning(f"the cluster is tagged {tagged}, but its reservations are left out")
    elif inputs.source.rapi is not None and not os.path.lexists(database):
        return Failure(
            BadInput(
                f"the cluster is tagged {tagged}, but RAPI does not serve reservations and there is "
                f"no {database} here; give --reservations a copy of the master's, or go on with --no-reservations"
            )
        )
    return Success(cluster)


def request_bytes(file: str | None) -> Result[bytes, BadInput]:
    if file is None and os.isatty(0):
        return Failure(BadInput("give a request file, or pipe one in"))
    return read_file(file or "-")


def request_from(
    inputs: Inputs, data: bytes, other: Cluster | None = None, advice: str = ""
) -> Result[tuple[Cluster, Request], BadInput]:
    """Read a message. `other` takes the place of its cluster, and `advice` ends the error if it has no request."""

    def asked(cluster: Cluster, request: Request | None) -> Result[tuple[Cluster, Request], BadInput]:
        if request is None:
            return Failure(BadInput(f"the input describes a cluster, but has no `request`{advice}"))
        return Result.do(
            (flagged, _unrestricted(inputs.placing, known))
            for flagged in as_flagged(inputs.placing, cluster)
            for known in with_known_names(cluster, request)
        )

    read = read_cluster(data, inputs.source.host_memory_mib)
    return read.bind(lambda message: asked(message.cluster if other is None else other, message.request))


def _unrestricted(placing: Placing, request: Request) -> Request:
    """As in Ganeti, --restrict-allocation-to takes the place of the request's own list."""
    if placing.restrict_allocation_to is not None and isinstance(request, Allocate):
        return replace(request, only_nodes=None)
    return request


def named_database(inputs: Inputs) -> Result[Path | None, BadInput]:
    """Find the database that --reservations names: on this command line, or else with -L for the master's allocator."""
    reserving, socket = inputs.reserving, inputs.source.luxi
    if reserving.reservations is not None or reserving.no_reservations or socket is None:
        both = reserving.no_reservations and reserving.reservations is not None
        return unless_misused(
            reserving.reservations, (both, "give either --reservations or --no-reservations, not both")
        )
    from htools.ganeti.plugin.master_flags import database_of_master  # for start-up: a file needs no socket

    return database_of_master(socket)


def allocator_from(
    inputs: Inputs, cluster: Cluster, request: Request | None = None, only_moves: bool = False
) -> Result[Allocator, BadInput]:
    """Set up the allocator, with the reservations. Give the request if there is one: it may be an emergency.

    With no database, their code is loaded only if a new instance may have their tags.
    """

    def allocator(named: Path | None) -> Result[Allocator, BadInput]:
        new = () if request is None else allocations_in(request)
        is_tagged = (request is None and not only_moves) or any(
            tags_with((RESERVATION_TAG, LICENSE_TAG), one.instance.tags) for one in new
        )
        if inputs.reserving.no_reservations or not (is_tagged or _has_database(named, cluster)):
            return Success(allocator_with(inputs.placing, cluster, NO_HOOKS, request))
        from htools.reservations.loader import load_hooks  # for start-up: most clusters have no reservations

        return load_hooks(inputs.reserving, named, cluster, request).map(
            partial(allocator_with, inputs.placing, cluster)
        )

    return named_database(inputs).bind(allocator)


class Inspector(NamedTuple):
    """An allocator, and what `findings_in` needs beside it to find all that `htools check` does."""

    allocator: Allocator
    inspections: tuple[Inspection, ...] = ()


def inspector_from(inputs: Inputs, cluster: Cluster, request: Request | None = None) -> Result[Inspector, BadInput]:
    """Set up the allocator and the reservations' checks. `request` stands for the instances that will be placed."""

    def inspector(named: Path | None) -> Result[Inspector, BadInput]:
        in_use = _has_database(named, cluster) or inputs.reserving.now is not None or _has_tags(cluster, request)
        if inputs.reserving.no_reservations or not in_use:
            return Success(Inspector(allocator_with(inputs.placing, cluster, NO_HOOKS)))
        from htools.reservations.loader import load_inspection  # for start-up: most clusters have no reservations

        return Result.do(
            Inspector(allocator_with(inputs.placing, cluster, hooks), (inspection,))
            for hooks, inspection in load_inspection(inputs.reserving, named, cluster, request)
        )

    return named_database(inputs).bind(inspector)


def _has_database(named: Path | None, cluster: Cluster) -> bool:
    return named is not None or RESERVATIONS_IN_USE_TAG in cluster.tags or os.path.lexists(DEFAULT_RESERVATIONS)


def _has_tags(cluster: Cluster, request: Request | None) -> bool:
    new = () if request is None else (allocation.instance for allocation in allocations_in(request))
    tags = (cluster.tags, *(instance.tags for instance in (*cluster.instances.itervalues(), *new)))
    return any(tag.startswith(RESERVATION_TAGS) for owned in tags for tag in owned)


def allocator_with(
    placing: Placing, cluster: Cluster, reservations: Hooks, only_request: Request | None = None
) -> Allocator:
    """Set up the allocator with these hooks for the reservations, and perhaps for an `only_request`."""
    options = Options(
        check_n1=not placing.no_capacity_checks, ignore_soft_errors=placing.ignore_soft_errors, partial=placing.partial
    )
    if placing.restrict_allocation_to is not None:
        allowed = frozenset(placing.restrict_allocation_to.split(","))
        unknown = min((name for name in allowed if name and name not in cluster.nodes), default=None)
        hint = f" (no node has the full name {unknown!r}; {offer('nodes', unknown, cluster.nodes)})" if unknown else ""
        options = replace(options, restrict=(partial(only_on, allowed, f"not in --restrict-allocation-to{hint}"),))
    # A cluster that is read again, as for --apply, has not been through `cluster_in`.
    return allocator_for(as_flagged(placing, cluster).value_or(cluster), options, reservations, only_request)
