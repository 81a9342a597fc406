"""All the candidates for one instance, tried at once: which pass, in what order, and why the others do not."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import positions
from htools.kernel.limits import Check, Need
from htools.kernel.tags import exclusion_tags
from htools.model.instance import Instance
from htools.model.outcomes import TIE
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.restriction import Restriction, Role
from htools.model.values import replace

PASSED, SAME_NODE = -1, -2

Cell = tuple[int, int]


class Candidates(Struct, frozen=True):
    """A grid, whose cells are (row, column). Secondaries run across for all pairs, or down for one to each primary."""

    primaries: Positions
    secondaries: Positions | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.primaries), 1 if self.secondaries is None else self.secondaries.shape[1]

    @property
    def roles(self) -> list[tuple[Role, Positions]]:
        primaries: list[tuple[Role, Positions]] = [("primary", self.primaries)]
        return primaries if self.secondaries is None else [*primaries, ("secondary", self.secondaries)]


class Trial(Struct, frozen=True):
    candidates: Candidates
    # The checks that some candidate breaks.
    checks: tuple[Check, ...]
    # For each cell, the first of `checks` that it breaks, or PASSED, or SAME_NODE.
    verdicts: Positions
    passed: int


def as_column(columns: Columns, names: Iterable[str]) -> Positions:
    return positions(columns.layout, names)[:, None]


def as_row(columns: Columns, names: Iterable[str]) -> Positions:
    return positions(columns.layout, names)[None, :]


def candidates_of(columns: Columns, primaries: Iterable[str], secondaries: Iterable[str] | None) -> Candidates:
    return Candidates(as_column(columns, primaries), None if secondaries is None else as_row(columns, secondaries))


def nodes_at(columns: Columns, candidates: Candidates, cell: Cell) -> tuple[str, ...]:
    return tuple(columns.layout.names[int(_at(nodes, cell))] for _, nodes in candidates.roles)


def trial_of(candidates: Candidates, checks: Iterable[Check]) -> Trial:
    broken = tuple(check for check in checks if np.count_nonzero(check.broken))
    verdicts = np.full(candidates.shape, PASSED, np.int8)
    for number in reversed(range(len(broken))):
        np.copyto(verdicts, number, where=broken[number].broken)
    if candidates.secondaries is not None:
        np.copyto(verdicts, SAME_NODE, where=candidates.primaries == candidates.secondaries)
    return Trial(candidates, broken, verdicts, int(np.count_nonzero(verdicts == PASSED)))  # type: ignore[arg-type]


def passing(trials: Sequence[Trial]) -> Candidates:
    """The cells that passed, of one trial after another, in a single column."""
    by_trial = [
        [np.broadcast_to(nodes, trial.verdicts.shape)[trial.verdicts == PASSED] for _, nodes in trial.candidates.roles]
        for trial in trials
    ]
    primaries, *secondaries = (np.concatenate(nodes)[:, None] for nodes in zip(*by_trial, strict=True))
    return Candidates(primaries, secondaries[0] if secondaries else None)


def restricted(columns: Columns, restrictions: Iterable[Restriction], role: Role, nodes: Positions) -> Floats:
    """How many of the restrictions cover each node."""
    covered = np.zeros(len(columns.layout.names))
    for restriction in restrictions:
        if role in restriction.roles:
            covered[positions(columns.layout, restriction.nodes & columns.layout.position.keys())] += 1
    return covered[nodes]


def ranked(columns: Columns, trial: Trial, scores: Floats, avoided: Sequence[Restriction] = ()) -> Iterator[Cell]:
    """The cells that passed: fewest avoided nodes first, then lowest score, then latest."""
    passed = trial.verdicts == PASSED
    avoided = [restriction for restriction in avoided if restriction.steers]
    if not avoided:
        yield from by_score(np.where(passed, scores, np.inf))
        return
    # Among candidates with as many avoided nodes, those that are avoided for fewer reasons come first.
    reasons = [restricted(columns, avoided, role, nodes) for role, nodes in trial.candidates.roles]
    tiers = np.asarray(sum((count > 0) * 2 * len(avoided) + count for count in reasons))
    while passed.any():
        in_tier = passed & (tiers == tiers[passed].min())
        yield from by_score(np.where(in_tier, scores, np.inf))
        passed = passed & ~in_tier


def by_score(scores: Floats) -> Iterator[Cell]:
    remaining = scores.ravel()
    while remaining.size and remaining[best := best_of_each_row(remaining[None]).item()] < np.inf:
        yield divmod(best, scores.shape[1])
        remaining[best] = np.inf


def best_of_each_row(scores: Floats) -> Positions:
    """Find the column with the lowest score in each row. As in Ganeti, a tie goes to the last."""
    tied = scores <= scores.min(axis=1, keepdims=True) + TIE
    best: Positions = scores.shape[1] - 1 - tied[:, ::-1].argmax(axis=1)
    return best


def fail_stats_of(columns: Columns, instance: Instance, trial: Trial) -> tuple[FailStats, ...]:
    fail_stats = []
    for number, check in enumerate(trial.checks):
        stopped = trial.verdicts == number
        if count := int(np.count_nonzero(stopped)):
            closeness = stopped if check.room is None else np.where(stopped, check.room, -np.inf)
            nearest = divmod(int(closeness.argmax()), stopped.shape[1])
            fail_stats.append(FailStats(count, _refusal(columns, instance, check, nearest)))
    return tuple(fail_stats)


def refusals_of(columns: Columns, instance: Instance, trial: Trial) -> tuple[NodeRefusal, ...]:
    """For each cell that did not pass, the first check that it broke."""
    cells = np.argwhere(trial.verdicts >= 0).tolist()
    return tuple(_refusal(columns, instance, trial.checks[trial.verdicts[row, at]], (row, at)) for row, at in cells)


def every_refusal(columns: Columns, instance: Instance, checks: Iterable[Check]) -> tuple[NodeRefusal, ...]:
    """Every one of `checks` that a single candidate breaks."""
    return tuple(_refusal(columns, instance, check, (0, 0)) for check in checks if check.broken.any())


def sparing_holders(columns: Columns, holders: Sequence[str], check: Check) -> Check:
    """Lift --min-disk from the nodes that have an instance's disks already."""
    if not _is_for_kept_disk(columns, check):
        return check
    return replace(check, broken=check.broken & ~np.isin(check.nodes, positions(columns.layout, holders)))


