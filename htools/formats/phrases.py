"""One refusal, one size or one list of names in plain words."""

from math import isinf

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.policy import Measure
from htools.model.refusals import Refusal, Rule
from htools.model.restriction import Restriction
from htools.model.words import listing as listing

# What a rule measures, to follow an amount.
SUPPLIES: dict[Rule, str] = {
    "memory": "of memory free",
    "disk": "of disk free",
    "reserve": "of memory free beyond its failover reserve",
    "spindles": "spindles free",
    "spindle-use": "of spindle use left under the policy's spindle ratio",
    "vcpus": "vCPUs left under the policy's vCPU ratio",
}
POLICY_UNITS: dict[Measure, str] = {
    "memory": "of memory",
    "disk-size": "per disk",
    "vcpus": "vCPUs",
    "spindles": "spindles",
    "disk-count": "disks",
}
IN_MIB = frozenset({"memory", "disk", "reserve", "disk-size"})


def size(mib: float) -> str:
    """Never rounded, since the difference between need and room may be one MiB."""
    return f"{mib / 1024:.0f} GiB" if mib and mib % 1024 == 0 else f"{mib:.0f} MiB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def printable(line: str) -> str:
    """Names and tags come from the input, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def condition(node: Node) -> str:
    if node.usable:
        return "online"
    return "offline" if node.offline else "drained" if node.drained else "not vm_capable"


def amount(measure: Rule | Measure, value: float) -> str:
    return size(max(0, value)) if measure in IN_MIB else f"{max(0, value):.10g}"


def has_amounts(refusal: Refusal) -> bool:
    return refusal.rule in SUPPLIES and not isinf(refusal.need)


def wanted(refusal: Refusal) -> str:
    """Such as "48 GiB of memory free"."""
    later = " once stopped and forthcoming instances run" if refusal.planned else ""
    # Ganeti refuses an exact fit.
    more = "more than " if refusal.need == max(0, refusal.room) else ""
    return f"{more}{amount(refusal.rule, refusal.need)} {SUPPLIES[refusal.rule]}{later}"


def refusal_clause(cluster: Cluster, instance: Instance, refusal: Refusal) -> str:
    """What one node has against `instance`, as a clause."""
    node = cluster.nodes[refusal.node]
    if refusal.rule == "unusable" or not node.vm_capable or node.offline:
        return f"{node.name} is {condition(node)}"
    if has_amounts(refusal):
        return f"{node.name} as {refusal.role} needs {wanted(refusal)} and has {amount(refusal.rule, refusal.room)}"
    match refusal.rule:
        case "policy":
            return _policy_clause(cluster, instance, refusal)
        case "exclusion":
            return f"{node.name} runs {refusal.instance}, which has the same exclusion tag {refusal.tag}"
        case "migration":
            return f"the migration tags do not allow a move from {refusal.source} to {node.name}"
        case "unmirrored":
            return f"two nodes were asked for, but {instance.template} disks have no secondary"
        case "spindles":
            return f"{node.name} has exclusive storage, so each disk of {instance.name} must state its spindles"
    return f"if {refusal.source} failed, {refusal.instance} would have nowhere to go"


def restriction_clause(restriction: Restriction) -> str:
    verb = "is" if len(restriction.nodes) == 1 else "are"
    role = f" as {restriction.roles[0]}" if len(restriction.roles) == 1 else ""
    state = "closed" if restriction.closed else "best avoided"
    return f"{listing(sorted(restriction.nodes))} {verb} {state}{role}: {restriction.reason}"


def _policy_clause(cluster: Cluster, instance: Instance, refusal: Refusal) -> str:
    group, breach = cluster.groups[cluster.nodes[refusal.node].group], refusal.breach
    policy = f"the instance policy of group {group.name}"
    if breach is None or breach.measure == "template":
        return f"{policy} allows the templates {', '.join(group.policy.templates) or '(none)'}, not {instance.template}"
    if breach.value is None:
        return f"{policy} needs each disk to state its spindles, because the nodes have exclusive storage"
    ranges = f" in the first of its {len(group.policy.ranges)} ranges, and no other fits" * (
        len(group.policy.ranges) > 1
    )
    bound = f"at {'least' if breach.value < breach.bound else 'most'} {amount(breach.measure, breach.bound)}"
    return f"{policy} allows {bound} {POLICY_UNITS[breach.measure]}, not {amount(breach.measure, breach.value)}{ranges}"
