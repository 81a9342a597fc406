"""Improving on a greedy placement: the local search proposes, the allocator decides, and the solver gives a bound."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Generic, NamedTuple, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result
from toolz import concat

from htools.allocator.batch import BatchRun, Done, Failed, commit, hardest_first, in_turn
from htools.kernel.bounds.linear import Hosts
from htools.kernel.n1.targets import would_be_pinned
from htools.kernel.problems import Catalog, Kind, bystanders_in, catalog_of, find_hosts, kind_of, with_failover_target
from htools.kernel.state import State, move_instance, remove_instance
from htools.model.instance import Instance, is_displaced, largest_first
from htools.model.options import narrowed
from htools.model.restriction import ROLES, Reason, Restriction
from htools.model.rule import Quota
from htools.model.values import replace
from htools.packing.lots import Goal, Judge, Lot, checks_n1, lots_of, n1_checks_for

# The hosts of each instance, by name.
Layout: TypeAlias = Mapping[str, Hosts]

# A small problem has few layouts, so it gets no more steps than this for each instance and node.
STEPS_A_PLACE = 15
# The steps in a row that look for a layout which the allocator likes better.
PRICE_STEPS = 200
# Each further proposal heeds why the allocator refused the last.
MAX_PROPOSALS = 4


class Packing(NamedTuple, Generic[Done]):
    after: State
    done: tuple[Done, ...]
    # It is proved that no placement holds more.
    bound: int


class Lessons(Struct, frozen=True):
    """What refused proposals have taught."""

    # By lot and node, how many were accepted before a rule that has no quotas closed the node.
    caps: Mapping[tuple[Lot, int], int] = {}
    # N+1 was the reason. The search then gives every instance a failover target, which makes it slower.
    needs_targets: bool = False


class Question(Struct, Generic[Done, Failed], frozen=True):
    judge: Judge[Done, Failed]
    instances: Sequence[Instance]
    goal: Goal
    lots: Sequence[Lot]
    lot_of: Mapping[str, Lot]


def packed(judge: Judge[Done, Failed], instances: Sequence[Instance], goal: Goal, best: Packing[Done]) -> Packing[Done]:
    """At least as many of `instances` as the greedy placement `best` has."""
    lots = lots_of(judge, instances)
    question = Question(judge, instances, goal, lots, {vm.name: lot for lot in lots for vm in lot.instances})
    placeable = [instance for instance in instances if question.lot_of[instance.name].places]
    if goal == "in-order":
        placeable = list(takewhile(lambda instance: question.lot_of[instance.name].places, instances))
    best = best._replace(bound=min(best.bound, len(placeable)))
    if goal != "in-order" and best.bound == len(placeable):
        best = _searched(question, best, placeable, at_once=True)
    if len(best.done) < best.bound:
        best = _solved(question, best)
    if goal == "in-order":
        return _searched(question, best, placeable)
    if goal == "most":
        smallest_first = sorted(placeable, key=lambda instance: hardest_first(judge.before, instance), reverse=True)
        placed = _layout_of(judge, best.done)
        best = _searched(question, best, sorted(smallest_first, key=lambda instance: instance.name not in placed))
        best = _searched(question, best, smallest_first)
    return best


def the_rest(
    judge: Judge[Done, Failed], instances: Sequence[Instance], best: Packing[Done], stop_at_refusal: bool = False
) -> BatchRun[Done, Failed]:
    """With the instances that are left out tried in turn, which gives the reason for each."""

    def decide(state: State, instance: Instance) -> Result[Done, Failed]:
        return judge.decide(state, instance, judge.options)

    placed = _layout_of(judge, best.done)
    after, done, failed, turns = in_turn(
        best.after, [vm for vm in instances if vm.name not in placed], decide, stop_at_refusal
    )
    return BatchRun(after, best.done + done, failed, (*placed, *turns))


def _searched(
    question: Question[Done, Failed],
    best: Packing[Done],
    order: Sequence[Instance],
    at_once: bool = False,
    hint: Layout | None = None,
) -> Packing[Done]:
    """With the whole of `order` placed `at_once`, or else as long a start of it as the search finds room for.

    The search starts from the `hint`, or else from `best`.
    """
    judge, lessons = question.judge, Lessons()
    steps = min(judge.options.search_steps, STEPS_A_PLACE * len(order) * len(judge.before.node_names))
    kinds = [_kind_of(judge, lot) for lot in question.lots]
    for seed in range(MAX_PROPOSALS):
        if len(best.done) >= best.bound or not (proposer := _proposer(question, kinds, lessons, seed)):
            break
        start, wanted = hint or _layout_of(judge, best.done), order[: best.bound]
        layout = proposer.find(wanted, start, steps)[0] if at_once else proposer.grow(wanted, start, steps)
        if len(layout) <= len(best.done):
            break
        best, learnt = _reviewed(question, best, proposer.economise(wanted[: len(layout)], layout), lessons)
        if len(best.done) >= len(layout):
            break
        steps, lessons = steps if learnt.needs_targets > lessons.needs_targets else steps // 2, learnt
    return best


class Proposer(Struct, frozen=True):
    """The local search, set up for some lots."""

    catalog: Catalog
    kind_of: Mapping[str, int]
    # The kind of each instance that is there already, but needs a failover target.
    bystanders: Sequence[int]
    seed: int

    def find(
        self, instances: Sequence[Instance], start: Layout, steps: int, price_steps: int = 0
    ) -> tuple[Layout, int]:
        """A layout of all the instances, or an empty one; and the steps that it took."""
        drawn = [(self.kind_of[instance.name], start.get(instance.name, ())) for instance in instances]
        hosts, spent = find_hosts(
            self.catalog, [*drawn, *((kind, ()) for kind in self.bystanders)], steps, price_steps, self.seed
        )
        return {instance.name: nodes for instance, nodes in zip(instances, hosts or (), strict=False)}, spent

    def economise(self, instances: Sequence[Instance], layout: Layout) -> Layout:
        """With fewer instances in last-resort groups, on avoided nodes and in the wrong locations."""
        return self.find(instances, layout, 10 * PRICE_STEPS, PRICE_STEPS)[0] or layout

    def grow(self, order: Sequence[Instance], layout: Layout, steps: int) -> Layout:
        """A layout of as many as can be from the start of `order`. The strides shrink, since a failure costs most."""
        limit, longest_try = len(order), steps // 2
        while len(layout) < limit and steps > 0:
            count = len(layout) + 1 + (limit - len(layout)) // 6
            found, spent = self.find(order[:count], layout, min(steps, longest_try))
            layout, limit, steps = found or layout, limit if found else count - 1, steps - spent
        return layout


def _kind_of(judge: Judge[Done, Failed], lot: Lot) -> Kind:
    kind = kind_of(judge.before.columns, lot.sample, lot.openings, judge.options.ignore_soft_errors)
    return replace(kind, quotas=list(concat(rule.quotas(judge.before, lot.sample) for rule in judge.options.rules)))


def _proposer(question: Question[Done, Failed], kinds: Sequence[Kind], lessons: Lessons, seed: int) -> Proposer | None:
    columns, number = question.judge.before.columns, {lot: at for at, lot in enumerate(question.lots)}
    kinds, bystanders = list(kinds), []
    for (lot, node), accepted in lessons.caps.items():
        kind, cap = kinds[number[lot]], Quota((lot, node), frozenset([columns.layout.names[node]]), accepted)
        kinds[number[lot]] = replace(kind, quotas=[*kind.quotas, cap])
    n1_checks = n1_checks_for(columns, question.judge.options, question.lots) if lessons.needs_targets else []
    for at, kind in enumerate(kinds):
        if (
            is_displaced(kind.sample)
            and n1_checks
            and not any(would_be_pinned(columns, n1_check.group, kind.sample) for n1_check in n1_checks)
        ):
            kinds[at] = with_failover_target(columns, kind)
    for kind, count in concat(map(bystanders_in, n1_checks)):
        bystanders += [len(kinds)] * count
        kinds.append(kind)
    catalog = catalog_of(columns, kinds, question.judge.options.ignore_soft_errors, checks_n1(question.lots))
    kind_by_name = {name: number[lot] for name, lot in question.lot_of.items()}
    return Proposer(catalog, kind_by_name, bystanders, seed) if catalog else None


def _solved(question: Question[Done, Failed], best: Packing[Done]) -> Packing[Done]:
    """With the solver's bound. On a small problem, its proof comes with a placement that reaches the bound."""
    from htools.packing.model import solve_for  # for start-up: most searches need no proof

    judge = question.judge
    optional = {"all": (), "most": question.instances, "in-order": question.instances[len(best.done) :]}[question.goal]
    bound, layout = solve_for(judge.before, judge.options, question.lots, question.goal, optional)
    best = best._replace(bound=max(len(best.done), min(best.bound, bound)))
    chosen = [instance for instance in question.instances if instance.name in layout]
    return _searched(question, best, chosen, at_once=True, hint=layout) if len(layout) > len(best.done) else best


