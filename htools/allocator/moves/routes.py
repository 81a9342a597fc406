"""Moving one instance: the kinds of move, the limits that each must pass, and the best nodes for it.

A route is one move after another. A move off a node that is down is forced.
"""

from collections.abc import Container, Iterator, Sequence
from functools import reduce
from itertools import pairwise, repeat
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns, without_instance
from htools.kernel.limits import (
    Check,
    falls_short,
    migration_check,
    primary_checks,
    secondary_checks,
    usable_check,
)
from htools.kernel.score import baseline_of, scope_of, score_changes, score_of
from htools.kernel.state import State
from htools.kernel.trial import (
    Trial,
    as_column,
    candidates_of,
    every_refusal,
    fail_stats_of,
    nodes_at,
    passing,
    ranked,
    refusals_of,
    sparing_holders,
    trial_of,
)
from htools.model.instance import MOVABLE, Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Action, Move, Step, Stuck
from htools.model.refusals import NodeRefusal
from htools.model.requests import EvacMode
from htools.model.resources import DISK, MEMORY, is_held_now, is_needed_for_failover
from htools.model.restriction import ROLES, Restriction, Role, avoided, avoided_at, bearing_on, closing, open_nodes

MoveKind: TypeAlias = Literal[
    "FailoverToAny",
    "Failover",
    "ReplaceSecondary",
    "Move",
    "ReplaceAndFailover",
    "ReplacePrimary",
    "FailoverAndReplace",
    "ReplaceBoth",
]
Route: TypeAlias = tuple[MoveKind, ...]
# The first four kinds are one opcode each, and the others are made of those. `Move` and `ReplaceBoth` are not hbal's.
STEPS: dict[MoveKind, Route] = {
    "FailoverToAny": ("FailoverToAny",),
    "Failover": ("Failover",),
    "ReplaceSecondary": ("ReplaceSecondary",),
    "Move": ("Move",),
    "ReplaceAndFailover": ("ReplaceSecondary", "Failover"),
    "ReplacePrimary": ("Failover", "ReplaceSecondary", "Failover"),
    "FailoverAndReplace": ("Failover", "ReplaceSecondary"),
    "ReplaceBoth": ("ReplaceSecondary", "Failover", "ReplaceSecondary"),
}
COPYING: dict[MoveKind, Action] = {"ReplaceSecondary": "replace-secondary", "Move": "move"}
Place = TypeVar("Place")
# Stands for any node that the instance is not on.
NEW = ""
DRBD_ROUTES: dict[EvacMode, Route] = {
    "primary-only": ("Failover",),
    "secondary-only": ("ReplaceSecondary",),
    "all": ("ReplaceSecondary", "Failover", "ReplaceSecondary"),
}
# In the order in which Ganeti tries them.
DRBD_KINDS: tuple[MoveKind, ...] = (
    "Failover",
    "ReplaceSecondary",
    "ReplaceAndFailover",
    "ReplacePrimary",
    "FailoverAndReplace",
)


class Mover(Struct, frozen=True):
    # They do not hold the instance.
    columns: Columns
    instance: Instance
    restrictions: tuple[Restriction, ...]
    ignore_soft_errors: bool
    # The nodes that gain a role are held to the soft limits even off a node that is down.
    strict: bool = False
    # The nodes that --min-disk does not bind, since they gain no disk.
    holders: tuple[str, ...] = ()


class ScoredMove(NamedTuple):
    kind: MoveKind
    nodes: tuple[str, ...]
    # Of the group, after the move.
    score: float


def stops(kind: MoveKind, nodes: tuple[Place, ...], targets: Iterator[Place]) -> list[tuple[Place, ...]]:
    """List the instance's nodes at the start and after each step. Every step but a Failover takes one of `targets`."""
    visited = [nodes]
    for step in STEPS[kind]:
        nodes = nodes[::-1] if step == "Failover" else (*nodes[:-1], next(targets))
        visited.append(nodes)
    return visited


def actions_of(kind: MoveKind) -> list[Action]:
    return [COPYING.get(step, "migrate") for step in STEPS[kind]]


def steps_to(route: Route, instance: Instance, nodes: tuple[str, ...]) -> tuple[Step, ...]:
    targets = (node for node, end in zip(nodes, _ending(route, instance), strict=True) if end == NEW)
    return tuple(
        Step(action, None if step == "Failover" else next(targets))
        for kind in route
        for step, action in zip(STEPS[kind], actions_of(kind), strict=True)
    )


