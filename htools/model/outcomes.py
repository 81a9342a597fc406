"""What the allocator decides, with the facts that its reasons need, and the order among placements."""

from collections.abc import Iterable
from functools import cmp_to_key
from typing import Literal, TypeAlias, get_args

from msgspec import Struct
from returns.result import Result

from htools.model.cluster import AllocPolicy, Group
from htools.model.instance import Instance
from htools.model.refusals import FailStats, Loss, NodeRefusal
from htools.model.resources import MEMORY, taken_now
from htools.model.restriction import Restriction
from htools.model.values import partition

# The cluster score; or, when dedicated, the lost allocations of each range and then the disk left free.
Score: TypeAlias = float | tuple[int, ...]


class Scored(Struct, frozen=True):
    nodes: tuple[str, ...]
    score: Score


class Placement(Struct, frozen=True):
    """A group's best candidate."""

    group: Group
    nodes: tuple[str, ...]
    score: Score
    successes: int
    fail_stats: tuple[FailStats, ...]
    avoided: tuple[Restriction, ...] = ()
    # What the N+1 check had to ignore: instances that cannot leave their node, or that there is no second node.
    stranded: tuple[str, ...] = ()
    lone_node: bool = False
    # Its own tags allow it on this node alone, so no room is kept for it elsewhere.
    pinned: bool = False
    # It was found at the second try, after Ganeti's N+1 check had refused every candidate.
    lenient: bool = False


class NoFit(Struct, frozen=True):
    """A group that cannot take the instance: it lacks a network, or enough open nodes, or they break limits."""

    group: Group
    cause: Literal["network", "nodes", "limits"]
    fail_stats: tuple[FailStats, ...] = ()
    closed: tuple[Restriction, ...] = ()
    # It stands even if N+1 tries every order of failovers, and ignores the instances that were stranded already.
    lenient: bool = False

    @property
    def failed_n1(self) -> bool:
        return any(stats.nearest.rule == "n+1" for stats in self.fail_stats)


GroupResult: TypeAlias = Result[Placement, NoFit]


class GroupResults(Struct, frozen=True):
    """How each group fared with one instance. As a failure, none that may be used had a place for it."""

    instance: Instance
    node_count: int
    results: tuple[GroupResult, ...]
    named_group: bool
    dedicated: bool
    restrictions: tuple[Restriction, ...] = ()

    @property
    def placements(self) -> list[Placement]:
        return partition(self.results)[0]

    @property
    def no_fits(self) -> list[NoFit]:
        return partition(self.results)[1]


class Allocation(Struct, frozen=True):
    placement: Placement
    group_results: GroupResults

    @property
    def instance(self) -> Instance:
        return self.group_results.instance

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.placement.nodes


class Batch(Struct, frozen=True):
    placed: tuple[Allocation, ...]
    refused: tuple[GroupResults, ...]
    # The instances' names, in the order in which they were tried.
    order: tuple[str, ...] = ()
    # If some are refused, what the exact search made of the whole batch: proof that it cannot fit, or only no way.
    verdict: Literal["impossible", "not-found"] | None = None
    # Whether the exact search chose nodes.
    packed: bool = False


Action: TypeAlias = Literal["migrate", "replace-secondary", "move"]


class Step(Struct, frozen=True):
    """One opcode of a job. A migration with no `node` goes to the secondary."""

    action: Action
    node: str | None = None


class Move(Struct, frozen=True):
    """`instance` is as it was before the move."""

    instance: Instance
    group: str
    nodes: tuple[str, ...]
    steps: tuple[Step, ...]
    avoided: tuple[Restriction, ...] = ()
    # The soft limits that a forced move broke.
    overrode: tuple[NodeRefusal, ...] = ()
    # For a change of group, how the group was chosen.
    choice: Allocation | None = None
    # The stopped and forthcoming instances on its new primary, if the move leaves too little memory to start them all.
    squeezed: tuple[str, ...] = ()
    # The better candidates that were passed over for N+1, with a failure that the best scores would not survive.
    passed_over: FailStats | None = None

    @property
    def traffic_mib(self) -> int:
        return traffic_mib(self.instance, [step.action for step in self.steps])


def traffic_mib(instance: Instance, actions: Iterable[Action]) -> int:
    """The memory that is migrated, and the disks that are copied."""
    migrated, mirrored = int(taken_now(MEMORY, instance)), instance.disk_mib * (not instance.forthcoming)
    return sum({"migrate": migrated, "move": instance.disk_mib}.get(action, mirrored) for action in actions)


class Stuck(Struct, frozen=True):
    """An instance that cannot make the move asked of it."""

    instance: Instance
    cause: Literal["immovable", "no-secondary", "mirror", "pinned", "group", "nodes", "limits"]
    fail_stats: tuple[FailStats, ...] = ()
    closed: tuple[Restriction, ...] = ()
    # Each node's refusal, when the move chooses just one node.
    refusals: tuple[NodeRefusal, ...] = ()
    group_results: GroupResults | None = None


class Moves(Struct, frozen=True):
    """`moved` is in the order in which the jobs are to run."""

    moved: tuple[Move, ...]
    stuck: tuple[Stuck, ...]
    # The instances' names, in the order in which they were tried.
    order: tuple[str, ...] = ()
    # Whether the order and the nodes were chosen for N+1, in place of the best scores.
    for_n1: bool = False
    # The failures that were survivable before and are not afterwards, with no failover to the `emptied` nodes.
    n1_cost: tuple[Loss, ...] = ()
    emptied: tuple[str, ...] = ()


class Denied(Struct, frozen=True):
    """A request that is refused before any node is tried, or by a feature. `reason` is one plain sentence."""

    reason: str
    # If `reason` is about one set of nodes: how they refused the first instance that did not fit.
    group_results: GroupResults | None = None


# Scores this close are tied.
TIE = 1e-9
POLICIES = get_args(AllocPolicy)

Criterion: TypeAlias = Literal["policy", "avoided", "score", "tie"]


def best_first(placements: Iterable[Placement]) -> list[Placement]:
    """Sort placements. Within a group `kernel.trial.ranked` sorts by the same criteria, and the two must agree."""

    def sign(one: Placement, other: Placement) -> int:
        return compare(one, other)[1]

    return sorted(placements, key=cmp_to_key(sign))


def compare(one: Placement, other: Placement) -> tuple[Criterion, int]:
    """What decides between two, and a negative number if `one` wins. Of two groups that tie, the later wins."""
    same_group = one.group.name == other.group.name
    for (criterion, mine), (_, theirs) in zip(_rank(one, same_group), _rank(other, same_group), strict=False):
        if abs(mine - theirs) > TIE:
            return criterion, -1 if mine < theirs else 1
    return "tie", other.group.order - one.group.order


def _rank(placement: Placement, within_group: bool) -> list[tuple[Criterion, float]]:
    avoided = [name for restriction in placement.avoided if restriction.steers for name in restriction.nodes]
    score = placement.score
    # Groups may have different numbers of ranges. As in Ganeti, the shorter list of losses sorts first.
    parts = (*score[:-1], -1, score[-1]) if isinstance(score, tuple) else (score,)
    return [
        ("policy", POLICIES.index(placement.group.alloc_policy)),
        ("avoided", len(set(avoided))),
        # Within a group, nodes that are avoided for fewer reasons come first.
        ("avoided", len(avoided) * within_group),
        *(("score", part) for part in parts),
    ]
