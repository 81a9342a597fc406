"""No answer breaks a rule, or makes a broken one worse. The rules are worked out afresh here, from the tags."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htools.allocator.answer import allocator_for, answer
from htools.model.options import Options
from htools.model.requests import AllocateSecondary
from tests.support.strategies import one_in, requests, with_rules
from tests.support.tagging import REQUEST_TYPES

OPTIONS = st.fixed_dictionaries({"check_n1": one_in(4), "ignore_soft_errors": one_in(5), "partial": one_in(3)})


def replicas_over_limit(site):
    excess = Counter()
    for _, _, clone, key, most in (tag.split(":") for tag in site.tags if tag.startswith("htools:clonemax:")):
        counts = Counter()
        for instance in site.instances.values():
            if f"htools:clone:{clone}" in instance.tags:
                host = site.nodes[instance.nodes[0]]
                values = [tag for tag in host.tags if tag.startswith(f"{key}:")]
                counts.update([host.name] if key == "node" else values or ["untagged"])
        excess.update({(clone, domain): count - int(most) for domain, count in counts.items()})
    return +excess


def on_wrong_nodes(site):
    """A failover may leave the mirror on a wrong node that the primary has left, so all roles are counted together."""
    wrong = Counter()
    for instance in site.instances.values():
        if "htools:require:disk:ssd" in instance.tags:
            lacking = ["disk:ssd" not in site.nodes[name].tags for name in instance.nodes]
            wrong.update({(instance.name, "primary"): lacking[0], (instance.name, "any"): sum(lacking)})
    return +wrong


def host_memory_taken(site):
    taken = Counter()
    for host in site.nodes.values():
        for tag in host.tags:
            if tag.startswith("htools:hostmem:"):
                taken[host.name] = int(tag.split(":")[2]) - host.free_memory_mib
    return +taken


@pytest.mark.parametrize("kind", REQUEST_TYPES, ids=lambda kind: kind.__name__)
def test_no_answer_makes_any_rule_worse(kind):
    carried_out = []

    @settings(max_examples=40)
    # A secondary is found only for an instance on plain disks.
    @given(with_rules(storage=("plain", "drbd") if kind is AllocateSecondary else None), OPTIONS, st.data())
    def check(site, options, data):
        request = data.draw(requests(site, kind, rules=True))
        after = answer(allocator_for(site, Options(**options)), request).after.cluster
        for breaches in (replicas_over_limit, on_wrong_nodes, host_memory_taken):
            assert breaches(after) <= breaches(site)
        carried_out.append(isinstance(request, kind) and after.instances != site.instances)

    check()
    assert sum(carried_out) >= 4
