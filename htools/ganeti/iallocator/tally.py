"""Ganeti's own words for an outcome, which scripts parse."""

from htools.model.outcomes import GroupResults, NoFit, Placement, Stuck
from htools.model.refusals import FailStats, fail_mode, failure_counts
from htools.model.values import either


def tally(fail_stats: tuple[FailStats, ...]) -> str:
    return ", ".join(f"{mode}: {count}" for mode, count in failure_counts(fail_stats).items() if count)


def describe_survey(group_results: GroupResults) -> str:
    """A line for each group; those that lack a network come first."""
    results = sorted(
        map(either, group_results.results), key=lambda each: group_results.dedicated or not _lacks_network(each)
    )
    return ", ".join(_describe_group(group_results, result) for result in results)


def describe_solution(placement: Placement | NoFit) -> str:
    if isinstance(placement, NoFit):
        return f"No valid allocation solutions, failure reasons: {tally(placement.fail_stats) or 'unknown reasons'}"
    failures = sum(stats.count for stats in placement.fail_stats)
    return (
        f"score: {show_score(placement)}, successes {placement.successes}, "
        f"failures {failures} ({tally(placement.fail_stats)}) for node(s) {'/'.join(placement.nodes)}"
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
    if stuck.group_results:
        return describe_survey(stuck.group_results) or "no groups for evacuation"
    if stuck.refusals:
        return "Can't find any good node: " + "".join(
            f" Node {each.node} failed: {fail_mode(each)};" for each in stuck.refusals
        )
    return f"Can't find any good nodes for relocation: {tally(stuck.fail_stats) or 'no nodes available'}"


def _lacks_network(result: Placement | NoFit) -> bool:
    return isinstance(result, NoFit) and result.cause == "network"


def _describe_group(group_results: GroupResults, result: Placement | NoFit) -> str:
    group = result.group
    if isinstance(result, Placement) or result.cause == "limits":
        return f"Group {group.name} ({group.alloc_policy}): {describe_solution(result)}"
    error = "No online nodes" if group_results.node_count == 1 else "Not enough online nodes"
    if result.cause == "network":
        not_connected = (
            f"group {group.name} is not connected to a network required by instance {group_results.instance.name}"
        )
        if not (group_results.named_group or group_results.dedicated):
            return not_connected
        error = f"The {not_connected}"
    return error if group_results.named_group else f"Group {group.name}: error {error}"
