"""The `--machine-readable` report: `HTS_KEY=value` lines, for a shell to source."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from htools.ganeti.hspace.passes import AllocPass, Space
from htools.ganeti.hspace.sizes import AllocSize, Kind, instance_of
from htools.ganeti.hspace.totals import Resources, Totals, totals_of
from htools.kernel.figures import share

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
