"""The allocator as packing sees it, and the lots of like instances that it is asked about."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, Literal, TypeAlias

from msgspec import Struct
from returns.result import Result
from toolz import groupby

from htools.allocator.batch import Done, Failed
from htools.kernel.bounds.capacity import n1_checks_of
from htools.kernel.columns import Columns
from htools.kernel.n1.redundancy import N1Check
from htools.kernel.problems import Opening
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options

# Every instance; as many as can be; or as many as can be from the start of the list, so that a mix stays in proportion.
Goal: TypeAlias = Literal["all", "most", "in-order"]


class Judge(Struct, Generic[Done, Failed], frozen=True):
    """The allocator. It places new instances, or moves those that exist."""

    before: State
    options: Options
    # Instances that agree in this may swap places.
    likeness: Callable[[Instance], Hashable]
    openings: Callable[[State, Instance, Options], Iterable[Opening]]
    decide: Callable[[State, Instance, Options], Result[Done, Failed]]
    is_for_n1: Callable[[Failed], bool] = lambda _: False


class Lot(Struct, frozen=True, eq=False):
    """Instances that are alike, and where one of them could go."""

    instances: Sequence[Instance]
    openings: Sequence[Opening]

    @property
    def sample(self) -> Instance:
        return self.instances[0]

    @property
    def places(self) -> int:
        """How many nodes, or pairs, are open."""
        return sum(opening.trial.passed for opening in self.openings)


def lots_of(judge: Judge[Done, Failed], instances: Iterable[Instance]) -> list[Lot]:
    lots = groupby(judge.likeness, instances).values()
    return [Lot(alike, list(judge.openings(judge.before, alike[0], judge.options))) for alike in lots]


def checks_n1(lots: Iterable[Lot]) -> bool:
    return all(opening.check_n1 for lot in lots for opening in lot.openings)


def n1_checks_for(columns: Columns, options: Options, lots: Iterable[Lot]) -> list[N1Check]:
    """The N+1 check of each group that is open to some lot."""
    trials = (opening.trial for lot in lots for opening in lot.openings if opening.trial.passed)
    groups = sorted({columns.layout.group_of[trial.candidates.primaries.item(0)].name for trial in trials})
    return [n1_check for group in groups for n1_check in n1_checks_of(columns, group, options)]
