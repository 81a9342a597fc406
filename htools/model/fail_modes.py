"""Ganeti's coarser names for the reasons of a refusal."""

from collections.abc import Iterable

from htools.model.refusals import FailStats, NodeRefusal

# In the order in which Ganeti lists them.
FAIL_MODES = ("FailMem", "FailDisk", "FailCPU", "FailN1", "FailTags", "FailMig", "FailDiskCount", "FailSpindles")
MODE_OF: dict[str, str] = {
    "memory": "FailMem",
    "disk-size": "FailDisk",
    "template": "FailDisk",
    "unmirrored": "FailDisk",
    "vcpus": "FailCPU",
    "n+1": "FailN1",
    "exclusion": "FailTags",
    "migration": "FailMig",
    "unusable": "FailMig",
    "disk-count": "FailDiskCount",
    "spindles": "FailSpindles",
}


def fail_mode(refusal: NodeRefusal) -> str:
    if refusal.unit:
        return refusal.unit.fail_mode
    if (refusal.rule, refusal.role) == ("unusable", "secondary"):
        # Ganeti has no mode for a secondary that nothing could fail over to.
        return "FailN1"
    return MODE_OF[refusal.breach.measure if refusal.breach else refusal.rule]


def failure_counts(fail_stats: Iterable[FailStats]) -> dict[str, int]:
    """How many candidates each mode turned away."""
    counts = dict.fromkeys(FAIL_MODES, 0)
    for stats in fail_stats:
        counts[fail_mode(stats.nearest)] += stats.count
    return counts
