"""A rolling reboot as one plain value, and as a table and a page. Its script is in `roll_script.py`."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.report.mirrors import mirror_obstacle
from htools.allocator.report.phrases import condition, counted, rounded_size
from htools.allocator.report.reasons import why_stuck
from htools.backend import Operation
from htools.check.findings import Inspection
from htools.ganeti.commands import command_line, gnt_instance
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.names import listing, printable
from htools.model.status import bad_half, may_run, should_run, why_location_unknown
from htools.model.values import replace
from htools.plans.plan import Bounds, PlannedMove, PlannedWave
from htools.plans.repair import OF_REDUNDANCY
from htools.plans.report.reasons import stuck_reasons
from htools.plans.report.summary import MoveReport, PlanReport, Snapshot, UndoneReport, plan_report
from htools.plans.report.views import MAX_UNDONE, NUMERIC, move_rows, plan_page, sentences, shared_domain
from htools.plans.roll import RollPlan, minority_of, runs_from_its_secondary
from htools.shell.page import titled_table
from htools.shell.tables import Row, text_table

WAVE_FIGURES = ("Wave", "Moves", "Copies", "Stopped", "Traffic")


class Wave(Struct, frozen=True):
    """The commands `before` free the `nodes` of running instances, and those `after` bring the instances home."""

    nodes: tuple[str, ...]
    before: tuple[str, ...]
    after: tuple[str, ...]
    # The instances that cannot move, and are shut down for the wave.
    stopped: tuple[str, ...]
    # The running DRBD instances with a copy on these nodes, which must be in sync before and after.
    mirrored: tuple[str, ...]
    traffic_mib: int
    # The moves among the commands.
    steps_before: tuple[Operation, ...]
    steps_after: tuple[Operation, ...]


class RollReport(Struct, frozen=True, kw_only=True):
    success: bool
    headline: str
    # Why each running instance that cannot move cannot.
    stuck: dict[str, str]
    # The nodes that are in no wave on their account.
    left_out: tuple[str, ...]
    waves: tuple[Wave, ...]
    # If it is in a wave.
    master: str | None
    traffic_mib: int
    warnings: tuple[str, ...]
    before: Snapshot
    after: Snapshot


class RollViews(Struct, frozen=True):
    """`report` is the JSON. The table and the page also draw on what every plan has."""

    report: RollReport
    general: PlanReport
    # Those of each wave.
    moves: tuple[tuple[MoveReport, ...], ...]


def roll_views(allocator: Allocator, roll: RollPlan, bounds: Bounds, more: Sequence[Inspection] = ()) -> RollViews:
    cluster = roll.plan.before.cluster
    general = plan_report(
        allocator, replace(roll.plan, moves=tuple(map(_plain, roll.plan.moves)), undone=()), bounds, more
    )
    reported = iter(general.moves)
    moves = tuple(tuple(islice(reported, len(wave.out) + len(wave.back))) for wave in roll.waves)
    stuck = stuck_reasons(roll.plan, bounds)
    warnings = tuple(unique((*_outages(roll), *_remarks(roll), *_lasting_harm(general), *general.warnings)))
    report = RollReport(
        success=roll.plan.success,
        headline=_headline(roll, general.headline),
        stuck=stuck,
        left_out=tuple(roll.left_out),
        waves=tuple(map(_wave, roll.waves, moves)),
        master=next((name for wave in roll.waves for name in wave.nodes if cluster.nodes[name].master), None),
        traffic_mib=general.traffic_mib,
        warnings=warnings,
        before=general.before,
        after=general.after,
    )
    undone = tuple(UndoneReport("stuck", f"{name} cannot move", why, "") for name, why in stuck.items())
    return RollViews(report, replace(general, headline=report.headline, undone=undone, warnings=warnings), moves)


def _plain(planned: PlannedMove) -> PlannedMove:
    """Soft limits are not asked of a wave, and a move home needs no excuse."""
    avoided = planned.move.avoided if planned.purpose != "return" else ()
    return replace(planned, move=replace(planned.move, overrode=(), avoided=avoided))


def _headline(roll: RollPlan, extent: str) -> str:
    rolled = sum(len(wave.nodes) for wave in roll.waves)
    if not rolled:
        return "No node can go down without stopping an instance"
    share = counted(rolled, "node") if not roll.left_out else f"Only {rolled} of {rolled + len(roll.left_out)} nodes"
    return f"{share} can go down in {counted(len(roll.waves), 'wave')}, with {extent}"


def _wave(wave: PlannedWave, moves: Sequence[MoveReport]) -> Wave:
    cluster, stopped, nodes = wave.meanwhile.cluster, [each.name for each in wave.stopped], set(wave.nodes)
    out, back = (
        tuple(step for move in part for step in move.steps) for part in (moves[: len(wave.out)], moves[len(wave.out) :])
    )
    pairs = (
        each for each in cluster.instances.itervalues() if len(each.nodes) > 1 and not nodes.isdisjoint(each.nodes)
    )
    mirrored = [each.name for each in pairs if may_run(each) and not _dead_half(cluster, each)]
    return Wave(
        nodes=wave.nodes,
        before=(*map(command_line, out), *(gnt_instance(["shutdown"], name) for name in stopped)),
        after=(
            *(gnt_instance(["startup"], instance.name) for instance in wave.stopped if should_run(instance)),
            *map(command_line, back),
        ),
        stopped=tuple(stopped),
        mirrored=tuple(sorted(set(mirrored).difference(stopped))),
        traffic_mib=sum(move.traffic_mib for move in moves),
        steps_before=out,
        steps_after=back,
    )


def _dead_half(cluster: Cluster, instance: Instance) -> str | None:
    return next((name for name in instance.nodes if cluster.nodes[name].dead), None)


def _outages(roll: RollPlan) -> Iterator[str]:
    cluster = roll.plan.before.cluster
    for node, instances in roll.left_out.items():
        if doubtful := [instance.name for instance in instances if why_location_unknown(cluster, instance)]:
            yield f"{node} is in no wave, since {listing(doubtful)} may be running there"
        elif dependent := [vm.name for vm in instances if runs_from_its_secondary(vm) and vm.nodes[1] == node]:
            yield f"{node} is in no wave, since it has the only good copy of {listing(dependent)}"
        else:
            names = listing(instance.name for instance in instances)
            way_out = "--stop-unmovable has the plan shut down what cannot, but never two replicas at once"
            yield f"{node} is in no wave, since {names} cannot move; {way_out}"
    for number, wave in enumerate(roll.waves, 1):
        # Of two nodes, no choice of waves could keep a majority.
        if len(wave.nodes) > minority_of(cluster) and len(cluster.nodes) > 2:
            yield f"wave {number} leaves at most half of the nodes up, and the master's daemons cannot start meanwhile"
        yield from (f"{each.name} cannot move, and is shut down during wave {number}" for each in wave.stopped)


def _lasting_harm(report: PlanReport) -> Iterator[str]:
    """What yields during a wave stays broken if an instance cannot come home. Every plan warns of N+1 already."""
    old = {(each.kind, each.nodes, each.instances) for each in report.before.violations}
    for each in report.after.violations:
        if each.kind not in OF_REDUNDANCY and (each.kind, each.nodes, each.instances) not in old:
            yield f"after the last wave, {each.text}; `htools repair` is for that"


def _remarks(roll: RollPlan) -> Iterator[str]:
    before, after = roll.plan.before.cluster, roll.plan.after.cluster
    rolled = {name for wave in roll.waves for name in wave.nodes}
    if not any(node.master for node in before.nodes.itervalues()):
        yield "the input does not say which node is the master, so it may not be last; plan with -L or a text dump"
    if down := [node.name for node in in_order(before.nodes) if node.offline and node.group in roll.plan.groups]:
        yield f"offline nodes, and in a text dump drained ones too, are in no wave: {listing(down)}"
    for instance in in_order(before.instances):
        name, old, new = instance.name, instance.nodes, after.instances[instance.name].nodes
        if new[0] != old[0]:
            home = before.nodes[old[0]]
            why = "a rule, a limit or a migration tag forbids it" if home.usable else f"it is {condition(home)}"
            yield f"{name} stays on {new[0]}, and does not return to {old[0]}: {why}"
        elif new != old:
            yield f"{name} keeps {new[1]} as its secondary, in place of {old[1]}"
        if (dead := _dead_half(after, after.instances[name])) and (only := rolled.intersection(new)):
            yield f"{name} has its only copy on {listing(only)} while {dead} is offline; `htools repair` mends that"
    for number, wave in enumerate(roll.waves, 1):
        for instance in filter(may_run, in_order(wave.meanwhile.cluster.instances)):
            is_awaited = (half := bad_half(instance)) and half[0] in wave.nodes and instance not in wave.stopped
            if is_awaited and (obstacle := mirror_obstacle(before, instance)):
                yield f"wave {number} cannot start while {'; '.join(obstacle)}"
        for stuck in (each.stuck for each in wave.copied if each.stuck):
            why = why_stuck(before, stuck) if stuck.fail_stats or stuck.closed else "the others take the room"
            yield f"wave {number} copies the disks of {stuck.instance.name}, which cannot go to its secondary: {why}"


def wave_rows(views: RollViews) -> list[Row]:
    waves = views.report.waves
    domain = shared_domain(node for wave in waves for node in wave.nodes)
    return [
        {
            "Wave": number,
            "Moves": len(moves),
            "Copies": sum(set(move.old_nodes) != set(move.new_nodes) for move in moves if len(move.old_nodes) > 1),
            "Stopped": len(wave.stopped),
            "Traffic": rounded_size(wave.traffic_mib),
            "Nodes": ", ".join(
                name.removesuffix(domain) + " (master)" * (name == views.report.master) for name in wave.nodes
            ),
        }
        for number, (wave, moves) in enumerate(zip(waves, views.moves, strict=True), 1)
    ]


def _at_most(lines: Sequence[str], lead: str) -> list[str]:
    return [
        *lines[:MAX_UNDONE],
        *[f"{lead}and {len(lines) - MAX_UNDONE} more, which --json lists"] * (len(lines) > MAX_UNDONE),
    ]


def roll_text(views: RollViews) -> str:
    report = views.report
    stuck = _at_most([f"  {name}: {why}." for name, why in report.stuck.items()], "  ")
    paragraphs = (
        ["These instances cannot move:", *stuck] if stuck else [],
        text_table(wave_rows(views), WAVE_FIGURES),
        [f"{report.headline}.", *sentences(views.general)],
        _at_most([f"Warning: {warning}." for warning in report.warnings], "Warning: "),
    )
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def roll_page(views: RollViews) -> str:
    """The score falls and rises again with every wave, so neither it nor its chart is shown."""
    by_wave = (
        titled_table(
            f"Wave {number}", [{k: v for k, v in row.items() if k != "Score"} for row in move_rows(moves)], NUMERIC
        )
        for number, moves in enumerate(views.moves, 1)
    )
    commands = tuple(
        line for wave in views.report.waves for line in (*wave.before, f"# work on {' '.join(wave.nodes)}", *wave.after)
    )
    sections = [titled_table("Waves", wave_rows(views), WAVE_FIGURES), *by_wave]
    return plan_page(replace(views.general, moves=(), commands=commands), sections)
