"""An outcome in plain sentences: the true cause of a refusal, and the warnings that go with a success."""

from collections.abc import Iterable, Iterator, Sequence

from toolz import groupby, unique

from htools.allocator.answer import Answer
from htools.allocator.report.mirrors import mirror_obstacle
from htools.allocator.report.phrases import (
    condition,
    has_amounts,
    lone_part,
    loss_clause,
    missing_networks,
    need_and_room,
    reason_text,
    refusal_clause,
    restriction_clause,
    wanted,
)
from htools.ganeti.commands import CLEAN_UP_MIGRATION, FAIL_OVER, LET_MOVE
from htools.model.cluster import Cluster, Node, home_group, in_order, is_allocable
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import Allocation, Denied, GroupResults, Move, Moves, NoFit, Stuck
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.restriction import ROLES, Restriction, open_nodes
from htools.model.status import Pin, why_primary_cannot_move
from htools.model.tags import failure_domain, required_tags
from htools.model.values import replace

MAX_OTHER_CAUSES = 3
MAX_STRANDED = 20
# What the exact search made of a batch.
VERDICTS = {
    "impossible": "no placement exists for the whole batch",
    "not-found": "the whole batch may fit in some other way, but none was found in time",
    None: "",
}
# Why an instance stays, and the next step.
PINS: dict[Pin, tuple[str, str]] = {
    "auto-balance": ("auto_balance is off", f"`{LET_MOVE}` lets an instance move"),
    "always-failover": (
        "always_failover would turn a migration into a reboot",
        f"`{FAIL_OVER}` moves such an instance when a reboot suits you",
    ),
    "unknown-state": (
        "the state is unknown (ERROR_nodedown)",
        "make the primary answer again, or mark it offline once you know that it is down",
    ),
    "wrong-node": (
        "the primary is not where it runs (ERROR_wrongnode)",
        f"`{CLEAN_UP_MIGRATION}` records where an instance runs after a failed migration",
    ),
}


def why_refused(cluster: Cluster, group_results: GroupResults) -> str:
    no_fits = group_results.no_fits
    tried = [no_fit for no_fit in no_fits if is_allocable(no_fit.group, group_results.named_group)]
    closed = _merged([restriction for no_fit in tried for restriction in no_fit.closed])
    fail_stats = [no_fit.fail_stats for no_fit in tried if no_fit.fail_stats]
    where = f" in group {tried[0].group.name}" if group_results.named_group and tried else ""
    causes = _limit_clauses(
        cluster, group_results.instance, fail_stats, where, bool(closed) or len(fail_stats) < len(group_results.results)
    )
    causes += _other_policies(cluster, fail_stats)
    causes += map(restriction_clause, closed)
    causes += _open_but_down(
        cluster, {no_fit.group.name for no_fit in tried if no_fit.closed}, [*group_results.restrictions, *closed]
    )
    causes += [
        _group_clause(cluster, group_results, no_fit)
        for no_fit in tried
        if no_fit.cause != "limits" and not no_fit.closed
    ]
    causes += _unallocable_with_room(group_results)
    return _sentences(causes or ["every group in question is unallocable" if no_fits else "there is no node to try"])


def why_denied(cluster: Cluster, denied: Denied) -> str:
    if denied.group_results is None:
        return denied.reason
    refusal = denied.group_results
    return f"{denied.reason}. For {refusal.instance.name} in that set, {why_refused(cluster, refusal)}"


def why_stuck(cluster: Cluster, stuck: Stuck) -> str:
    instance = stuck.instance
    if stuck.cause == "immovable":
        return f"its {instance.template} disks cannot leave {instance.nodes[0]} by a migration"
    if stuck.cause == "no-secondary":
        return f"its {instance.template} disks have no secondary to replace"
    if stuck.cause == "pinned" and (pin := why_primary_cannot_move(cluster, instance)):
        return "; ".join(PINS[pin])
    if stuck.cause == "mirror":
        return "; ".join(mirror_obstacle(cluster, instance) or ())
    if stuck.group_results:
        return (
            why_refused(cluster, stuck.group_results)
            if stuck.group_results.results
            else "there is no other group with nodes to move to"
        )
    causes = _limit_clauses(cluster, instance, [stuck.fail_stats], "", bool(stuck.closed))
    causes += map(restriction_clause, _merged(stuck.closed))
    group = home_group(cluster, instance)
    shortage = f"group {group} has too few other nodes that are usable and not being emptied{down_in(cluster, group)}"
    return _sentences(causes or [shortage])


