"""`htools balance`, `repair`, `make-room` and `roll`: the flags, the input and the command of each goal."""

from functools import partial

from returns.result import Failure, Result

from htools.allocator.admission import allocations_in
from htools.backend import Snapshot
from htools.ganeti.plugin.master_flags import CLUSTER_FLAGS, as_master
from htools.model.cluster import Cluster
from htools.model.requests import Allocate, MultiAllocate
from htools.model.status import once_synced
from htools.model.values import BadInput, collected, replace, unless
from htools.plans.arguments import bounds_from, confined, rolling_from, with_stale_accepted
from htools.plans.cli.command import PlanCommand, PlanInput, PlanSettings
from htools.plans.plan import Bounds
from htools.plans.report.goals import balance_goal, repair_goal, room_goal
from htools.plans.report.roll import WAVE_VIEWS, roll_goal
from htools.shell.command import CommandParser, Misuse, unless_misused
from htools.shell.files import read_file
from htools.shell.flags import Flags, add_group_flag, add_size_flag, name_list
from htools.shell.loader import cluster_from, cluster_in, request_from

GIVE_A_SIZE = "say what needs room, as in --size memory=32g,vcpus=4,disk=100g"


def _add_list(flags: Flags, name: str, described: str, metavar: str = "NAME,...") -> None:
    flags.add_argument(name, action="extend", type=name_list, metavar=metavar, help=described)


def _add_bounds_flags(parser: CommandParser) -> None:
    flags = parser.add_argument_group("what may move")
    add_group_flag(flags)
    _add_list(flags, "--exclude-instances", "leave these where they are")
    flags.add_argument("--max-moves", metavar="N", help="make at most N moves")
    flags.add_argument("--max-traffic", metavar="SIZE", help="migrate and copy at most this much, such as 500g")


def _bounds(settings: PlanSettings, cluster: Cluster) -> Result[Bounds, BadInput]:
    return bounds_from(cluster, settings.groups, settings.exclude_instances, settings.max_moves, settings.max_traffic)


def _balance_input(settings: PlanSettings) -> Result[PlanInput, BadInput]:
    return Result.do(
        PlanInput(settings, cluster, bounds, balance_goal)
        for cluster in cluster_from(settings, "plan")
        for bounds in _bounds(settings, cluster)
    )


BALANCE = PlanCommand(
    "balance",
    "Plan the moves that lower Ganeti's score the most for their traffic, under every rule and N+1.\n"
    "The exit status is 1 if an instance is left on a node that is offline or drained.",
    "examples/datacenter.data --max-moves 5",
    PlanSettings,
    _add_bounds_flags,
    _balance_input,
)


class RepairSettings(PlanSettings, frozen=True):
    accept_stale: tuple[str, ...] = ()


def _add_repair_flags(parser: CommandParser) -> None:
    _add_bounds_flags(parser)
    described = "fail these over from a dead primary even to a copy that may be stale, which loses any later writes"
    _add_list(parser, "--accept-stale", described)


def _repair_input(settings: RepairSettings) -> Result[PlanInput, BadInput]:
    accept = partial(with_stale_accepted, names=settings.accept_stale)
    return Result.do(
        PlanInput(settings, cluster, bounds, repair_goal, adjust=accept)
        for cluster in cluster_from(settings, "plan").bind(accept)
        for bounds in _bounds(settings, cluster)
    )


REPAIR = PlanCommand(
    "repair",
    "Plan the moves that repair what `htools check` reports, and clear offline nodes, moving few instances.\n"
    "The exit status is 1 if anything is left; the plan says what, and why.",
    "examples/drifted.data",
    RepairSettings,
    _add_repair_flags,
    _repair_input,
    keep_going=True,
)


class RoomSettings(PlanSettings, frozen=True):
    size: tuple[str, ...] = ()


def _add_room_flags(parser: CommandParser) -> None:
    from htools.capacity.sizes import SIZE_KEYS  # for start-up: no other goal takes a size

    _add_bounds_flags(parser)
    described = f"an instance that needs room, by {', '.join(key for key in SIZE_KEYS if key != 'weight')}; repeatable"
    add_size_flag(parser, described)


