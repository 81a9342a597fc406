"""An explanation agrees with the allocator on random clusters, for all six kinds of request."""

from hypothesis import given, settings
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace
from tests.support.clusters import Dice
from tests.support.explain_invariants import checked_explanation

SEEDS = st.integers(0, 10**6)


def random_allocator(dice):
    cluster, pick = dice.cluster(), dice.random.choice
    restrictions = tuple(
        Restriction(
            frozenset(dice.random.sample(sorted(cluster.nodes), 2)),
            f"reason {number}",
            roles=pick([ROLES, ROLES[:1], ROLES[1:]]),
            closed=pick([True, False]),
        )
        for number in range(pick([0, 0, 2]))
    )
    options = Options(ignore_soft_errors=dice.random.random() < 0.1, restrict=(lambda *_: restrictions,))
    return allocator_for(cluster, options)


def new_instance(dice, name):
    instance = dice.instance(name)
    instance = replace(instance, memory_mib=instance.memory_mib * dice.random.choice([1, 1, 5]))
    return Allocate(instance, instance.node_count)


def check(dice, allocator, request):
    checked_explanation(allocator, request, dice.random.choice(sorted(allocator.state.cluster.nodes)))


@settings(max_examples=20)
@given(SEEDS, st.booleans())
def test_new_instances(seed, batch):
    dice = Dice(seed)
    allocator, requests = random_allocator(dice), tuple(new_instance(dice, f"new{at}") for at in range(3))
    check(dice, allocator, MultiAllocate(requests) if batch else requests[0])


@settings(max_examples=40)
@given(SEEDS, st.sampled_from(["primary-only", "secondary-only", "all", "group", "relocate", "secondary"]))
def test_existing_instances(seed, kind):
    dice = Dice(seed)
    allocator = random_allocator(dice)
    instances = in_order(allocator.state.cluster.instances)[:3]
    names = tuple(instance.name for instance in instances)
    if kind == "group":
        request = ChangeGroup(names, ())
    elif kind == "relocate" and names:
        request = Relocate(names[0], 1, instances[0].nodes[-1:])
    elif kind == "secondary" and names:
        request = AllocateSecondary(names[0])
    else:
        request = Evacuate(names, kind if names else "all")
    check(dice, allocator, request)
