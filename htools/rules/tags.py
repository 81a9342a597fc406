"""The tags that state the rules, and the faults in them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import get_args

from msgspec import Struct

from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.refusals import NonResourceLimit
from htools.model.resources import BUILT_IN
from htools.model.tag_forms import WORD, TagFault, TagForm, Tagged, holder_name, malformed_tags, read_tags
from htools.model.tags import (
    HAS_STEM,
    HOST_MEMORY_STEM,
    MEMORY_RATIO_STEM,
    NODE_RULE_STEMS,
    RATIO,
    REQUIRE_STEM,
    RULE_STEMS,
    TOLERATE_STEM,
    USES_STEM,
    VOLUME_GROUP_STEM,
    node_values,
    tolerated_key,
)
from htools.model.volumes import VOLUME_GROUP_NAME, groups_named_in, tagged_volumes, volume_tag

# Twelve digits stay below the largest figure that a cluster may have.
WHOLE_NUMBER, COUNT = "[0-9]{1,12}", "[1-9][0-9]{0,11}"

REQUIRE = TagForm(REQUIRE_STEM, (r"\S+",), "htools:require:TAG")
HOST_MEMORY = TagForm(HOST_MEMORY_STEM, (WHOLE_NUMBER,), "htools:hostmem:MIB, with a whole number of MiB")
CLONE = TagForm("htools:clone", (WORD,), "htools:clone:NAME, with no colon in NAME")
CLONE_MAX = TagForm(
    "htools:clonemax", (WORD, WORD, COUNT), "htools:clonemax:NAME:DOMAIN:N, with a whole number N from 1"
)
# A name that the allocator has a use for already cannot be that of a new resource.
TAKEN = sorted({*(resource.name for resource in BUILT_IN), *get_args(NonResourceLimit), "instances", "primaries"})
AMOUNT = (rf"(?!(?:{'|'.join(map(re.escape, TAKEN))}):){WORD}", WHOLE_NUMBER)
HAS = TagForm(HAS_STEM, AMOUNT, "htools:has:NAME:N, with a whole number N and a NAME of your own, such as gpu")
USES = TagForm(USES_STEM, AMOUNT, HAS.usage.replace(HAS_STEM, USES_STEM))
TOLERATE = TagForm(TOLERATE_STEM, (WORD,), "htools:tolerate:KEY, for node tags KEY:VALUE")
UNUSED_STEM = "htools:unused:"
VOLUME_GROUP = TagForm(
    VOLUME_GROUP_STEM, (VOLUME_GROUP_NAME, WHOLE_NUMBER), "htools:vg:NAME:MIB, with a whole number of MiB"
)
MEMORY_RATIO = TagForm(
    MEMORY_RATIO_STEM, (RATIO,), "htools:memory-ratio:R, with a number from 0.001 to 999, such as 1.5"
)
FORMS = (REQUIRE, HOST_MEMORY, CLONE, CLONE_MAX, HAS, USES, TOLERATE, VOLUME_GROUP, MEMORY_RATIO)


class CloneLimit(Struct, frozen=True):
    """At most `most` primaries of `clone` in each domain. `key` is `node`, or a prefix of node tags."""

    clone: str
    key: str
    most: int

    @property
    def tag(self) -> str:
        return f"{CLONE_MAX.head}:{self.clone}:{self.key}:{self.most}"

    @property
    def replica_tag(self) -> str:
        return f"{CLONE.head}:{self.clone}"


def clones_of(instance: Instance) -> list[str]:
    return [name for (name,) in read_tags(CLONE, instance.tags)]


def clone_limits(cluster: Cluster) -> list[CloneLimit]:
    return [CloneLimit(clone, key, int(most)) for clone, key, most in read_tags(CLONE_MAX, cluster.tags)]


def stated_host_memory_mib(node: Node) -> list[int]:
    """List each figure that the node's tags give, the least first."""
    return sorted({int(mib) for (mib,) in read_tags(HOST_MEMORY, node.tags)})


def stated_amounts(form: TagForm, tags: Iterable[str]) -> dict[str, list[int]]:
    """Map each name in the tags of HAS or USES to the figures that they give."""
    amounts: dict[str, list[int]] = {}
    for name, amount in read_tags(form, tags):
        amounts.setdefault(name, []).append(int(amount))
    return amounts


