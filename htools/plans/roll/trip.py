"""One wave of a roll: the limits that hold while it lasts, the instances that leave its nodes, and their way home."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import reduce

from returns.curry import partial
from toolz import groupby

from htools.allocator.moves.n1 import exposure_of
from htools.allocator.moves.routes import MoveKind, steps_to
from htools.check.findings import exceeded_limits
from htools.kernel.limits import needs_of, room_checks
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import down
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Move
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from htools.model.status import may_run
from htools.model.tags import TagIndex
from htools.model.values import replace
from htools.plans.evacuation import Evacuation, evacuate, least_choice_first, remaining
from htools.plans.feasible import feasible_moves, taking
from htools.plans.plan import PlannedMove
from htools.plans.repair import MIGRATIONS
from htools.plans.search import PartialPlan, Watch, empty_plan, with_move


def during_a_wave(options: Options) -> Options:
    """The policy's ratios and N+1 yield for so short a time. Exclusion tags and promised disk space do not."""
    kept = Rule("exclusion", _exclusion_tags), Rule("overcommit", _promised_disk)
    return replace(options, check_n1=False, ignore_soft_errors=True, rules=(*options.rules, *kept))


def _exclusion_tags(state: TagIndex, instance: Instance) -> Iterator[Restriction]:
    assert isinstance(state, State), "a plan's rules are given its state"
    columns = state.columns
    for tag in exclusion_tags(columns.layout, instance):
        others = (holder for holder in columns.holders[tag] if holder.instance != instance.name)
        if nodes := frozenset(columns.layout.names[holder.position] for holder in others):
            yield Restriction(nodes, f"another instance there has the exclusion tag {tag}", ("primary",), binds=False)


def _promised_disk(state: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """A new mirror may outlast the wave, and a forthcoming instance may be created during it."""
    assert isinstance(state, State), "a plan's rules are given its state"
    if instance.template != "drbd":
        return
    columns, names = state.columns, state.columns.layout.names
    _, planned = needs_of(columns.rows, instance, "secondary", False)
    needs = [need for need in planned if need.resource.mirrored and need.resource.limit == "hard"]
    for check in room_checks(columns, "secondary", down(columns, names), needs):
        short = frozenset(name for name, broken in zip(names, check.broken.ravel().tolist(), strict=True) if broken)
        if nodes := short.difference(instance.nodes):
            yield Restriction(nodes, "too little of its disk space is free and not promised", binds=False)


def running_on(state: State, nodes: Iterable[str], staying: Container[str] = ()) -> list[Instance]:
    hosted = (instance for node in nodes for instance in state.columns.primaries[state.columns.layout.position[node]])
    return [instance for instance in hosted if may_run(instance) and instance.name not in staying]


def way_out(state: State, nodes: Sequence[str], staying: Container[str]) -> Evacuation:
    """For nodes of one group. No disk is copied and no bystander moves for the sake of a larger wave."""
    leaving = least_choice_first(running_on(state, nodes, staying))
    return Evacuation(frozenset(nodes), leaving, migrate_only=True, temporary=True, optional=len(nodes) > 1)


def round_trip(
    start: PartialPlan, away: PartialPlan, nodes: Sequence[str], staying: Container[str], options: Options, watch: Watch
) -> tuple[PartialPlan, PartialPlan]:
    """`away` and its way home. If some cannot return, they choose again, first and under `options`, to keep N+1."""
    home, groups = _way_home(start, away, frozenset(nodes), watch), {planned.move.group for planned in away.moves}
    ends = home.state.cluster.instances
    for_good = [vm for vm in running_on(start.state, nodes, staying) if ends[vm.name].nodes[0] != vm.nodes[0]]
    if not for_good or not _is_worse(home.state, start.state, groups):
        return away, home
    strict = empty_plan(start.state, replace(options, rules=start.options.rules), start.bounds)
    lasting = replace(way_out(start.state, nodes, staying), leaving=least_choice_first(for_good))
    again = replace(evacuate(lasting, strict, watch), options=start.options, exposure=start.exposure)
    for part in groupby(lambda name: start.state.cluster.nodes[name].group, nodes).values():
        evacuation = way_out(again.state, part, staying)
        if remaining(evacuation, again := evacuate(evacuation, again, watch)):
            return away, home
    better = _way_home(start, again, frozenset(nodes), watch)
    return (away, home) if _is_worse(better.state, home.state, groups) else (again, better)


def _way_home(start: PartialPlan, away: PartialPlan, nodes: Container[str], watch: Watch) -> PartialPlan:
    """The way out backwards. A new mirror is kept, which saves a second copy, unless it leaves anything worse."""

    def back(mirrors_too: bool) -> PartialPlan:
        first = replace(away, moves=())
        return reduce(lambda _, latest: latest, watch(_retraced(away.moves, nodes, mirrors_too, first)), first)

    home, groups = back(False), {planned.move.group for planned in away.moves if planned.kind == "ReplaceAndFailover"}
    return back(True) if groups and _is_worse(home.state, start.state, groups) else home


def _is_worse(after: State, before: State, groups: set[str]) -> bool:
    keeps_n1 = (exposure_of(after.columns, group).is_within(exposure_of(before.columns, group)) for group in groups)
    return bool(_excess(after) - _excess(before)) or not all(keeps_n1)


def _excess(state: State) -> Counter[object]:
    found: Counter[object] = Counter()
    for violation in exceeded_limits(state.columns):
        found[violation.kind, violation.nodes] += int(violation.size) + 1
    return found


def _retraced(
    moves: Sequence[PlannedMove], emptied: Container[str], mirrors_too: bool, partial_plan: PartialPlan
) -> Iterator[PartialPlan]:
    """The draft after each of `moves` that can be undone, from the last to the first."""
    for planned in reversed(moves):
        instance, old = partial_plan.state.cluster.instances[planned.move.instance.name], planned.move.instance.nodes
        ways: list[tuple[MoveKind, tuple[str, ...]]] = [("FailoverAndReplace", old)] * (
            planned.kind == "ReplaceAndFailover" and mirrors_too
        )
        ways.append(("FailoverToAny", old) if planned.kind == "FailoverToAny" else ("Failover", instance.nodes[::-1]))
        returned = partial(_returned, partial_plan, instance, emptied)
        if home := next(filter(None, (returned(kind, nodes) for kind, nodes in ways if nodes[0] == old[0])), None):
            yield (partial_plan := home)


def _returned(
    partial_plan: PartialPlan, instance: Instance, emptied: Container[str], kind: MoveKind, nodes: tuple[str, ...]
) -> PartialPlan | None:
    state, home = partial_plan.state, partial_plan.state.cluster.nodes[nodes[0]]
    # Most instances need only memory of an emptied node, and then the return needs no trial.
    if (
        kind in MIGRATIONS
        and home.name in emptied
        and home.usable
        and home.free_memory_mib >= instance.memory_mib
        and not any(resource.takes(instance, home.exclusive_storage) for resource in state.columns.rows.extras)
        and not state.columns.layout.scheme.migration
        and all(rule.nodes.isdisjoint(nodes) for rule in restrictions_on(partial_plan.options, state, instance))
    ):
        return with_move(
            partial_plan, Move(instance, home.group, nodes, steps_to((kind,), instance, nodes)), kind, "return"
        )
    first = next(feasible_moves(partial_plan, instance, lambda move, _: move.nodes != nodes, (kind,)), None)
    return taking(partial_plan, first, "return") if first and first.nodes == nodes else None
