"""A cluster's findings and figures, counted for monitoring."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from htools.allocator.answer import Allocator
from htools.kernel.score import scope_of, terms_over
from htools.model.cluster import Cluster, in_order
from htools.model.violation import SEVERITY, Severity, Violation

SIMULATED = ("n+1", "lone-node", "stranded", "pinned")
NOT_REDUNDANT = (*SIMULATED, "reserve", "mirror")


class Health(Struct, frozen=True):
    """What was not looked at is absent, so that it cannot pass for healthy."""

    cluster: Cluster
    findings: Sequence[Violation]
    # By kind and severity, with the zeros.
    counts: Mapping[tuple[str, Severity], int]
    scores: Mapping[str, float]
    redundant: Mapping[str, bool]
    # By the name of a size, then by group.
    room: Mapping[str, Mapping[str, int]]


def health_of(allocator: Allocator, findings: Sequence[Violation], room: Mapping[str, Mapping[str, int]]) -> Health:
    cluster, columns, simulated = allocator.state.cluster, allocator.state.columns, allocator.options.check_n1
    groups = [group.name for group in in_order(cluster.groups)]
    zeros = {(kind, severity): 0 for kind, severity in SEVERITY.items() if simulated or kind not in SIMULATED}
    exposed = {cluster.nodes[each.nodes[0]].group for each in findings if each.kind in NOT_REDUNDANT}
    return Health(
        cluster=cluster,
        findings=findings,
        counts=zeros | Counter((each.kind, each.severity) for each in findings),
        scores={name: sum(terms_over(columns, scope_of(columns, name)).values()) for name in groups},
        redundant={name: name not in exposed for name in groups if simulated},
        room=room,
    )
