"""What hspace is asked, and its two passes, tiered and standard, each from the cluster as it is."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.allocator.answer import allocator_for
from htools.allocator.search import groups_with_nodes
from htools.ganeti.hspace.filling import (
    AllocSize,
    Filled,
    Kind,
    Rules,
    fill,
    fill_in_tiers,
    instance_of,
    is_redundant,
    size_of,
)
from htools.ganeti.overrides import with_overrides
from htools.kernel.columns import usable_nodes
from htools.kernel.figures import NodeFigures, node_figures
from htools.kernel.state import State
from htools.model.cluster import MAX_INSTANCES, Cluster, by_name, is_allocable, with_free
from htools.model.instance import LOCAL_STORAGE, Instance, Template
from htools.model.options import Options
from htools.model.refusals import FailStats, failure_counts
from htools.model.values import BadInput, replace


class Question(Struct, frozen=True, kw_only=True):
    """What is None comes from the cluster's policy."""

    template: Template | None = None
    spindle_use: int | None = None
    standard: AllocSize | None = None
    tiered: AllocSize | None = None
    vcpu_ratio: float | None = None
    # The most instances that each of the two passes may place.
    most: int | None = None
    offline: tuple[str, ...] = ()
    kept_disk_share: float = 0.0
    check_n1: bool = True
    independent_groups: bool = False
    accept_existing_errors: bool = False


def as_asked(cluster: Cluster, question: Question) -> Result[Cluster, BadInput]:
    changed = with_overrides(cluster, question.offline, question.vcpu_ratio, question.kept_disk_share)
    return changed.map(_with_exemptions) if question.accept_existing_errors else changed


def _with_exemptions(cluster: Cluster) -> Cluster:
    return replace(cluster, instances=by_name(_exempted(cluster, instance) for instance in cluster.instances.values()))


def _exempted(cluster: Cluster, instance: Instance) -> Instance:
    """An instance with a node that is down already need not survive a failure."""
    return replace(instance, exempt_from_n1=not all(cluster.nodes[name].usable for name in instance.nodes))


class N1Failures(Struct, frozen=True):
    """What is wrong before anything is placed."""

    # Those that could not take over from one of their peers.
    nodes: tuple[str, ...]
    # Those that could not lose some node.
    groups: tuple[str, ...]


class AllocPass(Struct, frozen=True):
    first_size: AllocSize
    after: State
    placed: tuple[tuple[str, AllocSize], ...]
    fail_stats: tuple[FailStats, ...]
    # By Ganeti's failure modes, the most frequent first.
    failures: tuple[tuple[str, int], ...]

    @property
    def main_failure(self) -> str:
        return self.failures[0][0]

    @property
    def tiers(self) -> list[tuple[AllocSize, int]]:
        """Each size, in the order of placement, with its count."""
        return [(size, len(list(run))) for size, run in groupby(size for _, size in self.placed)]


class Space(Struct, frozen=True):
    before: State
    kind: Kind
    n1_failures: N1Failures
    tiered: AllocPass
    standard: AllocPass


def measure_space(cluster: Cluster, question: Question) -> Result[Space, BadInput]:
    if question.template is None and not cluster.policy.templates:
        return Failure(BadInput("the cluster's policy allows no disk template; give --disk-template"))
    if question.tiered is None and not cluster.policy.ranges:
        return Failure(BadInput("the cluster's policy has no range of sizes; give --tiered-alloc"))
    return as_asked(cluster, question).bind(partial(_both_passes, question))


