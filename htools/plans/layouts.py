"""Choose where the instances end up, and only then the moves. This is for where greedy order fails or may be too long.

A *layout* gives instances their final nodes. An instance's *home* is its present nodes, and a *bystander* is one that
need not move, but may to make way. Layouts in which few instances leave home are enumerated, and the others come from
the local search. Either way the allocator's own limits, rules and N+1 check decide.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations, islice, repeat
from math import comb, inf
from typing import TypeAlias

from msgspec import Struct
from returns.curry import partial
from toolz import concat

from htools.allocator.moves.n1 import exposure_unless_worse
from htools.allocator.moves.routes import STEPS
from htools.check.findings import shared_exclusion_tags
from htools.kernel.bounds.capacity import n1_checks_of
from htools.kernel.bounds.linear import hosts_passing
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import migration_check, primary_checks, secondary_checks
from htools.kernel.problems import (
    Kind,
    Opening,
    at_home_on,
    bystanders_in,
    catalog_of,
    find_hosts,
    kind_of,
    nearest_start,
    with_failover_target,
)
from htools.kernel.state import State, with_placed, without_placed
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import as_column, candidates_of, sparing_holders, trial_of
from htools.model.cluster import home_group, instances_in
from htools.model.instance import Instance, is_displaced, largest_first
from htools.model.options import restrictions_on
from htools.model.restriction import ROLES, Restriction, avoided_at, open_nodes
from htools.model.rule import rule_violations
from htools.model.status import primary_is_down
from htools.model.values import replace
from htools.plans.feasible import admitting_nodes, binding_as_closed, is_on_down_node, kinds_open_to, other_groups_for
from htools.plans.ordering import Layout, moves_to, moving_in
from htools.plans.plan import MakesWay, PartialPlan, Purpose, Watch, accepted_step, instances_moved, unwatched

# The enumeration places at most so many instances anew, of which so many are bystanders.
MAX_PLACED, MAX_BYSTANDERS = 24, 3
# The placements that it may try with each number of bystanders, and what a layout that is put to the test counts as.
EFFORT, COST_OF_A_LAYOUT = 1200, 20
# A search that cannot be thorough gets so many times less.
SAMPLE_DIVISOR = 6
# In a large cluster, a set of bystanders is as much work as one placement for so many instances.
INSTANCES_PER_PLACEMENT = 100
# The local search takes a share of the options' steps, and in a small problem only so many for each instance and node.
STEP_SHARE, STEPS_PER_PLACE = 0.1, 15
# It keeps a price for each instance and node.
MAX_PLACES = 2_000_000
MAX_PROPOSALS = 3

# A search yields None for each bit of work that finds nothing, so that its caller can limit the effort.
Tries: TypeAlias = Iterator[Layout | None]
# By role, the nodes of one group that an instance may end up on.
OpenNodes: TypeAlias = tuple[tuple[str, ...], ...]


class Wanted(Struct, frozen=True, kw_only=True):
    """What a layout must do, besides keeping the `exposure` of the plan that it starts from."""

    # The groups whose instances may move.
    groups: Sequence[str]
    # These are placed anew in every layout, at this size. One that has no nodes is new.
    placing: Sequence[Instance] = ()
    # How many of them are sure to move.
    sure_to_move: int = 0
    # The nodes that each new instance may have.
    hosts_for: Mapping[str, frozenset[str]] = {}
    # Those that may move to make way, the likeliest to help first.
    bystanders: Sequence[Instance] = ()
    # Whether the instances that stay are free of the violations that the goal is to remove.
    is_clean: Callable[[State], bool] = lambda _: True
    # Whether a finished plan meets the goal.
    is_reached: Callable[[PartialPlan], bool] = lambda _: True
    # What the moves are for. The others make way.
    purposes: Mapping[str, Purpose] = {}
    # A plan is as long as its moves, or else as the instances that they move.
    counts_moves: bool = False


def movable_in(plan: PartialPlan, groups: Sequence[str], placing: Iterable[Instance] = ()) -> list[Instance]:
    """List the instances of the groups that may move, but for those in `placing`, largest first."""
    cluster, taken = plan.state.cluster, {instance.name for instance in placing}
    residents = (vm for vm in instances_in(cluster) if home_group(cluster, vm) in groups and vm.name not in taken)
    return sorted((instance for instance in residents if kinds_open_to(plan, instance)), key=largest_first)


def rearranged(
    start: PartialPlan, wanted: Wanted, greedy: PartialPlan | None = None, watch: Watch = unwatched
) -> PartialPlan | None:
    """Extend `start` by the shortest plan that is found. A `greedy` plan stands unless another is shorter."""

    def length(plan: PartialPlan) -> int:
        moves = plan.moves[len(start.moves) :]
        return len(moves) if wanted.counts_moves else len(instances_moved(moves))

    budget = inf if start.bounds.max_moves is None else start.bounds.max_moves - len(start.moves)
    best, longest = greedy, length(greedy) - 1 if greedy else budget
    for fewest, layouts in _stages(start, wanted, is_shortening=greedy is not None):
        for layout in layouts if fewest <= longest else ():
            plan = plan_for(start, wanted, layout, watch) if len(moving_in(start, layout)) <= longest else None
            if plan and length(plan) <= longest:
                best = min(filter(None, (best, plan)), key=lambda found: (length(found), found.traffic_mib))
                # If an instance that need not move has its disks copied, another's migration may do as well.
                may_tie = not fewest and plan.traffic_mib > sum(step.move.instance.memory_mib for step in plan.moves)
                longest = length(plan) - (not may_tie)
                if length(plan) <= fewest or may_tie:
                    break
    return best


def plan_for(start: PartialPlan, wanted: Wanted, layout: Layout, watch: Watch = unwatched) -> PartialPlan | None:
    """Make the moves to `layout`, if they can be ordered, keep the budget and N+1, and reach the goal."""
    plan = moves_to(start, layout, partial(_purpose_of, start, wanted, layout), watch)
    plan = plan and accepted_step(start, plan)
    return plan if plan and wanted.is_reached(plan) else None


def is_impossible(start: PartialPlan, wanted: Wanted) -> bool:
    """Whether every layout is ruled out. That can be shown only for a few instances, all within the rules today."""
    everyone = [*wanted.placing, *wanted.bystanders]
    if len(everyone) > MAX_PLACED or any(is_on_down_node(start, instance) for instance in wanted.bystanders):
        return False
    effort, unplaced = _effort(start, wanted), _without(start.state, everyone)
    tries = _placements(start, wanted, unplaced, sorted(everyone, key=largest_first), {}, True)
    return bool(_groups_made_worse(start, unplaced, wanted.groups)) or all(
        found is None and at < effort for at, found in enumerate(tries)
    )


def has_places(start: PartialPlan, instance: Instance) -> bool:
    """Whether its state and the rules leave an instance any nodes, room aside."""
    choices = _open_nodes_for(start, Wanted(groups=()), start.state, instance)[1]
    return any(all(choice) and len({*concat(choice)}) >= len(choice) for choice in choices)


def _stages(start: PartialPlan, wanted: Wanted, is_shortening: bool) -> Iterator[tuple[int, Iterable[Layout]]]:
    """Yield ever wider searches, each lazy, with the fewest instances that its layouts move."""
    bystanders, sure, is_within_reach = wanted.bystanders, wanted.sure_to_move, True
    for count in range(MAX_BYSTANDERS + 1):
        is_within_reach &= len(wanted.placing) + count <= MAX_PLACED
        effort = _effort(start, wanted)
        # Half of it may go to looking at sets. Where that is too few for all, most sets of several would be missed.
        max_sets = max(1, effort // 2 // (1 + len(start.state.cluster.instances) // INSTANCES_PER_PLACEMENT))
        if count > 1 and comb(len(bystanders), count) > max_sets:
            effort, max_sets = effort // SAMPLE_DIVISOR, 1 + max_sets // SAMPLE_DIVISOR
        size = next(size for size in range(min(len(bystanders), max_sets), -1, -1) if comb(size, count) <= max_sets)
        # To improve on a plan that works, a look at some of the sets is not worth its time.
        if is_within_reach and (size == len(bystanders) or not (is_shortening and count)):
            tries = _enumerated_layouts(start, wanted, bystanders[:size], count)
            yield sure + count, (layout for layout in islice(tries, effort) if layout is not None)
            # If those that must move have too many layouts already, more bystanders only add to them.
            is_within_reach = not (sure and list(islice(tries, 1)))
        if sure and not count:
            yield sure, local_search_layouts(start, wanted, ())
    if bystanders and (len(bystanders) <= MAX_PLACED or not is_shortening):
        yield sure + (MAX_BYSTANDERS + 1) * is_shortening, local_search_layouts(start, wanted, bystanders)


def _effort(start: PartialPlan, wanted: Wanted) -> int:
    """Give the number of placements to try: fewer if a group is not N+1, as each then takes far longer to judge."""
    is_exposed = any(any(start.exposure.get(group, ())) for group in wanted.groups)
    return int(EFFORT * start.bounds.effort) // (SAMPLE_DIVISOR if is_exposed else 1)


def _enumerated_layouts(start: PartialPlan, wanted: Wanted, bystanders: Sequence[Instance], count: int) -> Tries:
    """Yield each layout in which just `count` of the `bystanders` move, the smallest of them first."""
    rest = _without(start.state, wanted.placing)
    for chosen in sorted(combinations(bystanders, count), key=lambda some: sum(map(_traffic_mib, some))):
        yield None
        state, unplaced = _without(rest, chosen), sorted([*wanted.placing, *chosen], key=largest_first)
        if wanted.is_clean(state) and not _groups_made_worse(start, state, wanted.groups):
            homes = {instance.name: instance.nodes for instance in chosen}
            yield from _placements(start, wanted, state, unplaced, homes, len(unplaced) <= MAX_BYSTANDERS + 1)


def _traffic_mib(instance: Instance) -> int:
    """Estimate the traffic of moving it."""
    return instance.memory_mib + instance.disk_mib * (instance.template == "drbd")


def _placements(
    start: PartialPlan, wanted: Wanted, state: State, unplaced: Sequence[Instance], barred: Layout, any_pair: bool
) -> Tries:
    """Yield each way to place the instances, none where it is `barred`. None helps N+1, so a loss ends a branch."""
    if not unplaced:
        yield {}
        yield from repeat(None, COST_OF_A_LAYOUT)
        return
    instance, *others = unplaced
    places = _places(start, wanted, state, instance, any_pair)
    yield from repeat(None, 1 + len(places) // 100)
    for nodes in (nodes for nodes in places if nodes != barred.get(instance.name)):
        after = with_placed(state, [replace(instance, nodes=nodes)])
        if _groups_made_worse(start, after, [after.cluster.nodes[nodes[0]].group]):
            yield None
            continue
        for layout in _placements(start, wanted, after, others, barred, any_pair):
            yield None if layout is None else {instance.name: nodes, **layout}


def _places(
    start: PartialPlan, wanted: Wanted, state: State, instance: Instance, any_pair: bool
) -> list[tuple[str, ...]]:
    """List the nodes within the limits, nearest to home first. Unless `any_pair`, a mirror keeps one of its nodes."""
    names, home, hosts = state.columns.layout.names, instance.nodes, state.cluster.nodes
    restrictions, choices = _open_nodes_for(start, wanted, state, instance)
    free_mib = {name: hosts[name].free_memory_mib for choice in choices for name in choice[0]}
    disk_mib = {name: hosts[name].free_disk_mib for choice in choices for name in choice[-1]}
    has_same_disks = home and start.state.cluster.instances[instance.name].disks == instance.disks
    places = []
    for number, choice in enumerate(choices):
        trial = _opening(start, state, instance, restrictions, choice, home if has_same_disks else ()).trial
        found = [tuple(names[at] for at in nodes) for nodes in hosts_passing(trial)]
        near = [] if any_pair else [nodes for nodes in found if not set(home).isdisjoint(nodes)]
        for nodes in near if near and len(home) > 1 else found:
            met = sum(rule.steers for rule in avoided_at(restrictions, nodes, ROLES)) if restrictions else 0
            # A mirror that keeps its secondary and changes its primary migrates twice.
            distance = len(set(nodes).difference(home)), nodes[:1] != home[:1], nodes[1:] == home[1:]
            places.append(
                (nodes != home, bool(home) * number, met, distance, -free_mib[nodes[0]], -disk_mib[nodes[-1]], nodes)
            )
    return [place[-1] for place in sorted(places)]


def _open_nodes_for(
    start: PartialPlan, wanted: Wanted, state: State, instance: Instance
) -> tuple[tuple[Restriction, ...], list[OpenNodes]]:
    """Give the restrictions on an instance, and what they and its kinds of move leave it: in its own group first."""
    restrictions, home = binding_as_closed(restrictions_on(start.options, state, instance)), instance.nodes

    def among(primaries: Sequence[str], secondaries: Sequence[str]) -> OpenNodes:
        by_role = zip(ROLES[: instance.node_count], (primaries, secondaries), strict=False)
        return tuple(tuple(open_nodes(restrictions, role, names)) for role, names in by_role)

    if not home:
        by_group = (admitting_nodes(state, instance, group) for group in wanted.groups)
        allowed = ([name for name in names if name in wanted.hosts_for[instance.name]] for names in by_group)
        return restrictions, [among(names, names) for names in allowed if names]
    kinds = set(kinds_open_to(start, start.state.cluster.instances[instance.name]))
    hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
    goes_anywhere = not kinds.isdisjoint(("FailoverToAny", "ReplaceAndFailover", "Move"))
    own = home[1:] if primary_is_down(state.cluster, instance) else home if "Failover" in kinds else home[:1]
    if instance != start.state.cluster.instances[instance.name]:
        hosts = tuple(admitting_nodes(state, instance, home_group(state.cluster, instance)))
    within = among(hosts if goes_anywhere else [name for name in own if name in hosts], hosts)
    if not any("ReplaceSecondary" in STEPS[kind] for kind in kinds):
        within = (within[0], home)[: instance.node_count]
    elsewhere = other_groups_for(start, instance).values() if goes_anywhere else ()
    return restrictions, [within, *(among(names, names) for names in elsewhere)]


def _opening(
    start: PartialPlan,
    state: State,
    instance: Instance,
    restrictions: Sequence[Restriction],
    choice: OpenNodes,
    holders: Sequence[str] = (),
) -> Opening:
    """Hold a choice of nodes to the limits. Another group than the instance's own is a last resort."""
    columns, forced, home = state.columns, start.options.ignore_soft_errors, instance.nodes
    candidates = candidates_of(columns, choice[0], choice[1] if choice[1:] else None)
    checks = primary_checks(columns, instance, candidates.primaries, forced)
    if home and instance.name not in start.bounds.may_stop:
        checks.append(migration_check(columns, as_column(columns, home[:1]), candidates.primaries))
    if candidates.secondaries is not None:
        checks += secondary_checks(columns, instance, candidates.primaries, candidates.secondaries, forced)
    checks = [sparing_holders(columns, holders, check) for check in checks] if holders else checks
    is_away = home and choice[0] and state.cluster.nodes[choice[0][0]].group != home_group(state.cluster, instance)
    return Opening(trial_of(candidates, checks), restrictions, bool(is_away))


