"""A plan's moves in sets that may run side by side. Each set starts once the one before it has succeeded."""

from returns.pipeline import is_successful

from htools.model.names import short_names
from htools.model.outcomes import Move
from htools.model.tags import WITH_HEAD, TagIndex, tags_with
from htools.plans.plan import MovePlan, PlannedMove
from htools.plans.recheck import PlanStep, replayed, retaken

# Where an instance with such a tag may go hangs on where the others with that tag are.
BINDING_HEADS = ("htools:clone:", f"{WITH_HEAD}:")


def job_sets(plan: MovePlan) -> list[tuple[PlannedMove, ...]]:
    """The plan's order is kept. Where no rule bears and N+1 is not checked, these are Ganeti's jobsets."""
    return [tuple(leg.planned for leg in legs) for legs in leg_sets(plan)]


def leg_sets(plan: MovePlan) -> list[list[PlanStep]]:
    """Any job of a set may fail, or finish first. So a move joins one only if it holds without the others."""
    sets: list[list[PlanStep]] = []
    start, cuts = None, _cuts(plan)
    for at, (partial_plan, leg) in enumerate(replayed(plan)):
        if start is None or at in cuts or not is_successful(retaken(start, leg)):
            start = partial_plan
            sets.append([])
        sets[-1].append(leg)
    return sets


def _cuts(plan: MovePlan) -> set[int]:
    """Where a set must begin, so that no two of its moves claim the same thing. Ganeti, too, starts from the end."""
    cuts, taken = set(), frozenset[str]()
    for at in reversed(range(len(plan.moves))):
        claims = _claims(plan.before, plan.moves[at].move)
        if claims & taken:
            cuts.add(at + 1)
            taken = frozenset()
        taken |= claims
    return cuts


def _claims(tag_index: TagIndex, move: Move) -> frozenset[str]:
    """Its nodes, and the tags that tie it to other instances, as one of them or as their anchor."""
    instance = move.instance
    as_anchor = (tag for name in short_names(instance.name) if tag_index.tagged(tag := f"{WITH_HEAD}:{name}"))
    return tags_with(BINDING_HEADS, instance.tags).union(as_anchor, instance.nodes, move.nodes)
