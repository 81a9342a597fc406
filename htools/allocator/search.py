"""One instance looking for a place: all that is the same in every group."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from htools.kernel.columns import has_exclusive_storage
from htools.kernel.score import Baseline, baseline_of, scope_of
from htools.kernel.state import State
from htools.model.cluster import Group, is_allocable
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.requests import Allocate
from htools.model.restriction import Restriction, only_on
from htools.model.values import replace


class Search(Struct, frozen=True, kw_only=True):
    state: State
    instance: Instance
    node_count: int
    options: Options
    restrictions: tuple[Restriction, ...]
    groups: Sequence[Group]
    # The whole cluster's score to start from; None scores each group on its own.
    baseline: Baseline | None
    named_group: bool
    dedicated: bool
    # The primary, when only a secondary is wanted.
    primary: str | None = None
    # N+1 overlooks stranded instances, and groups with one usable node.
    lenient: bool = False


class GroupSearch(NamedTuple):
    search: Search
    group: Group

    @property
    def baseline(self) -> Baseline:
        columns = self.search.state.columns
        return self.search.baseline or baseline_of(columns, scope_of(columns, self.group.name))


def search_for(state: State, request: Allocate, options: Options, among: Sequence[Group] | None = None) -> Search:
    """In the group that the request names, or else `among` those given, or else in all."""
    named, everywhere = request.group is not None, groups_with_nodes(state) if among is None else among
    groups = everywhere if request.group is None else [state.cluster.groups[request.group]]
    if options.equal_groups is not None:
        groups = [replace(group, alloc_policy="preferred") for group in options.equal_groups]
    allocable = (group.name for group in groups if is_allocable(group, named))
    restrictions = restrictions_on(options, state, request.instance)
    if request.only_nodes is not None:
        reason = "not in the request's restrict-to-nodes"
        restrictions += only_on(frozenset(request.only_nodes), reason, state.cluster, request.instance)
    return Search(
        state=state,
        instance=request.instance,
        node_count=request.node_count,
        options=options,
        restrictions=restrictions,
        groups=groups,
        baseline=None if named or options.score_per_group else baseline_of(state.columns, scope_of(state.columns)),
        named_group=named,
        dedicated=not options.equal_groups and all(has_exclusive_storage(state.columns, name) for name in allocable),
    )


def groups_with_nodes(state: State) -> list[Group]:
    return [state.cluster.groups[name] for name in state.columns.layout.members]
