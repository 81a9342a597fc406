"""Placing like instances one after another, with all that their steps share worked out once."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from htools.kernel.columns import Columns, usable_nodes, with_instance
from htools.kernel.limits import Check, policy_checks, primary_checks, secondary_checks
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import Arrival, Baseline, Scope, arrival_of, baseline_of, changes_on_arrival, scope_of
from htools.kernel.state import State, with_additions
from htools.kernel.trial import Candidates, candidates_of, nodes_at, ranked, trial_of
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.outcomes import TIE
from htools.model.values import replace


class GroupCandidates(Struct, frozen=True):
    """One group's candidates."""

    group: str
    candidates: Candidates
    policy_checks: list[Check]
    primary: Arrival
    secondary: Arrival | None


class Best(Struct, frozen=True):
    group: str
    nodes: tuple[str, ...]
    score_change: float


def place_series(
    state: State, groups: Sequence[Group], instance: Instance, names: Iterable[str], check_n1: bool
) -> tuple[State, list[Instance]]:
    """A copy of `instance` for each name, on the best candidate of all `groups`, by the whole cluster's score.

    The series ends when no candidate is within the limits, or when the best one would break Ganeti's N+1. It gives no
    reasons and tries no runner-up: that is for the allocator proper, whose choices it equals up to there.
    """
    columns, scope = state.columns, scope_of(state.columns)
    by_group = [_candidates_in(columns, scope, group, instance) for group in groups]
    placed: list[Instance] = []
    for order, name in enumerate(names, state.next_order):
        best = None
        for candidate in _best_of_groups(columns, baseline_of(columns, scope), by_group, instance):
            best = candidate if best is None or candidate.score_change <= best.score_change + TIE else best
        if best is None:
            break
        copy = replace(instance, name=name, nodes=best.nodes, order=order)
        after = with_instance(columns, copy)
        if check_n1 and any(losses(after, scope, best.group, exact=False)):
            break
        columns = after
        placed.append(copy)
    return with_additions(state, placed, columns), placed


def _candidates_in(columns: Columns, scope: Scope, group: Group, instance: Instance) -> GroupCandidates:
    hosts = usable_nodes(columns, group.name)
    candidates = candidates_of(columns, hosts, hosts if instance.node_count == 2 else None)
    primary, *secondary = (arrival_of(columns, scope, instance, role, nodes) for role, nodes in candidates.roles)
    outside_policy = policy_checks(columns, group.policy, instance, candidates.primaries)
    return GroupCandidates(group.name, candidates, outside_policy, primary, secondary[0] if secondary else None)


def _best_of_groups(
    columns: Columns, baseline: Baseline, by_group: Sequence[GroupCandidates], instance: Instance
) -> Iterator[Best]:
    for in_group in by_group:
        checks = in_group.policy_checks + primary_checks(columns, instance, in_group.primary.nodes, forced=False)
        if in_group.secondary:
            checks += secondary_checks(
                columns, instance, in_group.primary.nodes, in_group.secondary.nodes, forced=False
            )
        trial = trial_of(in_group.candidates, checks)
        if trial.passed:
            changes = changes_on_arrival(columns, baseline, instance, in_group.primary, in_group.secondary)
            cell = next(ranked(columns, trial, changes))
            yield Best(in_group.group, nodes_at(columns, in_group.candidates, cell), float(changes[cell]))