def why_stranded(cluster: Cluster, instance: Instance, fail_stats: tuple[FailStats, ...]) -> str:
    """Say why `instance` could not leave its primary if that failed."""
    primary, secondary = (cluster.nodes[instance.nodes[at]] for at in (0, -1))
    required = [tag for tag in required_tags(instance.tags) if tag in primary.tags]
    domain = failure_domain(cluster, primary)
    if instance.template != "drbd":
        where = f" tagged {listing(required)} in its group" if required else " in its group"
        where += f" outside {domain}" if domain else ""
        causes = _limit_clauses(cluster, instance, [fail_stats], where, some_barred=False)
        return _sentences(causes or [f"no other node{where} may take instances in{down_in(cluster, primary.group)}"])
    if fail_stats:
        return f"it cannot fail over, because {refusal_clause(cluster, instance, fail_stats[0].nearest)}"
    if not secondary.usable:
        return f"its secondary {secondary.name} is {condition(secondary)}"
    if domain and domain == failure_domain(cluster, secondary):
        return f"its secondary {secondary.name} is in {domain} too"
    if lacking := [tag for tag in required if tag not in secondary.tags]:
        return f"its secondary {secondary.name} is not tagged {listing(lacking)}, as htools:require asks"
    return f"its secondary {secondary.name} is held for maintenance"


def pinned_clause(cluster: Cluster, instance: str, node: Node) -> str:
    failed, other = failure_domain(cluster, node) or node.name, lone_part(cluster, node)
    return f"{instance} would stay down if {failed} failed: its tags allow no other {other} of group {node.group}"


def warnings_of(answer: Answer) -> list[str]:
    cluster, outcome = answer.after.cluster, answer.outcome
    moves = outcome.moved if isinstance(outcome, Moves) else ()
    found = [
        *answer.warnings,
        *(warning for allocation in answer.allocations for warning in _allocation_warnings(cluster, allocation)),
        *(warning for move in moves for warning in move_warnings(cluster, move)),
        *(_n1_cost_warnings(cluster, outcome) if isinstance(outcome, Moves) else ()),
    ]
    return list(unique(found)) if answer.success else []


def down_in(cluster: Cluster, group: str) -> str:
    down = [node for node in in_order(cluster.nodes) if node.group == group and not node.usable]
    return f" ({listing(f'{node.name} is {condition(node)}' for node in down)})" if down else ""


def move_warnings(cluster: Cluster, move: Move) -> Iterator[str]:
    if move.choice:
        yield from _n1_warnings(cluster, move.choice)
    yield from _avoidance_warnings(move.instance, move.avoided)
    if move.squeezed:
        which = f"{'all of ' * (len(move.squeezed) > 1)}{listing(move.squeezed, MAX_STRANDED)}"
        yield f"the move of {move.instance.name} leaves {move.nodes[0]} too little memory to start {which}"
    # A node that lacks the memory also lacks the reserve; once is enough.
    for refusal in unique(move.overrode, key=lambda refusal: (refusal.node, refusal.rule == "exclusion")):
        if cluster.nodes[refusal.node].usable:
            yield f"the move of {move.instance.name} is forced: {refusal_clause(cluster, move.instance, refusal)}"


def why_not_placed(refusal: Answer) -> str:
    outcome = refusal.outcome
    assert isinstance(outcome, GroupResults | Denied), "one instance is refused in no other way"
    return outcome.reason if isinstance(outcome, Denied) else why_refused(refusal.after.cluster, outcome)


def distinct_warnings(answers: Iterable[Answer]) -> tuple[str, ...]:
    return tuple(unique(warning for answered in answers for warning in warnings_of(answered)))


def _sentences(causes: Sequence[str]) -> str:
    first, *others = causes
    return f"{first}. Also, {', and '.join(others[:MAX_OTHER_CAUSES])}" if others else first


def _merged(restrictions: Sequence[Restriction]) -> list[Restriction]:
    alike = groupby(lambda restriction: (restriction.reason, restriction.roles), restrictions).values()
    return [replace(same[0], nodes=frozenset().union(*(restriction.nodes for restriction in same))) for same in alike]


def _limit_clauses(
    cluster: Cluster,
    instance: Instance,
    stats_by_group: Sequence[tuple[FailStats, ...]],
    where: str,
    some_barred: bool,
) -> list[str]:
    """Write one clause a rule. The rule that stopped the candidates which got furthest comes first.

    `where` follows the word "node". With `some_barred`, there are nodes that were never held to the limits.
    """
    refusals = [stats.nearest for fail_stats in stats_by_group for stats in reversed(fail_stats)]
    by_rule = groupby(lambda refusal: refusal.rule, sorted(refusals, key=_progress, reverse=True))
    nearest = [max(alike, key=lambda refusal: (_progress(refusal), refusal.room)) for alike in by_rule.values()]
    if not nearest:
        return []
    sole = len({(refusal.rule, refusal.role, refusal.planned) for refusal in refusals}) == 1 and not some_barred
    noun = "node" if nearest[0].role == "primary" else "secondary"
    subject = f"{_scope(cluster, instance) if sole else 'otherwise suitable '}{noun}{where}"
    others = (refusal_clause(cluster, instance, refusal) for refusal in nearest[1:])
    return list(unique([_headline(cluster, instance, nearest[0], subject), *others]))


def _scope(cluster: Cluster, instance: Instance) -> str:
    """Qualify "no node", which would be untrue if a node that was never in question has the room."""
    if instance.nodes:
        return "eligible "
    return "usable " if any(node.drained for node in cluster.nodes.itervalues()) else ""