def faults_on(holder: Tagged) -> Iterator[TagFault]:
    yield from malformed_tags(RULE_STEMS, FORMS, holder)
    stated = {
        f"{form.head}:{name}": figures
        for form in (HAS if isinstance(holder, Node) else USES, VOLUME_GROUP)
        for name, figures in stated_amounts(form, holder.tags).items()
    }
    if isinstance(holder, Node):
        stated[HOST_MEMORY.head] = stated_host_memory_mib(holder)
    for head, figures in stated.items():
        if len(set(figures)) > 1:
            problem = f"contradicts {head}:{max(figures)}: remove one of them"
            yield TagFault(holder_name(holder), f"{head}:{min(figures)}", problem)
    ratios = sorted(
        {float(text): f"{MEMORY_RATIO_STEM}:{text}" for (text,) in read_tags(MEMORY_RATIO, holder.tags)}.items()
    )
    if len(ratios) > 1:
        yield TagFault(holder_name(holder), ratios[0][1], f"contradicts {ratios[-1][1]}: remove one of them")
    volumes = tagged_volumes(holder.tags)
    if (
        isinstance(holder, Instance)
        and volumes
        and sum((dict(holder.other_volumes) or volumes).values()) > holder.disk_mib
    ):
        problem = f"states more than its disks take, which is {holder.disk_mib} MiB in all"
        yield TagFault(holder_name(holder), volume_tag(*max(volumes.items(), key=itemgetter(1))), problem)


def ratio_faults_in(cluster: Cluster, groups: Sequence[Group]) -> Iterator[TagFault]:
    """Find the faults in the tags that set the memory ratio of `groups`."""
    inherits = any(not read_tags(MEMORY_RATIO, group.tags) for group in groups)
    holders: list[Tagged] = [*[cluster] * inherits, *groups]
    return (fault for holder in holders for fault in faults_on(holder) if fault.tag.startswith(MEMORY_RATIO_STEM))


def domain_faults(cluster: Cluster, holder: Tagged) -> Iterator[TagFault]:
    """Find what leaves a failure domain in doubt: two keys to tolerate, or a node in two domains."""
    key = tolerated_key(cluster, cluster.groups[holder.group]) if isinstance(holder, Node) else TOLERATE_STEM
    if key and len(values := node_values(key, holder.tags)) > 1:
        yield TagFault(holder_name(holder), f"{key}:{values[0]}", f"contradicts {key}:{values[1]}: remove one of them")


def domain_faults_in(cluster: Cluster, groups: Sequence[Group]) -> Iterator[TagFault]:
    """Find the faults in the tags that set the failure domains of `groups`."""
    names, inherits = {group.name for group in groups}, any(not read_tags(TOLERATE, group.tags) for group in groups)
    holders: list[Tagged] = [*[cluster] * inherits, *groups]
    for holder in holders:
        yield from malformed_tags((TOLERATE_STEM,), FORMS, holder)
    for holder in holders + [node for node in in_order(cluster.nodes) if node.group in names]:
        yield from domain_faults(cluster, holder)


def faults_bearing_on(cluster: Cluster, instances: Sequence[Instance], nodes: Sequence[Node]) -> Iterator[TagFault]:
    """Find the faults that could change where `instances` go, if `nodes` are those that they may go to."""
    for instance in instances:
        yield from faults_on(instance)
    if clones := {clone for instance in instances for clone in clones_of(instance)}:
        yield from (fault for fault in faults_on(cluster) if _may_limit(fault.tag, clones))
    used = {name for instance in instances for name, _ in instance.other_volumes}
    for node in nodes:
        yield from (
            fault for fault in faults_on(node) if fault.tag.startswith(NODE_RULE_STEMS) or _may_size(fault.tag, used)
        )


def _may_size(tag: str, groups: set[str]) -> bool:
    """Whether a bad tag may be the size of one of these volume groups. One that names none may be meant for any."""
    named = groups_named_in([tag]) - {""} if tag.count(":") > 2 else set()
    return bool(groups) and tag.startswith(VOLUME_GROUP_STEM) and named <= groups


def _may_limit(malformed: str, clones: set[str]) -> bool:
    """Whether a malformed tag may be a limit on these clones. One that names no clone may be meant for any."""
    _, kind, *fields = malformed.split(":")
    return kind.startswith("clone") and kind != "clone" and (not fields or fields[0] in {"", *clones})