def _reviewed(
    question: Question[Done, Failed], best: Packing[Done], layout: Layout, lessons: Lessons
) -> tuple[Packing[Done], Lessons]:
    """The better of `best` and what the allocator accepts of `layout`.

    Each instance that is not in its place yet is put to the allocator with only its own nodes open. One that is refused
    may then go anywhere. The largest come last, since the N+1 check moves the latest first.
    """
    judge, today = question.judge, _layout_of(question.judge, best.done)
    layout = {name: hosts[: question.lot_of[name].sample.node_count] for name, hosts in layout.items()}
    state, done = _keeping(judge, best, {name for name, hosts in today.items() if layout.get(name) == hosts})
    arrivals = [vm for vm in question.instances if vm.name in layout and layout[vm.name] != today.get(vm.name)]
    turns = [(instance, layout[instance.name]) for instance in sorted(arrivals, key=largest_first, reverse=True)]
    caps, for_n1 = dict(lessons.caps), False
    for instance, hosts in turns:
        result = judge.decide(state, instance, narrowed(replace(judge.options, exact_n1=True), *_only(state, hosts)))
        if not isinstance(result, Failure):
            state, done = commit(state, result.unwrap()), (*done, result.unwrap())
        elif hosts:
            turns.append((instance, ()))
            lot, for_n1 = question.lot_of[instance.name], for_n1 or judge.is_for_n1(result.failure())
            if not judge.is_for_n1(result.failure()):
                taken = Counter((question.lot_of[name], nodes[0]) for name, nodes in _layout_of(judge, done).items())
                caps[lot, hosts[0]] = taken[lot, hosts[0]]
    reviewed = Packing(state, done, best.bound)
    if question.goal == "in-order":
        reviewed = _from_the_start(question, reviewed)
    lessons = Lessons(caps, lessons.needs_targets or for_n1)
    return max(best, reviewed, key=lambda packing: len(packing.done)), lessons


