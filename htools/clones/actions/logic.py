"""Actions, and the rules by which one becomes required or blocked because of others.

Both marks only ever spread, so what holds in the end is the closure of the rules, in whatever order they are read.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from htools.clones.causes import Cause


class Act(NamedTuple):
    """An action that might happen. With no node it is a milestone, or stands for one that has nowhere to run."""

    task: str
    subject: str
    node: str | None = None


Mark: TypeAlias = Literal["required", "blocked"]
Fact: TypeAlias = tuple[Mark, Act]


class Implication(NamedTuple):
    """The conclusion holds once `needed` of the premises do. With no cause of its own, it takes the last premise's."""

    conclusion: Fact
    premises: Sequence[Fact]
    needed: int
    cause: Cause | None


class Chain(NamedTuple):
    """Those of these actions that happen do so in this order."""

    acts: Sequence[Act]
    # It then does not wait for the stop that follows a live migration.
    is_advisory: bool = False


Clause: TypeAlias = Implication | Chain


def required(*acts: Act) -> list[Fact]:
    return [("required", act) for act in acts]


def blocked(*acts: Act) -> list[Fact]:
    return [("blocked", act) for act in acts]


def given(facts: Iterable[Fact], cause: Cause) -> list[Implication]:
    return [Implication(fact, (), 0, cause) for fact in facts]


def if_any(premises: Sequence[Fact], facts: Iterable[Fact], cause: Cause | None = None) -> list[Implication]:
    return [Implication(fact, premises, 1, cause) for fact in facts]


def if_all(premises: Sequence[Fact], facts: Iterable[Fact], cause: Cause | None = None) -> list[Implication]:
    return [Implication(fact, premises, len(premises), cause) for fact in facts]


def closure(rules: Sequence[Implication]) -> Mapping[Fact, Cause]:
    """Every fact that follows, with the first cause that was found for it."""
    watchers: defaultdict[Fact, list[int]] = defaultdict(list)
    for number, rule in enumerate(rules):
        for premise in rule.premises:
            watchers[premise].append(number)
    missing = [rule.needed for rule in rules]
    news = deque((rule.conclusion, rule.cause or Cause("nowhere")) for rule in rules if rule.needed <= 0)
    facts: dict[Fact, Cause] = {}
    while news:
        fact, cause = news.popleft()
        if fact in facts:
            continue
        facts[fact] = cause
        for number in watchers.get(fact, ()):
            missing[number] -= 1
            if missing[number] == 0:
                news.append((rules[number].conclusion, rules[number].cause or cause))
    return facts
