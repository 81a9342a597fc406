"""The smallest changes that would place an instance which was left out. None is offered until `answer` has agreed.

Ideas are tried on that instance alone, beside the others of its request, which is cheap. Those that work are then
tried on the whole request.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice

from msgspec import Struct
from returns.curry import partial
from toolz import unique

from htools.allocator.admission import allocations_in
from htools.allocator.answer import answer
from htools.explain.changes import (
    AddNodes,
    Change,
    DropClusterTag,
    DropConstraint,
    DropTag,
    Flag,
    MoveInstance,
    Scenario,
    Undrain,
    UseTemplate,
    with_changes,
)
from htools.explain.replay import InstanceResult, left_out, names_in, results_of, state_after
from htools.explain.suggestions import drained_in, repairs_in, resizings
from htools.kernel.columns import usable_nodes
from htools.kernel.figures import equipped_for
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.outcomes import Denied
from htools.model.policy import Policy
from htools.model.requests import Allocate, ChangeGroup, Evacuate, MultiAllocate, Request, groups_open_to
from htools.model.tags import LICENSE_TAG, RULE_STEMS, SET_STEMS, tags_with
from htools.model.values import replace

# Every try is an allocation, so on a large cluster only the likeliest few are made.
MAX_GROUPS = 3
MAX_DRAINED = 3
MAX_RANGES = 4
MAX_TAGS = 16
MAX_NEW_NODES = 4
# An explanation should come at once, and `make-room` is there to search at length.
MAX_MOVES, MAX_MOVE_GROUPS, MAX_NODES, EFFORT = 3, 2, 250, 0.125
# Instances times candidates.
LARGE_REQUEST = 5_000_000


class Remedy(Struct, frozen=True):
    """With all of `changes` made, the instance goes to `nodes`, and the request leaves out only `left_out`."""

    changes: tuple[Change, ...]
    nodes: tuple[str, ...]
    left_out: tuple[str, ...]


class Problem(Struct, frozen=True):
    whole: Scenario
    # The one instance, on the cluster as the rest of the request leaves it.
    alone: Scenario
    instance: Instance
    left_out: tuple[str, ...]
    # The groups that it could go to, the most promising first.
    groups: Sequence[Group]


def remedies_for(
    whole: Scenario, results: Sequence[InstanceResult], instance: Instance, groups: Sequence[Group]
) -> list[Remedy]:
    allocator = replace(whole.allocator, state=state_after(whole.allocator.state, results))
    alone = Scenario(allocator, _narrowed(whole.request, instance.name))
    problem = Problem(whole, alone, instance, left_out(results), groups)
    if _fits(problem, ()):
        # Only the request as a whole is refused, as when it must stay within one placement set.
        problem = replace(problem, alone=whole)
    ideas = unique(chain(_request_ideas(problem), _cluster_ideas(problem)))
    if _is_large(problem):
        first = islice(chain(ideas, _flag_ideas(problem)), 1)
        return list(filter(None, (_confirmed(problem, changes) for changes in first)))
    found = [*(_confirmed(problem, changes) for changes in ideas), _some_moves(problem), _more_nodes(problem)]
    found += (_confirmed(problem, changes) for changes in _flag_ideas(problem))
    return [*filter(None, found), *_partial_batch(problem)]


def _is_large(problem: Problem) -> bool:
    """Whether answering the whole request takes so long that only one idea is to be tried on it."""
    groups = problem.whole.allocator.state.columns.layout.members.values()
    candidates: int = sum(len(members) ** problem.instance.node_count for members in groups)
    instances = len(names_in(problem.whole.request))
    return instances > 1 and instances * candidates > LARGE_REQUEST


def _narrowed(request: Request, name: str) -> Request:
    if isinstance(request, MultiAllocate):
        return next(allocation for allocation in request.allocations if allocation.instance.name == name)
    return replace(request, instances=(name,)) if isinstance(request, Evacuate | ChangeGroup) else request


def _results_with(scenario: Scenario, changes: Sequence[Change]) -> list[InstanceResult]:
    """Answer the changed request without the exact search, as many ideas are tried. That search only adds to greedy."""
    changed = with_changes(scenario, changes)
    greedy = replace(changed.allocator, options=replace(changed.allocator.options, search_steps=0))
    return results_of(answer(greedy, changed.request))


def _attempt(problem: Problem, changes: Sequence[Change]) -> InstanceResult:
    return _own_result(problem, _results_with(problem.alone, changes))


def _own_result(problem: Problem, results: Sequence[InstanceResult]) -> InstanceResult:
    return next(result for result in results if result.instance.name == problem.instance.name)


def _fits(problem: Problem, changes: Sequence[Change]) -> bool:
    return bool(_attempt(problem, changes).nodes)


def _confirmed(problem: Problem, changes: tuple[Change, ...]) -> Remedy | None:
    results = _results_with(problem.whole, changes)
    nodes = _own_result(problem, results).nodes
    return (
        Remedy(changes, nodes, left_out(results)) if nodes and len(left_out(results)) < len(problem.left_out) else None
    )


def _request_ideas(problem: Problem) -> Iterator[tuple[Change, ...]]:
    request, fits = problem.alone.request, cache(partial(_fits, problem))
    singles: list[Change] = list(_tag_drops(problem))
    if isinstance(request, Allocate):
        policies = [group.policy for group in problem.groups]
        ranges = list(islice(unique(allowed for policy in policies for allowed in policy.ranges), MAX_RANGES))
        yield from resizings(problem.instance, ranges, fits)
        singles += [*_constraint_drops(request), *_other_templates(problem.instance, policies)]
    yield from ((change,) for change in singles if fits((change,)))


def _tag_drops(problem: Problem) -> Iterator[DropTag]:
    """New instances that share a tag of ours, such as a placement set's, must all lose it for it to matter."""
    instance, layout = problem.instance, problem.whole.allocator.state.columns.layout
    yield from (DropTag((instance.name,), tag) for tag in exclusion_tags(layout, instance))
    for tag in sorted(tags_with(("htools:",), instance.tags)):
        tagged_instances = [
            request.instance.name for request in allocations_in(problem.whole.request) if tag in request.instance.tags
        ]
        yield DropTag(tuple(tagged_instances or [instance.name]), tag)


