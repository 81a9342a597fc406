"""Why instances cannot leave the nodes that are being evacuated."""

from htools.formats.plans.words import what_fixes
from htools.formats.reasons import why_stuck
from htools.model.cluster import Cluster
from htools.plans.plan import Bounds, MovePlan, Undone


def stuck_reasons(plan: MovePlan, bounds: Bounds) -> dict[str, str]:
    """By the instance's name."""
    cluster = plan.after.cluster
    return {undone.stuck.instance.name: reason_for(cluster, bounds, undone) for undone in plan.undone if undone.stuck}


def reason_for(cluster: Cluster, bounds: Bounds, undone: Undone) -> str:
    assert undone.stuck, "an evacuation names each instance"
    if undone.obstacle == "fixed":
        return "; ".join(what_fixes(cluster, bounds, undone.stuck.instance))
    if undone.obstacle == "side-effects":
        return "every way off its node breaks a rule in one of its steps"
    by_hand = "; `gnt-instance move` copies them, with the instance stopped"
    return why_stuck(cluster, undone.stuck) + by_hand * (undone.stuck.cause == "immovable")