def in_question(route: Route, instance: Instance, targets: Sequence[str]) -> dict[Role, Sequence[str]]:
    """Map each role that a node takes on anew to the nodes that could. A former primary that stays gains nothing."""
    ends = zip(ROLES, _ending(route, instance), strict=False)
    return {
        role: targets if end == NEW else [end]
        for role, end in ends
        if end == NEW or (role == "primary" and end != instance.nodes[0])
    }


def try_route(mover: Mover, route: Route, targets: Sequence[str]) -> Trial:
    """Hold every choice of `targets` for `route` to the limits."""
    ending, gaining = _ending(route, mover.instance), in_question(route, mover.instance, targets)
    primaries, *secondaries = (
        open_nodes(mover.restrictions, role, gaining[role]) if role in gaining else [end]
        for role, end in zip(ROLES, ending, strict=False)
    )
    candidates = candidates_of(mover.columns, primaries, secondaries[0] if secondaries else None)
    new = (nodes for (_, nodes), end in zip(candidates.roles, ending, strict=True) if end == NEW)
    nodes, checks = tuple(as_column(mover.columns, [name]) for name in mover.instance.nodes), []
    if len(route) == 1 and STEPS[route[0]][0] == "Failover":
        checks.append(usable_check(mover.columns, nodes[1]))
    for kind in route:
        visited = stops(kind, nodes, new)
        nodes = visited[-1]
        checks += _checks(mover, kind, visited)
    return trial_of(candidates, checks)


def route_for(state: State, instance: Instance, mode: EvacMode) -> Result[Route, Stuck]:
    """Choose the route that the instance's storage allows for an evacuation."""
    if instance.template == "drbd":
        # The disks can only be copied from a node that is up.
        fails_over_first = mode == "all" and not state.cluster.nodes[instance.nodes[0]].usable
        return Success(("Failover", *DRBD_ROUTES[mode]) if fails_over_first else DRBD_ROUTES[mode])
    if instance.template not in MOVABLE:
        return Failure(Stuck(instance, "immovable"))
    return Failure(Stuck(instance, "no-secondary")) if mode == "secondary-only" else Success(("FailoverToAny",))


def mover_for(state: State, instance: Instance, options: Options) -> Mover:
    columns = without_instance(state.columns, instance)
    holders = instance.nodes if columns.layout.keeps_disk and not options.min_disk_binds_holders else ()
    restrictions = restrictions_on(options, state, instance)
    return Mover(columns, instance, restrictions, options.ignore_soft_errors, holders=holders)


def best_move(mover: Mover, group: str, targets: Sequence[str], route: Route) -> Result[Move, Stuck]:
    return ranked_moves(mover, group, targets, route).map(best_of)


def best_of(moves: Iterator[Move]) -> Move:
    return next(moves)


def ranked_moves(mover: Mover, group: str, targets: Sequence[str], route: Route) -> Result[Iterator[Move], Stuck]:
    """Yield the moves onto `targets` lazily, from the one that leaves `group` with the best score."""
    if not mirror_allows(mover.instance, route[0]):
        return Failure(Stuck(mover.instance, "mirror"))
    columns, instance, trial = mover.columns, mover.instance, try_route(mover, route, targets)
    if not trial.passed:
        fail_stats, gaining = fail_stats_of(columns, instance, trial), in_question(route, instance, targets)
        closed = bearing_on(closing(mover.restrictions), **{str(role): nodes for role, nodes in gaining.items()})
        refusals = refusals_of(columns, instance, trial) if len(gaining) == 1 else ()
        return Failure(Stuck(instance, "limits" if fail_stats else "nodes", fail_stats, closed, refusals))
    baseline, candidates = baseline_of(columns, scope_of(columns, group)), trial.candidates
    scores = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
    cells = ranked(columns, trial, scores, avoided(mover.restrictions))
    return Success(move_along(mover, route, nodes_at(columns, candidates, cell)) for cell in cells)


def move_along(mover: Mover, route: Route, nodes: tuple[str, ...]) -> Move:
    layout, gaining = mover.columns.layout, in_question(route, mover.instance, ())
    return Move(
        instance=mover.instance,
        group=layout.group_of[layout.position[nodes[0]]].name,
        nodes=nodes,
        steps=steps_to(route, mover.instance, nodes),
        avoided=avoided_at(mover.restrictions, nodes, gaining),
        overrode=_overridden(mover, nodes, gaining),
        squeezed=squeezed_by(mover, nodes[0]),
    )