def local_search_layouts(start: PartialPlan, wanted: Wanted, bystanders: Sequence[Instance]) -> Iterator[Layout]:
    """Yield a layout from the local search, if it finds one that keeps N+1. The `bystanders` may move too.

    The reserves of DRBD are mostly enough. Only if not does it also keep a failover target for every other instance.
    """
    node_count = sum(len(usable_nodes(start.state.columns, group)) for group in wanted.groups)
    if not start.options.search_steps or len(bystanders) * node_count > MAX_PLACES:
        return
    # Unless the goal is to repair, one that breaks a rule today may go on doing so.
    unplaced = [*wanted.placing, *(vm for vm in bystanders if not (wanted.placing and _breaks_a_rule(start, vm)))]
    rest, exposed = _without(start.state, unplaced), list[str]()
    for seed in range(MAX_PROPOSALS) if unplaced and not _groups_made_worse(start, rest, wanted.groups) else ():
        if (layout := _proposed_layout(start, wanted, rest, unplaced, exposed, seed)) is None:
            return
        state = with_placed(rest, [replace(instance, nodes=layout[instance.name]) for instance in unplaced])
        if not (failing := _groups_made_worse(start, state, {*wanted.groups, *start.bounds.to_groups})):
            yield _with_needless_moves_undone(start, wanted, state, unplaced)
            return
        exposed = sorted({*exposed, *failing})


