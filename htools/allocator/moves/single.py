"""Moving one instance: pick the route that its storage allows, and the best nodes along it."""

from collections.abc import Container, Iterator, Sequence

from returns.result import Failure, Result, Success

from htools.allocator.moves.routes import Mover, Route, in_question, steps_to, try_route
from htools.kernel.columns import without_instance
from htools.kernel.limits import falls_short, primary_checks, secondary_checks
from htools.kernel.score import baseline_of, scope_of, score_changes
from htools.kernel.state import State
from htools.kernel.trial import down, every_refusal, fail_stats_of, nodes_at, ranked, refusals_of
from htools.model.instance import MOVABLE, Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.refusals import NodeRefusal
from htools.model.requests import EvacMode
from htools.model.resources import MEMORY, is_held_now, is_needed_for_failover
from htools.model.restriction import Role, avoided, avoided_at, bearing_on, closing
from htools.model.status import mirror_allows

DRBD_ROUTES: dict[EvacMode, Route] = {"primary-only": ("f",), "secondary-only": ("r",), "all": ("r", "f", "r")}


def route_for(state: State, instance: Instance, mode: EvacMode) -> Result[Route, Stuck]:
    if instance.template == "drbd":
        # The disks can only be copied from a node that is up.
        fails_over_first = mode == "all" and not state.cluster.nodes[instance.nodes[0]].usable
        return Success(("f", *DRBD_ROUTES[mode]) if fails_over_first else DRBD_ROUTES[mode])
    if instance.template not in MOVABLE:
        return Failure(Stuck(instance, "immovable"))
    return Failure(Stuck(instance, "no-secondary")) if mode == "secondary-only" else Success(("m",))


def mover_for(state: State, instance: Instance, options: Options) -> Mover:
    columns = without_instance(state.columns, instance)
    return Mover(columns, instance, restrictions_on(options, state, instance), options.ignore_soft_errors)


def best_move(mover: Mover, group: str, targets: Sequence[str], route: Route) -> Result[Move, Stuck]:
    return ranked_moves(mover, group, targets, route).map(best_of)


def best_of(moves: Iterator[Move]) -> Move:
    return next(moves)


def ranked_moves(mover: Mover, group: str, targets: Sequence[str], route: Route) -> Result[Iterator[Move], Stuck]:
    """The moves onto `targets`, lazily, from the one that leaves `group` with the best score."""
    if not mirror_allows(mover.instance, "".join(route)):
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
    """The stopped and forthcoming instances on a new `primary`, if they could not all start after the move."""
    columns, instance, at = mover.columns, mover.instance, mover.columns.layout.position[primary]
    free_mib = columns.free[columns.rows.planned[MEMORY.name], at]
    if primary == instance.nodes[0] or not falls_short(MEMORY, free_mib, instance.memory_mib):
        return ()
    return tuple(sorted(each.name for each in (instance, *columns.primaries[at]) if not is_held_now(MEMORY, each)))


def _overridden(mover: Mover, nodes: tuple[str, ...], gaining: Container[Role]) -> tuple[NodeRefusal, ...]:
    """The broken limits that an operator must hear of: exclusion tags, and room for a failover."""
    columns, instance, primary = mover.columns, mover.instance, down(mover.columns, nodes[:1])
    checks = primary_checks(columns, instance, primary, forced=False) if "primary" in gaining else []
    if "secondary" in gaining:
        checks += secondary_checks(columns, instance, primary, down(columns, nodes[1:]), forced=False)
    grave = (each for each in checks if not each.resource or is_needed_for_failover(each.resource))
    return tuple(each for each in every_refusal(columns, instance, grave) if not each.planned)