def _constraint_drops(request: Allocate) -> Iterator[DropConstraint]:
    if request.group is not None:
        yield DropConstraint(request.instance.name, "group_name")
    if request.only_nodes is not None:
        yield DropConstraint(request.instance.name, "restrict-to-nodes")


def _other_templates(instance: Instance, policies: Sequence[Policy]) -> list[UseTemplate]:
    """Only where no policy allows the one asked for, since another template is otherwise no small change."""
    allowed = list(unique(template for policy in policies for template in policy.templates))
    if instance.template in allowed or not instance.disks:
        return []
    return [UseTemplate(instance.name, template) for template in allowed if template != "diskless"][:2]


def _cluster_ideas(problem: Problem) -> Iterator[tuple[Change, ...]]:
    cluster, attempt = problem.whole.allocator.state.cluster, partial(_attempt, problem)
    drained = islice((node for group in problem.groups for node in drained_in(cluster, group)), MAX_DRAINED)
    undrainings = ((Undrain(node.name),) for node in drained)
    yield from islice(filter(partial(_fits, problem), undrainings), 1)
    refused = attempt(())
    if isinstance(refused.outcome, Denied):
        suspects = sorted(tags_with((*RULE_STEMS, *SET_STEMS, LICENSE_TAG), cluster.tags))[:MAX_TAGS]
        yield from filter(partial(_fits, problem), ((DropClusterTag(tag),) for tag in suspects))
    repairs = [
        repairs_in(problem.whole.allocator.state, group, refused, attempt) for group in problem.groups[:MAX_GROUPS]
    ]
    yield from sorted(filter(None, repairs), key=len)[:1]


