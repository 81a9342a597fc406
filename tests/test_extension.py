"""A rule, a resource and a move are each defined once: these use the extension points and nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for, answer
from htools.allocator.batch import commit
from htools.allocator.hooks import Hooks
from htools.allocator.moves.routes import STEPS, kinds_for, move_along, mover_for, scored_moves
from htools.capacity.demand import Size, mix_of
from htools.capacity.fill import fill
from htools.check.findings import findings_in
from htools.check.report import finding_text
from htools.explain.explanation import explain
from htools.explain.report.text import explanation_text
from htools.ganeti.iallocator.reply import reply_to
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.state import rebuilt, state_of
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.requests import Allocate, Evacuate
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from htools.model.values import replace
from tests.support.clusters import cluster, node, vm
from tests.support.columns import as_values, score_of, simulated_failures
from tests.support.tagging import PORTS, PortDice, TagDice


def away_from_the_basement(tag_index, instance):
    if "precious" in instance.tags:
        yield Restriction(tag_index.nodes_tagged["basement"], "the basement may flood")


def test_a_new_rule_closes_nodes_and_shows_in_check_and_explain():
    hosts = [node("low", 256, tags=("basement",)), node("n1"), node("n2")]
    old = [vm(name, template="rbd", on=[on], tags=("precious",)) for name, on in (("wet", "low"), ("dry", "n1"))]
    site, new = cluster(hosts, old), Allocate(vm("new", template="rbd", tags=("precious",)), 1)
    plain = allocator_for(site, Options())
    ruled = allocator_for(site, Options(), Hooks(rules=(Rule("flood", away_from_the_basement),)))

    def homes(allocator):
        moved = answer(allocator, Evacuate(("dry",), "primary-only")).outcome.moved
        return answer(allocator, Allocate(new.instance, 1, only_nodes=("low",))).success, moved[0].nodes

    assert homes(plain)[0]
    assert homes(ruled) == (False, ("n2",))
    (violation,) = findings_in(ruled)
    assert (violation.kind, violation.instances, violation.size, violation.severity) == (
        "flood",
        ("wet",),
        1,
        "warning",
    )
    assert finding_text(site, violation) == "wet is on low: the basement may flood"
    assert "the basement may flood" in explanation_text(explain(ruled, new).unwrap())


WITH_PORTS = Hooks(resources=(PORTS,))


def test_a_new_resource_limits_allocation_capacity_and_n1():
    site = cluster([node("n1", tags=("socket",) * 3), node("n2", tags=("socket",) * 2), node("n3")])

    def count(**options):
        size = Size("one", 1024, 1, (1024,), "rbd", tags=("port",))
        filled = fill(allocator_for(site, Options(**options), WITH_PORTS), mix_of({size: 1})).unwrap()
        return filled.by_size[size], filled.bound, filled.limits["a"]

    def info(ports):
        request = Allocate(vm("new", template="rbd", tags=("port",) * ports), 1)
        return reply_to(answer(allocator_for(site, Options(), WITH_PORTS), request)).info

    assert count(check_n1=False) == (5, 5, "ports")
    assert count()[:2] == (2, 2)
    assert "no node has 4 ports free (closest: n1 with 3)" in info(4)
    assert "new would stay down if n1 failed" in info(3)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.booleans())
def test_the_n1_shortcut_holds_for_a_new_resource(seed, mirrored):
    columns = state_of(PortDice(seed).cluster(), (replace(PORTS, mirrored=mirrored),)).columns
    found = {loss.node for group in columns.layout.members for loss in losses(columns, scope_of(columns), group)}
    assert found == simulated_failures(columns)


def test_every_kind_of_move_scores_and_counts_as_the_cluster_after_it_does():
    seen = set()

    @settings(max_examples=40)
    @given(st.integers(0, 10**6))
    def holds(seed):
        dice = TagDice(seed)
        state = state_of(dice.tagged_cluster(set_chance=0))
        for instance in in_order(state.cluster.instances)[:2]:
            group, mover = state.cluster.nodes[instance.nodes[0]].group, mover_for(state, instance, Options())
            moves = scored_moves(mover, group, kinds_for(instance), state.columns.layout.usable_members[group])
            for scored in {each.kind: each for each in moves}.values():
                after = commit(state, move_along(mover, (scored.kind,), scored.nodes))
                afresh = rebuilt(after, after.cluster)
                assert scored.score == pytest.approx(score_of(afresh, group), abs=1e-6)
                assert as_values(after) == as_values(afresh)
                seen.add(scored.kind)

    holds()
    assert seen == set(STEPS) - {"Move", "ReplaceBoth"}
