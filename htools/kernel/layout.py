"""Where the nodes stand: their order, their groups, and what their location and migration tags say."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from toolz import groupby

from htools.kernel.arrays import Floats, Mask, Positions, frozen
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.tags import TagScheme, received_migration_tags, tag_scheme, tags_with

NOWHERE = -1


class Layout(Struct, frozen=True, dict=True):
    names: tuple[str, ...]
    position: Mapping[str, int]
    group_of: tuple[Group, ...]
    # The groups that have nodes, in order.
    members: Mapping[str, Positions]
    usable_members: Mapping[str, tuple[str, ...]]
    scheme: TagScheme
    node_tags: tuple[tuple[str, ...], ...]
    location_ids: Mapping[str, int]
    # A node's location tags run down its column, padded with NOWHERE.
    locations: Positions
    # Nodes with the same migration tags share a row of `receivers`.
    migration_row: Positions
    receivers: Mask

    @cached_property
    def tagged(self) -> dict[str, Mask]:
        """The cache of `has_tag`."""
        return {}

    @property
    def has_locations(self) -> bool:
        """Without any, no placement has `location_faults`."""
        return bool(self.location_ids or self.scheme.desired_location)


def layout_of(cluster: Cluster, nodes: Sequence[Node]) -> Layout:
    scheme = tag_scheme(cluster.tags)
    groups = {group.name: group for group in in_order(cluster.groups)}
    by_group = groupby(lambda at: nodes[at].group, range(len(nodes)))
    location_ids, locations = _locations([tags_with(scheme.location, node.tags) for node in nodes])
    sent = [tags_with(scheme.migration, node.tags) for node in nodes]
    received = [received_migration_tags(scheme, node.tags) for node in nodes]
    rows = {tags: row for row, tags in enumerate(dict.fromkeys(sent))}
    receivers = np.array([[tags <= accepted for accepted in received] for tags in rows], bool)
    return Layout(
        names=tuple(node.name for node in nodes),
        position={node.name: at for at, node in enumerate(nodes)},
        group_of=tuple(groups[node.group] for node in nodes),
        members={name: frozen(np.array(by_group[name])) for name in groups if name in by_group},
        usable_members={
            name: tuple(nodes[at].name for at in members if nodes[at].usable) for name, members in by_group.items()
        },
        scheme=scheme,
        node_tags=tuple(node.tags for node in nodes),
        location_ids=location_ids,
        locations=frozen(locations),
        migration_row=frozen(np.array([rows[tags] for tags in sent], np.intp)),
        receivers=frozen(receivers.reshape(len(rows), len(nodes))),
    )


def _locations(node_tags: Sequence[frozenset[str]]) -> tuple[dict[str, int], Positions]:
    ids = {tag: number for number, tag in enumerate(sorted(frozenset().union(*node_tags)))}
    locations = np.full((max(map(len, node_tags), default=0), len(node_tags)), NOWHERE)
    for at, tags in enumerate(node_tags):
        if tags:
            locations[: len(tags), at] = sorted(ids[tag] for tag in tags)
    return ids, locations


def positions(layout: Layout, names: Iterable[str]) -> Positions:
    return np.array([layout.position[name] for name in names], np.intp)


def has_tag(layout: Layout, tag: str) -> Mask:
    if tag not in layout.tagged:
        layout.tagged[tag] = frozen(np.array([tag in tags for tags in layout.node_tags], bool))
    return layout.tagged[tag]


def can_migrate(layout: Layout, sources: Positions, targets: Positions) -> Mask:
    return layout.receivers[layout.migration_row[sources], targets]


def location_faults(
    layout: Layout, desired: frozenset[str], primaries: Positions, secondaries: Positions | None
) -> Floats:
    """The desired locations that a primary misses, and the failure domains that it shares with its secondary."""
    faults = np.full(primaries.shape, float(len(desired)))
    wanted = [layout.location_ids[tag] for tag in desired if tag in layout.location_ids]
    for here in layout.locations[:, primaries]:
        faults = faults - sum(here == location for location in wanted)
        if secondaries is not None:
            faults = faults + sum((here == there) & (here != NOWHERE) for there in layout.locations[:, secondaries])
    return faults
