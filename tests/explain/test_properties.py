"""An explanation agrees with the allocator on random clusters, for all six kinds of request."""

from hypothesis import given, settings
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.requests import AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace
from tests.support.explain_invariants import checked_explanation
from tests.support.strategies import allocations, clusters, one_in, one_of


@st.composite
def allocators(draw):
    cluster = draw(clusters())
    pairs = st.frozensets(st.sampled_from(sorted(cluster.nodes)), min_size=2, max_size=2)
    restrictions = tuple(
        Restriction(draw(pairs), f"reason {number}", draw(one_of(ROLES, ROLES[:1], ROLES[1:])), draw(st.booleans()))
        for number in range(draw(one_of(0, 0, 2)))
    )
    return allocator_for(cluster, Options(ignore_soft_errors=draw(one_in(10)), restrict=(lambda *_: restrictions,)))


def enlarged(request, times):
    return replace(request, instance=replace(request.instance, memory_mib=request.instance.memory_mib * times))


def check(data, allocator, request):
    checked_explanation(allocator, request, data.draw(st.sampled_from(sorted(allocator.state.cluster.nodes))))


@settings(max_examples=20)
@given(allocators(), allocations(3, least=3), st.booleans(), st.data())
def test_new_instances(allocator, drawn, batch, data):
    requests = tuple(enlarged(request, data.draw(one_of(1, 1, 5))) for request in drawn)
    check(data, allocator, MultiAllocate(requests) if batch else requests[0])


@settings(max_examples=40)
@given(allocators(), one_of("primary-only", "secondary-only", "all", "group", "relocate", "secondary"), st.data())
def test_existing_instances(allocator, kind, data):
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
    check(data, allocator, request)