def _is_for_kept_disk(columns: Columns, check: Check) -> bool:
    need = check.limit
    is_disk = isinstance(need, Need) and need.planned and need.resource.unit.fail_mode == "FailDisk"
    return is_disk and columns.layout.keeps_disk


def _at(values: Floats | Positions, cell: Cell) -> float:
    rows, columns = values.shape
    return float(values[cell[0] % rows, cell[1] % columns])


def _refusal(columns: Columns, instance: Instance, check: Check, cell: Cell) -> NodeRefusal:
    node, names, limit = int(_at(check.nodes, cell)), columns.layout.names, check.limit
    if isinstance(limit, Need):
        room, unit = 0 if check.room is None else _at(check.room, cell), limit.resource.unit
        leeway = float(columns.hardware.leeway[limit.row, node])
        if is_kept := _is_for_kept_disk(columns, check):
            unit = replace(unit, left=f"{unit.left} beyond what --min-disk keeps")
        figures = limit.amount, room, limit.planned and not is_kept
        return NodeRefusal(limit.resource.name, names[node], check.role, *figures, unit=unit, leeway=leeway)
    tag, in_the_way = _clash(columns, instance, node) if limit == "exclusion" else ("", "")
    source = "" if check.sources is None else names[int(_at(check.sources, cell))]
    return NodeRefusal(limit, names[node], check.role, breach=check.breach, tag=tag, instance=in_the_way, source=source)


def _clash(columns: Columns, instance: Instance, node: int) -> tuple[str, str]:
    return next(
        (tag, holder.instance)
        for tag in exclusion_tags(columns.layout, instance)
        for holder in columns.holders.get(tag, ())
        if holder.position == node
    )
