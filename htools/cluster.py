"""Allocation within one node group: try every candidate, and keep the best that leaves the group N+1."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.kernel.columns import usable_nodes
from htools.kernel.dedicated import as_ranks, lost_allocations
from htools.kernel.guard import Guard, first_survivor, overlooking_damage
from htools.kernel.limits import allocation_checks
from htools.kernel.score import Baseline, baseline_of, scope_of, score_changes, score_terms
from htools.kernel.state import State, add_instance
from htools.kernel.trial import Candidates, Trial, candidates_of, misses_of, nodes_at, ranked, trial_of
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Allocation, GroupResult, NoFit, Placement, Scored
from htools.model.restriction import Restriction, bearing_on, open_nodes


class Search(Struct, frozen=True, kw_only=True):
    """One instance looking for a place: what is the same in every group."""

    state: State
    instance: Instance
    node_count: int
    options: Options
    restrictions: tuple[Restriction, ...]
    # The whole cluster's score to start from; None scores each group on its own.
    baseline: Baseline | None
    named_group: bool = False
    dedicated: bool = False
    # The primary, when only a secondary is wanted.
    primary: str | None = None
    # N+1 overlooks stranded instances, and groups with one usable node.
    lenient: bool = False


def try_alloc(search: Search, group: Group) -> GroupResult:
    return connected(search, group).bind(partial(candidates_in, search)).bind(partial(best_candidate, search, group))


def place(state: State, allocation: Allocation) -> State:
    return add_instance(state, allocation.survey.instance, allocation.placement.nodes)


def connected(search: Search, group: Group) -> Result[Group, NoFit]:
    if search.primary or all(network in group.networks for network in search.instance.networks):
        return Success(group)
    return Failure(NoFit(group, "network"))


def candidates_in(search: Search, group: Group) -> Result[Candidates, NoFit]:
    """Every open node, or every ordered pair of them."""
    hosts = _hosts(search, group)
    primaries = [search.primary] if search.primary else open_nodes(search.restrictions, "primary", hosts)
    secondaries = open_nodes(search.restrictions, "secondary", hosts) if search.node_count == 2 else None
    if primaries and (secondaries is None or (secondaries and len({*primaries[:2], *secondaries[:2]}) > 1)):
        return Success(candidates_of(search.state.columns, primaries, secondaries))
    return Failure(NoFit(group, "nodes", closed=_closed(search, group)))


def best_candidate(search: Search, group: Group, candidates: Candidates) -> GroupResult:
    trial = try_limits(search, group, candidates)
    baseline = baseline_for(search, group)
    guard = guard_for(search, group, baseline)
    best, n1_misses = first_survivor(guard, search.instance, best_first(search, group, baseline, trial), trial.passed)
    misses = misses_of(search.state.columns, search.instance, trial) + n1_misses
    if best is None:
        return Failure(NoFit(group, "limits", misses, _closed(search, group)))
    return Success(
        Placement(
            group=group,
            nodes=best.nodes,
            score=best.score,
            successes=trial.passed - sum(miss.count for miss in n1_misses),
            misses=misses,
            avoided=bearing_on(
                _avoided(search), primary=() if search.primary else best.nodes[:1], secondary=best.nodes[1:]
            ),
            stranded=guard.stranded,
            lone_node=guard.lone_node,
        )
    )


def try_limits(search: Search, group: Group, candidates: Candidates) -> Trial:
    forced, (primaries, secondaries) = search.options.ignore_soft_errors, (candidates.primaries, candidates.secondaries)
    checks = allocation_checks(search.state.columns, group.policy, search.instance, primaries, secondaries, forced)
    return trial_of(candidates, checks)


def baseline_for(search: Search, group: Group) -> Baseline:
    return search.baseline or baseline_of(search.state.columns, scope_of(search.state.columns, group.name))


def best_first(search: Search, group: Group, baseline: Baseline, trial: Trial) -> Iterator[Scored]:
    """The candidates that are within the limits, with their scores."""
    if not trial.passed:
        return
    columns, instance, candidates = search.state.columns, search.instance, trial.candidates
    if search.dedicated:
        lost = lost_allocations(columns, group.policy, instance, candidates.primaries, candidates.secondaries)
        for cell in ranked(columns, trial, as_ranks(lost), _avoided(search)):
            yield Scored(nodes_at(columns, candidates, cell), tuple(int(part[cell]) for part in lost))
    else:
        changes = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
        before = sum(score_terms(columns, baseline).values())
        for cell in ranked(columns, trial, changes, _avoided(search)):
            yield Scored(nodes_at(columns, candidates, cell), max(0.0, before + float(changes[cell])))


def guard_for(search: Search, group: Group, baseline: Baseline) -> Guard:
    wanted = search.options.check_n1 and not search.dedicated
    guard = Guard(search.state.columns, baseline.scope, group.name, active=wanted)
    return overlooking_damage(guard) if wanted and search.lenient else guard


def _hosts(search: Search, group: Group) -> Sequence[str]:
    columns = search.state.columns
    if search.primary:
        # For a new secondary Ganeti also tries the nodes that are down, and leaves it to the score to shun them.
        return [columns.layout.names[at] for at in columns.layout.members[group.name]]
    return usable_nodes(columns, group.name)


def _avoided(search: Search) -> list[Restriction]:
    return [restriction for restriction in search.restrictions if not restriction.closed]


def _closed(search: Search, group: Group) -> tuple[Restriction, ...]:
    hosts = _hosts(search, group)
    closing = [restriction for restriction in search.restrictions if restriction.closed]
    return bearing_on(
        closing, primary=() if search.primary else hosts, secondary=hosts if search.node_count == 2 else ()
    )
