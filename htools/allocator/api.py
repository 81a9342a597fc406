"""The public functions that load a cluster and allocate on it: at once, or by the steps of `groups.py`."""

from collections.abc import Callable, Iterable, Mapping
from errno import ENOENT
from os import PathLike, fspath, strerror
from os.path import lexists
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias
from warnings import warn

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools import groups
from htools.allocator.answer import Allocator, Answer, allocator_for, answer
from htools.allocator.batch import commit
from htools.allocator.report.phrases import counted, has_amounts
from htools.allocator.report.reasons import warnings_of, why_refused
from htools.allocator.search import Search, search_for
from htools.capacity import sizes as figures
from htools.capacity.demand import Size, request_for
from htools.capacity.fill import INELIGIBLE, Limit, limits_by_group
from htools.errors import InputError, or_raise
from htools.model.cluster import AllocPolicy, Cluster
from htools.model.names import listing, printable, unused_names
from htools.model.options import Options
from htools.model.outcomes import Allocation, Denied, GroupResults, NoFit, Score
from htools.model.requests import Allocate, Request
from htools.model.tags import RESERVATIONS_IN_USE_TAG, tolerating
from htools.model.values import either, replace
from htools.reservations.api import Reservations, Time, hooks_for, reserved_in, set_reservations
from htools.shell.files import UnreadableFile
from htools.shell.flags import Source
from htools.shell.loader import read_source
from htools.shell.text import Figure
from htools.shell.visible import hide_account

ScoreOver: TypeAlias = Literal["cluster", "group"]


class Placed(Struct, frozen=True):
    """Where an instance goes, primary first, and the `cluster` with it there."""

    name: str
    nodes: tuple[str, ...]
    group: str
    score: Score
    warnings: tuple[str, ...]
    cluster: Cluster

    def __repr__(self) -> str:
        return printable(f"<Placed: {self.name} on {listing(self.nodes)} in group {self.group}>")


class Refused(Struct, frozen=True):
    """Why an instance has no place: `reason` in the words of `hail`, and the rest as data.

    `limit` turned most candidates away in `group`, and `node` came nearest to meeting it. For a resource, `need` is
    what the instance needs there and `room` what the node has; sizes are in MiB.
    """

    reason: str
    limit: Limit
    group: str | None = None
    node: str | None = None
    need: float | None = None
    room: float | None = None


class _Question(NamedTuple):
    """One instance on one cluster, as all the groups of a split share it."""

    allocator: Allocator
    request: Allocate
    search: Search
    warnings: tuple[str, ...]


class NodeGroup(Struct, frozen=True):
    """One group of a cluster, ready to be tried for one instance."""

    name: str
    alloc_policy: AllocPolicy
    tags: tuple[str, ...]
    _question: _Question

    def __repr__(self) -> str:
        return printable(f"<NodeGroup: {self.name}, {self.alloc_policy}>")


class Results(Struct, frozen=True):
    """How some groups fared with one instance."""

    _question: _Question
    _shortlist: groups.Shortlist

    @property
    def placed(self) -> list[Placed]:
        """The best place in each group that has one and is not filtered out."""
        group_results, placements = self._shortlist
        return [_placed_in(self._question, Allocation(placement, group_results)) for placement in placements]

    @property
    def refused(self) -> list[Refused]:
        """The refusal of each group that has no place."""
        group_results = self._shortlist.group_results
        return [_refused_in(self._question, group_results, no_fit) for no_fit in group_results.no_fits]

    def __repr__(self) -> str:
        group_results, placements = self._shortlist
        return f"<Results: a place in {len(placements)} of {counted(len(group_results.results), 'group')}>"


def load(
    path: str | PathLike[str],
    instances: str | PathLike[str] | None = None,
    *,
    rapi_ca: str | PathLike[str] | None = None,
    reservations: Reservations | None = None,
    now: Time | None = None,
    no_reservations: bool = False,
) -> Cluster:
    """The cluster in an iallocator message or a Ganeti text dump, or at the `https://` address of a master's RAPI.

    Or that in an inventory: one file, or a list of nodes and one of `instances`.
    `reservations` and `now` are those of `set_reservations`. A file that cannot be read raises `OSError`.
    """
    if reservations is not None and no_reservations:
        raise InputError("give either reservations or no_reservations, not both")
    if reservations is None and now is not None:
        raise InputError("now is the time of the reservations, so give reservations as well")
    if is_remote := isinstance(path, str) and path.lower().startswith(("https://", "http://")):
        source = Source(rapi=str(path), rapi_ca=None if rapi_ca is None else local_path(rapi_ca))
    else:
        # Only on a command line is `-` stdin.
        source = Source(cluster="./-" if (file := str(local_path(path))) == "-" else file)
    if instances is not None:
        source = replace(source, instance_list="./-" if (file := str(local_path(instances))) == "-" else file)
    read = read_source(source, "plan")
    if not is_successful(read) and isinstance(fault := read.failure(), UnreadableFile):
        raise fault.error
    cluster = or_raise(read).cluster
    # A master's warnings are dropped: a plan that counts on a mirror which was left out has its own.
    for warning in or_raise(read).warnings if cluster.is_inventory else ():
        warn(printable(warning), stacklevel=3)
    if reservations is not None or (no_reservations and RESERVATIONS_IN_USE_TAG in cluster.tags):
        return set_reservations(cluster, reservations, now=now)
    if is_remote:
        # A file can be loaded again at no cost, so there the refusal waits for the first question.
        reserved_in(cluster)
    return cluster


