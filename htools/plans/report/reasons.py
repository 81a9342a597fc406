"""Why a move is made; and why something is left undone, with what to do next."""

import shlex
from collections.abc import Sequence
from math import isinf

from htools.allocator.report.mirrors import mirror_obstacle
from htools.allocator.report.phrases import condition, counted, rounded_size
from htools.allocator.report.reasons import PINS, down_in, why_stuck
from htools.check.report import finding_text
from htools.ganeti.commands import MOVE_STOPPED, NEW_SECONDARY, undrain
from htools.kernel.figures import gauge_of
from htools.model.cluster import Cluster, home_group, in_order, instances_in
from htools.model.instance import COPYABLE, MOVABLE, Instance, largest_first
from htools.model.names import listing
from htools.model.outcomes import Stuck
from htools.model.restriction import ROLES
from htools.model.status import primary_is_down, why_primary_cannot_move
from htools.model.violation import Violation
from htools.plans.plan import Bounds, MakesWay, Obstacle, Plan, PlannedMove, Undone
from htools.plans.regroup import groups_with_room

ADD_NODES = "add nodes or remove instances; `htools capacity --size ... --need 1` says how many nodes"
ADD_FAILOVER_TARGET = "give each instance a node that could take it in a failure, by adding, freeing or tagging one"
CANNOT_MOVE, CANNOT_FINISH = "cannot move", "moves, but cannot leave altogether"
PURPOSES = {"n+1": "keeps the group N+1", "grow": "goes where it can grow", "regroup": "evens out the groups"}
# What another group's room might overcome.
OF_ROOM = ("stuck", "side-effects", "too-full", "impossible", "gave-up", "one-node")


def purpose_text(cluster: Cluster, planned: PlannedMove) -> str:
    purpose, move = planned.purpose, planned.move
    if isinstance(purpose, Violation):
        return problem_text(cluster, purpose)
    if isinstance(purpose, MakesWay):
        room = f"makes room on {purpose.node} for {purpose.instance}"
        return f"{room}, should its own node fail" if purpose.failover_target else room
    old, new = move.instance.nodes, move.nodes
    if purpose == "leave" and (home := home_group(cluster, move.instance)) != move.group:
        return f"leaves group {home}"
    if purpose == "leave" and planned.kind == "ReplaceBoth":
        return f"leaves {listing(old)}"
    if purpose == "leave":
        return f"leaves {old[0]}" if new[0] != old[0] else f"takes its mirror off {old[-1]}"
    if purpose in PURPOSES:
        return PURPOSES[purpose]
    if purpose == "return":
        return f"returns to {new[0]}"
    left = [name for name in old if not cluster.nodes[name].usable and (name not in new or name == old[0] != new[0])]
    if left:
        return listing(f"{name} is {condition(cluster.nodes[name])}" for name in left)
    if new[0] != old[0]:
        return "evens out the primaries" if set(new) == set(old) or len(new) == 1 else "evens out primaries and disks"
    return "evens out the mirrors"


def problem_text(cluster: Cluster, violation: Violation) -> str:
    """Word a violation as `check` does; but a plan has one for each instance on a node that is down."""
    if violation.kind in ("mirror", "resync"):
        return (mirror_obstacle(cluster, cluster.instances[violation.instances[0]]) or ("",))[0]
    if violation.kind != "offline" or len(violation.instances) != 1:
        return finding_text(cluster, violation)
    instance = cluster.instances[violation.instances[0]]
    held = [(role, node) for role, node in zip(ROLES, instance.nodes, strict=False) if node in violation.nodes]
    copies = (f"{role} on {node}, which is {condition(cluster.nodes[node])}" for role, node in held)
    return f"{instance.name} has its {', and its '.join(copies)}" if held else finding_text(cluster, violation)


def undone_text(plan: Plan, undone: Undone) -> tuple[str, str, str]:
    """Give the problem, why it stays, and the next step."""
    if undone.violation:
        return problem_text(plan.after.cluster, undone.violation), *_why_and_next(plan, undone)
    if not undone.stuck:
        return "", *_why_and_next(plan, undone)
    name, was = undone.stuck.instance.name, plan.before.cluster.instances[undone.stuck.instance.name].nodes
    has_moved = plan.after.cluster.instances[name].nodes != was and not plan.waves
    problem = f"{name} {CANNOT_FINISH if has_moved else CANNOT_MOVE}"
    if undone.obstacle == "budget":
        return problem, *_why_and_next(plan, undone)
    why = _why_it_stays(plan.after.cluster, plan.bounds, undone.obstacle, undone.stuck)
    return problem, why, "" if _is_roll(plan) else _way_off(plan, undone, undone.stuck)


def _is_roll(plan: Plan) -> bool:
    return bool(plan.waves or plan.left_out)


