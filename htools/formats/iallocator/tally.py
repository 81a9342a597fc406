"""Ganeti's own words for an outcome, which scripts parse."""

from returns.pipeline import is_successful

from htools.model.fail_modes import fail_mode, failure_counts
from htools.model.outcomes import GroupResult, NoFit, Placement, Stuck, Survey
from htools.model.refusals import Miss


def tally(misses: tuple[Miss, ...]) -> str:
    return ", ".join(f"{mode}: {count}" for mode, count in failure_counts(misses).items() if count)


def describe_survey(survey: Survey) -> str:
    """A line for each group; those that lack a network come first."""
    results = survey.results if survey.dedicated else sorted(survey.results, key=lambda each: not _lacks_network(each))
    return ", ".join(_describe_group(survey, result) for result in results)


def describe_solution(result: GroupResult) -> str:
    if not is_successful(result):
        return f"No valid allocation solutions, failure reasons: {tally(result.failure().misses) or 'unknown reasons'}"
    placement = result.unwrap()
    failures = sum(miss.count for miss in placement.misses)
    return (
        f"score: {show_score(placement)}, successes {placement.successes}, "
        f"failures {failures} ({tally(placement.misses)}) for node(s) {'/'.join(placement.nodes)}"
    )


def show_score(placement: Placement) -> str:
    if not isinstance(placement.score, tuple):
        return f"{placement.score:.8f}"
    *lost, disk_mib = placement.score
    return f"([{','.join(map(str, lost))}],{disk_mib})"


def describe_stuck(stuck: Stuck) -> str:
    template = stuck.instance.template
    if stuck.cause == "immovable":
        return f"Instances of type {template} cannot be relocated"
    if stuck.cause == "no-secondary":
        return f"Instances with disk template '{template}' can't execute change secondary"
    if stuck.survey:
        return describe_survey(stuck.survey) or "no groups for evacuation"
    if stuck.refusals:
        return "Can't find any good node: " + "".join(
            f" Node {each.node} failed: {fail_mode(each)};" for each in stuck.refusals
        )
    return f"Can't find any good nodes for relocation: {tally(stuck.misses) or 'no nodes available'}"


def _lacks_network(result: GroupResult) -> bool:
    return not is_successful(result) and result.failure().cause == "network"


def _describe_group(survey: Survey, result: GroupResult) -> str:
    group = result.unwrap().group if is_successful(result) else result.failure().group
    if is_successful(result) or result.failure().cause == "limits":
        return f"Group {group.name} ({group.alloc_policy}): {describe_solution(result)}"
    if _lacks_network(result) and not (survey.named_group or survey.dedicated):
        return _not_connected(survey, result.failure())
    error = _group_error(survey, result.failure())
    return error if survey.named_group else f"Group {group.name}: error {error}"


def _not_connected(survey: Survey, no_fit: NoFit) -> str:
    return f"group {no_fit.group.name} is not connected to a network required by instance {survey.instance.name}"


def _group_error(survey: Survey, no_fit: NoFit) -> str:
    if no_fit.cause == "network":
        return f"The {_not_connected(survey, no_fit)}"
    return "No online nodes" if survey.node_count == 1 else "Not enough online nodes"
