"""The four ways in which an instance can move: where to, by which steps, and what each step must pass.

The columns given here no longer hold the instance. A step off a node that is down is forced.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Check, migration_check, primary_checks, secondary_checks, usable_check
from htools.kernel.trial import Candidates, candidates_of, down
from htools.model.instance import Instance
from htools.model.outcomes import Step
from htools.model.restriction import Role


class Mover(Struct, frozen=True):
    columns: Columns
    instance: Instance
    ignore_soft_errors: bool
    # The nodes that it may go to, in a role.
    open_to: Callable[[Role, Sequence[str]], Sequence[str]]


class Route(Struct, frozen=True):
    candidates: Candidates
    checks: list[Check]
    # For each role that a node takes on anew, the nodes that were in question.
    targets: dict[str, Sequence[str]]
    steps_to: Callable[[tuple[str, ...]], tuple[Step, ...]]


def migrate(mover: Mover, targets: Sequence[str]) -> Route:
    """An instance on shared storage goes to any other node."""
    source = mover.instance.nodes[0]
    candidates = candidates_of(mover.columns, mover.open_to("primary", targets), None)
    checks = _takeover_checks(mover, source, candidates.primaries)
    return Route(candidates, checks, {"primary": targets}, lambda nodes: (Step("migrate", nodes[0]),))


def fail_over(mover: Mover, _: Sequence[str]) -> Route:
    """A DRBD instance's two nodes swap roles."""
    primary, secondary = mover.instance.nodes
    candidates = candidates_of(mover.columns, mover.open_to("primary", [secondary]), [primary])
    checks = [
        usable_check(mover.columns, candidates.primaries),
        *_failover_checks(mover, primary, candidates.primaries),
    ]
    return Route(candidates, checks, {"primary": [secondary]}, lambda _: (Step("migrate"),))


def replace_secondary(mover: Mover, targets: Sequence[str]) -> Route:
    primary, secondary = mover.instance.nodes
    candidates = candidates_of(mover.columns, [primary], mover.open_to("secondary", targets))
    checks = _mirror_checks(mover, candidates.primaries, secondary, candidates.roles[1][1])
    return Route(candidates, checks, {"secondary": targets}, lambda nodes: (Step("replace-secondary", nodes[1]),))


def replace_both(mover: Mover, targets: Sequence[str]) -> Route:
    """Mirror onto the new primary, fail over to it, and mirror onto the new secondary."""
    columns, (primary, secondary) = mover.columns, mover.instance.nodes
    candidates = candidates_of(columns, mover.open_to("primary", targets), mover.open_to("secondary", targets))
    (_, new_primaries), (_, new_secondaries) = candidates.roles
    checks: list[Check] = []
    opening: tuple[Step, ...] = ()
    if _is_down(mover, primary):
        # The disks can only be copied from a node that is up.
        checks, opening = _failover_checks(mover, primary, down(columns, [secondary])), (Step("migrate"),)
        primary, secondary = secondary, primary
    checks += _mirror_checks(mover, down(columns, [primary]), secondary, new_primaries)
    checks += _failover_checks(mover, primary, new_primaries)
    checks += _mirror_checks(mover, new_primaries, primary, new_secondaries)

    def steps_to(nodes: tuple[str, ...]) -> tuple[Step, ...]:
        return *opening, Step("replace-secondary", nodes[0]), Step("migrate"), Step("replace-secondary", nodes[1])

    return Route(candidates, checks, {"primary": targets, "secondary": targets}, steps_to)


def _is_down(mover: Mover, node: str) -> bool:
    return not mover.columns.hardware.usable[mover.columns.layout.position[node]]


def _is_forced(mover: Mover, leaving: str) -> bool:
    return mover.ignore_soft_errors or _is_down(mover, leaving)


def _takeover_checks(mover: Mover, source: str, targets: Positions) -> list[Check]:
    columns = mover.columns
    return [
        migration_check(columns, down(columns, [source]), targets),
        *primary_checks(columns, mover.instance, targets, _is_forced(mover, source)),
    ]


def _failover_checks(mover: Mover, source: str, targets: Positions) -> list[Check]:
    columns = mover.columns
    staying = secondary_checks(columns, mover.instance, targets, down(columns, [source]), _is_forced(mover, source))
    # A node that is down may report no disk, but the instance's is there already.
    return _takeover_checks(mover, source, targets) + [
        check for check in staying if check.rule != "disk" or not _is_down(mover, source)
    ]


def _mirror_checks(mover: Mover, primaries: Positions, leaving: str, targets: Positions) -> list[Check]:
    return [
        *secondary_checks(mover.columns, mover.instance, primaries, targets, _is_forced(mover, leaving)),
        *primary_checks(mover.columns, mover.instance, primaries, forced=True),
    ]