def size(
    *,
    memory: Figure,
    vcpus: float = 1,
    disk: Figure | Iterable[Figure] = (),
    template: str = "drbd",
    spindles: int = 1,
    tags: Iterable[str] = (),
    networks: Iterable[str] = (),
    group: str | None = None,
    name: str | None = None,
    resources: Mapping[str, int] | None = None,
) -> Size:
    """A kind of instance, such as `size(memory="8g", vcpus=2, disk="50g")`. A list gives it several disks.

    `resources={"gpu": 2}` gives it the tag `htools:uses:gpu:2`.
    """
    read = figures.size_from(
        memory=memory,
        vcpus=vcpus,
        disks=disk,
        template=template,
        spindles=spindles,
        tags=tags,
        networks=networks,
        group=group,
        name=name,
        resources=resources,
    )
    for warning in figures.bare_and_small(memory, disk) if is_successful(read) else ():
        warn(warning, stacklevel=3)
    return or_raise(read)


def allocate(
    cluster: Cluster,
    size: Size,
    name: str | None = None,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    tolerate: str | None = None,
) -> Result[Placed, Refused]:
    """Put one instance where `hail` would, or say why it would refuse. `score="group"` judges each group on its own."""
    return Result.do(
        _placed(answered, allocation)
        for allocator, request in _request(cluster, size, name, score, check_n1, tolerate)
        for answered in Success(answer(allocator, request))
        for allocation in _allocation(allocator, request, answered)
    )


def allocating(
    size: Size,
    name: str | None = None,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    tolerate: str | None = None,
) -> Callable[[Cluster | Placed], Result[Placed, Refused]]:
    """Make `allocate` a step for `flow` and `bind`. The step takes a cluster, or what the step before it placed."""

    def step(before: Cluster | Placed) -> Result[Placed, Refused]:
        cluster = before.cluster if isinstance(before, Placed) else before
        return allocate(cluster, size, name, score=score, check_n1=check_n1, tolerate=tolerate)

    return step


def split_cluster(
    cluster: Cluster,
    size: Size,
    name: str | None = None,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    tolerate: str | None = None,
) -> Result[list[NodeGroup], Refused]:
    """List the groups that `allocate` would try. It fails if the instance is refused before any group is tried."""
    return Result.do(
        [
            NodeGroup(group.name, group.alloc_policy, group.tags, question)
            for _, group in groups.split_cluster(question.search).groups
        ]
        for allocator, request in _request(cluster, size, name, score, check_n1, tolerate)
        for question in _question(allocator, request)
    )


def try_group(group: NodeGroup) -> Result[Placed, Refused]:
    """Find the best place in one group, whatever its allocation policy."""
    results = try_each_group([group])
    return Success(results.placed[0]) if results._shortlist.placements else Failure(results.refused[0])


def try_each_group(node_groups: Iterable[NodeGroup]) -> Results:
    """Find the best place in each of these groups, which come from one `split_cluster`."""
    chosen = list(node_groups)
    if len({id(group._question) for group in chosen}) != 1:
        raise InputError("give at least one group, and all from one call of split_cluster")
    question = chosen[0]._question
    cluster_groups = question.allocator.state.cluster.groups
    search = replace(question.search, groups=[cluster_groups[group.name] for group in chosen])
    return Results(question, groups.try_each_group(groups.split_cluster(search)))


def filter_results(results: Results) -> Results:
    """Drop the places in groups that are unallocable."""
    return Results(results._question, groups.filter_results(results._shortlist))


def sort_results(results: Results) -> Results:
    """Put the best place first: by allocation policy, then avoided nodes, then score."""
    return Results(results._question, groups.sort_results(results._shortlist))


def select_best(results: Results) -> Result[Placed, Refused]:
    """Take the first place, or say why there is none."""
    allocator, request, *_ = question = results._question
    selected = groups.select_best(results._shortlist)
    return selected.map(partial(_placed_in, question)).alt(partial(_refused, allocator, request))


