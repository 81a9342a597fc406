"""A cluster's resources, summed as Ganeti sums them: over all its nodes, offline or not."""

from operator import sub

from msgspec import Struct
from msgspec.structs import astuple

from htools.kernel.figures import NodeFigures, node_figures, share
from htools.kernel.score import scope_of, terms_over
from htools.kernel.state import State


class Resources(Struct, frozen=True):
    vcpus: int
    # The vCPUs, divided by the policy's ratio.
    cpus: float
    memory_mib: int
    disk_mib: int
    spindles: int

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(*map(sub, astuple(self), astuple(other)))


class Totals(Struct, frozen=True):
    score_terms: dict[str, float]
    instances: int
    total: Resources
    used: Resources
    free_memory_mib: int
    # What the hosts keep, and what is missing.
    overhead_memory_mib: int
    # By node: what is free and not kept, for failovers or by --min-disk.
    available_memory_mib: tuple[int, ...]
    available_disk_mib: tuple[int, ...]

    @property
    def score(self) -> float:
        return sum(self.score_terms.values())


def totals_of(state: State) -> Totals:
    figures = node_figures(state)
    nodes = [each.node for each in figures]
    return Totals(
        score_terms=terms_over(state.columns, scope_of(state.columns)),
        instances=sum(int(each.used["primaries"]) for each in figures),
        total=_total(figures),
        used=_used(figures),
        free_memory_mib=sum(int(each.free["memory"]) for each in figures),
        overhead_memory_mib=sum(each.missing_memory_mib + each.node.host_memory_mib for each in figures),
        available_memory_mib=tuple(each.available_memory_mib for each in figures),
        available_disk_mib=tuple(max(0, node.free_disk_mib - node.kept_disk_mib) for node in nodes),
    )


def _total(figures: list[NodeFigures]) -> Resources:
    return Resources(
        vcpus=sum(each.most_vcpus for each in figures),
        cpus=float(sum(each.node.total_cpus for each in figures)),
        memory_mib=sum(each.node.total_memory_mib for each in figures),
        disk_mib=sum(each.node.total_disk_mib for each in figures),
        spindles=sum(each.node.total_spindles for each in figures),
    )


def _used(figures: list[NodeFigures]) -> Resources:
    return Resources(
        vcpus=sum(each.vcpus for each in figures),
        cpus=sum(share(each.vcpus, each.policy.vcpu_ratio) for each in figures),
        memory_mib=sum(int(each.used["memory"]) for each in figures),
        disk_mib=sum(each.node.total_disk_mib - each.node.free_disk_mib for each in figures),
        spindles=sum(each.node.total_spindles - each.node.free_spindles for each in figures),
    )
