"""Read the cluster's options and its nodes: which are up, and which are unclean and must be fenced."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.document import (
    CibError,
    RuleInput,
    Values,
    describe,
    flag,
    integer,
    required,
    seconds,
    unsupported,
    values,
)
from htools.clones.scenario import Cause, Fencing, Node, NodeState, QuorumPolicy
from htools.model.values import replace

Support: TypeAlias = Literal["honoured", "without bearing", "refused"]


def _row(honoured: str, without_bearing: str = "", refused: str = "") -> Mapping[str, Support]:
    names: Mapping[Support, str] = {"honoured": honoured, "without bearing": without_bearing, "refused": refused}
    return {name: support for support, listed in names.items() for name in listed.split()}


# Every setting that Pacemaker documents, and what it means for a plan. The manual prints this table.
SETTINGS: Mapping[str, Mapping[str, Support]] = {
    "cluster": _row(
        """cluster-name concurrent-fencing enable-startup-probes fencing-action fencing-enabled have-watchdog
        maintenance-mode no-quorum-policy node-health-base node-health-green node-health-red node-health-strategy
        node-health-yellow node-pending-timeout placement-strategy startup-fencing stop-all-resources
        stop-removed-resources symmetric-cluster""",
        """batch-limit cancel-removed-actions cluster-delay cluster-infrastructure cluster-ipc-limit
        cluster-recheck-interval dc-deadtime dc-version election-timeout enable-acl fence-remote-without-quorum
        fencing-max-attempts fencing-reaction fencing-timeout fencing-watchdog-timeout join-finalization-timeout
        join-integration-timeout last-lrm-refresh load-threshold migration-limit node-action-limit pe-error-series-max
        pe-input-series-max pe-warn-series-max priority-fencing-delay remove-after-stop shutdown-escalation
        shutdown-lock-limit start-failure-is-fatal transition-delay""",
        "shutdown-lock",
    ),
    "meta": _row(
        """allow-migrate allow-unhealthy-nodes clone-max clone-min clone-node-max collocated critical failure-timeout
        globally-unique interleave is-managed maintenance migration-threshold multiple-active notify ordered priority
        promotable promoted-max promoted-node-max provides requires resource-stickiness target-role""",
        "container-attribute-target remote-addr remote-allow-migrate remote-connect-timeout remote-port",
        "container remote-node restart-type",
    ),
    "op": _row(
        "enabled interval name on-fail role", "description id interval-origin record-pending start-delay timeout"
    ),
    "rsc_location": _row("id node resource-discovery role rsc score", refused="rsc-pattern"),
    "rsc_colocation": _row(
        "id influence node-attribute rsc rsc-role score with-rsc with-rsc-role",
        refused="rsc-instance with-rsc-instance",
    ),
    "rsc_order": _row(
        "first first-action id kind require-all score symmetrical then then-action",
        refused="first-instance then-instance",
    ),
    "resource_set": _row("action id id-ref require-all role sequential", refused="kind ordering score symmetrical"),
}

# What Pacemaker 2 calls them. Where a CIB has both names, the newer one counts.
OLD_NAMES: Mapping[str, str] = {
    "stonith-enabled": "fencing-enabled",
    "stonith-action": "fencing-action",
    "stonith-timeout": "fencing-timeout",
    "stonith-watchdog-timeout": "fencing-watchdog-timeout",
    "stonith-max-attempts": "fencing-max-attempts",
    "fence-reaction": "fencing-reaction",
    "stop-orphan-resources": "stop-removed-resources",
    "stop-orphan-actions": "cancel-removed-actions",
    "crmd-finalization-timeout": "join-finalization-timeout",
    "crmd-integration-timeout": "join-integration-timeout",
    "crmd-transition-delay": "transition-delay",
    "master-max": "promoted-max",
    "master-node-max": "promoted-node-max",
}

# The values of the options that have a choice of them, the default first.
_CHOICES = {
    "fencing-action": ("reboot", "off", "poweroff"),
    "no-quorum-policy": ("stop", "freeze", "ignore", "demote", "fence", "suicide"),
    "node-health-strategy": ("none", "migrate-on-red", "only-green", "progressive", "custom"),
    "placement-strategy": ("default", "utilization", "balanced", "minimal"),
}


def by_new_names(settings: Values) -> Values:
    return {**{OLD_NAMES[name]: value for name, value in settings.items() if name in OLD_NAMES}, **settings}


def read_options(root: Element, given: RuleInput) -> tuple[Values, list[str]]:
    """Read the options by their newest names, and the warnings. Each of `_CHOICES` gets one of its values."""
    written = by_new_names(values(root.find("configuration/crm_config"), "cluster_property_set", given))
    chosen = {
        name: value if (value := written.get(name, "").lower()) in choices else choices[0]
        for name, choices in _CHOICES.items()
    }
    return {**written, **chosen}, list(_warnings(written, chosen))


def _warnings(written: Values, chosen: Values) -> Iterator[str]:
    for name, value in written.items():
        if OLD_NAMES.get(name, name) not in SETTINGS["cluster"]:
            yield f"the unknown cluster option {name!r} is ignored"
        elif name in chosen and chosen[name] != value.lower():
            yield f"{name} has the unknown value {value!r}, so it counts as {chosen[name]}"


def check_attributes(constraint: Element) -> None:
    """Refuse a constraint's unsupported attributes. One that is not in `SETTINGS` is from a later release."""
    for element in (constraint, *constraint.iterfind("resource_set")):
        for name, value in element.attrib.items():
            # A set may repeat what its constraint says.
            usual = {"kind": "Mandatory", "symmetrical": "true", "ordering": "group", **constraint.attrib}
            is_repeated = element is not constraint and name in SETTINGS["resource_set"] and usual.get(name) == value
            if SETTINGS[element.tag].get(name, "refused") == "refused" and not is_repeated:
                feature = name if element is constraint else f"a resource set with its own {name}"
                raise unsupported(feature, describe(element))


