"""One group's candidates as the kernel's grid: their limits, their order and their N+1 check."""

from collections.abc import Iterator, Sequence

from htools.allocator.search import GroupSearch
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import policy_checks, primary_checks, secondary_checks, usable_check
from htools.kernel.n1.redundancy import Guard, ignoring_stranded
from htools.kernel.n1.targets import would_be_pinned
from htools.kernel.score import Baseline, score_changes, score_of
from htools.kernel.trial import Candidates, Trial, candidates_of, nodes_at, ranked, trial_of
from htools.model.outcomes import Scored
from htools.model.restriction import Restriction, avoided, bearing_on, closing, open_nodes
from htools.model.values import replace


def open_candidates(within: GroupSearch) -> Candidates | None:
    """Every open node, or every ordered pair of them."""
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
    """The candidates that are within the limits, best first."""
    if not trial.passed:
        return
    search, group = within
    columns, instance, candidates = search.state.columns, search.instance, trial.candidates
    if search.dedicated:
        from htools.kernel.dedicated import as_ranks, lost_allocations  # for start-up time

        lost = lost_allocations(columns, group.policy, instance, candidates.primaries, candidates.secondaries)
        for cell in ranked(columns, trial, as_ranks(lost), avoided(search.restrictions)):
            yield Scored(nodes_at(columns, candidates, cell), tuple(int(part[cell]) for part in lost))
    else:
        changes = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
        before = score_of(columns, baseline)
        for cell in ranked(columns, trial, changes, avoided(search.restrictions)):
            yield Scored(nodes_at(columns, candidates, cell), max(0.0, before + float(changes[cell])))


def guard_for(within: GroupSearch, baseline: Baseline) -> Guard:
    search, group = within
    wanted = search.options.check_n1 and not search.dedicated
    guard = Guard(search.state.columns, baseline.scope, group.name, active=wanted)
    if not (wanted and search.lenient):
        return guard
    return replace(ignoring_stranded(guard), pinned=would_be_pinned(guard.columns, group.name, search.instance))


def closed_in(within: GroupSearch) -> tuple[Restriction, ...]:
    search, hosts = within.search, _hosts(within)
    primaries, secondaries = () if search.primary else hosts, hosts if search.node_count == 2 else ()
    return bearing_on(closing(search.restrictions), primary=primaries, secondary=secondaries)


def _hosts(within: GroupSearch) -> Sequence[str]:
    columns = within.search.state.columns
    if within.search.primary:
        # For a new secondary Ganeti's tally counts the nodes that are down too. The master would refuse them.
        return [columns.layout.names[at] for at in columns.layout.members[within.group.name]]
    return usable_nodes(columns, within.group.name)
