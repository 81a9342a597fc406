"""From the rules to a graph: which actions happen, what each waits for, and which are needed but cannot run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from msgspec import Struct

from htools.clones.causes import Cause
from htools.clones.lifecycle import lifecycle
from htools.clones.logic import Act, Chain, Clause, Rule, closure
from htools.clones.notices import Round, round_chains, rounds
from htools.clones.ordering import colocation_clauses, order_clauses
from htools.clones.probes import probe_clauses
from htools.clones.resources import Clone
from htools.clones.stage import Stage

Waits: TypeAlias = Mapping[Act, Collection[Act]]


class Graph(Struct, frozen=True):
    # In an order in which they can run.
    acts: Sequence[Act]
    waits: Waits
    causes: Mapping[Act, Cause]
    notices: Mapping[Act, Round]
    blocked: Mapping[Act, Cause]


def build_graph(stage: Stage) -> Graph:
    clauses = list(_clauses(stage))
    facts = closure([clause for clause in clauses if isinstance(clause, Rule)])
    needed = {act: cause for (mark, act), cause in facts.items() if mark == "required"}
    # A resource that restarts anyway has no need of a reload.
    needed = {act: cause for act, cause in needed.items() if act.task != "reload" or _stop(act) not in needed}
    blocked = {act: facts["blocked", act] for act in needed if ("blocked", act) in facts}
    happening = {act: cause for act, cause in needed.items() if act not in blocked}

    notifying = [each for each in stage.layout.scenario.resources if isinstance(each, Clone) and each.notify]
    all_rounds = [each for clone in notifying for each in rounds(stage, clone, happening)]
    chains = [clause for clause in clauses if isinstance(clause, Chain)]
    waits = _waits(happening, chains, all_rounds)
    acts = _in_running_order(waits)
    looped = dict.fromkeys(sorted(waits.keys() - set(acts), key=str), Cause("loop"))
    notices = {notice: each for each in all_rounds for notice in each.notices}
    return Graph(acts, waits, happening, notices, blocked | looped)


def _stop(act: Act) -> Act:
    return Act("stop", act.subject, act.node)


def _clauses(stage: Stage) -> Iterator[Clause]:
    scenario = stage.layout.scenario
    for resource in stage.layout.resources.values():
        yield from lifecycle(stage, resource)
    for order in scenario.orders:
        yield from order_clauses(stage, order)
    for colocation in scenario.colocations:
        yield from colocation_clauses(stage, colocation)
    for resource in scenario.resources if scenario.probes else ():
        yield from probe_clauses(stage, resource)


def _waits(happening: Collection[Act], chains: Iterable[Chain], all_rounds: Sequence[Round]) -> Waits:
    waits: dict[Act, dict[Act, None]] = {act: {} for act in happening}
    # A phase that notifies is over only when its last notification is confirmed.
    confirmations = {each.milestone: each.closing for each in all_rounds if each.side == "post"}
    for chain in chains:
        for earlier, later in pairwise(act for act in chain.acts if act in happening):
            waits[later][confirmations.get(earlier, earlier)] = None
    for chain in round_chains(all_rounds):
        for earlier, later in pairwise(chain.acts):
            waits.setdefault(earlier, {})
            waits.setdefault(later, {})[earlier] = None
    return waits


def _in_running_order(waits: Waits) -> list[Act]:
    """Each action after all that it waits for. Those that wait on a loop of orders are left out."""
    followers: defaultdict[Act, list[Act]] = defaultdict(list)
    for act, earlier in waits.items():
        for each in earlier:
            followers[each].append(act)
    missing = {act: len(earlier) for act, earlier in waits.items()}
    ready = [act for act, count in missing.items() if count == 0]
    # The list grows as it is read, so it ends up holding one wave of actions after another.
    for act in ready:
        for follower in followers[act]:
            missing[follower] -= 1
            if missing[follower] == 0:
                ready.append(follower)
    return ready