def _other_policies(cluster: Cluster, stats_by_group: Sequence[tuple[FailStats, ...]]) -> list[str]:
    """Name the groups whose policy refuses, beyond the first, which has a clause of its own."""
    refusals = (
        stats.nearest for fail_stats in stats_by_group for stats in fail_stats if stats.nearest.rule == "policy"
    )
    others = list(unique(cluster.nodes[refusal.node].group for refusal in refusals))[1:]
    return [f"it is outside the policy of group{'s' * (len(others) > 1)} {listing(others)}"] if others else []


def _unallocable_with_room(group_results: GroupResults) -> list[str]:
    names = [placement.group.name for placement in group_results.placements]
    if len(names) > 1:
        return [f"groups {listing(names)} have room, but their allocation policy is unallocable"]
    return [f"group {name} has room, but its allocation policy is unallocable" for name in names]


def _progress(refusal: NodeRefusal) -> tuple[bool, ...]:
    return refusal.rule == "n+1", refusal.role == "secondary", refusal.rule != "policy"


def _headline(cluster: Cluster, instance: Instance, refusal: NodeRefusal, subject: str) -> str:
    """Write the clause about the nearest node, widened to every `subject` where that is true."""
    node, clause = cluster.nodes[refusal.node], refusal_clause(cluster, instance, refusal)
    if refusal.rule == "n+1":
        return f"no placement leaves group {node.group} N+1 ({clause})"
    if refusal.rule == "disk" and not any(host.total_disk_mib for host in cluster.nodes.itervalues()):
        return f"it needs {wanted(refusal)}, but the request reports no disk on any node"
    # In a move one of its own nodes may be a given, and then no other was in question.
    if node.name in instance.nodes:
        return f"its {ROLES[instance.nodes.index(node.name)]} {clause}" if clause.startswith(node.name) else clause
    if not node.usable:
        return clause
    if refusal.rule == "exclusion":
        example = f"{node.name} runs {refusal.instance}, tagged {refusal.tag}"
        return f"every {subject} runs an instance that shares an exclusion tag with it ({example})"
    if refusal.rule == "migration":
        return f"the migration tags allow no move from {refusal.source} to any {subject}, such as {node.name}"
    if has_amounts(refusal):
        return f"no {subject} has {wanted(refusal)} (closest: {node.name} with {need_and_room(refusal)[1]})"
    return clause


def _group_clause(cluster: Cluster, group_results: GroupResults, no_fit: NoFit) -> str:
    group = no_fit.group.name
    if no_fit.cause == "network":
        return f"group {group} is not connected to {missing_networks(no_fit.group, group_results.instance)}"
    has_one = any(node.group == group and node.usable for node in cluster.nodes.itervalues())
    shortage = "only one usable node, and DRBD needs two" if has_one else "no usable node"
    return f"group {group} has {shortage}{down_in(cluster, group)}"


def _open_but_down(cluster: Cluster, groups: set[str], restrictions: Sequence[Restriction]) -> list[str]:
    """Name the nodes that a restriction leaves open but that are down: these are the ones to bring back."""
    down = [node.name for node in in_order(cluster.nodes) if node.group in groups and not node.usable]
    allowed = open_nodes(restrictions, "primary", down)
    return [listing(f"{name} is {condition(cluster.nodes[name])}" for name in allowed)] if allowed else []


def _n1_warnings(cluster: Cluster, allocation: Allocation) -> Iterator[str]:
    placement, primary = allocation.placement, cluster.nodes[allocation.nodes[0]]
    if placement.pinned:
        yield pinned_clause(cluster, allocation.instance.name, primary)
    if placement.lone_node:
        yield f"group {placement.group.name} has only one {lone_part(cluster, primary)}, so it cannot be N+1"
    if placement.stranded:
        names = listing(placement.stranded, MAX_STRANDED)
        yield f"group {placement.group.name} is not N+1: {names} already could not leave a failed node"


def _avoidance_warnings(instance: Instance, avoided: tuple[Restriction, ...]) -> Iterator[str]:
    for restriction in avoided:
        if not restriction.quiet:
            nodes = listing(sorted(restriction.nodes))
            yield f"{instance.name} goes to {nodes} for want of a better place: {reason_text(restriction.reason)}"


def _allocation_warnings(cluster: Cluster, allocation: Allocation) -> Iterator[str]:
    yield from _n1_warnings(cluster, allocation)
    yield from _avoidance_warnings(allocation.group_results.instance, allocation.placement.avoided)


def _n1_cost_warnings(cluster: Cluster, moves: Moves) -> Iterator[str]:
    without = f" without {listing(moves.emptied)}" if moves.emptied else ""
    for group, (first, *others) in groupby(lambda loss: cluster.nodes[loss.node].group, moves.n1_cost).items():
        failed = unique(failure_domain(cluster, cluster.nodes[loss.node]) or loss.node for loss in others)
        more = f", and the same goes for instances of {listing(failed)}" if others else ""
        example = loss_clause(cluster, first.node, first.instance)
        yield f"group {group} will not be N+1{without}: {example}{more}"