class CibCluster(Struct, frozen=True):
    """The cluster's options and nodes, with each node's histories."""

    options: Values
    now: datetime
    # In the order of the status section, by which anonymous instances are numbered.
    nodes: Mapping[str, Node]
    # Each node's `lrm_resource` elements.
    histories: Mapping[str, Sequence[Element]]
    fencing: Fencing | None
    # Whether any resource provides or requires unfencing.
    unfences: bool
    without_quorum: QuorumPolicy | None

    @property
    def manages(self) -> bool:
        """Whether it manages resources. It does not in maintenance mode, or with fencing enabled and no device."""
        return (self.fencing is None or self.fencing.has_device) and not flag(self.options.get("maintenance-mode"))

    def on(self, node: str) -> RuleInput:
        return RuleInput(self.now, self.nodes[node].attributes)


def read_cluster(root: Element, options: Values, now: datetime) -> CibCluster:
    cluster = CibCluster(options, now, {}, {}, _fencing(root, options), _unfences(root), _quorum_policy(root, options))
    statuses = {element.get("id"): element for element in root.iterfind("status/node_state")}
    position = {node_id: number for number, node_id in enumerate(statuses)}
    nodes, histories = {}, {}
    for element in sorted(
        root.iterfind("configuration/nodes/node"), key=lambda element: position.get(element.get("id"), -1)
    ):
        status = statuses.get(required(element, "id"))
        node = _node(root, cluster, element, status)
        if node.name in nodes:
            raise CibError("two nodes have the same uname")
        nodes[node.name] = node
        # Without fencing, what ran on a node that is gone is taken to have stopped.
        history_counts = node.state != "offline" or cluster.fencing is not None
        found = [] if status is None else status.findall("lrm/lrm_resources/lrm_resource")
        histories[node.name] = found if history_counts else []
    for remote in root.iterfind("status/node_state[@remote_node='true']/lrm/lrm_resources/lrm_resource/../../.."):
        raise unsupported("a remote node", remote.get("uname", "with no name"))
    if flag(options.get("shutdown-lock")):
        leaving = [name for name, node in nodes.items() if _is_leaving(node.attributes)]
        locked = [
            element.get("uname", "") for element in root.iterfind("status/node_state/lrm//*[@shutdown-lock]/../../..")
        ]
        for name in leaving + locked:
            raise unsupported("shutdown-lock", f"node {name} has shut down, or is doing so")
    return replace(cluster, nodes=nodes, histories=histories)


def _fencing(root: Element, options: Values) -> Fencing | None:
    if not flag(options.get("fencing-enabled"), default=True):
        return None
    resources = root.iterfind("configuration/resources//primitive")
    templates = {element.get("id") for element in root.iterfind("configuration/resources/template[@class='stonith']")}
    has_device = any(
        element.get("class") == "stonith" or element.get("template", "") in templates for element in resources
    )
    return Fencing(
        "reboot" if options["fencing-action"] == "reboot" else "off",
        has_device or flag(options.get("have-watchdog")),
        flag(options.get("concurrent-fencing"), default=True),
    )


