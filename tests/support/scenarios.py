"""Scenarios for the engine, built by hand or drawn from a seed, and ways to read their plans."""

import random

from htools.clones import INFINITY, Clone, Colocation, Group, Location, Node, Order, Primitive, Scenario, make_plan
from htools.clones.scenario import numbered
from htools.model.values import replace


def nodes(count=3, **states):
    return tuple(Node(f"n{at}", states.get(f"n{at}", "online")) for at in range(1, count + 1))


def primitive(name, on=None, **fields):
    return Primitive(name, name, running_on=(on,) if on else (), **fields)


def group(name, *members, **fields):
    return Group(name, name, members, **fields)


def running(instance, node, **fields):
    if isinstance(instance, Group):
        return replace(instance, members=tuple(running(member, node, **fields) for member in instance.members))
    return replace(instance, running_on=(node,), known_on=frozenset({node}), **fields)


def clone(name, total, on=(), leader=None, scores=None, template=None, stickiness=1, **fields):
    """`name`-clone, with its first instances running `on` those nodes. With `scores` it is promotable."""
    template = template or Primitive(name, name, stickiness=stickiness, promotion_scores=scores or {})
    instances = [numbered(template, number) for number in range(total)]
    for number, node in enumerate(on):
        instances[number] = running(instances[number], node, promoted=node == leader)
    return Clone(f"{name}-clone", tuple(instances), total, promotable=scores is not None, **fields)


def after(first, then, **fields):
    return Order(f"{first}-{then}", (first,), then, **fields)


def beside(dependent, primary, score=INFINITY, **fields):
    return Colocation(f"{dependent}-with-{primary}", dependent, primary, score, **fields)


def prefers(resource, **scores):
    return Location(f"{resource}-location", resource, scores)


def plan(*things, on=None, probes=False, **fields):
    """The plan for these resources and constraints."""

    def all_of(kind):
        return tuple(each for each in things if isinstance(each, kind))

    parts = all_of(Primitive | Group | Clone), all_of(Location), all_of(Colocation), all_of(Order)
    return make_plan(Scenario(on or nodes(), *parts, probes=probes, **fields)).unwrap()


def label(action):
    return " ".join(filter(None, (action.task, action.instance, action.node)))


def steps(planned, *tasks):
    tasks = tasks or ("start", "stop", "promote", "demote", "reload")
    return sorted(label(action) for action in planned.actions if action.node and action.task in tasks)


def homes(planned, resource, role=None):
    places = (place for outcome in planned.outcomes if outcome.resource == resource for place in outcome.after)
    return sorted(place.node for place in places if role in (None, place.role))


def waits_for(planned, later, earlier):
    ancestors = {}
    for action in planned.actions:
        ancestors[action.id] = set(action.after).union(*(ancestors[each] for each in action.after))
    ids = {label(action): action.id for action in planned.actions}
    return ids[earlier] in ancestors[ids[later]]


def random_scenario(seed):
    """Orders never form a loop. Colocations may."""
    dice = random.Random(seed)
    hosts = tuple(Node(f"n{at}", dice.choice(["online"] * 5 + ["standby"])) for at in range(dice.randint(1, 5)))
    names = [host.name for host in hosts]
    resources = tuple(_random_resource(dice, f"r{at}", names) for at in range(dice.randint(2, 4)))
    tops, scores = [each.name for each in resources], (-INFINITY, -50, 10, 100, INFINITY)
    locations = [Location("l", dice.choice(tops), {dice.choice(names): dice.choice(scores)}) for _ in range(2)]
    colocations = [beside(*dice.sample(tops, 2), dice.choice(scores)) for _ in range(dice.randint(0, 3))]
    orders = [after(*sorted(dice.sample(tops, 2)), mandatory=dice.random() < 0.7) for _ in range(dice.randint(0, 3))]
    return Scenario(hosts, resources, tuple(locations), tuple(colocations), tuple(orders))


def _random_resource(dice, name, names):
    if dice.random() < 0.25:
        return primitive(name, dice.choice([None, *names]), stickiness=dice.choice((0, 100)))
    node_max, total = dice.choice((1, 1, 2, 3)), dice.randint(1, 6)
    scores = {node: dice.choice((-1, 5, 100)) for node in names} if dice.random() < 0.5 else None
    template = Primitive(name, name, stickiness=dice.choice((0, 1, INFINITY)), promotion_scores=scores or {})
    if dice.random() < 0.3:
        template = group(f"{name}-group", template, replace(template, name=f"{name}b", resource=f"{name}b"))
    on = dice.sample(names * node_max, dice.randint(0, min(total, len(names) * node_max)))
    switches = {key: dice.random() < 0.4 for key in ("notify", "ordered", "interleave")}
    limits = {"node_max": node_max, "unique": node_max > 1, "promoted_max": dice.randint(1, 3)}
    return clone(name, total, on, dice.choice(names) if scores else None, scores, template, **switches, **limits)
