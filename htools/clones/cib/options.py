"""Every setting that Pacemaker documents, and what it means for a plan. The manual prints this table."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.document import Values, describe, unsupported
from htools.clones.cib.rules import RuleInput, values

Bearing: TypeAlias = Literal["honoured", "without bearing", "refused"]


def _row(honoured: str, without_bearing: str = "", refused: str = "") -> Mapping[str, Bearing]:
    names: Mapping[Bearing, str] = {"honoured": honoured, "without bearing": without_bearing, "refused": refused}
    return {name: bearing for bearing, listed in names.items() for name in listed.split()}


SETTINGS: Mapping[str, Mapping[str, Bearing]] = {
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


class ClusterOptions(Struct, frozen=True):
    """By their newest names. Each that has a choice of values is there, with one of them."""

    settings: Values
    warnings: tuple[str, ...]


def by_new_names(settings: Values) -> Values:
    return {**{OLD_NAMES[name]: value for name, value in settings.items() if name in OLD_NAMES}, **settings}


def read_options(root: Element, given: RuleInput) -> ClusterOptions:
    written = by_new_names(values(root.find("configuration/crm_config"), "cluster_property_set", given))
    chosen = {
        name: value if (value := written.get(name, "").lower()) in choices else choices[0]
        for name, choices in _CHOICES.items()
    }
    return ClusterOptions({**written, **chosen}, tuple(_warnings(written, chosen)))


def _warnings(written: Values, chosen: Values) -> Iterator[str]:
    for name, value in written.items():
        if OLD_NAMES.get(name, name) not in SETTINGS["cluster"]:
            yield f"the unknown cluster option {name!r} is ignored"
        elif name in chosen and chosen[name] != value.lower():
            yield f"{name} has the unknown value {value!r}, so it counts as {chosen[name]}"


def check_attributes(constraint: Element) -> None:
    """Pacemaker's schema admits no others, so one that is not in the table is from a later release."""
    for element in (constraint, *constraint.iterfind("resource_set")):
        for name, value in element.attrib.items():
            # A set may repeat what its constraint says.
            usual = {"kind": "Mandatory", "symmetrical": "true", "ordering": "group", **constraint.attrib}
            is_repeated = element is not constraint and name in SETTINGS["resource_set"] and usual.get(name) == value
            if SETTINGS[element.tag].get(name, "refused") == "refused" and not is_repeated:
                feature = name if element is constraint else f"a resource set with its own {name}"
                raise unsupported(feature, describe(element))
