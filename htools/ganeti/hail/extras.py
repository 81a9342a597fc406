"""The parts of `hail` that only a flag calls for."""

import argparse
import sys

from returns.pipeline import is_successful

from htools.allocator.answer import Answer
from htools.ganeti.flags import offline_cluster, print_nodes, save_cluster, warn_of_fields
from htools.ganeti.loads import without_loads
from htools.ganeti.node_table import inconsistencies
from htools.kernel.state import State
from htools.model.cluster import Cluster, in_order
from htools.shell.warnings import warn


def other_cluster(args: argparse.Namespace) -> Cluster:
    """The one that takes the place of the request's own. Only there does Ganeti's --ignore-dynu clear the loads."""
    cluster = offline_cluster(args)
    return without_loads(cluster) if args.ignore_dynu else cluster


def with_mond_loads(cluster: Cluster, xen: bool) -> Cluster:
    from htools.ganeti.mond import with_measured_loads  # for start-up: an HTTP client is slow to import

    measured = with_measured_loads(cluster, xen)
    if not is_successful(measured):
        warn(f"{measured.failure().message}; measured load is ignored for this request")
    return measured.value_or(cluster)


def describe(args: argparse.Namespace, before: State, answered: Answer) -> None:
    """What -v, -p and -S asked for."""
    if args.verbose:
        print(f"{inconsistencies(before)}Received request: {answered.request!a}", file=sys.stderr)
    if args.verbose > 1:
        cluster = before.cluster
        members = [*in_order(cluster.groups), *in_order(cluster.nodes), *in_order(cluster.instances)]
        print(
            f"Received cluster data: {cluster!a}, tags {cluster.tags!a}",
            *map(ascii, members),
            sep="\n  ",
            file=sys.stderr,
        )
    print_nodes(args.print_nodes, "Initial cluster", before)
    save_cluster(args.save, "pre-ialloc", "before iallocator run", before.cluster)
    print_nodes(args.print_nodes, "Final cluster", answered.after)
    warn_of_fields(args.print_nodes)
    save_cluster(args.save, "post-ialloc", "after iallocator run", answered.after.cluster)
