"""hspace's reports: in Ganeti's words for people, and as `HTS_KEY=value` lines for a shell to source.

As in Ganeti, resources are summed over all nodes, offline or not.
"""

import re
from collections.abc import Iterator, Mapping
from operator import sub
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from htools.allocator.report.phrases import refusal_clause
from htools.ganeti.hspace.filling import AllocSize, Kind, instance_of
from htools.ganeti.hspace.passes import AllocPass, Space
from htools.ganeti.node_table import aligned
from htools.kernel.figures import NodeFigures, node_figures, share
from htools.kernel.score import scope_of, terms_over
from htools.kernel.state import State
from htools.model.names import listing, printable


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
    by_node = node_figures(state)
    nodes = [figures.node for figures in by_node]
    return Totals(
        score_terms=terms_over(state.columns, scope_of(state.columns)),
        instances=sum(int(figures.used["primaries"]) for figures in by_node),
        total=_total(by_node),
        used=_used(by_node),
        free_memory_mib=sum(int(figures.free["memory"]) for figures in by_node),
        overhead_memory_mib=sum(figures.missing_memory_mib + figures.node.host_memory_mib for figures in by_node),
        available_memory_mib=tuple(figures.available_memory_mib for figures in by_node),
        available_disk_mib=tuple(max(0, node.free_disk_mib - node.kept_disk_mib) for node in nodes),
    )


def _total(by_node: list[NodeFigures]) -> Resources:
    return Resources(
        vcpus=sum(figures.most_vcpus for figures in by_node),
        cpus=float(sum(figures.node.total_cpus for figures in by_node)),
        memory_mib=sum(figures.node.total_memory_mib for figures in by_node),
        disk_mib=sum(figures.node.total_disk_mib for figures in by_node),
        spindles=sum(figures.node.total_spindles for figures in by_node),
    )


def _used(by_node: list[NodeFigures]) -> Resources:
    return Resources(
        vcpus=sum(figures.vcpus for figures in by_node),
        cpus=sum(share(figures.vcpus, figures.policy.vcpu_ratio) for figures in by_node),
        memory_mib=sum(int(figures.used["memory"]) for figures in by_node),
        disk_mib=sum(figures.node.total_disk_mib - figures.node.free_disk_mib for figures in by_node),
        spindles=sum(figures.node.total_spindles - figures.node.free_spindles for figures in by_node),
    )


def human_report(space: Space) -> str:
    initial = totals_of(space.before)
    total, template = initial.total, space.kind.template
    resources = f"MEM {total.memory_mib}, DSK {total.disk_mib}, CPU {total.cpus:.0f}, VCPU {total.vcpus}"
    tiers = [f"  - {count:3} instances of spec {_size(space, size)}" for size, count in space.tiered.tiers]
    lines = [
        f"The cluster has {len(space.before.cluster.nodes)} nodes and the following resources:",
        f"  {resources}{_spindles(space, total.spindles)}.",
        f"There are {initial.instances or 'no'} initial instances on the cluster.",
        "Tiered (initial size) instance spec is:",
        f"  {_size(space, space.tiered.first_size)}, using disk template '{template}'.",
        "Tiered allocation results:",
        *(tiers or ["  - no instances allocated"]),
        *_outcome(space, initial, space.tiered),
        "Standard (fixed-size) instance spec is:",
        f"  {_size(space, space.standard.first_size)}, using disk template '{template}'.",
        "Normal (fixed-size) allocation results:",
        f"  - {len(space.standard.placed):3} instances allocated",
        *_outcome(space, initial, space.standard),
    ]
    return "".join(f"{line}\n" for line in lines)


def allocation_map(space: Space, done: AllocPass) -> str:
    instances, rows = done.after.cluster.instances, []
    for name, size in done.placed:
        primary, secondary, *_ = *map(printable, instances[name].nodes), ""
        spindles = str(size.spindles) if _counts_spindles(space) else ""
        rows.append([name, primary, secondary, str(size.memory_mib), str(size.disk_mib), str(size.vcpus), spindles])
    return aligned(rows, [False, False, False, True, True, True, True]) if rows else ""


def coefficients(space: Space) -> str:
    initial = totals_of(space.before)
    rows = [[term, f"{value:.8f}"] for term, value in initial.score_terms.items()]
    return (
        f"Initial coefficients: overall {initial.score:.8f}\n{aligned([['Field', 'Weighted'], *rows], [False, True])}"
    )


def notes(space: Space) -> list[str]:
    """Say why nothing fits, where Ganeti only counts 0."""
    found = [*_n1_notes(space), *_outside_policy(space, "tiered", space.tiered)]
    return [printable(note) for note in (*found, *_outside_policy(space, "standard", space.standard))]


def _n1_notes(space: Space) -> Iterator[str]:
    if space.n1_failures.nodes:
        yield f"too little memory is free on {listing(space.n1_failures.nodes)} to take over from a peer"
    if space.n1_failures.groups:
        yield f"not N+1 already: group {listing(space.n1_failures.groups)}; `htools check` has the details"


def _outside_policy(space: Space, name: str, done: AllocPass) -> Iterator[str]:
    refusals = [stats.nearest for stats in done.fail_stats]
    if not done.placed and refusals and all(refusal.rule == "policy" for refusal in refusals):
        clause = refusal_clause(space.before.cluster, instance_of(space.kind, done.first_size), refusals[0])
        yield f"no {name} instance can be placed: {clause}"