def _way_off(plan: Plan, undone: Undone, stuck: Stuck) -> str:
    if undone.obstacle == "fixed" or stuck.cause == "mirror":
        return ""
    if stuck.instance.template in COPYABLE and stuck.instance.name not in plan.bounds.may_stop:
        return "give --allow-downtime to stop and copy such instances"
    if primary_is_down(plan.after.cluster, stuck.instance):
        return _next_step_for(plan.after.cluster, stuck.instance)
    return "" if stuck.cause == "immovable" else "add, free or tag a node that will do"


def group_advice(plan: Plan, undone: Undone) -> str:
    """Say which groups could take in what is left, if that would help. Empty if none could."""
    if undone.obstacle not in OF_ROOM or _is_roll(plan):
        return ""
    return other_group_advice(plan, [undone.group] if undone.group else plan.groups, undone.stuck)


def other_group_advice(plan: Plan, groups: Sequence[str], stuck: Stuck | None = None) -> str:
    cluster = plan.after.cluster
    if len(cluster.groups) < 2:
        return ""
    residents = (vm for vm in instances_in(cluster) if home_group(cluster, vm) in groups and vm.template in MOVABLE)
    samples = [cluster.instances[stuck.instance.name]] if stuck else sorted(residents, key=largest_first)[-3:]
    if not (names := groups_with_room(plan, samples, [*groups, *plan.bounds.to_groups])):
        return ""
    flags = " ".join(f"--to-group {shlex.quote(name)}" for name in names)
    return f"{_groups_text(names)} {'has' if len(names) == 1 else 'have'} room, so allow moves there with {flags}"


def _why_it_stays(cluster: Cluster, bounds: Bounds, obstacle: Obstacle, stuck: Stuck) -> str:
    if obstacle == "fixed":
        return "; ".join(_why_may_not_move(cluster, bounds, stuck.instance))
    if obstacle == "side-effects":
        return "every way off its node breaks a rule in one of its steps"
    by_hand = f"; {_by_hand(cluster, 'them')}"
    return why_stuck(cluster, stuck) + by_hand * (stuck.cause == "immovable")


def _by_hand(cluster: Cluster, disks: str = "local disks") -> str:
    how = f"copy {disks} by hand" if cluster.is_inventory else f"`{MOVE_STOPPED}` copies {disks}"
    return f"{how}, with the instance stopped"


def _why_and_next(plan: Plan, undone: Undone) -> tuple[str, str]:
    cluster, bounds, groups = plan.after.cluster, plan.bounds, (undone.group,) if undone.group else plan.groups
    match undone.obstacle:
        case "budget":
            return _spent(plan), f"raise {_budget_flags(bounds)}, or plan again once these moves are made"
        case "one-node" if len(_usable_in(cluster, groups)) > len(groups):
            return "its nodes all fail together", "add a node in another failure domain, or bring one back"
        case "one-node":
            return _too_few_nodes(cluster, groups), "add a node to the group, or bring one back"
        case "fixed":
            return _why_fixed(cluster, bounds, undone)
        case "stuck":
            assert undone.stuck, "the search says which instance is stuck"
            if undone.stuck.cause == "mirror" and (obstacle := mirror_obstacle(cluster, undone.stuck.instance)):
                is_told = undone.violation and undone.violation.kind in ("mirror", "resync")
                return "no move that is open to the plan repairs it" if is_told else obstacle[0], obstacle[1]
            why = f"{undone.stuck.instance.name} cannot move: {why_stuck(cluster, undone.stuck)}"
            return why, _next_step_for(cluster, undone.stuck.instance)
        case "side-effects":
            why = f"each move that would help breaks another rule, a limit or N+1; {_room_in(plan, groups)}"
            return why, "free or add a node, or relax one of the rules that `htools check` then names"
        case "not-a-placement":
            return "no move bears on it", "correct the tag or the reservation"
        case "too-full":
            return f"the cluster is too full for any moves to help; {_room_in(plan, groups)}", ADD_NODES
        case "not-n+1":
            return f"{_groups_text(groups)} is not N+1 as it is", "`htools repair` plans the moves for that"
        case "impossible":
            why = f"no layout of the instances that may move would do; {_room_in(plan, groups)}"
            return why, ADD_FAILOVER_TARGET if undone.violation else ADD_NODES
        case "too-large":
            return (
                "it would be refused even if every node were empty",
                "change the request, or add a node that could take it",
            )
        case "gave-up":
            flags = _budget_flags(bounds)
            why = f"the search gave up{' within the budget' * bool(flags)}, though a plan may exist"
            otherwise = ADD_FAILOVER_TARGET if undone.violation else ADD_NODES
            return f"{why}; {_room_in(plan, groups)}", f"raise {flags}" if flags else otherwise


