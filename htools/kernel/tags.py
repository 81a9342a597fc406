"""Instance tags by node: the holders of each exclusion tag, and the primaries that `htools:require` confines."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from pyrsistent import PMap, pmap

from htools.kernel.arrays import Floats, Mask, Positions, frozen
from htools.kernel.layout import NOWHERE, Layout, can_migrate, has_tag, positions
from htools.model.instance import Instance, must_leave
from htools.model.tags import required_tags, tags_with
from htools.model.values import without_one


class Holder(Struct, frozen=True, order=True, gc=False):
    position: int
    instance: str
    forthcoming: bool


# For each exclusion tag in use, its holders, sorted.
Holders: TypeAlias = PMap[str, tuple[Holder, ...]]


def exclusion_tags(layout: Layout, instance: Instance) -> list[str]:
    return sorted(tags_with(layout.scheme.exclusion, instance.tags)) if instance.tags else []


def _as_holder(layout: Layout, instance: Instance) -> Holder:
    return Holder(layout.position[instance.nodes[0]], instance.name, instance.forthcoming)


def holders_of(layout: Layout, instances: Iterable[Instance]) -> Holders:
    holders: dict[str, list[Holder]] = {}
    for instance in instances if layout.scheme.exclusion else ():
        for tag in exclusion_tags(layout, instance):
            holders.setdefault(tag, []).append(_as_holder(layout, instance))
    return pmap({tag: tuple(sorted(held)) for tag, held in holders.items()})


def with_holder(holders: Holders, layout: Layout, instance: Instance) -> Holders:
    for tag in exclusion_tags(layout, instance):
        holders = holders.set(tag, tuple(sorted((*holders.get(tag, ()), _as_holder(layout, instance)))))
    return holders


def without_holder(holders: Holders, layout: Layout, instance: Instance) -> Holders:
    for tag in exclusion_tags(layout, instance):
        others = without_one(holders[tag], _as_holder(layout, instance))
        holders = holders.set(tag, others) if others else holders.remove(tag)
    return holders


def clashes_on_nodes(holders: Holders, layout: Layout, instance: Instance, nodes: Positions) -> Floats:
    """How many of its exclusion tags `instance` would meet on each node."""
    clashes = np.zeros(len(layout.names))
    for tag in exclusion_tags(layout, instance):
        clashes[[holder.position for holder in holders.get(tag, ())]] += 1
    return clashes[nodes]


def clashes_in_locations(
    holders: Holders, layout: Layout, counted: Mask, instance: Instance, nodes: Positions
) -> Floats:
    """How many of its exclusion tags `instance` would meet in the locations of each node."""
    clashes = np.zeros(nodes.shape)
    for tag in exclusion_tags(layout, instance) if layout.location_ids else ():
        clashes += np.isin(layout.locations[:, nodes], _held_locations(layout, counted, holders.get(tag, ()))).sum(0)
    return clashes


def repeats_on_nodes(holders: Holders, counted: Mask) -> int:
    held = ([holder.position for holder in of_tag if counted[holder.position]] for of_tag in holders.itervalues())
    return sum(len(nodes) - len(set(nodes)) for nodes in held)


def repeats_in_locations(holders: Holders, layout: Layout, counted: Mask) -> int:
    held = (_held_locations(layout, counted, of_tag) for of_tag in holders.itervalues() if layout.location_ids)
    return sum(len(locations) - len(set(locations)) for locations in held)


def _held_locations(layout: Layout, counted: Mask, holders: tuple[Holder, ...]) -> list[int]:
    nodes = [holder.position for holder in holders if counted[holder.position] and not holder.forthcoming]
    return [location for location in layout.locations[:, nodes].ravel().tolist() if location != NOWHERE]


class Confinement(Struct, frozen=True):
    # By tag, and node: the primaries with no secondary that may go only to a node with that tag.
    displaced: Mapping[str, Floats]
    # By node: the DRBD primaries whose secondary lacks such a tag, or is one that the migration tags rule out.
    blocked: Floats


def binding_tags(layout: Layout, instance: Instance) -> list[str]:
    """The required tags that hold when it leaves its primary. One that the primary lacks already does not."""
    required = required_tags(instance.tags)
    return [tag for tag in required if has_tag(layout, tag)[layout.position[instance.nodes[0]]]]


def confinement_of(layout: Layout, instances: Sequence[Instance]) -> Confinement:
    nobody = Confinement({}, frozen(np.zeros(len(layout.names))))
    return with_confined(nobody, layout, instances, 1) if any(layout.node_tags) else nobody


def with_confined(before: Confinement, layout: Layout, instances: Sequence[Instance], sign: int) -> Confinement:
    """With `instances` added, or with a negative `sign` taken away."""
    confined = [
        instance for instance in instances if instance.tags and required_tags(instance.tags) and must_leave(instance)
    ]
    tagged = instances if layout.scheme.migration else ()
    paired = [instance.nodes for instance in tagged if instance.template == "drbd" and must_leave(instance)]
    if not (confined or paired):
        return before
    displaced, blocked = {tag: counts.copy() for tag, counts in before.displaced.items()}, before.blocked.copy()
    primaries, secondaries = (positions(layout, (nodes[at] for nodes in paired)) for at in (0, -1))
    np.add.at(blocked, primaries, sign * ~can_migrate(layout, primaries, secondaries))
    for instance in confined:
        primary, tags = layout.position[instance.nodes[0]], binding_tags(layout, instance)
        if instance.template == "drbd":
            secondary = layout.position[instance.nodes[1]]
            blocked[primary] += sign * any(not has_tag(layout, tag)[secondary] for tag in tags)
        else:
            for tag in tags:
                displaced.setdefault(tag, np.zeros(len(blocked)))[primary] += sign
    return Confinement({tag: frozen(counts) for tag, counts in displaced.items() if counts.any()}, frozen(blocked))
