"""The choice of a set, held against the plain batch allocator tried in each set, with no screen and no early end."""

import pytest
from hypothesis import given, settings

from htools.allocator.answer import allocator_for
from htools.allocator.batch import try_batch
from htools.kernel.state import remove_instance
from htools.model.options import Options
from htools.model.requests import MultiAllocate
from htools.model.restriction import Restriction
from htools.model.values import replace
from htools.rules.report import review_sets, set_report
from htools.rules.set_choice import SetRequest, screened
from tests.support.clusters import cluster, new
from tests.support.rules import BY_RACK, guests, racks, resident
from tests.support.strategies import allocations, clusters, one_in


def placed_in(allocator, request, nodes):
    """Where the batch goes if its primaries are kept to `nodes`; None unless all of it fits."""
    outside = Restriction(frozenset(allocator.state.cluster.nodes) - set(nodes), "outside", ("primary",))
    options = replace(allocator.options, restrict=(*allocator.options.restrict, lambda *_: (outside,)))
    _, batch = try_batch(allocator.state, request.allocations, options)
    return None if batch.refused else {each.group_results.instance.name: each.placement.nodes for each in batch.placed}


def without_instances(allocator):
    state = allocator.state
    for name in sorted(state.cluster.instances):
        state = remove_instance(state, name)
    return replace(allocator, state=state)


def check_choice(site, requests, **options):
    allocator, request = allocator_for(site, Options(**options)), MultiAllocate(tuple(requests))
    reviewed = review_sets(allocator, request).unwrap()
    report, candidates = set_report(reviewed), reviewed[1].choice.candidates
    assert reviewed[0].success == (report.outcome in ("placed", "span"))

    takers = [(each, placement) for each in report.sets if (placement := placed_in(allocator, request, each.nodes))]
    shares = screened(SetRequest(allocator.state, request.allocations, allocator.options), candidates)
    assert all(shares[report.sets.index(each)] >= 1 for each, _ in takers)
    assert takers or all(each.verdict in ("busy", "unfit") for each in report.sets)
    if takers:
        first, placement = takers[0]
        assert (report.outcome, report.chosen, report.placement) == ("placed", first.name, placement)
    elif any(placed_in(without_instances(allocator), request, each.nodes) for each in report.sets if each.name):
        assert report.outcome == "wait"
    elif report.outcome == "span":
        assert "htools:pset-nospan" not in allocator.state.cluster.tags
        assert report.placement == placed_in(allocator, request, allocator.state.cluster.nodes)
    return report.outcome


@settings(max_examples=20)
@given(clusters(rules=True, sets=True), allocations(8, rules=True), one_in(4), one_in(7))
def test_the_first_set_that_can_take_the_request_gets_it(site, requests, check_n1, ignore_soft_errors):
    check_choice(site, requests, check_n1=check_n1, ignore_soft_errors=ignore_soft_errors)


@pytest.mark.parametrize(
    ("outcome", "count", "taken_gib", "tags"),
    [("placed", 1, 1, []), ("wait", 1, 40, []), ("span", 2, 1, []), ("never", 2, 1, ["htools:pset-nospan"])],
)
def test_each_outcome_is_held_to_the_same(outcome, count, taken_gib, tags):
    site = cluster(racks("ab"), [resident(name, taken_gib) for name in ("n1", "n2")], tags=BY_RACK + tags)
    assert check_choice(site, map(new, guests(count, 40)), check_n1=False) == outcome
