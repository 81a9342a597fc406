"""From the bytes of a CIB to its plan. Resource sets become pairs of constraints, and node health locations."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import reduce
from itertools import combinations, pairwise, product
from typing import Literal, TypeAlias, get_args
from xml.etree.ElementTree import Element

from msgspec import Struct
from returns.result import Failure, Result
from toolz import concat, dissoc

from htools.clones.cib.cluster import CibCluster, check_attributes, read_cluster, read_options
from htools.clones.cib.definitions import Configured, Definitions, read_definitions, read_resources, read_role
from htools.clones.cib.document import (
    CibError,
    RuleInput,
    Values,
    constraint_score,
    describe,
    flag,
    integer,
    matches,
    one_of,
    parse,
    required,
    score,
    unsupported,
)
from htools.clones.cib.status import read_status
from htools.clones.plan import Plan, make_plan
from htools.clones.scenario import (
    Clone,
    Colocation,
    Discovery,
    Location,
    Node,
    Order,
    PlacementStrategy,
    Role,
    Scenario,
    Task,
    family,
)
from htools.clones.scores import INFINITY, NodeScores, add
from htools.model.values import BadInput, replace

# Sets can pair each of their resources with each other.
MAX_IN_SETS = 300

_TASKS: Mapping[str, Task] = {task: task for task in get_args(Task)}

# The resources that each id stands for: itself, the clone that it is inside, or all that have this tag or template.
Targets: TypeAlias = Mapping[str, Sequence[str]]


class ResourceSet(Struct, frozen=True):
    """A resource set, or what one attribute of a plain constraint names."""

    resources: Sequence[str]
    role: Role | None
    task: Task
    sequential: bool = False
    require_all: bool = True


def read_targets(root: Element, configured: Sequence[Configured]) -> Targets:
    # An id that is configured, but holds nothing to plan, stands for nothing.
    containers = concat(root.iterfind(f".//resources//{tag}") for tag in ("group", "clone", "master", "template"))
    targets: dict[str, list[str]] = {required(element, "id"): [] for element in containers}
    for top in configured:
        targets[top.resource.name] = [top.resource.name]
        for part in family(top.template):
            targets[part.name] = [top.resource.name if isinstance(top.resource, Clone) else part.name]
    for user in root.iterfind("configuration/resources//primitive[@template]"):
        targets.setdefault(required(user, "template"), []).extend(targets.get(required(user, "id"), ()))
    tags = {
        required(tag, "id"): [name for ref in tag.iterfind("obj_ref") for name in targets.get(required(ref, "id"), ())]
        for tag in root.iterfind("configuration/tags/tag")
    }
    return tags | targets


def _named(constraint: Element, name: str, targets: Targets) -> Sequence[str]:
    if name not in targets:
        raise CibError(f"{describe(constraint)} names the unknown resource {name}")
    return targets[name]


def _sets(constraint: Element, targets: Targets, *plain_keys: str) -> list[ResourceSet]:
    sides = []
    for element in constraint.iterfind("resource_set"):
        names = [
            name
            for ref in element.iterfind("resource_ref")
            for name in _named(constraint, required(ref, "id"), targets)
        ]
        sequential, require_all = (flag(element.get(key), default=True) for key in ("sequential", "require-all"))
        role, task = read_role(element, "role"), one_of(element, "action", _TASKS, "start")
        sides.append(ResourceSet(names, role, task, sequential, require_all))
    if sum(len(side.resources) for side in sides) > MAX_IN_SETS:
        raise CibError(f"the sets of {describe(constraint)} hold more resources than the limit of {MAX_IN_SETS}")
    return sides or [_plain_side(constraint, key, targets) for key in plain_keys]


def read_locations(constraint: Element, targets: Targets, cluster: CibCluster) -> Iterator[Location]:
    sides = _sets(constraint, targets, "rsc")
    discoveries: Mapping[str | None, Discovery] = {"never": "never", "exclusive": "exclusive"}
    discovery = discoveries.get(constraint.get("resource-discovery"), "always")
    for side in sides:
        for role, scores in _preferences(constraint, side.role, cluster):
            for name in side.resources:
                yield Location(required(constraint, "id"), name, scores, role == "Promoted", discovery)


def _preferences(
    constraint: Element, role: Role | None, cluster: CibCluster
) -> Iterator[tuple[Role | None, NodeScores]]:
    rules = constraint.findall("rule")
    if not rules:
        node, points = required(constraint, "node"), constraint_score(constraint)
        # Pacemaker keeps the constraints on a node that has been removed, and ignores them.
        if node in cluster.nodes:
            yield role, {node: points}
    for rule in rules:
        matching = (node for name, node in cluster.nodes.items() if matches(rule, cluster.on(name)))
        scores = {node.name: _rule_score(rule, node) for node in matching}
        if read_role(rule, "role") != "Stopped":
            yield read_role(rule, "role"), {name: points for name, points in scores.items() if points is not None}


def _rule_score(rule: Element, host: Node) -> int | None:
    if "score-attribute" not in rule.attrib:
        return constraint_score(rule)
    value = host.attributes.get(required(rule, "score-attribute"))
    return score(value) if value else None


def is_between_tags(colocation: Element, definitions: Definitions) -> bool:
    """Whether a colocation has a tag or a template at both ends, for which Pacemaker ignores it."""
    return all(key in colocation.attrib and colocation.get(key) not in definitions for key in ("rsc", "with-rsc"))


def read_colocations(constraint: Element, targets: Targets, definitions: Definitions) -> Iterator[Colocation]:
    attribute = None if constraint.get("node-attribute") == "#uname" else constraint.get("node-attribute")
    points = constraint_score(constraint, default="0")
    sides = _sets(constraint, targets, "rsc", "with-rsc")

    def colocation(dependent: str, side: ResourceSet, primary: str, other: ResourceSet) -> Colocation:
        critical = definitions[dependent].meta.get("critical") if definitions[dependent].agent[0] else None
        influence = flag(constraint.get("influence", critical), default=True)
        own_role, their_role = (None if end.role == "Started" else end.role for end in (side, other))
        name = required(constraint, "id")
        return Colocation(name, dependent, primary, points, own_role, their_role, influence, attribute)

    for side in (side for side in sides if side.sequential):
        pairs = pairwise(side.resources) if points > 0 else combinations(side.resources, 2)
        yield from (colocation(later, side, earlier, side) for earlier, later in pairs)
    for side, other in pairwise(sides):
        for dependent, primary in product(_end(side, "first"), _end(other, "last")):
            yield colocation(dependent, side, primary, other)


def _end(side: ResourceSet, which: Literal["first", "last"]) -> Sequence[str]:
    """The resources at which a set meets its neighbour: one end of a sequential set, and all of any other."""
    if not side.sequential:
        return side.resources
    return side.resources[:1] if which == "first" else side.resources[-1:]


def read_orders(constraint: Element, targets: Targets) -> Iterator[Order]:
    kinds = {kind: kind for kind in ("mandatory", "optional", "serialize")}
    kind = one_of(constraint, "kind", kinds, "mandatory" if score(constraint.get("score", "INFINITY")) else "optional")
    symmetrical = kind != "serialize" and flag(constraint.get("symmetrical"), default=True)
    require_all = flag(constraint.get("require-all"), default=True)

    def order(firsts: Sequence[str], side: ResourceSet, then: str, other: ResourceSet) -> Order:
        name, mandatory = required(constraint, "id"), kind == "mandatory"
        return Order(name, tuple(firsts), then, side.task, other.task, mandatory, symmetrical, require_all)

    sides = _sets(constraint, targets, "first", "then")
    for side in (side for side in sides if side.sequential or kind == "serialize"):
        pairs = combinations(side.resources, 2) if kind == "serialize" else pairwise(side.resources)
        yield from (order([first], side, then, side) for first, then in pairs)
    for side, other in pairwise(sides):
        if side.require_all:
            ends = product(_end(side, "last"), _end(other, "first"))
            yield from (order([first], side, then, other) for first, then in ends)
        elif side.resources:
            yield from (order(side.resources, side, then, other) for then in other.resources)


def _plain_side(constraint: Element, key: str, targets: Targets) -> ResourceSet:
    """What one attribute of a constraint with no sets names."""
    role = read_role(constraint, "role" if constraint.tag == "rsc_location" else f"{key}-role")
    task = one_of(constraint, f"{key}-action", _TASKS, one_of(constraint, "first-action", _TASKS, "start"))
    return ResourceSet(_named(constraint, required(constraint, key), targets), role, task)


def health_locations(cluster: CibCluster, names: Sequence[str], definitions: Definitions) -> Iterator[Location]:
    """Node health, as a location constraint on every resource."""
    strategy = cluster.options["node-health-strategy"]
    if strategy == "none":
        return
    base = score(cluster.options.get("node-health-base")) if strategy == "progressive" else 0
    colours = _colours(strategy, cluster.options)
    health = {name: reduce(add, _indicators(node.attributes, colours), base) for name, node in cluster.nodes.items()}
    for name in names:
        is_exempt = flag(definitions[name].meta.get("allow-unhealthy-nodes"))
        scores = {node: points for node, points in health.items() if points > 0 or (points < 0 and not is_exempt)}
        if scores:
            yield Location("node health", name, scores)


def _colours(strategy: str, options: Values) -> Mapping[str, int]:
    fixed = {"red": -INFINITY, "yellow": -INFINITY if strategy == "only-green" else 0, "green": 0}
    if strategy in ("migrate-on-red", "only-green"):
        return fixed
    return {colour: score(options.get(f"node-health-{colour}", str(usual))) for colour, usual in fixed.items()}


def _indicators(attributes: Values, colours: Mapping[str, int]) -> Iterator[int]:
    shown = (value for name, value in attributes.items() if name.startswith("#health"))
    return (colours.get(value.lower(), score(value)) for value in shown)


MAX_CIB_MIB = 64

_STRATEGIES: Mapping[str, PlacementStrategy] = {name: name for name in get_args(PlacementStrategy)}


def plan_cib(data: bytes, now: datetime, is_exact: bool = False) -> Result[Plan, BadInput]:
    """Read a CIB and plan it.

    Rules and failures are judged at `now`. Unless that `is_exact`, the date of a saved scheduler input replaces it.
    Dates that name no offset have that of `now`.
    """
    try:
        root = parse(data)
        scenario, warnings = _scenario(root, (now if is_exact else _execution_date(root, now)).replace(microsecond=0))
    except CibError as error:
        return Failure(BadInput(str(error)))
    return make_plan(scenario).map(lambda plan: replace(plan, warnings=warnings))


def _execution_date(root: Element, now: datetime) -> datetime:
    seconds = integer(root.get("execution-date"))
    try:
        return datetime.fromtimestamp(seconds, now.tzinfo) if seconds else now
    except (ValueError, OverflowError, OSError):
        raise CibError(f"the execution-date {seconds} is outside the years 1 to 9999") from None


def _constraints(root: Element, tag: str) -> list[Element]:
    found = root.findall(f"configuration/constraints/{tag}")
    for constraint in found:
        if tag == "rsc_ticket" or constraint.find("lifetime") is not None:
            raise unsupported("a ticket" if tag == "rsc_ticket" else "a lifetime", describe(constraint))
        check_attributes(constraint)
    return found


def _scenario(root: Element, now: datetime) -> tuple[Scenario, tuple[str, ...]]:
    (options, warnings), definitions = read_options(root, RuleInput(now)), read_definitions(root, now)
    cluster = read_cluster(root, options, now)
    _, locations, colocations, orders = (
        _constraints(root, f"rsc_{kind}") for kind in ("ticket", "location", "colocation", "order")
    )
    configured = read_resources(root, cluster, definitions)
    status, targets = read_status(cluster, configured, definitions), read_targets(root, configured)
    health = health_locations(cluster, [top.resource.name for top in configured], definitions)
    colocated = {element: list(read_colocations(element, targets, definitions)) for element in colocations}
    ignored = [element for element, own in colocated.items() if own and is_between_tags(element, definitions)]
    scenario = replace(
        status,
        locations=(
            *concat(read_locations(element, targets, cluster) for element in locations),
            *status.locations,
            *health,
        ),
        colocations=tuple(concat(dissoc(colocated, *ignored).values())),
        orders=tuple(concat(read_orders(element, targets) for element in orders)),
        opt_in=not flag(cluster.options.get("symmetric-cluster"), default=True),
        probes=flag(cluster.options.get("enable-startup-probes"), default=True),
        without_quorum=cluster.without_quorum,
        fencing=cluster.fencing,
        placement_strategy=_STRATEGIES[cluster.options["placement-strategy"]],
    )
    warnings += (
        f"{describe(element)} has a tag or a template at both ends, so Pacemaker ignores it" for element in ignored
    )
    return scenario, tuple(warnings)