def _next_step_for(cluster: Cluster, instance: Instance) -> str:
    primary, *secondary = instance.nodes
    if not primary_is_down(cluster, instance) or (not secondary and instance.template in MOVABLE):
        is_movable = instance.template in MOVABLE
        return "give it a node that will do, by adding, freeing or tagging one" if is_movable else _by_hand(cluster)
    if not secondary or cluster.nodes[secondary[0]].dead:
        return f"bring {' or '.join(instance.nodes)} back, or restore from a backup"
    if not cluster.nodes[secondary[0]].usable:
        return f"undrain its secondary with `{undrain(secondary[0])}`, or bring {primary} back"
    return f"make its secondary {secondary[0]} fit to take it, as no other node has its disks; or bring {primary} back"


def _groups_text(groups: Sequence[str]) -> str:
    return f"group{'s' * (len(groups) > 1)} {listing(groups)}" if groups else "the cluster"


def _budget_flags(bounds: Bounds) -> str:
    given = {"--max-moves": bounds.max_moves, "--max-traffic": bounds.max_traffic_mib}
    return " or ".join(flag for flag, limit in given.items() if limit is not None)


def _spent(plan: Plan) -> str:
    bounds, traffic, spent = plan.bounds, rounded_size(plan.traffic_mib), []
    if bounds.max_moves is not None:
        spent.append(f"{len(plan.moves)} of {counted(bounds.max_moves, 'move')}")
    if bounds.max_traffic_mib is not None:
        spent.append(f"{traffic} of {rounded_size(bounds.max_traffic_mib)} of traffic")
    return f"more moves would help, but the budget allows no more ({' and '.join(spent)} spent)"


def _usable_in(cluster: Cluster, groups: Sequence[str]) -> list[str]:
    return [node.name for node in in_order(cluster.nodes) if node.usable and node.group in groups]


def _too_few_nodes(cluster: Cluster, groups: Sequence[str]) -> str:
    counts = (
        f"group {group} has {counted(len(_usable_in(cluster, [group])), 'usable node')}{down_in(cluster, group)}"
        for group in groups
    )
    return f"a move takes two nodes, and {listing(counts) if groups else 'there is none'}"


def _room_in(plan: Plan, groups: Sequence[str]) -> str:
    columns, nodes = plan.after.columns, _usable_in(plan.after.cluster, groups)
    free = gauge_of(columns, nodes).free
    amounts = [_amount_text(column, amount) for column, amount in free.items() if not isinf(amount)]
    room = f"{listing(amounts)} are free on the {counted(len(nodes), 'usable node')} of {_groups_text(groups)}"
    sizes = [mib for node in nodes if (mib := gauge_of(columns, [node]).capacity["memory_mib"]) > 0]
    if not plan.options.check_n1 or len(sizes) < 2:
        return room
    return f"{room}, and N+1 needs at least {rounded_size(min(sizes))} of memory to stay free"


def _why_fixed(cluster: Cluster, bounds: Bounds, undone: Undone) -> tuple[str, str]:
    violation, instances = undone.violation, in_order(cluster.instances)
    if violation is None:
        fixed = [instance for instance in instances if home_group(cluster, instance) == undone.group]
    elif violation.instances:
        fixed = [cluster.instances[name] for name in violation.instances]
    else:
        fixed = [instance for instance in instances if not set(violation.nodes).isdisjoint(instance.nodes)]
    by_cause: dict[tuple[str, str], list[str]] = {}
    for instance in fixed:
        by_cause.setdefault(_why_may_not_move(cluster, bounds, instance), []).append(instance.name)
    if not by_cause:
        return "there is no instance to move", "correct the node's tags or figures"
    causes = "; ".join(f"{cause} for {listing(names, 3)}" for (cause, _), names in by_cause.items())
    where = f" in group {undone.group}" if violation is None else " in question"
    return f"no instance{where} may move: {causes}", "; ".join(next_step for _, next_step in by_cause)


def _why_may_not_move(cluster: Cluster, bounds: Bounds, instance: Instance) -> tuple[str, str]:
    if pin := why_primary_cannot_move(cluster, instance):
        return PINS[pin]
    if instance.name in bounds.fixed:
        return "--exclude-instances is given", "exclude fewer instances"
    if obstacle := mirror_obstacle(cluster, instance):
        return obstacle
    if instance.template not in MOVABLE:
        return "the disks are local", _by_hand(cluster)
    return "the two copies are in different groups", f"`{NEW_SECONDARY}` brings them into one group"


def _amount_text(column: str, amount: float) -> str:
    if column.endswith("_mib"):
        return f"{rounded_size(amount)} of {column.removesuffix('_mib')}"
    return counted(int(amount), "vCPU") if column == "vcpus" else f"{amount} {column}"
