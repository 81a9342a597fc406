"""The primaries that `htools:require` confines to some nodes, counted for the N+1 shortcut."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, frozen
from htools.kernel.layout import Layout, has_tag
from htools.model.instance import Instance, must_leave
from htools.model.tags import required_tags


class Confinement(Struct, frozen=True):
    # By tag, and node: the primaries with no secondary that may go only to a node with that tag.
    displaced: Mapping[str, Floats]
    # By node: the DRBD primaries whose secondary lacks such a tag.
    blocked: Floats


def binding_tags(layout: Layout, instance: Instance) -> list[str]:
    """The required tags that hold when it leaves its primary. One that the primary lacks already does not."""
    required = required_tags(instance.tags)
    return [tag for tag in required if has_tag(layout, tag)[layout.position[instance.nodes[0]]]]


def confinement_of(layout: Layout, instances: Iterable[Instance]) -> Confinement:
    nobody = Confinement({}, frozen(np.zeros(len(layout.names))))
    return with_confined(nobody, layout, instances, 1) if any(layout.node_tags) else nobody


def with_confined(before: Confinement, layout: Layout, instances: Iterable[Instance], sign: int) -> Confinement:
    """With `instances` added, or with a negative `sign` taken away."""
    confined = [each for each in instances if each.tags and required_tags(each.tags) and must_leave(each)]
    if not confined:
        return before
    displaced, blocked = {tag: counts.copy() for tag, counts in before.displaced.items()}, before.blocked.copy()
    for instance in confined:
        primary, tags = layout.position[instance.nodes[0]], binding_tags(layout, instance)
        if instance.template == "drbd":
            secondary = layout.position[instance.nodes[1]]
            blocked[primary] += sign * any(not has_tag(layout, tag)[secondary] for tag in tags)
        else:
            for tag in tags:
                displaced.setdefault(tag, np.zeros(len(blocked)))[primary] += sign
    return Confinement({tag: frozen(counts) for tag, counts in displaced.items() if counts.any()}, frozen(blocked))
