"""Everything that is wrong with a cluster as it stands."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from htools.allocator.answer import Allocator
from htools.check.violations import (
    exceeded_limits,
    instances_on_offline_nodes,
    redundancy_faults,
    shared_exclusion_tags,
)
from htools.model.rule import violations_of
from htools.model.status import bad_mirrors, on_wrong_nodes
from htools.model.violation import Violation
from htools.rules.faults import unusable_tags
from htools.rules.resources import squeezed_hosts

Inspection: TypeAlias = Callable[[Allocator], Iterable[Violation]]


def findings_in(allocator: Allocator, more: Iterable[Inspection] = ()) -> list[Violation]:
    """`more` is for inspections that need something from outside the cluster, such as the reservations."""
    state, options, columns = allocator.state, allocator.options, allocator.state.columns
    guarded = columns.layout.members if options.check_n1 else ()
    return [
        *instances_on_offline_nodes(state),
        *(violation for group in guarded for violation in redundancy_faults(columns, group, options.score_per_group)),
        *bad_mirrors(state.cluster),
        *on_wrong_nodes(state.cluster),
        *exceeded_limits(columns),
        *shared_exclusion_tags(columns),
        *(violation for rule in options.rules for violation in violations_of(rule, state)),
        *squeezed_hosts(state.cluster),
        *unusable_tags(state.cluster),
        *(violation for inspect in more for violation in inspect(allocator)),
    ]
