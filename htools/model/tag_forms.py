"""The forms of this project's tags, and their faults: malformed, misspelt, misplaced, or in another letter case."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.names import offer
from htools.model.tags import RULE_STEMS, SET_STEMS, TOLERATE_STEM, node_values, tags_with

Tagged: TypeAlias = Cluster | Group | Node | Instance
Level: TypeAlias = Literal["cluster", "group", "node", "instance"]

LEVELS: dict[type[Tagged], Level] = {Cluster: "cluster", Group: "group", Node: "node", Instance: "instance"}
# The word after `htools:` in every tag that this program or Ganeti's own tools read, and where it belongs.
KNOWN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("iextags", "nlocation", "desiredlocation", "migration", "allowmigration"), ("cluster",)),
    **dict.fromkeys(("clonemax", "pset-explicit", "pset-nospan", "reservations", "defaultgroup"), ("cluster",)),
    **dict.fromkeys(("require", "clone", "role", "pset-with", "reservation", "until", "uses"), ("instance",)),
    **dict.fromkeys(("user", "usergroup", "account", "license"), ("cluster", "instance")),
    **dict.fromkeys(("hostmem", "standby", "has"), ("node",)),
    "unused": ("cluster",),
    "pset": ("cluster", "group", "instance"),
    **dict.fromkeys(("tolerate", "memory-ratio"), ("cluster", "group")),
    "vg": ("node", "instance"),
}
# A field with no colon in it.
WORD = r"[^:\s]+"


class TagForm(Struct, frozen=True):
    """A tag is `head`, then a colon before each of `fields`, which are regular expressions."""

    head: str
    fields: tuple[str, ...]
    usage: str


class TagFault(Struct, frozen=True):
    """`holder` is such as "node node1", and `problem` completes "the tag ... on HOLDER"."""

    holder: str
    tag: str
    problem: str

    def __str__(self) -> str:
        return f"the tag {self.tag} on {self.holder} {self.problem}"


def level_of(holder: Tagged) -> Level:
    return next(level for kind, level in LEVELS.items() if isinstance(holder, kind))


def fields_of(form: TagForm, tag: str) -> tuple[str, ...] | None:
    match = re.fullmatch(form.head + "".join(f":({field})" for field in form.fields), tag)
    return match.groups() if match else None


def read_tags(form: TagForm, tags: Iterable[str]) -> list[tuple[str, ...]]:
    """The fields of each tag that has the form, sorted, since Ganeti sends tags in no fixed order."""
    read = (fields_of(form, tag) for tag in sorted(tags_with((form.head,), tags)))
    return [fields for fields in read if fields is not None]


def holder_name(holder: Tagged) -> str:
    return "the cluster" if isinstance(holder, Cluster) else f"{level_of(holder)} {holder.name}"


def everything_tagged(cluster: Cluster) -> list[Tagged]:
    holders: list[Tagged] = [cluster, *in_order(cluster.groups), *in_order(cluster.nodes), *in_order(cluster.instances)]
    return [holder for holder in holders if holder.tags]


def malformed_tags(stems: tuple[str, ...], forms: Sequence[TagForm], holder: Tagged) -> Iterator[TagFault]:
    """The tags of `holder` that begin with one of `stems`, but have none of `forms` or belong somewhere else."""
    for tag in sorted(tags_with(stems, holder.tags)):
        if problem := _problem(forms, level_of(holder), tag):
            yield TagFault(holder_name(holder), tag, problem)


def _problem(forms: Sequence[TagForm], level: Level, tag: str) -> str | None:
    head = ":".join(tag.split(":")[:2])
    form = next((form for form in forms if form.head == head), None)
    if form is None:
        return f"is malformed: the tags of its kind are {', '.join(form.head for form in forms)}"
    malformed = f"is malformed: write {form.usage}" if fields_of(form, tag) is None else None
    return misplacement(head.removeprefix("htools:"), level) or malformed


def misplacement(word: str, level: Level) -> str | None:
    return None if level in KNOWN[word] else f"is misplaced: it belongs on the {' or '.join(KNOWN[word])}"


# The tags that give a meaning to a prefix of other tags: which of their fields it is, and where those tags are.
KEY_FIELDS: dict[str, tuple[int, Level]] = {
    "iextags": (0, "instance"),
    "desiredlocation": (0, "instance"),
    "nlocation": (0, "node"),
    "migration": (0, "node"),
    "pset": (0, "node"),
    "require": (0, "node"),
    "tolerate": (0, "node"),
    "clonemax": (1, "node"),
}


def ineffective_tags(holders: Sequence[Tagged], others: frozenset[str] = frozenset()) -> Iterator[TagFault]:
    """Find tags that only look as if they had an effect. The tags of `holders`, and `others`, name the prefixes."""
    keys = dict(_keys_named_by({tag for holder in holders for tag in holder.tags} | others))
    by_lower_case = {(level, key.lower()): key for level, key in keys}

    @cache
    def problem(level: Level, tag: str) -> str | None:
        prefix, _, rest = tag.partition(":")
        if tag.startswith(f"{TOLERATE_STEM}:") and level in KNOWN["tolerate"]:
            return _unused_key(rest.partition(":")[2], holders)
        if prefix.lower() == "htools":
            return _unknown_head(level, tag)
        key = by_lower_case.get((level, prefix.lower()))
        if key is None or (level, prefix) in keys:
            return None
        return f"is not read by {keys[level, key]}, since letter case counts: write {key}{tag[len(key) :]}"

    for holder in holders:
        problems = ((tag, problem(level_of(holder), tag)) for tag in sorted(holder.tags))
        yield from (TagFault(holder_name(holder), tag, text) for tag, text in problems if text)


def _unused_key(key: str, holders: Iterable[Tagged]) -> str | None:
    used = not re.fullmatch(WORD, key) or any(node_values(key, node.tags) for node in holders if isinstance(node, Node))
    return None if used else f"has no effect, since no node has a tag {key}:VALUE"


def _keys_named_by(tags: set[str]) -> Iterator[tuple[tuple[Level, str], str]]:
    for tag in sorted(tag for tag in tags if tag.startswith("htools:")):
        _, head, *fields = tag.split(":")
        if head in KEY_FIELDS and len(fields) > KEY_FIELDS[head][0]:
            at, level = KEY_FIELDS[head]
            yield (level, fields[at]), tag


def _unknown_head(level: Level, tag: str) -> str | None:
    prefix, head, *_ = (*tag.split(":"), None)
    # Rules and sets refuse their own malformed tags.
    if head is None or tag.startswith(RULE_STEMS + SET_STEMS):
        return None
    if prefix != "htools":
        return "is not read, since letter case counts: begin it with htools:"
    if head not in KNOWN:
        return f"means nothing; {offer('words after htools:', head, KNOWN)}"
    return misplacement(head, level)
