"""Restarting the shared-storage instances of dead nodes: as many as some packing has room for."""

from collections.abc import Hashable, Iterator

from returns.result import Result

from htools.allocator.moves.evacuate import emptied_by, move_off, targets_for
from htools.allocator.moves.routes import mover_for, route_for, try_route
from htools.kernel.problems import Opening
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Move, Moves, Stuck
from htools.model.requests import Evacuate
from htools.model.values import partition, replace
from htools.packing.lots import Judge
from htools.packing.search import Packing, packed, the_rest


def pack_restarts(
    state: State, request: Evacuate, options: Options, greedy: tuple[State, Moves]
) -> tuple[State, Moves]:
    """More moves than `greedy` has, or else `greedy`. Every primary must be down, and no instance on DRBD."""
    (after, moves), emptied = greedy, emptied_by(state, request)

    def openings(state: State, instance: Instance, options: Options) -> Iterator[Opening]:
        mover, targets = mover_for(state, instance, options), targets_for(emptied, state, instance)
        for route in partition([route_for(state, instance, request.mode)])[0]:
            yield Opening(try_route(mover, route, targets), mover.restrictions)

    def decide(state: State, instance: Instance, options: Options) -> Result[Move, Stuck]:
        return move_off(emptied, request.mode, options, state, instance)

    # A move off a dead node is forced.
    judge = Judge(state, replace(options, ignore_soft_errors=True), _likeness, openings, decide)
    instances = [state.cluster.instances[name] for name in request.instances]
    immovable = {stuck.instance.name for stuck in moves.stuck if stuck.cause == "immovable"}
    movable = [instance for instance in instances if instance.name not in immovable]
    best = packed(judge, movable, "most", Packing(after, moves.moved, len(movable)))
    if len(best.done) == len(moves.moved):
        return greedy
    run = the_rest(judge, instances, best)
    return run.after, Moves(run.done, run.failed, run.order)


def _likeness(instance: Instance) -> Hashable:
    return replace(instance, name="", order=0)
