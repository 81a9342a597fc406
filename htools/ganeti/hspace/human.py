"""The report for people, in Ganeti's words, and what goes to stderr beside it."""

from collections.abc import Iterator

from htools.allocator.report.phrases import refusal_clause
from htools.ganeti.hspace.passes import AllocPass, Space
from htools.ganeti.hspace.sizes import AllocSize, instance_of
from htools.ganeti.hspace.totals import Totals, totals_of
from htools.ganeti.node_table import aligned
from htools.kernel.figures import share
from htools.model.names import listing, printable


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
    """Ganeti counts 0 without saying why."""
    found = [*_damage_notes(space), *_outside_policy(space, "tiered", space.tiered)]
    return [printable(note) for note in (*found, *_outside_policy(space, "standard", space.standard))]


def _damage_notes(space: Space) -> Iterator[str]:
    if space.damage.nodes:
        yield f"too little memory is free on {listing(space.damage.nodes)} to take over from a peer"
    if space.damage.groups:
        yield f"not N+1 already: group {listing(space.damage.groups)}; `htools check` has the details"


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
