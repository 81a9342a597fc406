"""The flags, the input and the command of each goal."""

from functools import partial

from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in
from htools.backend import Snapshot
from htools.ganeti.loads import without_loads
from htools.ganeti.plugin.master_flags import CLUSTER_FLAGS, as_master
from htools.ganeti.utilisation import with_loads
from htools.model.cluster import Cluster, repeats
from htools.model.requests import Allocate, MultiAllocate
from htools.model.status import once_synced
from htools.model.values import BadInput, collected, replace, unless
from htools.plans.arguments import (
    bounds_from,
    confined,
    nodes_from,
    rolling_from,
    with_disk_moves,
    with_stale_accepted,
)
from htools.plans.cli.command import PlanCommand, PlanInput, PlanSettings, add_evacuation_flags
from htools.plans.consolidate import Consolidation
from htools.plans.plan import Bounds
from htools.plans.report.goals import balance_goal, growth_goal, repair_goal, room_goal
from htools.plans.report.nodes import CONSOLIDATE_VIEWS, DRAIN_VIEWS, consolidate_goal, drain_goal
from htools.plans.report.roll import WAVE_VIEWS, roll_goal
from htools.shell.command import CommandParser, Misuse, unless_misused
from htools.shell.files import read_file
from htools.shell.flags import Flags, Loads, add_group_flag, add_load_flags, add_size_flag, name_list
from htools.shell.loader import cluster_from, cluster_in, request_from

GIVE_A_SIZE = "say what needs room, as in --size memory=32g,vcpus=4,disk=100g"


def _add_list(flags: Flags, name: str, described: str, metavar: str = "NAME,...") -> None:
    flags.add_argument(name, action="extend", type=name_list, metavar=metavar, help=described)


def _add_bounds_flags(parser: CommandParser, by_group: bool = True, to_group: bool = True) -> None:
    flags = parser.add_argument_group("what may move")
    if by_group:
        add_group_flag(flags)
    if to_group:
        described = "let instances of other groups move to this one; repeatable"
        flags.add_argument("--to-group", action="append", default=[], metavar="NAME", help=described)
    _add_list(flags, "--exclude-instances", "leave these where they are")
    flags.add_argument("--max-moves", metavar="N", help="make at most N moves")
    flags.add_argument("--max-traffic", metavar="SIZE", help="migrate and copy at most this much, such as 500g")


def _bounds(settings: PlanSettings, cluster: Cluster) -> Result[Bounds, BadInput]:
    return bounds_from(
        cluster,
        settings.groups,
        settings.exclude_instances,
        settings.max_moves,
        settings.max_traffic,
        settings.to_group,
    )


class BalanceSettings(PlanSettings, frozen=True):
    no_disk_moves: bool = False
    loads: Loads = Loads()


def _add_balance_flags(parser: CommandParser) -> None:
    _add_bounds_flags(parser)
    parser.add_argument("--no-disk-moves", action="store_true", help="only migrate, and copy no disk")
    add_load_flags(parser, files=True)


def _balance_input(settings: BalanceSettings) -> Result[PlanInput, BadInput]:
    loads = settings.loads
    measured = loads.from_mond or (loads.dynu_file is not None and not loads.ignore_dynu)
    return Result.do(
        PlanInput(settings, cluster, bounds, partial(balance_goal, measured=measured))
        for read in cluster_from(settings, "plan")
        for cluster in with_loads(loads, without_loads(read) if measured else read)
        for bounds in _bounds(settings, cluster).map(partial(with_disk_moves, not settings.no_disk_moves))
    )


