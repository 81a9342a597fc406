"""A trial of pairs seen from one side: what counts against each node in one role, whichever node has the other."""

from collections.abc import Iterator

import numpy as np

from htools.kernel.arrays import Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Check
from htools.kernel.trial import Candidates, Trial, refusals_of, trial_of
from htools.model.instance import Instance
from htools.model.refusals import NodeRefusal
from htools.model.restriction import Role
from htools.model.values import replace


def refusals_by_node(
    columns: Columns, instance: Instance, trial: Trial, role: Role, partner_fixed: bool
) -> Iterator[dict[str, NodeRefusal]]:
    """For each limit in turn, the nodes that it keeps from `role`. What a fixed partner lacks counts against all."""
    nodes, checks = _side(trial, role, partner_fixed)
    for check in checks:
        stopped = nodes[np.broadcast_to(check.broken, nodes.shape)].tolist()
        refusals = refusals_of(columns, instance, trial_of(Candidates(nodes, None), [check]))
        yield {columns.layout.names[at]: refusal for at, refusal in zip(stopped, refusals, strict=True)}


def _side(trial: Trial, role: Role, partner_fixed: bool) -> tuple[Positions, list[Check]]:
    primaries, secondaries = trial.candidates.primaries, trial.candidates.secondaries
    if secondaries is None or (role == "primary" and partner_fixed):
        return primaries, list(trial.checks)
    on_primaries = [check for check in trial.checks if not _bears_on(secondaries, check)]
    if role == "primary":
        return primaries, on_primaries
    partners = _partners(primaries, secondaries, on_primaries)
    checks = (check for check in trial.checks if partner_fixed or _bears_on(secondaries, check))
    return secondaries.T, [_with_best_partner(check, partners) for check in checks]


def _bears_on(secondaries: Positions, check: Check) -> bool:
    return check.role == "secondary" and np.array_equal(check.nodes, secondaries)


def _partners(primaries: Positions, secondaries: Positions, on_primaries: list[Check]) -> Mask:
    """For each secondary, the other nodes that can be the primary; or all of them, if none can."""
    viable: Mask = primaries != secondaries
    for check in on_primaries:
        viable = viable & ~check.broken
    return viable | ~viable.any(axis=0)


def _with_best_partner(check: Check, partners: Mask) -> Check:
    broken = np.all(check.broken | ~partners, axis=0)[:, None]
    room = None if check.room is None else np.where(partners, check.room, -np.inf).max(axis=0)[:, None]
    return replace(check, nodes=check.nodes.T, broken=broken, room=room)
