"""The resources that tags state.

`htools:has:NAME:N` on nodes and `htools:uses:NAME:N` on instances count a resource such as GPUs, under any name.
`htools:hostmem:MIB` is the memory that one node keeps for itself.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from returns.curry import partial

from htools.model.cluster import Cluster, Node, in_order
from htools.model.instance import Instance
from htools.model.refusals import Unit
from htools.model.resources import MEMORY, Resource, taken_now
from htools.model.restriction import Reason, Restriction
from htools.model.rule import Rule
from htools.model.tag_forms import TagForm
from htools.model.tags import TagIndex, policy_in
from htools.model.values import replace
from htools.model.violation import Violation
from htools.rules.tags import HAS, HOST_MEMORY, UNUSED_STEM, USES, stated_amounts, stated_host_memory_mib


def countable_resources(nodes: Sequence[Node], unused: Container[str] = ()) -> tuple[tuple[Resource, ...], Rule]:
    """Make a row of the resource table for each name that `nodes` have, and the rule that goes with them."""
    hosts: dict[str, set[str]] = {}
    for node in nodes:
        for name, amount in amounts_in(HAS, node.tags).items():
            hosts.setdefault(name, set()).update([node.name] * (amount > 0))
    equipped = {name: frozenset(() if name in unused else hosts[name]) for name in sorted(hosts)}
    resources = tuple(replace(_resource(name), reported=name not in unused) for name in equipped)
    return resources, Rule("rule", partial(_restrictions, equipped))


def unused_resources(cluster: Cluster) -> set[str]:
    """Find those that `htools:unused:NAME` marks, and that no instance uses. They bear on nothing."""
    marked = {tag.removeprefix(UNUSED_STEM) for tag in cluster.tags if tag.startswith(UNUSED_STEM)}
    return marked and marked.difference(*(_used_by(instance.tags) for instance in cluster.instances.itervalues()))


def in_demand(cluster: Cluster, tag_lists: Iterable[tuple[str, ...]]) -> Cluster:
    """Drop the `htools:unused:` marks of the resources that instances with these tags will ask for."""
    marks = {UNUSED_STEM + name for tags in tag_lists for name in _used_by(tags)}.intersection(cluster.tags)
    return replace(cluster, tags=tuple(tag for tag in cluster.tags if tag not in marks)) if marks else cluster


def _used_by(tags: tuple[str, ...]) -> list[str]:
    return [name for name, amount in amounts_in(USES, tags).items() if amount]


@lru_cache(maxsize=4096)
def amounts_in(form: TagForm, tags: tuple[str, ...]) -> dict[str, int]:
    """Read the amounts by name. Of two figures the safer counts, since an evacuation goes ahead despite bad tags."""
    return {name: min(figures) if form == HAS else max(figures) for name, figures in stated_amounts(form, tags).items()}


def with_amounts(form: TagForm, tags: Iterable[str], amounts: Mapping[str, int]) -> tuple[str, ...]:
    """Add tags of HAS or USES for `amounts`, in place of any for the same names."""
    heads = {f"{form.head}:{name}:": amount for name, amount in amounts.items()}
    return (*(tag for tag in tags if not tag.startswith(tuple(heads))), *(f"{head}{n}" for head, n in heads.items()))


def host_memory_mib(node: Node) -> int:
    """Read the host's memory. Of two tags the larger counts, since an evacuation goes ahead despite bad tags."""
    return max(stated_host_memory_mib(node), default=node.host_memory_mib)


def with_host_memory(cluster: Cluster) -> Cluster:
    kept = _kept_mib(cluster)
    changed = {
        name: replace(cluster.nodes[name], host_memory_mib=mib, host_memory_stated=True) for name, mib in kept.items()
    }
    return replace(cluster, nodes=cluster.nodes.update(changed))


def squeezed_hosts(cluster: Cluster) -> Iterator[Violation]:
    """Find the nodes whose running instances take some of what the host should keep."""
    running_mib, kept_mib = Counter[str](), _kept_mib(cluster)
    for instance in cluster.instances.itervalues() if kept_mib else ():
        running_mib[instance.nodes[0]] += int(taken_now(MEMORY, instance))
    for name, mib in kept_mib.items():
        node, tag = cluster.nodes[name], f"{HOST_MEMORY.head}:{mib}"
        ratio = max(1, policy_in(cluster, cluster.groups[node.group]).memory_ratio)
        left_mib = max(0, node.total_memory_mib - int(running_mib[name] / ratio))
        if left_mib < mib and node.vm_capable and not node.offline:
            reason = Reason("hostmem", tag, amount=left_mib)
            yield Violation(kind="rule", nodes=(name,), size=mib - left_mib, reason=reason, tag=tag)


def _resource(name: str) -> Resource:
    """Make one row. Even a stopped instance takes the resource, since it starts without asking the allocator."""
    return Resource(
        name,
        takes=lambda instance, _: amounts_in(USES, instance.tags).get(name, 0),
        stated=lambda node: amounts_in(HAS, node.tags).get(name, 0),
        unit=Unit(fail_mode="FailTags"),
    )


def _restrictions(
    equipped: Mapping[str, frozenset[str]], tag_index: TagIndex, instance: Instance
) -> Iterator[Restriction]:
    """Keep instances that use no GPU off the nodes that have some, whose GPUs would be left without memory."""
    used = {name: amount for name, amount in amounts_in(USES, instance.tags).items() if amount}
    for name in sorted(used.keys() - equipped.keys()):
        tag = f"{USES.head}:{name}:{used[name]}"
        yield Restriction(tag_index.node_names, Reason("uses", tag, name), ("primary",))
    for name, nodes in equipped.items():
        if name not in used and nodes:
            yield Restriction(nodes, Reason("stranding", place=name), ("primary",), closed=False, quiet=True)


def _kept_mib(cluster: Cluster) -> dict[str, int]:
    return {
        node.name: host_memory_mib(node)
        for node in in_order(cluster.nodes)
        if node.tags and stated_host_memory_mib(node)
    }