def _room_input(given: RoomSettings) -> Result[PlanInput, BadInput]:
    def read(master: RoomSettings) -> Result[PlanInput, BadInput]:
        # The master's allocator places the new instances, not the moves, so its restriction binds only those.
        settings, only = replace(master, placing=given.placing), master.placing.restrict_allocation_to
        only = None if only == given.placing.restrict_allocation_to else only
        return Result.do(
            PlanInput(settings, cluster, bounds, partial(room_goal, requests), MultiAllocate(requests))
            for cluster, wanted in (_requests_by_size(settings) if settings.size else _requests_in_file(settings))
            for bounds in _bounds(settings, cluster)
            for requests in confined(cluster, bounds, [_only_on(only, cluster, request) for request in wanted])
        )

    return as_master(given, (*CLUSTER_FLAGS, "restrict_allocation_to") if given.size else ()).bind(read)


def _only_on(nodes: str | None, cluster: Cluster, request: Allocate) -> Allocate:
    if nodes is None:
        return request
    return replace(request, only_nodes=tuple(name for name in nodes.split(",") if name in cluster.nodes))


def _requests_by_size(settings: RoomSettings) -> Result[tuple[Cluster, tuple[Allocate, ...]], BadInput]:
    from htools.capacity.sizes import read_weighted_size, requests_for

    no_weight = "--size: make-room takes no weight; give --size once for each instance"
    return Result.do(
        (cluster, requests)
        for weighted in collected(map(read_weighted_size, settings.size))
        for _ in unless_misused(None, (any(weight != "1" for _, weight in weighted), no_weight))
        for cluster in cluster_from(settings, "plan")
        for requests in requests_for(cluster, [size for size, _ in weighted])
    )


def _requests_in_file(settings: RoomSettings) -> Result[tuple[Cluster, tuple[Allocate, ...]], BadInput]:
    if settings.source.is_live or settings.source.cluster is None:
        return Failure(Misuse(f"{GIVE_A_SIZE}, or name a file with a request"))
    no_instance = f"the request asks for no new instance; {GIVE_A_SIZE}"
    return Result.do(
        (cluster, requests)
        for data in read_file(settings.source.cluster)
        for read, request in request_from(settings, data, advice=f"; {GIVE_A_SIZE}")
        for requests in unless([] if allocations_in(request) else [no_instance], allocations_in(request))
        for cluster in cluster_in(settings, Snapshot(read))
    )


MAKE_ROOM = PlanCommand(
    "make-room",
    "Plan the fewest moves after which hail accepts new instances: those of --size, or else the input's request.\n"
    "The exit status is 1 if no such moves are found.",
    "examples/drifted.data --size memory=32g,vcpus=4,disk=100g,template=rbd",
    RoomSettings,
    _add_room_flags,
    _room_input,
)


class RollSettings(PlanSettings, frozen=True):
    # None is every node. An empty list is refused.
    nodes: tuple[str, ...] | None = None
    node_tags: tuple[str, ...] | None = None
    max_wave: str | None = None
    stop_unmovable: bool = False


def _add_roll_flags(parser: CommandParser) -> None:
    flags = parser.add_argument_group("which nodes (default: all that are up)")
    add_group_flag(flags)
    _add_list(flags, "--node-tags", "only nodes with one of these tags", "TAG,...")
    _add_list(flags, "--nodes", "only these nodes")
    flags.add_argument("--max-wave", metavar="N", help="at most N nodes in a wave (default: under half of the cluster)")
    flags = parser.add_argument_group("what may move")
    _add_list(flags, "--exclude-instances", "leave these where they are")
    described = "shut down what cannot move, and do not leave its node out"
    flags.add_argument("--stop-unmovable", action="store_true", help=described)


def _roll_input(settings: RollSettings) -> Result[PlanInput, BadInput]:
    choice = settings.nodes, settings.node_tags, settings.max_wave, settings.stop_unmovable
    return Result.do(
        PlanInput(settings, cluster, bounds, partial(roll_goal, rolling))
        for cluster in cluster_from(settings, "plan").map(once_synced)
        for bounds in _bounds(settings, cluster)
        for rolling in rolling_from(cluster, bounds, *choice)
    )


ROLL = PlanCommand(
    "roll",
    "Plan a rolling reboot: waves of nodes that can be down together, with the migrations before and after each.\n"
    "It only prints. The exit status is 1 if a node is left out, since an instance on it cannot move.",
    "examples/drifted.data --max-wave 2",
    RollSettings,
    _add_roll_flags,
    _roll_input,
    WAVE_VIEWS,
    can_apply=False,
)
