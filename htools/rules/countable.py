"""`htools:has:NAME:N` on nodes and `htools:uses:NAME:N` on instances: a resource such as GPUs, under any name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from returns.curry import partial

from htools.model.cluster import Node
from htools.model.instance import Instance
from htools.model.refusals import Unit
from htools.model.resources import Resource, Supply
from htools.model.restriction import Reason, Restriction
from htools.model.rule import Rule
from htools.model.tag_forms import TagForm
from htools.model.tags import TagIndex
from htools.rules.tags import HAS, USES, stated_amounts


def countable_resources(nodes: Sequence[Node]) -> tuple[tuple[Resource, ...], Rule]:
    """A row of the table for each name that `nodes` have, and the rule that goes with them."""
    hosts: dict[str, set[str]] = {}
    for node in nodes:
        for name, amount in amounts_in(HAS, node.tags).items():
            hosts.setdefault(name, set()).update([node.name] * (amount > 0))
    equipped = {name: frozenset(hosts[name]) for name in sorted(hosts)}
    return tuple(map(_resource, equipped)), Rule("rule", partial(_restrictions, equipped))


def _resource(name: str) -> Resource:
    """It is taken even by a stopped instance, which starts without asking the allocator."""
    return Resource(
        name,
        takes=lambda instance, _: amounts_in(USES, instance.tags).get(name, 0),
        supply=lambda node, *_: Supply(amounts_in(HAS, node.tags).get(name, 0)),
        unit=Unit(fail_mode="FailTags"),
    )


@lru_cache(maxsize=4096)
def amounts_in(form: TagForm, tags: tuple[str, ...]) -> dict[str, int]:
    """Of two figures for one name the safer counts, for an evacuation goes ahead whatever is wrong with the tags."""
    return {name: min(each) if form == HAS else max(each) for name, each in stated_amounts(form, tags).items()}


def with_amounts(form: TagForm, tags: Iterable[str], amounts: Mapping[str, int]) -> tuple[str, ...]:
    """With tags of HAS or USES for `amounts`, in place of any for the same names."""
    heads = {f"{form.head}:{name}:": amount for name, amount in amounts.items()}
    return (*(tag for tag in tags if not tag.startswith(tuple(heads))), *(f"{head}{n}" for head, n in heads.items()))


def _restrictions(
    equipped: Mapping[str, frozenset[str]], tag_index: TagIndex, instance: Instance
) -> Iterator[Restriction]:
    """Memory and vCPUs that go to other instances leave a node's GPUs stranded, so those keep away where they can."""
    used = {name: amount for name, amount in amounts_in(USES, instance.tags).items() if amount}
    for name in sorted(used.keys() - equipped.keys()):
        tag = f"{USES.head}:{name}:{used[name]}"
        yield Restriction(tag_index.node_names, Reason("uses", tag, name), ("primary",))
    for name, nodes in equipped.items():
        if name not in used and nodes:
            yield Restriction(nodes, Reason("stranding", place=name), ("primary",), closed=False, quiet=True)
