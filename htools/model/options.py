"""How the allocator is to decide."""

from collections.abc import Mapping

from msgspec import Struct

from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.outcomes import NoFit, Placement
from htools.model.restriction import Restrict, Restriction
from htools.model.rule import Rule
from htools.model.tags import TagIndex
from htools.model.values import replace


class Carried(Struct, frozen=True):
    """How groups fared with an instance just like the next. It holds only while the first three fields do."""

    tag_index: TagIndex
    check_n1: bool
    restrictions: tuple[Restriction, ...]
    results: Mapping[str, Placement | NoFit]


class Options(Struct, frozen=True, kw_only=True):
    check_n1: bool = True
    # Try every order of failovers at once, and not only after Ganeti's has refused every candidate.
    exact_n1: bool = False
    # Only the hard limits on resources stop a placement.
    ignore_soft_errors: bool = False
    # Score each group on its own, as Ganeti did in 2010, and not the whole cluster.
    score_per_group: bool = False
    # As in Ganeti's hspace: only these groups, as equals; none is dedicated, and stranded instances are not ignored.
    equal_groups: tuple[Group, ...] | None = None
    # As in Ganeti's hbal, --min-disk also binds a node that has the instance's disks already.
    min_disk_binds_holders: bool = False
    # A batch may succeed with some of its instances left out.
    partial: bool = False
    # The steps that the local search may take where the greedy order fails. With 0, there is no search.
    search_steps: int = 20_000
    # The same choice, sooner: the group results of a success leave out the groups that could not have won.
    winner_only: bool = False
    carried: Carried | None = None
    restrict: tuple[Restrict, ...] = ()
    rules: tuple[Rule, ...] = ()


def narrowed(options: Options, *restrictions: Restriction) -> Options:
    """Put the same `restrictions` on every instance."""
    return replace(options, restrict=(*options.restrict, lambda *_: restrictions))


def restrictions_on(options: Options, tag_index: TagIndex, instance: Instance) -> tuple[Restriction, ...]:
    return (
        *(restriction for restrict in options.restrict for restriction in restrict(tag_index.cluster, instance)),
        *(restriction for rule in options.rules for restriction in rule.restrict(tag_index, instance)),
    )