def _counts_spindles(space: Space) -> bool:
    return any(node.exclusive_storage for node in space.before.cluster.nodes.values())


def _spindles(space: Space, count: int) -> str:
    return f", SPN {count}" if _counts_spindles(space) else ""


def _size(space: Space, size: AllocSize) -> str:
    return f"MEM {size.memory_mib}, DSK {size.disk_mib}, CPU {size.vcpus}{_spindles(space, size.spindles)}"


def _outcome(space: Space, initial: Totals, done: AllocPass) -> list[str]:
    final = totals_of(done.after)
    used, total = final.used, final.total
    efficiencies = {
        "memory": share(used.memory_mib, total.memory_mib),
        "disk": share(used.disk_mib, total.disk_mib),
        "vcpu": share(used.vcpus, total.vcpus),
    }
    if _counts_spindles(space):
        efficiencies["spindles"] = share(used.spindles, total.spindles)
    width = max(map(len, efficiencies))
    return [
        f"  - most likely failure reason: {done.main_failure}",
        f"  - initial cluster score: {initial.score:.8f}",
        f"  -   final cluster score: {final.score:.8f}",
        *(f"  - {name:>{width}} usage efficiency: {100 * value:5.2f}%" for name, value in efficiencies.items()),
    ]


Keys: TypeAlias = Mapping[str, object]


def machine_report(space: Space) -> str:
    initial, tiered, final = map(totals_of, (space.before, space.tiered.after, space.standard.after))
    sections: list[tuple[str, Keys]] = [
        ("CLUSTER_", _cluster(initial.total) | {"NODES": len(space.before.cluster.nodes)}),
        ("INI_", _statistics(initial)),
        ("TSPEC_INI_", _spec(space.kind, space.tiered.first_size)),
        ("TRL_", _statistics(tiered)),
        ("", {"TSPEC": " ".join(f"{','.join(map(str, size))}={count}" for size, count in space.tiered.tiers)}),
        ("KM_USED_", _key_metrics(initial.used)),
        ("KM_POOL_", _key_metrics(tiered.used - initial.used)),
        ("KM_UNAV_", _key_metrics(tiered.total - tiered.used)),
        ("SPEC_", _spec(space.kind, space.standard.first_size)),
        ("FIN_", _statistics(final)),
        ("ALLOC_", _allocation(space.standard, initial.instances)),
        ("", {"OK": 1}),
    ]
    return "".join(f"HTS_{prefix}{key}={_quoted(value)}\n" for prefix, keys in sections for key, value in keys.items())


def _quoted(value: object) -> str:
    return str(value) if re.fullmatch(r"[A-Za-z0-9.]*", str(value)) else f"'{value}'"


def _ratio(part: float, whole: float) -> str:
    return f"{share(part, whole):.8f}"


def _cluster(total: Resources) -> dict[str, int]:
    return {
        "MEM": total.memory_mib,
        "DSK": total.disk_mib,
        "CPU": int(total.cpus),
        "VCPU": total.vcpus,
        "SPN": total.spindles,
    }


def _statistics(totals: Totals) -> Keys:
    total, used, free = totals.total, totals.used, totals.total - totals.used
    return {
        "SCORE": f"{totals.score:.8f}",
        "INST_CNT": totals.instances,
        "MEM_FREE": totals.free_memory_mib,
        "MEM_AVAIL": sum(totals.available_memory_mib),
        "MEM_RESVD": totals.free_memory_mib - sum(totals.available_memory_mib),
        "MEM_INST": used.memory_mib,
        "MEM_OVERHEAD": totals.overhead_memory_mib,
        "MEM_EFF": _ratio(used.memory_mib, total.memory_mib),
        "DSK_FREE": free.disk_mib,
        "DSK_AVAIL": sum(totals.available_disk_mib),
        "DSK_RESVD": free.disk_mib - sum(totals.available_disk_mib),
        "DSK_INST": used.disk_mib,
        "DSK_EFF": _ratio(used.disk_mib, total.disk_mib),
        "SPN_FREE": free.spindles,
        "SPN_INST": used.spindles,
        "SPN_EFF": _ratio(used.spindles, total.spindles),
        "CPU_INST": used.vcpus,
        "CPU_EFF": _ratio(used.vcpus, total.vcpus),
        "MNODE_MEM_AVAIL": max(totals.available_memory_mib),
        "MNODE_DSK_AVAIL": max(totals.available_disk_mib),
    }


def _spec(kind: Kind, size: AllocSize) -> Keys:
    return {
        "MEM": size.memory_mib,
        "DSK": size.disk_mib,
        "CPU": size.vcpus,
        "SPN": size.spindles,
        "RQN": instance_of(kind, size).node_count,
        "DISK_TEMPLATE": kind.template,
    }


def _key_metrics(resources: Resources) -> Keys:
    return {
        "CPU": resources.vcpus,
        "NPU": resources.cpus,
        "MEM": resources.memory_mib,
        "DSK": resources.disk_mib,
        "SPN": resources.spindles,
    }


def _allocation(standard: AllocPass, instances_before: int) -> Keys:
    return {
        "USAGE": _ratio(instances_before, instances_before + len(standard.placed)),
        "INSTANCES": len(standard.placed),
        "FAIL_REASON": standard.main_failure.upper(),
        **{f"{mode.upper()}_CNT": count for mode, count in standard.failures},
    }
