"""Where capacity counts, what leaves a node does so before anything arrives there."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from htools.clones.actions.logic import Act, Chain, Clause, if_any, required
from htools.clones.actions.transition import Transition


def load_stopped(node: str | None) -> Act:
    return Act("load-stopped", node or "")


def load_clauses(transition: Transition) -> Iterator[Clause]:
    if transition.cluster.scenario.placement_strategy == "default":
        return
    for part in (each for each in transition.cluster.primitives if each.utilization and each.managed):
        for stop in transition.work(part, "stop"):
            yield from if_any(required(stop), required(load_stopped(stop.node)))
            yield Chain([stop, load_stopped(stop.node)])
        for start in transition.work(part, "start"):
            departure = [step for step in transition.migrations.get(part.name, ()) if step.task == "migrate_to"]
            yield from (Chain([load_stopped(start.node), act]) for act in (start, *departure))


def without_swap_loops(
    waits: Mapping[Act, Collection[Act]], migrating: Mapping[str, Sequence[Act]]
) -> Mapping[Act, Collection[Act]]:
    """Resources that migrate into each other's places would wait for ever, so the last does not wait for room."""
    eased = dict(waits)
    for departure, *_, arrival in (steps for steps in reversed([*migrating.values()]) if len(steps) > 1):
        room = load_stopped(arrival.node)
        if room in eased[departure] and _waits_for(eased, room, departure):
            eased[departure] = [act for act in eased[departure] if act != room]
    return eased


def _waits_for(waits: Mapping[Act, Collection[Act]], later: Act, earlier: Act) -> bool:
    seen, pending = {later}, [later]
    while pending and earlier not in seen:
        found = set(waits[pending.pop()]) - seen
        seen |= found
        pending += found
    return earlier in seen
