"""Plans for a cluster that is ready for requests, under its rules, sets and reservations."""

from collections.abc import Iterable, Sequence

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.check.findings import Inspection, findings_in
from htools.kernel.state import State
from htools.model.options import Options
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import Allocate, MultiAllocate
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans import balance, room
from htools.plans.hbal import HbalFlags, as_hbal
from htools.plans.leftovers import why_left
from htools.plans.plan import Bounds, MovePlan, Undone
from htools.plans.repair import on_offline_nodes, repaired
from htools.plans.search import Watch, empty_plan, finished, pursue
from htools.rules.resources import squeezed_hosts


def balance_plan(allocator: Allocator, bounds: Bounds, watch: Watch = iter) -> MovePlan:
    return balance.balance(allocator.state, allocator.options, bounds, watch)


def hbal_plan(allocator: Allocator, bounds: Bounds, flags: HbalFlags, watch: Watch = iter) -> MovePlan:
    """`bounds` names one group that has nodes."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    return finished(first, pursue(first, partial(as_hbal, flags), watch), (), success=True)


def repair_plan(allocator: Allocator, bounds: Bounds, more: Iterable[Inspection] = (), watch: Watch = iter) -> MovePlan:
    """`more` is as for `findings_in`. No move mends what they find, but the plan names it."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    last = repaired(squeezed_hosts, first, watch)
    unbounded = replace(last, bounds=replace(bounds, max_moves=None, max_traffic_mib=None))
    out_of_budget = unbounded.bounds != bounds and repaired(squeezed_hosts, unbounded, iter).moves != last.moves
    after = replace(allocator, state=last.state)
    placements = [
        each for each in findings_in(after) if each.kind != "offline" and is_within(last.state, first.groups, each)
    ]
    placements = [violation for violation in placements if not violation.is_intended]
    offline = on_offline_nodes(last)
    # Where an instance stays on an offline node, its bad mirror is given as the cause.
    told = {violation.instances for violation in offline}
    placements = [each for each in placements if each.kind != "mirror" or each.instances not in told]
    undone = [why_left(last, each, out_of_budget) for each in (*offline, *placements)]
    undone += (Undone("not-a-placement", each) for inspect in more for each in inspect(after))
    return finished(first, last, undone, success=not undone)


def room_plan(allocator: Allocator, bounds: Bounds, requests: Sequence[Allocate], watch: Watch = iter) -> MovePlan:
    return room.make_room(allocator.state, allocator.options, bounds, partial(_ask, allocator), requests, watch)


def asked_for_all(allocator: Allocator, requests: Sequence[Allocate]) -> Answer:
    whole = replace(allocator, options=replace(allocator.options, partial=False))
    return answer(whole, MultiAllocate(tuple(requests)))


def is_within(state: State, groups: Sequence[str], violation: Violation) -> bool:
    return not violation.nodes or any(state.cluster.nodes[node].group in groups for node in violation.nodes)


def _ask(
    allocator: Allocator, state: State, options: Options, requests: Sequence[Allocate]
) -> Result[State, GroupResults | Denied]:
    answered = asked_for_all(replace(allocator, state=state, options=options), requests)
    outcome = answered.outcome
    if isinstance(outcome, Batch) and outcome.refused:
        return Failure(outcome.refused[0])
    return Failure(outcome) if isinstance(outcome, Denied) else Success(answered.after)
