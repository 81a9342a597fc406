"""Moving one instance: pick the route that its storage allows, and the best nodes along it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.kernel.columns import Columns, without_instance
from htools.kernel.limits import primary_checks, secondary_checks
from htools.kernel.score import baseline_of, scope_of, score_changes
from htools.kernel.state import State
from htools.kernel.trial import down, every_refusal, misses_of, nodes_at, ranked, refusals_of, trial_of
from htools.model.instance import MOVABLE, Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.refusals import Refusal
from htools.model.requests import EvacMode
from htools.model.restriction import ROLES, bearing_on, open_nodes
from htools.moves.routes import Mover, Route, fail_over, migrate, replace_both, replace_secondary

Way: TypeAlias = Callable[[Mover, Sequence[str]], Route]

DRBD_WAYS: dict[EvacMode, Way] = {"primary-only": fail_over, "secondary-only": replace_secondary, "all": replace_both}


def way_for(instance: Instance, mode: EvacMode) -> Result[Way, Stuck]:
    if instance.template == "drbd":
        return Success(DRBD_WAYS[mode])
    if instance.template not in MOVABLE:
        return Failure(Stuck(instance, "immovable"))
    return Failure(Stuck(instance, "no-secondary")) if mode == "secondary-only" else Success(migrate)


def best_move(
    state: State, instance: Instance, group: str, targets: Sequence[str], options: Options, way: Way
) -> Result[Move, Stuck]:
    """The move onto `targets` that leaves `group` with the best score."""
    columns = without_instance(state.columns, instance)
    restrictions = restrictions_on(options, state.cluster, instance)
    route = way(Mover(columns, instance, options.ignore_soft_errors, partial(open_nodes, restrictions)), targets)
    candidates = route.candidates
    trial = trial_of(candidates, route.checks)
    if not trial.passed:
        misses = misses_of(columns, instance, trial)
        closed = bearing_on((each for each in restrictions if each.closed), **route.targets)
        refusals = refusals_of(columns, instance, trial) if len(route.targets) == 1 else ()
        return Failure(Stuck(instance, "limits" if misses else "nodes", misses, closed, refusals))

    baseline = baseline_of(columns, scope_of(columns, group))
    scores = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
    avoided = [each for each in restrictions if not each.closed]
    nodes = nodes_at(columns, candidates, next(ranked(columns, trial, scores, avoided)))
    arrivals: dict[str, list[str]] = {
        role: [name] for role, name in zip(ROLES, nodes, strict=False) if role in route.targets
    }
    return Success(
        Move(
            instance=instance,
            group=state.cluster.nodes[nodes[0]].group,
            nodes=nodes,
            steps=route.steps_to(nodes),
            avoided=bearing_on(avoided, **arrivals),
            overrode=_overridden(columns, instance, nodes, arrivals),
        )
    )


def _overridden(
    columns: Columns, instance: Instance, nodes: tuple[str, ...], arrivals: dict[str, list[str]]
) -> tuple[Refusal, ...]:
    """The broken limits that an operator must hear of: exclusion tags, and memory for a failover."""
    primary = down(columns, nodes[:1])
    checks = primary_checks(columns, instance, primary, forced=False) if "primary" in arrivals else []
    if "secondary" in arrivals:
        checks += secondary_checks(columns, instance, primary, down(columns, nodes[1:]), forced=False)
    grave = [check for check in checks if check.rule in ("exclusion", "memory", "reserve") and not check.planned]
    return every_refusal(columns, instance, grave)
