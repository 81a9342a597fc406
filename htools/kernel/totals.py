"""Whether node groups have the room in total, however their instances were to be moved about."""

from collections.abc import Sequence

import numpy as np

from htools.kernel.columns import Columns, has_exclusive_storage
from htools.kernel.n1.targets import pinned_instances, would_be_pinned
from htools.kernel.rows import footprint
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.restriction import ROLES


def could_ever_hold(columns: Columns, groups: Sequence[str], more: Sequence[Instance], options: Options) -> bool:
    """If not, no moves within the groups make room for `more`; or, with none given, make the groups N+1."""
    rows = columns.rows
    needed = sum(
        (footprint(rows, each, role, False) for each in more for role in ROLES[: each.node_count]),
        np.zeros(len(columns.free)),
    )
    limited = rows.hard_rows if options.ignore_soft_errors or not more else list(rows.now.values())
    room = np.zeros(len(columns.free))
    for group in groups:
        members = columns.layout.members[group]
        usable = members[columns.hardware.usable[members]]
        spare = columns.free[:, usable].sum(axis=1) if not more else columns.free[:, usable].clip(min=0).sum(axis=1)
        hosts = members[
            columns.hardware.failover_target[members] & (columns.hardware.capacity[rows.memory, members] > 0)
        ]
        guarded = options.check_n1 and len(usable) > 1 and len(hosts) and not has_exclusive_storage(columns, group)
        if guarded and not (
            pinned_instances(columns, group) or any(would_be_pinned(columns, group, each) for each in more)
        ):
            # Whichever node fails, the others must hold everything.
            spare[rows.memory] = (
                columns.free[rows.memory, hosts].sum() - columns.hardware.capacity[rows.memory, hosts].min()
            )
        room += spare.clip(min=0) if more else spare
    return bool((room >= needed)[limited if more else [rows.memory]].all())
