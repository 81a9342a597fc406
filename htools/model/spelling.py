"""Tags that have no effect, though they look as if they should: misspelt, misplaced, or in another letter case."""

from collections.abc import Iterator, Sequence
from functools import cache

from htools.model.tag_forms import KNOWN, Level, TagFault, Tagged, holder_name, level_of, misplacement
from htools.model.tags import RULE_STEMS, SET_STEMS
from htools.model.words import offer

# The tags that give a meaning to a prefix of other tags: which of their fields it is, and where those tags are.
KEY_FIELDS: dict[str, tuple[int, Level]] = {
    "iextags": (0, "instance"),
    "desiredlocation": (0, "instance"),
    "nlocation": (0, "node"),
    "migration": (0, "node"),
    "pset": (0, "node"),
    "require": (0, "node"),
    "clonemax": (1, "node"),
}


def idle_tags(holders: Sequence[Tagged], others: frozenset[str] = frozenset()) -> Iterator[TagFault]:
    """The prefixes that count are those which the tags of `holders` name, and the `others`."""
    keys = dict(_keys_named_by({tag for holder in holders for tag in holder.tags} | others))
    by_lower_case = {(level, key.lower()): key for level, key in keys}

    @cache
    def problem(level: Level, tag: str) -> str | None:
        prefix = tag.partition(":")[0]
        if prefix.lower() == "htools":
            return _unknown_head(level, tag)
        key = by_lower_case.get((level, prefix.lower()))
        if key is None or (level, prefix) in keys:
            return None
        return f"is not read by {keys[level, key]}, since letter case counts: write {key}{tag[len(key) :]}"

    for holder in holders:
        problems = ((tag, problem(level_of(holder), tag)) for tag in sorted(holder.tags))
        yield from (TagFault(holder_name(holder), tag, text) for tag, text in problems if text)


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