def _from_the_start(question: Question[Done, Failed], packing: Packing[Done]) -> Packing[Done]:
    """Without those that come after the first one left out."""
    placed = _layout_of(question.judge, packing.done)
    kept = set(takewhile(placed.__contains__, (instance.name for instance in question.instances)))
    return Packing(*_keeping(question.judge, packing, kept), packing.bound)


def _keeping(judge: Judge[Done, Failed], packing: Packing[Done], names: set[str]) -> tuple[State, tuple[Done, ...]]:
    """With all other placements undone."""
    state = packing.after
    for name in (decided.instance.name for decided in packing.done if decided.instance.name not in names):
        earlier = judge.before.cluster.instances.get(name)
        state = move_instance(state, earlier, earlier.nodes) if earlier else remove_instance(state, name)
    return state, tuple(decided for decided in packing.done if decided.instance.name in names)


def _layout_of(judge: Judge[Done, Failed], done: Iterable[Done]) -> Layout:
    position = judge.before.columns.layout.position
    return {decided.instance.name: tuple(position[node] for node in decided.nodes) for decided in done}


def _only(state: State, hosts: Hosts) -> list[Restriction]:
    names, roles = state.columns.layout.names, zip(ROLES, hosts, strict=False)
    return [Restriction(state.node_names - {names[at]}, Reason("packed"), (role,)) for role, at in roles]