def _unfences(root: Element) -> bool:
    sections = ("resources/", "rsc_defaults")
    pairs = (
        root.iterfind(f"configuration/{section}/meta_attributes/nvpair[@value='unfencing']") for section in sections
    )
    return any(pair.get("name") in ("provides", "requires") for found in pairs for pair in found)


def _quorum_policy(root: Element, options: Values) -> QuorumPolicy | None:
    policies: Mapping[str, QuorumPolicy | None] = {"ignore": None, "freeze": "freeze", "demote": "demote"}
    return None if flag(root.get("have-quorum")) else policies.get(options["no-quorum-policy"], "stop")


def _node(root: Element, cluster: CibCluster, element: Element, status: Element | None) -> Node:
    name, node_id, options = required(element, "uname"), required(element, "id"), cluster.options
    if element.get("type") in ("remote", "ping"):
        raise unsupported(f"a {element.get('type')} node", name)
    is_dc = root.get("dc-uuid") == node_id
    built_in = {"#uname": name, "#id": node_id, "#kind": "cluster", "#is_dc": str(is_dc).lower()}
    built_in |= {"#cluster-name": options["cluster-name"]} if "cluster-name" in options else {}
    transient = None if status is None else status.find("transient_attributes")

    def both(tag: str) -> dict[str, str]:
        return values(element, tag, RuleInput(cluster.now)) | values(transient, tag, RuleInput(cluster.now))

    attributes = both("instance_attributes") | built_in
    if site := attributes.get("site-name", options.get("cluster-name")):
        attributes["#site-name"] = site
    capacity = {kind: integer(amount) for kind, amount in both("utilization").items()}
    node = Node(name, "offline", is_dc=is_dc, capacity=capacity, attributes=attributes)
    if status is None:
        needs_startup_fencing = cluster.fencing and flag(options.get("startup-fencing"), default=True)
        return replace(node, unclean=Cause("unseen") if needs_startup_fencing else None)
    node = replace(node, state=_state(status, attributes, cluster.fencing is not None))
    if cluster.fencing is None:
        return node
    # A partition that has never had quorum since it started does not fence itself.
    panics = cluster.without_quorum and options["no-quorum-policy"] in ("fence", "suicide")
    self_fences = panics and integer(root.get("no-quorum-panic")) and node.state != "offline"
    unclean = _why_unclean(cluster, status, attributes)
    return replace(node, unclean=unclean or (Cause("no-quorum") if self_fences else None))


def _is_leaving(attributes: Values) -> bool:
    return attributes.get("shutdown", "0") != "0"


def _is_up(status: Element, layer: str) -> bool:
    """Whether a layer is up. Since 2.1.7, its state is the time at which it came up, or 0."""
    return status.get(layer) == "online" or flag(status.get(layer)) or integer(status.get(layer)) > 0


def _why_unclean(cluster: CibCluster, status: Element, attributes: Values) -> Cause | None:
    is_member, is_controlled, join = _is_up(status, "in_ccm"), _is_up(status, "crmd"), status.get("join", "")
    if _is_leaving(attributes):
        return None
    if "in_ccm" not in status.attrib:
        return Cause("unseen")
    if join == "banned":
        return Cause("rejected", join)
    if flag(attributes.get("terminate")) or integer(attributes.get("terminate")) > 0:
        return Cause("terminate") if is_member or is_controlled or join != "down" else None
    if status.get("expected", "down") == "down":
        timeout, since = seconds(cluster.options.get("node-pending-timeout")), integer(status.get("in_ccm"))
        is_late = timeout and since > 1 and not is_controlled and cluster.now.timestamp() >= since + timeout
        return Cause("pending-timeout") if is_late else None
    if not (is_member and is_controlled):
        return Cause("controller-lost" if is_member else "lost")
    return None if join in ("member", "pending", "down") else Cause("rejected", join or "unknown")


def _state(status: Element, attributes: Values, fences: bool) -> NodeState:
    is_member, is_controlled = _is_up(status, "in_ccm"), _is_up(status, "crmd")
    has_joined = is_member and is_controlled and status.get("join") == "member"
    if fences and _is_leaving(attributes):
        return "shutting down" if is_controlled else "offline"
    if fences and is_member and not (has_joined and status.get("expected", "down") != "down"):
        return "joining"
    if not has_joined:
        return "offline"
    if flag(attributes.get("maintenance")):
        return "maintenance"
    if _is_leaving(attributes):
        return "shutting down"
    return "standby" if flag(attributes.get("standby")) else "online"
