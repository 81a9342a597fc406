"""Ganeti's six moves as data: their steps, where they lead, and the limits that each must pass.

A move is spelt in its steps: `f` migrates to the secondary, `r` takes a new secondary, and `m` migrates an instance
on shared storage to a new node. A route is one move after another. A move off a node that is down is forced.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Check, migration_check, primary_checks, secondary_checks, usable_check
from htools.kernel.trial import Trial, candidates_of, down, trial_of
from htools.model.instance import Instance
from htools.model.outcomes import Action, Step
from htools.model.resources import DISK
from htools.model.restriction import ROLES, Restriction, Role, open_nodes

MoveKind: TypeAlias = Literal["m", "f", "r", "rf", "frf", "fr"]
Route: TypeAlias = tuple[MoveKind, ...]
Place = TypeVar("Place")

# Stands for any node that the instance is not on.
NEW = ""


class Mover(Struct, frozen=True):
    # They do not hold the instance.
    columns: Columns
    instance: Instance
    restrictions: tuple[Restriction, ...]
    ignore_soft_errors: bool
    # The nodes that gain a role are held to the soft limits even off a node that is down.
    strict: bool = False


def stops(steps: str, nodes: tuple[Place, ...], targets: Iterator[Place]) -> list[tuple[Place, ...]]:
    """The instance's nodes at the start, and after each step. Every step but `f` takes one of `targets`."""
    visited = [nodes]
    for step in steps:
        nodes = nodes[::-1] if step == "f" else (*nodes[:-1], next(targets))
        visited.append(nodes)
    return visited


def actions_of(steps: str) -> list[Action]:
    return ["replace-secondary" if step == "r" else "migrate" for step in steps]


def steps_to(route: Route, instance: Instance, nodes: tuple[str, ...]) -> tuple[Step, ...]:
    targets = (node for node, end in zip(nodes, _ending(route, instance), strict=True) if end == NEW)
    steps = "".join(route)
    return tuple(map(Step, actions_of(steps), (None if step == "f" else next(targets) for step in steps)))


def in_question(route: Route, instance: Instance, targets: Sequence[str]) -> dict[Role, Sequence[str]]:
    """For each role that a node takes on anew, the nodes that could. A former primary that stays on gains nothing."""
    ends = zip(ROLES, _ending(route, instance), strict=False)
    return {
        role: targets if end == NEW else [end]
        for role, end in ends
        if end == NEW or (role == "primary" and end != instance.nodes[0])
    }


def try_route(mover: Mover, route: Route, targets: Sequence[str]) -> Trial:
    """Every open end of `route` among `targets`, held to the limits."""
    ending, gaining = _ending(route, mover.instance), in_question(route, mover.instance, targets)
    primaries, *secondaries = (
        open_nodes(mover.restrictions, role, gaining[role]) if role in gaining else [end]
        for role, end in zip(ROLES, ending, strict=False)
    )
    candidates = candidates_of(mover.columns, primaries, secondaries[0] if secondaries else None)
    new = (nodes for (_, nodes), end in zip(candidates.roles, ending, strict=True) if end == NEW)
    nodes, checks = tuple(down(mover.columns, [name]) for name in mover.instance.nodes), []
    if len(route) == 1 and route[0][0] == "f":
        checks.append(usable_check(mover.columns, nodes[1]))
    for kind in route:
        visited = stops(kind, nodes, new)
        nodes = visited[-1]
        checks += _checks(mover, kind, visited)
    return trial_of(candidates, checks)


def _ending(route: Route, instance: Instance) -> tuple[str, ...]:
    return stops("".join(route), instance.nodes, repeat(NEW))[-1]


def _checks(mover: Mover, kind: MoveKind, visited: list[tuple[Positions, ...]]) -> list[Check]:
    """What Ganeti checks: each node that takes over as primary, and then the secondary that the move ends with."""
    columns, instance, copies_first = mover.columns, mover.instance, kind[0] == "r"
    left_is_down = not columns.hardware.usable[visited[0][copies_first]].all()
    forced, (primary, *secondary) = mover.ignore_soft_errors or (left_is_down and not mover.strict), visited[-1]
    checks: list[Check] = []
    for step, (before, after) in zip(kind, pairwise(visited), strict=True):
        if step != "r":
            checks.append(migration_check(columns, before[0], after[0]))
            checks += primary_checks(columns, instance, after[0], mover.ignore_soft_errors if copies_first else forced)
    if secondary:
        checks += secondary_checks(columns, instance, primary, secondary[0], forced or (kind == "f" and left_is_down))
    if kind == "r":
        checks += primary_checks(columns, instance, primary, forced=True)
    if kind == "f" and left_is_down:
        # A node that is down may report no disk, but the instance's is there already.
        return [check for check in checks if check.role == "primary" or check.resource is not DISK]
    return checks