BALANCE = PlanCommand(
    "balance",
    "Plan the moves that even out use for each node's size and are worth their traffic, under every rule and N+1.\n"
    "The exit status is 1 if an instance is left on a node that is offline or drained.",
    "examples/datacenter.data --max-moves 5",
    BalanceSettings,
    _add_balance_flags,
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
    grow: tuple[str, ...] = ()


def _add_room_flags(parser: CommandParser) -> None:
    from htools.capacity.sizes import SIZE_KEYS  # for start-up: no other goal takes a size

    _add_bounds_flags(parser)
    described = f"an instance that needs room, by {', '.join(key for key in SIZE_KEYS if key != 'weight')}; repeatable"
    add_size_flag(parser, described)
    described = "an instance that is to be larger, as in name=db1,memory=40g, by the keys of --size; repeatable"
    parser.add_argument("--grow", action="append", default=[], metavar="KEY=VALUE,...", help=described)


def _growth_input(settings: RoomSettings) -> Result[PlanInput, BadInput]:
    from htools.capacity.sizes import read_growth

    return Result.do(
        PlanInput(settings, cluster, bounds, partial(growth_goal, grown))
        for _ in unless_misused(
            None, (settings.size, "give either --size or --grow"), (settings.groups, "--grow takes no --group")
        )
        for cluster in cluster_from(settings, "plan")
        for found in collected(read_growth(cluster, text) for text in settings.grow)
        for grown in unless((f"--grow: {fault}" for fault in repeats("instance", [vm.name for vm in found])), found)
        for bounds in _bounds(settings, cluster)
    )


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

    if given.grow:
        return _growth_input(given)
    return as_master(given, (*CLUSTER_FLAGS, "restrict_allocation_to") if given.size else ()).bind(read)


def _only_on(nodes: str | None, cluster: Cluster, request: Allocate) -> Allocate:
    if nodes is None:
        return request
    return replace(request, only_nodes=tuple(name for name in nodes.split(",") if name in cluster.nodes))


def _requests_by_size(settings: RoomSettings) -> Result[tuple[Cluster, tuple[Allocate, ...]], BadInput]:
    from htools.capacity.sizes import read_weighted_size, requests_for

    no_weight = "--size: a plan takes no weight; give --size once for each instance"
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
    "With --grow, plan those after which an instance can be larger, with its group still N+1.\n"
    "The exit status is 1 if no such moves are found.",
    "examples/drifted.data --size memory=32g,vcpus=4,disk=100g,template=rbd",
    RoomSettings,
    _add_room_flags,
    _room_input,
)


class DrainSettings(PlanSettings, frozen=True):
    nodes: tuple[str, ...] = ()
    migrate_only: bool = False
    allow_downtime: bool = False


def _add_drain_flags(parser: CommandParser) -> None:
    described = "the nodes to empty, each by its name, its group or a tag"
    parser.add_argument("--nodes", action="extend", type=name_list, required=True, metavar="NAME,...", help=described)
    add_evacuation_flags(parser)
    _add_bounds_flags(parser, by_group=False)


def _drain_input(settings: DrainSettings) -> Result[PlanInput, BadInput]:
    return Result.do(
        PlanInput(settings, cluster, bounds, partial(drain_goal, nodes, settings.migrate_only, settings.allow_downtime))
        for cluster in cluster_from(settings, "plan")
        for nodes in nodes_from(cluster, settings.nodes, "drain")
        for bounds in _bounds(settings, cluster)
    )


DRAIN = PlanCommand(
    "drain",
    "Plan the moves that empty some nodes: of the fewest instances, with the rest N+1 wherever that is possible.\n"
    "The exit status is 1 if an instance has to stay; the plan says which, and why.",
    "examples/drifted.data --nodes node3",
    DrainSettings,
    _add_drain_flags,
    _drain_input,
    DRAIN_VIEWS,
)


class ConsolidateSettings(RoomSettings, frozen=True):
    # None is every node. An empty list is refused.
    nodes: tuple[str, ...] | None = None


def _add_consolidate_flags(parser: CommandParser) -> None:
    _add_list(parser, "--nodes", "free only these nodes, each given by its name, its group or a tag")
    add_size_flag(parser, "an instance that must still fit, as make-room takes it; repeatable")
    _add_bounds_flags(parser, to_group=False)


def _consolidate_input(settings: ConsolidateSettings) -> Result[PlanInput, BadInput]:
    return Result.do(
        PlanInput(
            settings,
            cluster,
            bounds,
            partial(consolidate_goal, Consolidation(nodes, requests)),
            MultiAllocate(requests),
        )
        for cluster, wanted in _requests_by_size(settings)
        for nodes in (Success(None) if settings.nodes is None else nodes_from(cluster, settings.nodes, "free"))
        for bounds in _bounds(settings, cluster)
        for requests in confined(cluster, bounds, wanted)
    )


CONSOLIDATE = PlanCommand(
    "consolidate",
    "Plan the moves that free the most nodes, under every rule and N+1, for little traffic. The master stays.\n"
    "The exit status is 1 if a --size does not fit, or a group is not N+1 and so frees nothing.",
    "examples/datacenter.data",
    ConsolidateSettings,
    _add_consolidate_flags,
    _consolidate_input,
    CONSOLIDATE_VIEWS,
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
