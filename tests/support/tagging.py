"""Seeded random clusters with rules, sets or a resource of their own, and a request of any type."""

from htools.model.cluster import by_name, in_order
from htools.model.instance import MOVABLE
from htools.model.refusals import Unit
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.resources import Resource, Supply
from htools.model.values import replace
from tests.support.clusters import Dice

REQUEST_TYPES = (Allocate, MultiAllocate, AllocateSecondary, Relocate, Evacuate, ChangeGroup)


class TagDice(Dice):
    """Residents are tagged with no regard to where they are, so many rules start out broken."""

    def some(self, chance, *tags):
        return tuple(tag for tag in tags if self.random.random() < chance)

    def node(self, name, group):
        plain = super().node(name, group)
        kept = self.some(0.9, *plain.tags)
        more = self.some(0.6, "disk:ssd") + self.some(
            0.2, "power:spare", f"htools:hostmem:{self.random.randrange(20000)}"
        )
        return replace(plain, tags=kept + more)

    def instance(self, name):
        plain = super().instance(name)
        rules = self.some(0.25, "htools:require:disk:ssd", "htools:clone:db", "htools:clone:web")
        return replace(plain, tags=plain.tags + rules)

    def tagged_cluster(self, set_chance):
        site, pick = self.cluster(), self.random.choice
        limits = (f"htools:clonemax:{name}:{pick(('node', 'rack', 'power'))}:{pick('123')}" for name in ("db", "web"))
        keys = self.some(set_chance, "htools:pset:rack") + self.some(set_chance / 2, "htools:pset:power")
        settings = self.some(0.2, "htools:pset-explicit", "htools:pset-nospan")
        groups = (replace(each, tags=self.some(set_chance / 4, "htools:pset:hv")) for each in in_order(site.groups))
        return replace(site, tags=(*site.tags, *limits, *keys, *settings), groups=by_name(groups))

    def allocations(self, most):
        instances = (self.instance(f"new{at}") for at in range(self.random.randint(1, most)))
        return tuple(Allocate(each, each.node_count) for each in instances)

    def request(self, site, kind):
        """One of that kind, or else an allocation, if no instance lends itself to it."""
        residents = in_order(site.instances)
        movable = [each for each in residents if each.template in MOVABLE]
        single = [each for each in residents if each.template == "plain"]
        if kind is MultiAllocate:
            return MultiAllocate(self.allocations(5))
        if kind is AllocateSecondary and single:
            return AllocateSecondary(self.random.choice(single).name)
        if kind in (Allocate, AllocateSecondary) or not movable:
            return self.allocations(1)[0]
        chosen = self.random.choice(movable)
        neighbours = tuple(each.name for each in movable if each.nodes[0] == chosen.nodes[0])
        if kind is Relocate:
            return Relocate(chosen.name, 1, chosen.nodes[-1:])
        if kind is Evacuate:
            return Evacuate(neighbours, self.random.choice(("primary-only", "secondary-only", "all")))
        return ChangeGroup(neighbours, ())


PORTS = Resource(
    "ports",
    takes=lambda instance, _: instance.tags.count("port"),
    supply=lambda host, *_: Supply(limit=host.tags.count("socket")),
    unit=Unit("port{s} free"),
)


class PortDice(Dice):
    def some(self, record, tag, most):
        return replace(record, tags=record.tags + (tag,) * self.random.randint(0, most))

    def node(self, name, group):
        return self.some(super().node(name, group), "socket", 12)

    def instance(self, name):
        return self.some(super().instance(name), "port", 2)
