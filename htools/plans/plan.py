"""A plan as a value, and what a plan may do."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from htools.allocator.moves.routes import MoveKind
from htools.kernel.state import State
from htools.model.options import Options
from htools.model.outcomes import Move, Stuck
from htools.model.violation import Violation


class Bounds(Struct, frozen=True, kw_only=True):
    """Instances with `auto_balance` off stay, whatever this says."""

    # None is every group.
    groups: tuple[str, ...] | None = None
    fixed: frozenset[str] = frozenset()
    kinds: tuple[MoveKind, ...] = get_args(MoveKind)
    max_moves: int | None = None
    max_traffic_mib: int | None = None
    # The share of its usual effort after which the search for room gives up.
    effort: float = 1


class MakesWay(Struct, frozen=True):
    """The move clears `node` for `instance`: to hold it, or as its `failover_target` if its own node should fail."""

    node: str
    instance: str
    failover_target: bool = False


# What a move is for: to lower the score, to leave a node or return to it, to mend something, or to make way.
Purpose: TypeAlias = Literal["score", "leave", "return"] | Violation | MakesWay


class PlannedMove(Struct, frozen=True):
    move: Move
    kind: MoveKind
    purpose: Purpose
    # Its group's, after the move.
    score: float


Obstacle: TypeAlias = Literal[
    "budget",  # max_moves or max_traffic_mib is spent
    "no-instances",
    "one-node",  # the group has fewer than two usable nodes
    "fixed",  # the instances in question are excluded, have auto_balance off, or lie in two groups
    "stuck",  # no lawful move exists; `stuck` says why for one of them
    "side-effects",  # every move that would help makes something else worse
    "not-a-placement",  # no move bears on it
    "too-full",
    "too-large",  # no node could hold it even when empty
    "gave-up",  # the search ran out of effort; a plan may exist
]


class Undone(Struct, frozen=True):
    """Something that a plan leaves as it is. Without a `violation`, that is the goal itself, in `group` if given."""

    obstacle: Obstacle
    violation: Violation | None = None
    group: str | None = None
    stuck: Stuck | None = None


class MovePlan(Struct, frozen=True):
    before: State
    after: State
    options: Options
    # The groups that it covers.
    groups: tuple[str, ...]
    moves: tuple[PlannedMove, ...]
    undone: tuple[Undone, ...]
    success: bool
