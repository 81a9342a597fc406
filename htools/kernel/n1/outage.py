"""Ganeti's simulation of a node's failure: DRBD instances fail over, shared ones move, and local ones are rebuilt."""

from collections.abc import Iterator

import numpy as np

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns, with_instance, without_instance
from htools.kernel.limits import Check, migration_check, policy_checks, primary_checks
from htools.kernel.score import Scope, baseline_of, scope_of, score_changes
from htools.kernel.trial import Candidates, Trial, nodes_at, ranked, trial_of
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.values import replace


def refuges_of(columns: Columns, failed: int) -> Positions:
    members = columns.layout.members[columns.layout.group_of[failed].name]
    refuges: Positions = members[columns.hardware.refuge[members] & (members != failed)]
    return refuges


def leaving(columns: Columns, failed: int) -> list[Instance]:
    """The primaries of a failed node, in the order in which they look for a new one."""
    return sorted(filter(must_leave, columns.primaries[failed]), key=_turn)


def _turn(instance: Instance) -> tuple[int, int]:
    if is_rebuilt(instance):
        return 2, -instance.memory_mib
    return (0, 0) if instance.template == "drbd" else (1, 0)


def escape_trial(columns: Columns, instance: Instance) -> Trial:
    """Where `instance` could go if its primary failed. This asks about room alone: soft limits yield."""
    failed = columns.layout.position[instance.nodes[0]]
    if instance.template == "drbd":
        secondary = np.array([columns.layout.position[instance.nodes[1]]])
        nodes = secondary[columns.hardware.refuge[secondary]][:, None]
    else:
        nodes = refuges_of(columns, failed)[:, None]
    checks = primary_checks(columns, instance, nodes, forced=True)
    if instance.template == "drbd" or not columns.hardware.disk_known:
        checks = [check for check in checks if not (check.resource and check.resource.mirrored)]
    return trial_of(Candidates(nodes, None), [*_entry_checks(columns, instance, failed, nodes), *checks])


def _entry_checks(columns: Columns, instance: Instance, failed: int, nodes: Positions) -> list[Check]:
    if is_rebuilt(instance):
        return policy_checks(columns, columns.layout.group_of[failed].policy, instance, nodes)
    return [migration_check(columns, np.array([[failed]]), nodes)]


def left_over(columns: Columns, scope: Scope, failed: int) -> Iterator[Instance]:
    """The instances that find no new home when a node fails. Ganeti scores a rebuilt one over `scope`."""
    own_group = scope_of(columns, columns.layout.group_of[failed].name)
    for instance in leaving(columns, failed):
        trial = escape_trial(columns, instance)
        if not trial.passed:
            yield instance
        elif instance.template == "drbd":
            columns = with_instance(without_instance(columns, instance), replace(instance, nodes=instance.nodes[::-1]))
        elif is_rebuilt(instance):
            # Ganeti leaves the lost original in the score.
            columns = _settle(columns, scope, instance, trial)
        else:
            columns = _settle(without_instance(columns, instance), own_group, instance, trial)


def _settle(columns: Columns, scope: Scope, instance: Instance, trial: Trial) -> Columns:
    scores = score_changes(columns, baseline_of(columns, scope), instance, trial.candidates.primaries, None)
    best = next(ranked(columns, trial, scores))
    # Anchored, so that the columns spend nothing on what it would need in a second failure.
    return with_instance(columns, replace(instance, nodes=nodes_at(columns, trial.candidates, best), anchored=True))