def squeezed_by(mover: Mover, primary: str) -> tuple[str, ...]:
    """Name the stopped and forthcoming instances on a new `primary`, if they could not all start after the move."""
    columns, instance, at = mover.columns, mover.instance, mover.columns.layout.position[primary]
    free_mib = columns.free[columns.rows.planned[MEMORY.name], at]
    if primary == instance.nodes[0] or not falls_short(MEMORY, free_mib, instance.memory_mib):
        return ()
    return tuple(
        sorted(resident.name for resident in (instance, *columns.primaries[at]) if not is_held_now(MEMORY, resident))
    )


def kinds_for(instance: Instance) -> tuple[MoveKind, ...]:
    if instance.template == "drbd":
        return DRBD_KINDS
    return ("FailoverToAny",) if instance.template in MOVABLE else ()


def scored_moves(mover: Mover, group: str, kinds: Sequence[MoveKind], targets: Sequence[str]) -> list[ScoredMove]:
    """Score every move of these kinds that is within the limits, in one broadcast."""
    columns, instance = mover.columns, mover.instance
    elsewhere = [name for name in targets if name not in instance.nodes]
    trials = [try_route(mover, (kind,), elsewhere) for kind in kinds]
    if not any(trial.passed for trial in trials):
        return []
    candidates, baseline = passing(trials), baseline_of(columns, scope_of(columns, group))
    changes = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
    names = columns.layout.names
    hosts = zip(*([names[at] for at in nodes.ravel().tolist()] for _, nodes in candidates.roles), strict=True)
    kind_of_each = (kind for kind, trial in zip(kinds, trials, strict=True) for _ in range(trial.passed))
    return list(map(ScoredMove, kind_of_each, hosts, (changes + score_of(columns, baseline)).ravel().tolist()))


def mirror_allows(instance: Instance, kind: MoveKind) -> bool:
    """Whether the state of its disks allows such a move. A new secondary is in sync when its step ends."""
    mirror = instance.mirror
    if mirror is None:
        return True
    return not mirror.primary and not (STEPS[kind][0] == "Failover" and mirror.secondary and not mirror.accepted)


def _ending(route: Route, instance: Instance) -> tuple[str, ...]:
    return reduce(lambda nodes, kind: stops(kind, nodes, repeat(NEW))[-1], route, instance.nodes)


def _checks(mover: Mover, kind: MoveKind, visited: list[tuple[Positions, ...]]) -> list[Check]:
    """List what Ganeti checks: each node that takes over as primary, then the secondary that the move ends with."""
    columns, instance, copies_first = mover.columns, mover.instance, STEPS[kind][0] == "ReplaceSecondary"
    left_is_down = not columns.hardware.usable[visited[0][copies_first]].all()
    forced, (primary, *secondary) = mover.ignore_soft_errors or (left_is_down and not mover.strict), visited[-1]
    checks: list[Check] = []
    for step, (before, after) in zip(STEPS[kind], pairwise(visited), strict=True):
        if step != "ReplaceSecondary":
            checks += [migration_check(columns, before[0], after[0])] * (step != "Move")
            checks += primary_checks(columns, instance, after[0], mover.ignore_soft_errors if copies_first else forced)
    if secondary:
        checks += secondary_checks(
            columns, instance, primary, secondary[0], forced or (kind == "Failover" and left_is_down)
        )
    if kind == "Failover" or (left_is_down and not mover.strict):
        # A failover makes no new pair, and a mirror in one domain is better than none.
        checks = [check for check in checks if check.limit != "domain"]
    if kind == "ReplaceSecondary":
        checks += primary_checks(columns, instance, primary, forced=True)
    if mover.holders:
        checks = [sparing_holders(columns, mover.holders, check) for check in checks]
    if kind == "Failover" and left_is_down:
        # A node that is down may report no disk, but the instance's is there already.
        return [check for check in checks if check.role == "primary" or check.resource is not DISK]
    return checks


def _overridden(mover: Mover, nodes: tuple[str, ...], gaining: Container[Role]) -> tuple[NodeRefusal, ...]:
    """List the broken limits that an operator must hear of: exclusion tags, domains, and room for a failover."""
    columns, instance, primary = mover.columns, mover.instance, as_column(mover.columns, nodes[:1])
    checks = primary_checks(columns, instance, primary, forced=False) if "primary" in gaining else []
    if "secondary" in gaining:
        checks += secondary_checks(columns, instance, primary, as_column(columns, nodes[1:]), forced=False)
    reported = (check for check in checks if not check.resource or is_needed_for_failover(check.resource))
    return tuple(refusal for refusal in every_refusal(columns, instance, reported) if not refusal.planned)
