"""Leaving out the groups that cannot win, and carrying refusals forward, changes no choice."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator import pruning as promising
from htools.allocator.answer import allocator_for, answer
from htools.allocator.search import GroupSearch, open_candidates, search_for, try_limits
from htools.capacity.demand import Size, mix_of
from htools.capacity.fill import attempts
from htools.kernel.bounds.score import least_changes
from htools.kernel.score import score_changes
from htools.kernel.state import state_of
from htools.kernel.trial import PASSED
from htools.model.options import Options
from htools.model.requests import Allocate
from htools.model.values import replace
from tests.support.clusters import TAG_SCHEMES, Dice, cluster, node

SEEDS = st.integers(0, 10**6)


def many_groups(dice, most_nodes):
    groups = [dice.group(name) for name in "abcde"]
    nodes = [dice.node(f"{it.name}{at}", it.name) for it in groups for at in range(dice.random.randint(2, most_nodes))]
    instances = []
    for host in nodes:
        peers = [each.name for each in nodes if each.group == host.group and each != host]
        for _ in range(dice.random.randint(0, 2)):
            instances.append(dice.resident(f"vm{len(instances)}", host.name, peers))
    return cluster(nodes, instances, groups, [tag for it in sorted(dice.features) for tag in TAG_SCHEMES.get(it, ())])


@settings(max_examples=40)
@given(SEEDS, st.booleans())
def test_no_candidate_is_below_its_groups_floor(seed, forced):
    dice = Dice(seed, require=seed % 3 == 1)
    state, instance = state_of(many_groups(dice, 12)), replace(dice.instance("new"), template="drbd")
    search = search_for(state, Allocate(instance, 2), Options(ignore_soft_errors=forced))
    floors = least_changes(state.columns, search.baseline, instance, (), forced)
    for group in search.groups:
        if candidates := open_candidates(within := GroupSearch(search, group)):
            changes = score_changes(state.columns, search.baseline, instance, *(it for _, it in candidates.roles))
            passed = try_limits(within, candidates).verdicts == PASSED
            assert floors[group.name] <= changes[passed].min(initial=np.inf) + 1e-11


@settings(max_examples=10)
@given(SEEDS)
def test_each_attempt_ends_as_if_every_group_were_tried(seed):
    dice = Dice(seed, require=seed % 3 == 1)
    options = Options(score_per_group=seed % 5 == 0, check_n1=seed % 7 > 0)
    allocator = allocator_for(many_groups(dice, 5), options)
    mix = mix_of({drawn_size(dice, name): 1 for name in ("one", "other")[: 1 + seed % 2]})
    for attempt in islice(attempts(allocator, mix), 60):
        plain = answer(allocator, attempt.request)
        assert [each.placement for each in attempt.answer.allocations] == [each.placement for each in plain.allocations]
        assert plain.success or attempt.answer.outcome == plain.outcome
        allocator = replace(allocator, state=plain.after)


@pytest.mark.parametrize("template", ["rbd", "plain"])
def test_an_instance_costs_about_one_group_even_when_others_are_full(monkeypatch, template):
    """The small groups are soon at the edge of N+1, and from then on the emptiest."""
    sizes = dict.fromkeys("abcdef", 2) | dict.fromkeys("ghi", 6)
    site = cluster([node(f"{name}{at}", 64, group=name) for name, count in sizes.items() for at in range(count)])
    tries, try_alloc = [], promising.try_alloc
    monkeypatch.setattr(promising, "try_alloc", lambda within: tries.append(within) or try_alloc(within))
    mix = mix_of({Size("one", 12 * 1024, 1, (1024,), template): 1})
    count = sum(each.answer.success for each in attempts(allocator_for(site, Options()), mix))
    assert count > 60
    assert len(tries) < 1.5 * count


def drawn_size(dice, name):
    """Large ones, so that a cluster is soon full."""
    sample, pick = dice.instance(name), dice.random.choice
    disk = [] if sample.template == "diskless" else [f"{pick((20, 100, 300))}g"]
    memory, vcpus = f"{pick((6, 8, 16, 24))}g", pick((1, 4, 8))
    return htools.size(memory=memory, vcpus=vcpus, disk=disk, template=sample.template, tags=sample.tags, name=name)
