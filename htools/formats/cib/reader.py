"""From the bytes of a CIB to its plan."""

from typing import Literal
from xml.etree.ElementTree import Element

from returns.result import Failure, Result, Success

from htools.clones.plan import Plan, make_plan
from htools.clones.scenario import Scenario
from htools.formats.cib.constraints import read_colocations, read_locations, read_orders, read_targets
from htools.formats.cib.definitions import Definitions, read_definitions, read_resources
from htools.formats.cib.document import CibError, describe, flag, parse, unsupported
from htools.formats.cib.nodes import Site, read_site
from htools.formats.cib.status import read_status
from htools.model.values import BadInput

MAX_CIB_MIB = 64


def plan_cib(data: bytes, now: float) -> Result[Plan, BadInput]:
    """`now`, in seconds since the epoch, decides which failures have expired."""
    try:
        root = parse(data)
        definitions = read_definitions(root)
        scenario = _scenario(root, read_site(root, now), definitions)
    except CibError as error:
        return Failure(BadInput(str(error)))
    return make_plan(scenario).bind(lambda plan: _unless_migrating(plan, definitions))


def _scenario(root: Element, site: Site, definitions: Definitions) -> Scenario:
    def constraints(tag: str) -> list[Element]:
        return root.findall(f"configuration/constraints/{tag}")

    for ticket in constraints("rsc_ticket"):
        raise unsupported("a ticket", describe(ticket))
    for lifetime in constraints("*[lifetime]"):
        raise unsupported("a lifetime", describe(lifetime))
    configured = read_resources(root, site, definitions)
    status, targets = read_status(site, configured, definitions), read_targets(root, configured)
    locations = [each for element in constraints("rsc_location") for each in read_locations(element, targets, site)]
    colocations = [
        each for element in constraints("rsc_colocation") for each in read_colocations(element, targets, definitions)
    ]
    orders = [each for element in constraints("rsc_order") for each in read_orders(element, targets)]
    return Scenario(
        status.nodes,
        status.resources,
        (*locations, *status.bans),
        tuple(colocations),
        tuple(orders),
        opt_in=not flag(site.options.get("symmetric-cluster"), default=True),
        probes=flag(site.options.get("enable-startup-probes"), default=True),
        without_quorum=_quorum_policy(root, site),
    )


def _quorum_policy(root: Element, site: Site) -> Literal["stop", "freeze"] | None:
    policy = site.options.get("no-quorum-policy", "stop").lower()
    if flag(root.get("have-quorum")) or policy == "ignore":
        return None
    if policy == "demote" or (policy == "suicide" and site.fences):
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