def _some_moves(problem: Problem) -> Remedy | None:
    ideas = _move_ideas(problem.alone, problem.groups, names_in(problem.whole.request))
    return next(filter(None, (_confirmed(problem, changes) for changes in ideas)), None)


def _move_ideas(scenario: Scenario, groups: Sequence[Group], new: Sequence[str]) -> Iterator[tuple[MoveInstance, ...]]:
    """Search briefly for moves that make room, one group at a time. The `new` instances may not be moved."""
    # For start-up: a request that fits needs no plan.
    from htools.plans.plan import Bounds
    from htools.plans.room import room_plan

    allocator = replace(scenario.allocator, options=replace(scenario.allocator.options, search_steps=0))
    requests = allocations_in(scenario.request)
    cluster, members = allocator.state.cluster, allocator.state.columns.layout.members
    named = (request.group for request in requests if request.group is None or request.group in cluster.groups)
    allowed = {group.name for name in named for group in groups_open_to(cluster, name)}
    small = (
        group.name for group in groups if group.name in allowed and 1 < len(members.get(group.name, ())) <= MAX_NODES
    )
    for group in islice(small, MAX_MOVE_GROUPS):
        bounds = Bounds(groups=(group,), fixed=frozenset(new), max_moves=MAX_MOVES, effort=EFFORT)
        plan = room_plan(allocator, bounds, [replace(request, group=request.group or group) for request in requests])
        if plan.success and plan.moves:
            yield tuple(MoveInstance(planned.move.instance.name, planned.move.nodes) for planned in plan.moves)


def _more_nodes(problem: Problem) -> Remedy | None:
    """The fewest new nodes that leave out as little as any number up to the limit does."""
    models = (_model_node(problem, group) for group in problem.groups[:MAX_GROUPS])
    like = next((name for name in models if name and _fits(problem, [AddNodes(name, MAX_NEW_NODES)])), None)
    found: list[Remedy] = []
    for count in range(1, MAX_NEW_NODES + 1):
        if like and (remedy := _confirmed(problem, (AddNodes(like, count),))):
            found.append(remedy)
            if not remedy.left_out:
                break
    return min(found, key=lambda remedy: len(remedy.left_out), default=None)


def _model_node(problem: Problem, group: Group) -> str | None:
    """The group's largest usable node, among those with every further resource that the instance takes if any has."""
    state = problem.whole.allocator.state
    equipped = equipped_for(state.columns, problem.instance)

    def suitability(name: str) -> tuple[bool, int, int]:
        node = state.cluster.nodes[name]
        return name in equipped, node.total_memory_mib, node.total_disk_mib

    return max(usable_nodes(state.columns, group.name), key=suitability, default=None)


def _flag_ideas(problem: Problem) -> Iterator[tuple[Change, ...]]:
    return filter(partial(_fits, problem), ((flag,) for flag in _flags(problem)))


def _flags(problem: Problem) -> Iterator[Flag]:
    options, hooks = problem.whole.allocator.options, problem.whole.allocator.hooks
    if options.restrict != hooks.restrict:
        yield Flag("--restrict-allocation-to")
    if not options.ignore_soft_errors:
        yield Flag("--ignore-soft-errors")
    if options.check_n1:
        yield Flag("--no-capacity-checks")


def _partial_batch(problem: Problem) -> Iterator[Remedy]:
    """Offer --partial, which does not place the instance, but lets the rest of its batch go ahead."""
    if isinstance(problem.whole.request, MultiAllocate) and not problem.whole.allocator.options.partial:
        changed = with_changes(problem.whole, [Flag("--partial")])
        answered = answer(changed.allocator, changed.request)
        if answered.success:
            yield Remedy((Flag("--partial"),), (), left_out(results_of(answered)))
