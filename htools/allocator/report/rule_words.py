"""The sentences for each key of a `Reason`: why nodes are closed, and what is wrong if an instance is there."""

from htools.model.cluster import Cluster
from htools.model.names import listing
from htools.model.restriction import ROLES, Reason
from htools.model.violation import Violation

# Each completes "NODE is closed: ...".
WHY_CLOSED = {
    "require": "{tag} asks for nodes tagged {place}",
    "clonemax": "{tag} allows no more in {place} beside {names}",
    "clonemax-mirrors": "counting mirrors, {tag} is reached in {place} by {names}",
    "uses": "{tag} asks for {place}, but no node has a tag htools:has:{place}:N",
    "stranding": "kept for the instances that use {place}",
    "own-set": "outside its placement set {place}",
    "anchor-set": "outside {names}'s placement set {place}",
    "family": "in no placement set with {names}, as {tag} on {place} asks",
    "chosen-set": "outside {place}",
    "packed": "not where the exact packing puts it",
    "held": "held by {place}",
    "own-reservation": "outside its {place}",
    "preferred-reservation": "outside reservation {place}, which it prefers",
}
# A key that is not here has the last.
WHAT_IS_WRONG = {
    "require": "{instances} has the tag {tag}, but its {role} {nodes} is not tagged {place}",
    "clonemax": "{tag} allows {amount} in {place}, but {instances} are there",
    "family": "{place} has the tag {tag}, but {nodes} share no placement set",
    "hostmem": "{nodes} has the tag {tag}, but only {amount} MiB is left for the host",
    "held": "{instances} is on {nodes}, {why}",
    "own-reservation": "{instances} is on {nodes}, {why}",
    "other": "{instances} is on {nodes}: {why}",
}


def reason_text(reason: Reason | str) -> str:
    if isinstance(reason, str):
        return reason
    names = listing(reason.names) if reason.names else ""
    return WHY_CLOSED.get(reason.key, "{place}").format(tag=reason.tag, place=reason.place, names=names)


def broken_rule_text(cluster: Cluster, violation: Violation, reason: Reason) -> str:
    hosts = cluster.instances[violation.instances[0]].nodes if violation.instances else ()
    return WHAT_IS_WRONG.get(reason.key, WHAT_IS_WRONG["other"]).format(
        tag=reason.tag,
        place=reason.place,
        amount=reason.amount,
        why=reason_text(reason),
        nodes=listing(violation.nodes),
        instances=listing(violation.instances or [""]),
        role=dict(zip(hosts, ROLES, strict=False)).get(violation.nodes[0]),
    )
