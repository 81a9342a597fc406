"""The lowest score for the least traffic."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from math import inf, pow

from msgspec import Struct
from returns.curry import partial

from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.values import replace
from htools.moves.every import kinds_for
from htools.plans.gains import best_first, instances_in, prospects
from htools.plans.lawful import LawfulMove, is_free_to_move, is_on_down_node, lawful_moves, taking
from htools.plans.plan import Bounds, MovePlan, Obstacle, Undone
from htools.plans.search import Draft, Watch, finished, first_draft, group_score, pursue, search, within_budget

LEAST_GAIN = 1e-4
# What any move costs in time and risk, as if it were traffic.
OVERHEAD_MIB = 2048
# A move is worth its gain, divided by its traffic to this power. At 0 that is hbal's choice; near 1 the same instances
# are moved again and again.
THRIFT = 0.7
# Between two looks at a whole group, only so many of its instances are followed, while they are worth this much of
# what the best of the others was.
FOLLOWED, FADING = 48, 0.5
# Where N+1 refuses move after move, the search ends after so many of an instance's and of a group's.
MOST_OF_AN_INSTANCE, MOST_OF_A_GROUP = 4, 120


class Lead(Struct, frozen=True):
    """What is known of a group from the steps before."""

    # Of its latest move. The group with the most goes next, so that a budget is spent where it gains most.
    worth: float = inf
    followed: frozenset[str] = frozenset()
    floor: float = inf


def balance(state: State, options: Options, bounds: Bounds, watch: Watch = iter) -> MovePlan:
    first = first_draft(state, options, bounds)
    last = pursue(first, lower_score, watch)
    undone = [Undone(obstacle, group=group) for group in first.groups if (obstacle := _obstacle(last, group))]
    if next(search(replace(last, bounds=replace(bounds, max_moves=None, max_traffic_mib=None)), lower_score), None):
        undone.append(Undone("budget"))
    # A budget is a wish of the caller's, and so no failure. An instance that is left on a node that is down is one.
    stranded = any(is_on_down_node(last, each) for group in first.groups for each in instances_in(last, group))
    return finished(first, last, undone, success=not stranded)


def lower_score(draft: Draft) -> Iterator[Draft]:
    leads: dict[str, Lead] = dict.fromkeys(draft.groups, Lead()) | (draft.notes or {})
    for group in sorted(leads, key=lambda name: -leads[name].worth) if within_budget(draft, 1, 0) else ():
        for lead, lawful in _moves_in(draft, group, leads[group]):
            yield replace(taking(draft, lawful, "score"), notes=leads | {group: lead}, urgent=lawful.stranded < 0)
        leads[group] = Lead(worth=0)


def _worth(gain: float, traffic_mib: int) -> float:
    return gain / pow(traffic_mib + OVERHEAD_MIB, THRIFT)


def _moves_in(draft: Draft, group: str, lead: Lead) -> Iterator[tuple[Lead, LawfulMove]]:
    followed = [draft.state.cluster.instances[name] for name in lead.followed]
    yield from _best_of(draft, group, followed, lead)
    yield from _best_of(draft, group, instances_in(draft, group), None)


def _best_of(
    draft: Draft, group: str, instances: Sequence[Instance], lead: Lead | None
) -> Iterator[tuple[Lead, LawfulMove]]:
    """Without a `lead`, these are all of the group's instances."""
    promising = prospects(draft, group, instances, _worth, LEAST_GAIN) if instances else []
    moves_of, passed_over = partial(_moves_of, draft, group_score(draft.state, group)), set[str]()
    for worth, lawful in islice(best_first(promising, moves_of), MOST_OF_A_GROUP):
        if lead and worth < lead.floor:
            return
        # Those that promised more than this move is worth could not keep their promise.
        name = lawful.mover.instance.name
        hopeful = [
            each
            for each in promising
            if each.instance.name == name or (each.worth <= worth and each.instance.name not in passed_over)
        ]
        floor = lead.floor if lead else FADING * hopeful[FOLLOWED].worth if len(hopeful) > FOLLOWED else inf
        yield Lead(worth, frozenset(each.instance.name for each in hopeful[:FOLLOWED] if floor < inf), floor), lawful
        passed_over.add(name)


def _moves_of(draft: Draft, score: float, instance: Instance) -> Iterator[tuple[float, LawfulMove]]:
    def best(forced: bool) -> list[LawfulMove]:
        moves = lawful_moves(draft, instance, lambda move, traffic: -_worth(score - move.score, traffic), forced=forced)
        gaining = (
            each for each in takewhile(lambda each: each.score < score, moves) if score - each.score >= LEAST_GAIN
        )
        return list(islice((each for each in gaining if each.shunned <= 0 or each.stranded < 0), MOST_OF_AN_INSTANCE))

    found = best(forced=False)
    if not found and is_on_down_node(draft, instance):
        found = [each for each in best(forced=True) if each.stranded < 0]
    return ((_worth(score - each.score, each.traffic_mib), each) for each in found)


def _obstacle(draft: Draft, group: str) -> Obstacle | None:
    instances = instances_in(draft, group)
    if not instances:
        return "no-instances"
    if len(usable_nodes(draft.state.columns, group)) < 2:
        return "one-node"
    return None if any(kinds_for(each) and is_free_to_move(draft, each) for each in instances) else "fixed"
