"""The inputs that the commands share: a cluster, a request, and the flags that shape the allocator."""

import argparse
import sys

from returns.curry import partial

from htools.cli.shell import fail, or_fail, read_input
from htools.formats.clusters import read_cluster
from htools.formats.iallocator.message import STATIC_KVM_MEMORY_MIB, Message
from htools.model.cluster import Cluster
from htools.model.limits import MAX_FIGURE
from htools.model.options import Options
from htools.model.requests import Allocate, Request
from htools.model.restriction import only_on
from htools.model.values import replace
from htools.planning.admission import with_known_names
from htools.planning.answer import Allocator, allocator_for
from htools.planning.hooks import NO_HOOKS


def add_allocator_flags(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that places instances, or judges where they are."""
    flag = parser.add_argument
    flag("--no-capacity-checks", action="store_true", help="skip the N+1 simulation")
    flag("--ignore-soft-errors", action="store_true", help="let only memory, disk and spindles stop a placement")
    flag("--restrict-allocation-to", metavar="NODE,...", help="use only these nodes")
    flag(
        "--static-kvm-node-memory",
        type=mebibytes,
        default=STATIC_KVM_MEMORY_MIB,
        metavar="MIB",
        help="memory that a KVM host keeps for itself; 0 takes the reported figure (default: %(default)s)",
    )


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    """A request file, and the flags that decide its answer."""
    parser.add_argument("file", nargs="?", metavar="FILE", help="an iallocator request; - or a pipe for stdin")
    parser.add_argument("--partial", action="store_true", help="let a batch succeed with some instances left out")
    add_allocator_flags(parser)


def mebibytes(text: str) -> int:
    if not 0 <= int(text) <= MAX_FIGURE:
        raise ValueError(text)
    return int(text)


def load_message(path: str, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Message:
    return or_fail(read_cluster(read_input(path), static_kvm_memory_mib))


def load_cluster(path: str, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Cluster:
    return load_message(path, static_kvm_memory_mib).cluster


def load_request(args: argparse.Namespace) -> tuple[Cluster, Request]:
    """What `add_request_arguments` asked for."""
    if args.file is None and sys.stdin.isatty():
        fail("give a request file, or pipe one in")
    message = load_message(args.file or "-", args.static_kvm_node_memory)
    if message.request is None:
        fail("message: Object missing required field `request`")
    request = or_fail(with_known_names(message.cluster, message.request))
    if args.restrict_allocation_to is not None and isinstance(request, Allocate):
        # As in Ganeti, the flag takes the place of the request's own list.
        request = replace(request, only_nodes=None)
    return message.cluster, request


def allocator_from(args: argparse.Namespace, cluster: Cluster) -> Allocator:
    """What `add_allocator_flags` asked for."""
    options = Options(
        check_n1=not args.no_capacity_checks,
        ignore_soft_errors=args.ignore_soft_errors,
        partial=getattr(args, "partial", False),
    )
    if args.restrict_allocation_to is not None:
        allowed = frozenset(args.restrict_allocation_to.split(","))
        options = replace(options, restrict=(partial(only_on, allowed, "not in --restrict-allocation-to"),))
    return allocator_for(cluster, options, NO_HOOKS)
