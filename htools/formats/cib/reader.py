"""From the bytes of a CIB to its plan."""

from typing import Literal
from xml.etree.ElementTree import Element

from returns.result import Failure, Result, Success
from toolz import concat

from htools.clones.plan import Plan, make_plan
from htools.clones.scenario import CloneScenario
from htools.formats.cib.constraints import read_colocations, read_locations, read_orders, read_targets
from htools.formats.cib.definitions import Definitions, read_definitions, read_resources
from htools.formats.cib.document import CibError, describe, flag, parse, unsupported
from htools.formats.cib.nodes import CibCluster, read_cluster
from htools.formats.cib.status import read_status
from htools.model.values import BadInput, replace

MAX_CIB_MIB = 64


def plan_cib(data: bytes, now: float) -> Result[Plan, BadInput]:
    """`now`, in seconds since the epoch, decides which failures have expired."""
    try:
        root = parse(data)
        definitions = read_definitions(root)
        scenario = _scenario(root, read_cluster(root, now), definitions)
    except CibError as error:
        return Failure(BadInput(str(error)))
    return make_plan(scenario).bind(lambda plan: _unless_migrating(plan, definitions))


def _scenario(root: Element, cluster: CibCluster, definitions: Definitions) -> CloneScenario:
    def constraints(tag: str) -> list[Element]:
        return root.findall(f"configuration/constraints/{tag}")

    for ticket in constraints("rsc_ticket"):
        raise unsupported("a ticket", describe(ticket))
    for lifetime in constraints("*[lifetime]"):
        raise unsupported("a lifetime", describe(lifetime))
    configured = read_resources(root, cluster, definitions)
    status, targets = read_status(cluster, configured, definitions), read_targets(root, configured)
    locations = concat(read_locations(each, targets, cluster) for each in constraints("rsc_location"))
    colocations = concat(read_colocations(each, targets, definitions) for each in constraints("rsc_colocation"))
    return replace(
        status,
        locations=(*locations, *status.locations),
        colocations=tuple(colocations),
        orders=tuple(concat(read_orders(each, targets) for each in constraints("rsc_order"))),
        opt_in=not flag(cluster.options.get("symmetric-cluster"), default=True),
        probes=flag(cluster.options.get("enable-startup-probes"), default=True),
        without_quorum=_quorum_policy(root, cluster),
    )


def _quorum_policy(root: Element, cluster: CibCluster) -> Literal["stop", "freeze"] | None:
    policy = cluster.options.get("no-quorum-policy", "stop").lower()
    if flag(root.get("have-quorum")) or policy == "ignore":
        return None
    if policy == "demote" or (policy == "suicide" and cluster.fences):
        raise unsupported(f"no-quorum-policy={policy}", "the cluster has no quorum")
    return "freeze" if policy == "freeze" else "stop"


def _unless_migrating(plan: Plan, definitions: Definitions) -> Result[Plan, BadInput]:
    """`allow-migrate` matters only to a resource that moves."""
    for each in plan.outcomes:
        moves = len(each.before) == len(each.after) == 1 and each.before[0].node != each.after[0].node
        if moves and flag(definitions[each.resource].meta.get("allow-migrate")):
            refusal = unsupported("live migration", f"{each.instance} has allow-migrate and must move")
            return Failure(BadInput(str(refusal)))
    return Success(plan)