def _breaks_a_rule(start: PartialPlan, instance: Instance) -> bool:
    columns, restrictions = start.state.columns, restrictions_on(start.options, start.state, instance)
    shared = shared_exclusion_tags(columns, exclusion_tags(columns.layout, instance))
    is_crowded = any(instance.name in violation.instances for violation in shared)
    return is_crowded or any(rule_violations(restrictions, instance, instance.nodes))


def _proposed_layout(
    start: PartialPlan, wanted: Wanted, rest: State, unplaced: Sequence[Instance], guarded: Sequence[str], seed: int
) -> Layout | None:
    """Ask the local search, which starts each instance near home, and keeps failover targets in `guarded` groups."""
    columns, options, position = rest.columns, start.options, rest.columns.layout.position
    alike: dict[Hashable, Kind] = {}
    numbers: dict[Hashable, int] = {}
    kinds: list[Kind] = []
    starts = []
    for instance in unplaced:
        restrictions, choices = _open_nodes_for(start, wanted, rest, instance)
        source = instance.nodes[:1] if columns.layout.scheme.migration else ()
        likeness = columns.rows.shape_of(instance), instance.tags, restrictions, source, *choices
        if (kind := alike.get(likeness)) is None:
            openings = [_opening(start, rest, instance, restrictions, choice) for choice in choices]
            quotas = list(concat(rule.quotas(rest, replace(instance, nodes=())) for rule in options.rules))
            kind = replace(kind_of(columns, instance, openings, options.ignore_soft_errors), quotas=quotas)
            if not alike.setdefault(likeness, kind).has_places:
                return None
        home = tuple(position[name] for name in instance.nodes)
        if (number := numbers.setdefault((id(kind), home), len(kinds))) == len(kinds):
            priced, has_target = at_home_on(kind, home), guarded and is_displaced(instance)
            kinds.append(with_failover_target(columns, priced) if has_target else priced)
        starts.append((number, nearest_start(kind, home)))
    for kind, count in (
        found for name in guarded for check in n1_checks_of(columns, name, options) for found in bystanders_in(check)
    ):
        starts += [(len(kinds), ())] * count
        kinds.append(kind)
    catalog = catalog_of(columns, kinds, options.ignore_soft_errors, bool(start.exposure))
    if catalog is None:
        return None
    usual = min(
        STEP_SHARE * options.search_steps + len(unplaced) // 4, STEPS_PER_PLACE * len(unplaced) * len(catalog.nodes)
    )
    steps = int(usual * start.bounds.effort)
    hosts, _ = find_hosts(catalog, starts, steps, steps // 20, seed)
    names, found = columns.layout.names, zip(unplaced, hosts or (), strict=False)
    return {vm.name: tuple(names[at] for at in nodes[: vm.node_count]) for vm, nodes in found} or None


def _with_needless_moves_undone(
    start: PartialPlan, wanted: Wanted, state: State, unplaced: Sequence[Instance]
) -> Layout:
    """Give the layout of `state`, with each instance back home that the limits and N+1 let return."""
    sure = {instance.name for instance in wanted.placing} if wanted.sure_to_move else set()
    away = [vm for vm in unplaced if vm.nodes and vm.name not in sure]

    def returned(now: State, instance: Instance) -> State:
        if now.cluster.instances[instance.name].nodes == instance.nodes:
            return now
        rest = _without(now, [instance])
        restrictions, (choice, *_) = _open_nodes_for(start, wanted, rest, instance)
        home = tuple(tuple({node}.intersection(names)) for node, names in zip(instance.nodes, choice, strict=False))
        if not _opening(start, rest, instance, restrictions, home).trial.passed:
            return now
        back = with_placed(rest, [instance])
        return now if _groups_made_worse(start, back, [home_group(rest.cluster, instance)]) else back

    while (nearer := reduce(returned, away, state)) is not state:
        state = nearer
    return {instance.name: state.cluster.instances[instance.name].nodes for instance in unplaced}


def _without(state: State, instances: Iterable[Instance]) -> State:
    known = state.cluster.instances
    return without_placed(state, [known[instance.name] for instance in instances if instance.name in known])


def _groups_made_worse(start: PartialPlan, state: State, groups: Iterable[str]) -> list[str]:
    """List the groups that are further from N+1 than the plan allows."""
    guarded = (group for group in groups if group in start.exposure)
    return [group for group in guarded if exposure_unless_worse(state.columns, group, start.exposure[group]) is None]


def _purpose_of(start: PartialPlan, wanted: Wanted, layout: Layout, instance: Instance) -> Purpose:
    """Say what a move is for. A bystander makes way for an instance that comes to one of its nodes, or else for N+1."""
    if instance.name in wanted.purposes:
        return wanted.purposes[instance.name]
    known, placed = start.state.cluster.instances, [vm.name for vm in wanted.placing]
    for node in instance.nodes:
        for name in (*placed, *(mover.name for mover in moving_in(start, layout))):
            old = () if name in placed else known[name].nodes
            arrives = node in layout[name] and (node not in old or layout[name][0] == node != old[0])
            if name != instance.name and arrives:
                return MakesWay(node, name)
    return "n+1"
