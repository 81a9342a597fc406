"""Single refusals, restrictions, broken rules and sizes in plain words."""

from math import isinf

from htools.model.cluster import Cluster, Group, Node, networks_lacking
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.policy import Measure
from htools.model.refusals import NodeRefusal, Unit
from htools.model.restriction import ROLES, Reason, Restriction
from htools.model.tags import failure_domain
from htools.model.violation import Violation

# Each completes "NODE is closed: ...".
WHY_CLOSED = {
    "require": "{tag} asks for nodes tagged {place}",
    "clonemax": "{tag} allows no more in {place} beside {names}",
    "clonemax-mirrors": "counting mirrors, {tag} is reached in {place} by {names}",
    "uses": "{tag} asks for {place}, but no node has a tag htools:has:{place}:N",
    "stranding": "kept for the instances that use {place}",
    "own-set": "outside its placement set {place}",
    "anchor-set": "outside {names}'s placement set {place}",
    "family": "in no placement set with {names}, as {tag} on {place} asks",
    "chosen-set": "outside {place}",
    "packed": "not where the exact packing puts it",
    "held": "held by {place}",
    "own-reservation": "outside its {place}",
    "preferred-reservation": "outside reservation {place}, which it prefers",
}
# A key that is not here has the last.
WHAT_IS_WRONG = {
    "require": "{instances} has the tag {tag}, but its {role} {nodes} is not tagged {place}",
    "clonemax": "{tag} allows {amount} in {place}, but {instances} are there",
    "family": "{place} has the tag {tag}, but {nodes} share no placement set",
    "hostmem": "{nodes} has the tag {tag}, but only {amount} MiB is left for the host",
    "held": "{instances} is on {nodes}, {why}",
    "own-reservation": "{instances} is on {nodes}, {why}",
    "other": "{instances} is on {nodes}: {why}",
}
POLICY_UNITS: dict[Measure, str] = {
    "memory": "of memory",
    "disk-size": "per disk",
    "vcpus": "vCPU{s}",
    "spindles": "spindle{s}",
    "disk-count": "disk{s}",
}
IN_MIB = frozenset({"memory", "disk", "disk-size"})


def reason_text(reason: Reason | str) -> str:
    if isinstance(reason, str):
        return reason
    names = listing(reason.names) if reason.names else ""
    return WHY_CLOSED.get(reason.key, "{place}").format(tag=reason.tag, place=reason.place, names=names)


def broken_rule_text(cluster: Cluster, violation: Violation, reason: Reason) -> str:
    hosts = cluster.instances[violation.instances[0]].nodes if violation.instances else ()
    return WHAT_IS_WRONG.get(reason.key, WHAT_IS_WRONG["other"]).format(
        tag=reason.tag,
        place=reason.place,
        amount=reason.amount,
        why=reason_text(reason),
        nodes=listing(violation.nodes),
        instances=listing(violation.instances or [""]),
        role=dict(zip(hosts, ROLES, strict=False)).get(violation.nodes[0]),
    )


def size(mib: float) -> str:
    """Write a size without rounding, since the difference between need and room may be one MiB."""
    return f"{mib / 1024:.0f} GiB" if mib and mib % 1024 == 0 else f"{mib:.0f} MiB"


def rounded_size(mib: float) -> str:
    """Write a total, where a glance is enough."""
    unit, per_unit = ("TiB", 2**20) if abs(mib) >= 2**20 else ("GiB", 1024) if abs(mib) >= 1024 else ("MiB", 1)
    return f"{round(mib / per_unit, 1):.15g} {unit}"