def _both_passes(question: Question, cluster: Cluster) -> Result[Space, BadInput]:
    state, policy = allocator_for(cluster, Options()).state, cluster.policy
    spindle_use = policy.standard.spindles if question.spindle_use is None else question.spindle_use
    kind, n1_failures = Kind(question.template or policy.templates[0], spindle_use), _n1_failures(state)
    standard = question.standard or size_of(policy.standard)
    tiers = [question.tiered] if question.tiered else [size_of(sizes.most) for sizes in policy.ranges]
    rules = _rules(state, question, kind, n1_failures)
    if n1_failures.nodes and not question.accept_existing_errors and not (question.independent_groups and rules.groups):
        stopped = AllocPass(standard, state, (), (), (("FailN1", 1),))
        return Success(Space(state, kind, n1_failures, replace(stopped, first_size=tiers[0]), stopped))
    if fault := next(_faults(state, rules, [standard, *tiers], question.most), None):
        return Failure(BadInput(fault))

    tiered = Filled(state)
    for size in tiers:
        tiered = fill_in_tiers(rules, tiered, size, question.most)
    filled = fill(rules, Filled(state), standard, question.most)
    return Success(Space(state, kind, n1_failures, _pass(tiers[0], tiered), _pass(standard, filled)))


def _n1_failures(state: State) -> N1Failures:
    # A node that is merely full is flagged too, but with no peer to take over from it is no danger.
    short = (
        figures.node for figures in node_figures(state) if figures.short_of_reserve and figures.reserved_memory_mib
    )
    groups = (group.name for group in groups_with_nodes(state))
    return N1Failures(
        nodes=tuple(node.name for node in short if node.usable),
        groups=tuple(group for group in groups if not is_redundant(state, group)),
    )


def _rules(state: State, question: Question, kind: Kind, n1_failures: N1Failures) -> Rules:
    set_aside = set(n1_failures.groups) if question.independent_groups else set()
    closed = (
        set() if question.accept_existing_errors else {state.cluster.nodes[name].group for name in n1_failures.nodes}
    )
    groups = [group for group in groups_with_nodes(state) if group.name not in set_aside]
    allocable = (group for group in groups if is_allocable(group) and group.name not in closed)
    guarded = tuple(group.name for group in groups) if question.check_n1 else ()
    return Rules(
        kind=kind,
        groups=tuple(allocable),
        guarded=guarded,
        blocked=any(group in guarded for group in n1_failures.groups),
    )


def _faults(state: State, rules: Rules, sizes: list[AllocSize], most: int | None) -> Iterator[str]:
    hosts = [usable_nodes(state.columns, group.name) for group in rules.groups]
    if not any(hosts):
        yield "failure during allocation: No online nodes in any allocable group"
    if max(map(len, hosts), default=0) < instance_of(rules.kind, sizes[0]).node_count:
        yield "failure during allocation: Not enough online nodes; drbd needs two in one allocable group"
    usable = {name for names in hosts for name in names}
    open_nodes = [figures for figures in node_figures(state) if figures.node.name in usable]
    capped = most is not None and most <= MAX_INSTANCES
    for size in sizes:
        if not size.memory_mib:
            yield "an instance needs some memory: with a size of 0 there would be no end to the count"
        elif not capped and sum(_rough_count(figures, rules.kind, size) for figures in open_nodes) > MAX_INSTANCES:
            yield f"more than the limit of {MAX_INSTANCES} instances may fit; give a larger size, or -l"


def _rough_count(figures: NodeFigures, kind: Kind, size: AllocSize) -> float:
    free, disk_mib = figures.free, size.disk_mib if kind.template in LOCAL_STORAGE else 0
    needs = [(free["memory"], size.memory_mib), (free["vcpus"], size.vcpus), (free["disk"], disk_mib)]
    return max(0, min(room / need for room, need in needs if need))


def _pass(first_size: AllocSize, filled: Filled) -> AllocPass:
    counts = failure_counts(filled.fail_stats) | {"FailInternal": 0}
    failures = sorted(counts.items(), key=lambda failure: -failure[1])
    return AllocPass(first_size, _with_spindles_shared(filled), filled.placed, filled.fail_stats, tuple(failures))


def _with_spindles_shared(filled: Filled) -> State:
    """Without exclusive storage, Ganeti reports no spindle as free on a node that has taken an instance."""
    cluster = filled.state.cluster
    hosts = {host for name, _ in filled.placed for host in cluster.instances[name].nodes}
    shared = (node for node in cluster.nodes.values() if node.name in hosts and not node.exclusive_storage)
    nodes = cluster.nodes.update({node.name: with_free(node, spindles=0) for node in shared})
    return replace(filled.state, cluster=replace(cluster, nodes=nodes))
