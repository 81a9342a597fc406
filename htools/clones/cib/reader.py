"""From the bytes of a CIB to its plan."""

from collections.abc import Mapping
from datetime import datetime
from typing import get_args
from xml.etree.ElementTree import Element

from returns.result import Failure, Result
from toolz import concat, dissoc

from htools.clones.cib.cluster import check_attributes, read_cluster, read_options
from htools.clones.cib.constraints import (
    health_locations,
    is_between_tags,
    read_colocations,
    read_locations,
    read_orders,
    read_targets,
)
from htools.clones.cib.definitions import read_definitions, read_resources
from htools.clones.cib.document import CibError, describe, flag, integer, parse, unsupported
from htools.clones.cib.rules import RuleInput
from htools.clones.cib.status import read_status
from htools.clones.plan import Plan, make_plan
from htools.clones.scenario import PlacementStrategy, Scenario
from htools.model.values import BadInput, replace

MAX_CIB_MIB = 64

_STRATEGIES: Mapping[str, PlacementStrategy] = {name: name for name in get_args(PlacementStrategy)}


def plan_cib(data: bytes, now: datetime, is_exact: bool = False) -> Result[Plan, BadInput]:
    """Read a CIB and plan it.

    Rules and failures are judged at `now`. Unless that `is_exact`, the date of a saved scheduler input replaces it.
    Dates that name no offset have that of `now`.
    """
    try:
        root = parse(data)
        scenario, warnings = _scenario(root, (now if is_exact else _execution_date(root, now)).replace(microsecond=0))
    except CibError as error:
        return Failure(BadInput(str(error)))
    return make_plan(scenario).map(lambda plan: replace(plan, warnings=warnings))


def _execution_date(root: Element, now: datetime) -> datetime:
    seconds = integer(root.get("execution-date"))
    try:
        return datetime.fromtimestamp(seconds, now.tzinfo) if seconds else now
    except (ValueError, OverflowError, OSError):
        raise CibError(f"the execution-date {seconds} is outside the years 1 to 9999") from None


def _constraints(root: Element, tag: str) -> list[Element]:
    found = root.findall(f"configuration/constraints/{tag}")
    for constraint in found:
        if tag == "rsc_ticket" or constraint.find("lifetime") is not None:
            raise unsupported("a ticket" if tag == "rsc_ticket" else "a lifetime", describe(constraint))
        check_attributes(constraint)
    return found


def _scenario(root: Element, now: datetime) -> tuple[Scenario, tuple[str, ...]]:
    options, definitions = read_options(root, RuleInput(now)), read_definitions(root, now)
    cluster = read_cluster(root, options.settings, now)
    _, locations, colocations, orders = (
        _constraints(root, f"rsc_{kind}") for kind in ("ticket", "location", "colocation", "order")
    )
    configured = read_resources(root, cluster, definitions)
    status, targets = read_status(cluster, configured, definitions), read_targets(root, configured)
    health = health_locations(cluster, [top.resource.name for top in configured], definitions)
    colocated = {element: list(read_colocations(element, targets, definitions)) for element in colocations}
    ignored = [element for element, own in colocated.items() if own and is_between_tags(element, definitions)]
    scenario = replace(
        status,
        locations=(
            *concat(read_locations(element, targets, cluster) for element in locations),
            *status.locations,
            *health,
        ),
        colocations=tuple(concat(dissoc(colocated, *ignored).values())),
        orders=tuple(concat(read_orders(element, targets) for element in orders)),
        opt_in=not flag(cluster.options.get("symmetric-cluster"), default=True),
        probes=flag(cluster.options.get("enable-startup-probes"), default=True),
        without_quorum=cluster.without_quorum,
        fencing=cluster.fencing,
        placement_strategy=_STRATEGIES[cluster.options["placement-strategy"]],
    )
    ignored_warnings = (
        f"{describe(element)} has a tag or a template at both ends, so Pacemaker ignores it" for element in ignored
    )
    return scenario, (*options.warnings, *ignored_warnings)
