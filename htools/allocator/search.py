"""The search for one instance's nodes, and one group's candidates: their limits, their order and their N+1 check."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from htools.kernel.columns import is_dedicated, usable_nodes
from htools.kernel.limits import policy_checks, primary_checks, secondary_checks, usable_check
from htools.kernel.n1.redundancy import N1Check, ignoring_stranded
from htools.kernel.n1.targets import would_be_pinned
from htools.kernel.score import Baseline, baseline_of, scope_of, score_changes, score_of
from htools.kernel.state import State, remove_instance
from htools.kernel.trial import Candidates, Trial, candidates_of, nodes_at, ranked, trial_of
from htools.model.cluster import Group, home_group, is_allocable
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Scored
from htools.model.requests import Allocate
from htools.model.restriction import Restriction, avoided, bearing_on, closing, only_on, open_nodes
from htools.model.values import replace

# From so many primaries and secondaries on, it is quicker to bound the pairs than to score them all.
MANY_NODES = 120


class Search(Struct, frozen=True, kw_only=True):
    """What is the same in every group."""

    state: State
    instance: Instance
    node_count: int
    options: Options
    restrictions: tuple[Restriction, ...]
    groups: Sequence[Group]
    # The whole cluster's score to start from; None scores each group on its own.
    baseline: Baseline | None
    named_group: bool
    dedicated: bool
    # The primary, when only a secondary is wanted.
    primary: str | None = None
    # N+1 tries every order of failovers, and overlooks stranded instances and groups with one usable node.
    lenient: bool = False


class GroupSearch(NamedTuple):
    search: Search
    group: Group

    @property
    def baseline(self) -> Baseline:
        columns = self.search.state.columns
        return self.search.baseline or baseline_of(columns, scope_of(columns, self.group.name))


def search_for(state: State, request: Allocate, options: Options, among: Sequence[Group] | None = None) -> Search:
    """Set up a search in the group that the request names, or else `among` those given, or else in all."""
    named, everywhere = request.group is not None, groups_with_nodes(state) if among is None else among
    groups = everywhere if request.group is None else [state.cluster.groups[request.group]]
    if options.equal_groups is not None:
        groups = [replace(group, alloc_policy="preferred") for group in options.equal_groups]
    allocable = (group.name for group in groups if is_allocable(group, named))
    restrictions = restrictions_on(options, state, request.instance)
    if request.only_nodes is not None:
        reason = "not in the request's restrict-to-nodes"
        restrictions += only_on(frozenset(request.only_nodes), reason, state.cluster, request.instance)
    return Search(
        state=state,
        instance=request.instance,
        node_count=request.node_count,
        options=options,
        restrictions=restrictions,
        groups=groups,
        baseline=None if named or options.score_per_group else baseline_of(state.columns, scope_of(state.columns)),
        named_group=named,
        dedicated=not options.equal_groups and all(is_dedicated(state.columns, name) for name in allocable),
    )


def search_for_secondary(state: State, name: str, options: Options) -> Search:
    """Set up the search for a conversion to DRBD: the instance is allocated anew, with its primary fixed."""
    cluster, instance = state.cluster, replace(state.cluster.instances[name], template="drbd")
    home = cluster.groups[home_group(cluster, instance)]
    search = search_for(remove_instance(state, name), Allocate(instance, 2), options, [home])
    return replace(search, named_group=True, dedicated=False, primary=instance.nodes[0])


def groups_with_nodes(state: State) -> list[Group]:
    return [state.cluster.groups[name] for name in state.columns.layout.members]


def open_candidates(within: GroupSearch) -> Candidates | None:
    """List every open node, or every ordered pair of them."""
    search, hosts = within.search, _hosts(within)
    primaries = [search.primary] if search.primary else open_nodes(search.restrictions, "primary", hosts)
    secondaries = open_nodes(search.restrictions, "secondary", hosts) if search.node_count == 2 else None
    if primaries and (secondaries is None or (secondaries and len({*primaries[:2], *secondaries[:2]}) > 1)):
        return candidates_of(search.state.columns, primaries, secondaries)
    return None


def try_limits(within: GroupSearch, candidates: Candidates) -> Trial:
    (search, group), primaries = within, candidates.primaries
    columns, instance, forced = search.state.columns, search.instance, search.options.ignore_soft_errors
    checks = policy_checks(columns, group.policy, instance, primaries)
    checks += primary_checks(columns, instance, primaries, forced)
    if candidates.secondaries is not None:
        checks += secondary_checks(columns, instance, primaries, candidates.secondaries, forced)
        checks += [usable_check(columns, candidates.secondaries, "secondary")] if search.primary else []
    return trial_of(candidates, checks)


def ranked_candidates(within: GroupSearch, baseline: Baseline, trial: Trial) -> Iterator[Scored]:
    """Yield the candidates that are within the limits, best first."""
    if not trial.passed:
        return
    search, group = within
    columns, instance, candidates = search.state.columns, search.instance, trial.candidates
    if search.dedicated:
        from htools.kernel.dedicated import as_ranks, lost_allocations  # for start-up time

        lost = lost_allocations(columns, group.policy, instance, candidates.primaries, candidates.secondaries)
        for cell in ranked(columns, trial, as_ranks(lost), avoided(search.restrictions)):
            yield Scored(nodes_at(columns, candidates, cell), tuple(int(part[cell]) for part in lost))
        return
    before, steering = score_of(columns, baseline), avoided(search.restrictions)
    if min(candidates.shape) >= MANY_NODES and not any(restriction.steers for restriction in steering):
        from htools.kernel.bounds.score import ranked_pairs  # for start-up time

        scored = ranked_pairs(columns, baseline, instance, trial)
    else:
        changes = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
        scored = ((cell, float(changes[cell])) for cell in ranked(columns, trial, changes, steering))
    for cell, change in scored:
        yield Scored(nodes_at(columns, candidates, cell), max(0.0, before + change))


def n1_check_for(within: GroupSearch, baseline: Baseline) -> N1Check:
    """Set up the group's N+1 check."""
    search, group = within
    wanted = search.options.check_n1 and not search.dedicated
    exact = search.lenient or search.options.exact_n1
    n1_check = N1Check(search.state.columns, baseline.scope, group.name, active=wanted, exact=exact)
    if not (wanted and search.lenient):
        return n1_check
    return replace(ignoring_stranded(n1_check), pinned=would_be_pinned(n1_check.columns, group.name, search.instance))


def closed_in(within: GroupSearch) -> tuple[Restriction, ...]:
    """List the restrictions that close nodes of the group."""
    search, hosts = within.search, _hosts(within)
    primaries, secondaries = () if search.primary else hosts, hosts if search.node_count == 2 else ()
    return bearing_on(closing(search.restrictions), primary=primaries, secondary=secondaries)


def _hosts(within: GroupSearch) -> Sequence[str]:
    columns = within.search.state.columns
    if within.search.primary:
        # For a new secondary Ganeti's tally counts the nodes that are down too. The master would refuse them.
        return [columns.layout.names[at] for at in columns.layout.members[within.group.name]]
    return usable_nodes(columns, within.group.name)