def local_path(path: str | PathLike[str]) -> Path:
    """Refuse an address with an account in place of a file, which an `OSError` would repeat."""
    name = fspath(path)
    if hide_account(name) != name and not lexists(name):
        raise FileNotFoundError(ENOENT, strerror(ENOENT), hide_account(name))
    return Path(name)


def ready_for(score: ScoreOver, check_n1: bool, request: Request | None = None) -> Callable[[Cluster], Allocator]:
    """How to make a cluster's allocator, under its reservations. Give the request if it asks for new instances."""
    if score not in ("cluster", "group"):
        raise InputError(f"score is 'cluster' or 'group', not {score!r}")
    options = Options(score_per_group=score == "group", check_n1=check_n1)
    return lambda cluster: allocator_for(cluster, options, hooks_for(cluster, request))


def _request(
    cluster: Cluster, size: Size, name: str | None, score: ScoreOver, check_n1: bool, tolerate: str | None
) -> Result[tuple[Allocator, Allocate], Refused]:
    cluster = or_raise(tolerating(cluster, tolerate))
    if name in cluster.instances:
        raise InputError(f"the cluster already has an instance called {name!r}")
    name = name or next(unused_names(cluster.instances, "new"))
    allocator = ready_for(score, check_n1, request_for(size, name))(cluster)
    connected = figures.connected(cluster, size).alt(lambda fault: Refused(fault.message, "network"))
    return connected.map(lambda size: (allocator, request_for(size, name)))


def _allocation(allocator: Allocator, request: Allocate, answered: Answer) -> Result[Allocation, Refused]:
    outcome = answered.outcome
    assert isinstance(outcome, Allocation | GroupResults | Denied), "one instance has no other outcome"
    return Success(outcome) if isinstance(outcome, Allocation) else Failure(_refused(allocator, request, outcome))


def _question(allocator: Allocator, request: Allocate) -> Result[_Question, Refused]:
    """Admit a request and fix its restrictions. That takes a whole answer, as a placement set is chosen by trial."""
    answered = answer(allocator, request)
    outcome = answered.outcome.group_results if isinstance(answered.outcome, Allocation) else answered.outcome
    assert isinstance(outcome, GroupResults | Denied), "one instance has no other outcome"
    if isinstance(outcome, Denied) or not outcome.results:
        return Failure(_refused(allocator, request, outcome))
    search = replace(search_for(allocator.state, request, allocator.options), restrictions=outcome.restrictions)
    return Success(_Question(allocator, request, search, answered.warnings))


def _placed(answered: Answer, allocation: Allocation) -> Placed:
    placement, warnings = allocation.placement, tuple(warnings_of(answered))
    name, cluster = allocation.instance.name, answered.after.cluster
    return Placed(name, placement.nodes, placement.group.name, placement.score, warnings, cluster)


def _placed_in(question: _Question, allocation: Allocation) -> Placed:
    after = commit(question.allocator.state, allocation)
    return _placed(Answer(question.request, allocation, True, after, warnings=question.warnings), allocation)


def _refused_in(question: _Question, group_results: GroupResults, no_fit: NoFit) -> Refused:
    """Refuse as if the request had named that group."""
    alone = replace(group_results, results=(Failure(no_fit),), named_group=True)
    return _refused(question.allocator, replace(question.request, group=no_fit.group.name), alone)


def _refused(allocator: Allocator, request: Allocate, outcome: GroupResults | Denied) -> Refused:
    """Give the limit of the first group that was open to the instance, as a `Capacity` of 0 does."""
    if isinstance(outcome, Denied):
        return Refused(outcome.reason, "rules")
    reason, limits = why_refused(allocator.state.cluster, outcome), limits_by_group(allocator, request, outcome)
    tried = [either(result).group.name for result in outcome.results]
    if not tried:
        return Refused(reason, "nodes")
    group = min(tried, key=lambda name: limits[name] in INELIGIBLE)
    refusals = [
        stats.nearest for no_fit in outcome.no_fits if no_fit.group.name == group for stats in no_fit.fail_stats
    ]
    resources = allocator.state.columns.rows.table
    # The limit may be a resource that runs short only in the N+1 check.
    causes = (
        refusal
        for limit in (limits[group], "n+1")
        for refusal in reversed(refusals)
        if limit == (resources[refusal.rule].figure if refusal.rule in resources else refusal.rule)
    )
    nearest = next(causes, None)
    amounts = (round(nearest.need, 3), max(0, nearest.free)) if nearest and has_amounts(nearest) else (None, None)
    return Refused(reason, limits[group], group, nearest.node if nearest else None, *amounts)
