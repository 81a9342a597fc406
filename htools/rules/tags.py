"""The tags that state the rules, and the faults in them."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.tag_forms import WORD, TagFault, TagForm, Tagged, holder_name, malformed_tags, read_tags
from htools.model.tags import HOST_MEMORY_STEM, RULE_STEMS

# Twelve digits stay below the largest figure that a cluster may have.
WHOLE_NUMBER, COUNT = "[0-9]{1,12}", "[1-9][0-9]{0,11}"

REQUIRE = TagForm("htools:require", (r"\S+",), "htools:require:TAG")
HOST_MEMORY = TagForm(HOST_MEMORY_STEM, (WHOLE_NUMBER,), "htools:hostmem:MIB, with a whole number of MiB")
CLONE = TagForm("htools:clone", (WORD,), "htools:clone:NAME, with no colon in NAME")
CLONE_MAX = TagForm(
    "htools:clonemax", (WORD, WORD, COUNT), "htools:clonemax:NAME:DOMAIN:N, with a whole number N from 1"
)
FORMS = (REQUIRE, HOST_MEMORY, CLONE, CLONE_MAX)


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


def required_tags(instance: Instance) -> list[str]:
    return [tag for (tag,) in read_tags(REQUIRE, instance.tags)]


def clones_of(instance: Instance) -> list[str]:
    return [name for (name,) in read_tags(CLONE, instance.tags)]


def clone_limits(cluster: Cluster) -> list[CloneLimit]:
    return [CloneLimit(clone, key, int(most)) for clone, key, most in read_tags(CLONE_MAX, cluster.tags)]


def stated_host_memory_mib(node: Node) -> list[int]:
    """Each figure that its tags give, the least first."""
    return sorted({int(mib) for (mib,) in read_tags(HOST_MEMORY, node.tags)})


def faults_on(holder: Tagged) -> Iterator[TagFault]:
    yield from malformed_tags(RULE_STEMS, FORMS, holder)
    if isinstance(holder, Node) and len(figures := stated_host_memory_mib(holder)) > 1:
        least, most = (f"{HOST_MEMORY.head}:{mib}" for mib in (figures[0], figures[-1]))
        yield TagFault(holder_name(holder), least, f"contradicts {most}: remove one of them")


def faults_bearing_on(cluster: Cluster, instances: Sequence[Instance], nodes: Sequence[Node]) -> Iterator[TagFault]:
    """The faults that could change where `instances` go, if `nodes` are those that they may go to."""
    for instance in instances:
        yield from faults_on(instance)
    if clones := {clone for instance in instances for clone in clones_of(instance)}:
        yield from (fault for fault in faults_on(cluster) if _may_limit(fault.tag, clones))
    for node in nodes:
        yield from (fault for fault in faults_on(node) if fault.tag.startswith(HOST_MEMORY_STEM))


def _may_limit(malformed: str, clones: set[str]) -> bool:
    """A limit that names no clone may have been meant for any."""
    _, kind, *fields = malformed.split(":")
    return kind.startswith("clone") and kind != "clone" and (not fields or fields[0] in {"", *clones})
