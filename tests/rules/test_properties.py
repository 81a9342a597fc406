"""No answer breaks a rule, or makes a broken one worse. The rules are worked out afresh here, from the tags."""

from collections import Counter

import pytest

from htools.allocator.answer import allocator_for, answer
from htools.model.options import Options
from tests.support.tagging import REQUEST_TYPES, TagDice

SEEDS = range(40)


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
    carried_out = 0
    for seed in SEEDS:
        dice = TagDice(seed)
        site = dice.tagged_cluster(set_chance=0.3)
        options = Options(check_n1=seed % 4 == 0, ignore_soft_errors=seed % 5 == 0, partial=seed % 3 == 0)
        request = dice.request(site, kind)
        after = answer(allocator_for(site, options), request).after.cluster
        for breaches in (replicas_over_limit, on_wrong_nodes, host_memory_taken):
            assert breaches(after) <= breaches(site), (seed, breaches.__name__)
        carried_out += isinstance(request, kind) and after.instances != site.instances
    assert carried_out >= len(SEEDS) // 10
