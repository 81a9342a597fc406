"""A placement rule. One function gives the nodes closed to an instance, and so also the violations."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from msgspec import Struct
from toolz import unique

from htools.model.cluster import instances_in
from htools.model.instance import Instance
from htools.model.restriction import ROLES, Reason, Restriction, Role
from htools.model.tags import TagIndex
from htools.model.values import replace
from htools.model.violation import Violation


class Quota(Struct, frozen=True):
    """The instances whose quotas have this `key` may put only so many more primaries on `nodes`."""

    key: Hashable
    nodes: frozenset[str]
    left: int


class Rule(Struct, frozen=True):
    # Of its violations.
    kind: str
    # An instance that exists is in the tag index too, on the nodes that it has now.
    restrict: Callable[[TagIndex, Instance], Iterable[Restriction]]
    # For a rule that closes nodes as they fill. Exact packing obeys it anyway, but with these it need not find out.
    quotas: Callable[[TagIndex, Instance], Iterable[Quota]] = lambda *_: ()
    # Where `restrict` is slow: the part of it that an instance may be breaking on the nodes that it has.
    at_stake: Callable[[TagIndex, Instance], Iterable[Restriction]] | None = None


class RuleViolation(Struct, frozen=True):
    instance: Instance
    restriction: Restriction
    nodes: tuple[str, ...]
    roles: tuple[Role, ...]


def violations_of(rule: Rule, tag_index: TagIndex) -> Iterator[Violation]:
    cases: dict[object, list[RuleViolation]] = {}
    for instance in instances_in(tag_index.cluster):
        for rule_violation in rule_violations(
            (rule.at_stake or rule.restrict)(tag_index, instance), instance, instance.nodes
        ):
            alike = cases.setdefault(_case(rule_violation), [])
            # The first speaks for all. Each may name all the others, which is too much to keep.
            alike.append(replace(rule_violation, restriction=alike[0].restriction) if alike else rule_violation)
    return (_violation(rule, alike) for alike in cases.values())


def rule_violations(
    restrictions: Iterable[Restriction], instance: Instance, nodes: tuple[str, ...]
) -> Iterator[RuleViolation]:
    """The binding restrictions that `instance` would break on `nodes`."""
    for restriction in restrictions:
        if restriction.is_binding and not restriction.nodes.isdisjoint(nodes):
            met = {
                role: node
                for role, node in zip(ROLES, nodes, strict=False)
                if role in restriction.roles and node in restriction.nodes
            }
            if met:
                yield RuleViolation(instance, restriction, tuple(met.values()), tuple(met))


def _case(rule_violation: RuleViolation) -> object:
    reason = rule_violation.restriction.reason
    if rule_violation.restriction.quota and isinstance(reason, Reason):
        return reason.tag, reason.place
    return rule_violation.instance.name, reason, rule_violation.roles


def _violation(rule: Rule, alike: Sequence[RuleViolation]) -> Violation:
    restriction = alike[0].restriction
    reason = restriction.reason if isinstance(restriction.reason, Reason) else Reason("other", place=restriction.reason)
    ordered = sorted(alike, key=lambda broken: (broken.instance.name != reason.place, broken.instance.name))
    return Violation(
        kind=rule.kind,
        nodes=tuple(unique(node for broken in ordered for node in broken.nodes)),
        instances=tuple(broken.instance.name for broken in ordered),
        size=max(1, sum(len(broken.nodes) for broken in alike) - restriction.quota),
        reason=reason,
        tag=reason.tag,
    )
