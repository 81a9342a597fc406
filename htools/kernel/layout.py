"""Where the nodes stand: their order, their groups, their failure domains, and their location and migration tags."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from toolz import groupby

from htools.kernel.arrays import Floats, Mask, Positions, frozen
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.tags import TagScheme, domain_tag, received_migration_tags, tag_scheme, tags_with, tolerated_key

NOWHERE = -1


class Layout(Struct, frozen=True, dict=True):
    names: tuple[str, ...]
    position: Mapping[str, int]
    group_of: tuple[Group, ...]
    # The groups that have nodes, in order.
    members: Mapping[str, Positions]
    usable_members: Mapping[str, tuple[str, ...]]
    # By node, the first of the nodes that fail with it, which stands for that failure domain. Mostly it is itself.
    domain: Positions
    # The nodes of each domain that has several.
    shared_domains: Mapping[int, Sequence[int]]
    scheme: TagScheme
    node_tags: tuple[tuple[str, ...], ...]
    location_ids: Mapping[str, int]
    # A node's location tags run down its column, padded with NOWHERE.
    locations: Positions
    # Nodes with the same migration tags share a row of `receivers`.
    migration_row: Positions
    receivers: Mask
    # Whether --min-disk keeps some of the nodes' disk.
    keeps_disk: bool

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
    keys = {name: tolerated_key(cluster, group) for name, group in groups.items()}
    domain_tags = [domain_tag(keys[node.group], node) for node in nodes]
    # As a location, a domain also steers the moves that are forced.
    located = [tags_with(scheme.location, node.tags) for node in nodes]
    domain, domains = np.arange(len(nodes)), dict[tuple[str, str], list[int]]()
    for at, tag in enumerate(domain_tags):
        if tag:
            (peers := domains.setdefault((nodes[at].group, tag), [])).append(at)
            domain[at], located[at] = peers[0], located[at] | {tag}
    location_ids, locations = _locations(located)
    sent = [tags_with(scheme.migration, node.tags) for node in nodes]
    received = [received_migration_tags(scheme, node.tags) for node in nodes]
    rows = {tags: row for row, tags in enumerate(dict.fromkeys(sent))}
    receivers = np.array([[tags <= accepted for accepted in received] for tags in rows], bool)
    return Layout(
        keeps_disk=any(node.kept_disk_mib for node in nodes),
        names=tuple(node.name for node in nodes),
        position={node.name: at for at, node in enumerate(nodes)},
        group_of=tuple(groups[node.group] for node in nodes),
        members={name: frozen(np.array(by_group[name])) for name in groups if name in by_group},
        usable_members={
            name: tuple(nodes[at].name for at in members if nodes[at].usable) for name, members in by_group.items()
        },
        domain=frozen(domain),
        shared_domains={peers[0]: peers for peers in domains.values() if len(peers) > 1},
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


def domains_among(layout: Layout, members: Positions) -> Positions:
    """The failure domains of a group's `members`."""
    return members[layout.domain[members] == members] if layout.shared_domains else members


def fails_with(layout: Layout, node: int) -> Sequence[int]:
    """The nodes of a node's failure domain."""
    return layout.shared_domains.get(layout.domain.item(node), (node,))


def domain_count(layout: Layout, nodes: Positions) -> int:
    return len(set(layout.domain[nodes].tolist()))


def by_domain(layout: Layout, by_node: Floats, combine: np.ufunc = np.add) -> Floats:
    """Combine the amounts of each domain's nodes, along the last axis, at its first node."""
    if not layout.shared_domains:
        return by_node
    combined = np.zeros(by_node.shape)
    combine.at(combined.T, layout.domain, by_node.T)
    return combined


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