def counted(count: float, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def condition(node: Node) -> str:
    if node.usable:
        return "online"
    return "offline" if node.offline else "drained" if node.drained else "not vm_capable"


def amount(measure: str, value: float) -> str:
    return size(max(0, value)) if measure in IN_MIB else f"{max(0, value):.10g}"


def has_amounts(refusal: NodeRefusal) -> bool:
    return refusal.unit is not None and not isinf(refusal.need)


def need_and_room(refusal: NodeRefusal) -> tuple[str, str]:
    """Write both in one unit, to be compared at a glance: GiB, unless that would hide the difference."""
    need, room = round(refusal.need, 3), max(0, refusal.free)
    # Ganeti refuses an exact fit.
    more = "more than " if need == room else ""
    if not (refusal.unit and refusal.unit.in_mib):
        return f"{more}{need:.10g}", f"{room:.10g}"
    need_gib, room_gib = round(need / 1024, 2), round(room / 1024, 2)
    if need < 1024 or (need_gib == room_gib and not more):
        return f"{more}{need:.0f} MiB", f"{room:.0f} MiB"
    return f"{more}{need_gib:.15g} GiB", f"{room_gib:.15g} GiB"


def supply(refusal: NodeRefusal, value: float) -> str:
    later = " once stopped and forthcoming instances run" if refusal.planned else ""
    return (refusal.unit or Unit()).left.format(name=refusal.rule, s="" if value == 1 else "s") + later


def policy_amount(measure: Measure, value: int) -> str:
    """Write a policy's figure, as in "8 GiB of memory"."""
    return f"{amount(measure, value)} {POLICY_UNITS[measure].format(s='' if value == 1 else 's')}"


def wanted(refusal: NodeRefusal) -> str:
    """Write the need, as in "48 GiB of memory free"."""
    return f"{need_and_room(refusal)[0]} {supply(refusal, refusal.need)}"


def refusal_clause(cluster: Cluster, instance: Instance, refusal: NodeRefusal) -> str:
    """Say in a clause why one node refuses `instance`."""
    node = cluster.nodes[refusal.node]
    if refusal.rule == "unusable" or not node.vm_capable or node.offline:
        return f"{node.name} is {condition(node)}"
    if has_amounts(refusal):
        need, room = need_and_room(refusal)
        return f"{node.name} has {room} {supply(refusal, refusal.free)} but needs {need} as {refusal.role}"
    match refusal.rule:
        case "policy":
            return _policy_clause(cluster, instance, refusal)
        case "exclusion":
            return f"{node.name} runs {refusal.instance}, which has the same exclusion tag {refusal.tag}"
        case "migration":
            return f"the migration tags do not allow a move from {refusal.source} to {node.name}"
        case "domain":
            return f"{node.name} is in {failure_domain(cluster, node)} with the primary, and would fail with it"
        case "unmirrored":
            return f"two nodes were asked for, but {instance.template} disks have no secondary"
        case "spindles":
            return f"{node.name} has exclusive storage, so each disk of {instance.name} must state its spindles"
    return loss_clause(cluster, refusal.source, refusal.instance)


def loss_clause(cluster: Cluster, failed: str, left_over: str) -> str:
    node = cluster.nodes[failed]
    domain = failure_domain(cluster, node)
    if node.offline and not domain:
        return f"{failed} is offline already, and there is nowhere to go for {left_over}"
    return f"if {domain or failed} failed, {left_over} would have nowhere to go"


def lone_part(cluster: Cluster, node: Node) -> str:
    """Name what a group has only one of, if it fails whole with `node`."""
    return "usable failure domain" if failure_domain(cluster, node) else "usable node"


def missing_networks(group: Group, instance: Instance) -> str:
    return f"network {listing(sorted(networks_lacking(group, instance.networks)))}"


def restriction_clause(restriction: Restriction) -> str:
    verb = "is" if len(restriction.nodes) == 1 else "are"
    role = f" as {restriction.roles[0]}" if len(restriction.roles) == 1 else ""
    state = "closed" if restriction.closed else "best avoided"
    return f"{listing(sorted(restriction.nodes))} {verb} {state}{role}: {reason_text(restriction.reason)}"


def _policy_clause(cluster: Cluster, instance: Instance, refusal: NodeRefusal) -> str:
    group, breach = cluster.groups[cluster.nodes[refusal.node].group], refusal.breach
    policy = f"the instance policy of group {group.name}"
    if breach is None or breach.measure == "template":
        return f"{policy} allows the templates {', '.join(group.policy.templates) or '(none)'}, not {instance.template}"
    if breach.value is None:
        return f"{policy} needs each disk to state its spindles, because the nodes have exclusive storage"
    count = len(group.policy.ranges)
    ranges = f" (that is the first of its {count} ranges, and no other fits either)" if count > 1 else ""
    bound = "requires at least" if breach.value < breach.bound else "allows at most"
    allowed, asked = policy_amount(breach.measure, breach.bound), amount(breach.measure, breach.value)
    return f"{policy} {bound} {allowed}, not {asked}{ranges}"
