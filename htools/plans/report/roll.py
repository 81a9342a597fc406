"""A rolling reboot's report, and its views by wave."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from toolz import unique

from htools.allocator.report.mirrors import mirror_obstacle
from htools.allocator.report.phrases import condition, counted, rounded_size
from htools.allocator.report.reasons import why_stuck
from htools.backend import Commands, RollScript, Wave
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.status import bad_half, may_run, should_run, why_location_unknown
from htools.model.values import replace
from htools.plans.plan import Plan, PlannedMove, PlannedWave
from htools.plans.repair import N1_KINDS
from htools.plans.report.summary import MoveReport, PlanContext, PlanReport, plan_report
from htools.plans.report.views import (
    NUMERIC,
    Views,
    as_text,
    at_most,
    json_with,
    move_rows,
    plan_page,
    shared_domain,
    stuck_and_warnings,
    summary_lines,
    warning_lines,
)
from htools.plans.roll import Rolling, minority_of, roll_plan, runs_from_its_secondary
from htools.shell.page import titled_table
from htools.shell.tables import Row, text_table

WAVE_FIGURES = ("Wave", "Moves", "Copies", "Stopped", "Traffic")
JSON_KEYS = ("success", "headline", "stuck", "left_out", "waves", "master", "traffic_mib", "warnings")


def roll_goal(rolling: Rolling, context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = roll_plan(context.allocator, context.bounds, rolling, context.watch)
    report, nodes = plan_report(context, replace(plan, moves=tuple(map(_plain, plan.moves)))), plan.before.cluster.nodes
    reported = iter(report.moves)
    moves = tuple(tuple(islice(reported, len(wave.out) + len(wave.back))) for wave in plan.waves)
    return plan, replace(
        report,
        headline=_headline(plan, report.headline),
        warnings=tuple(unique((*_outages(plan), *_remarks(plan), *_new_violations(report), *report.warnings))),
        waves=tuple(
            replace(wave, before=(), after=()) if report.is_inventory else wave
            for wave in map(partial(_wave, context.commands), plan.waves, moves)
        ),
        wave_moves=moves,
        left_out=tuple(plan.left_out),
        master=next((name for wave in plan.waves for name in wave.nodes if nodes[name].master), None),
    )


def _plain(planned: PlannedMove) -> PlannedMove:
    """Drop the warnings that do not apply: soft limits yield during a wave, and a move home breaks nothing."""
    avoided = planned.move.avoided if planned.purpose != "return" else ()
    return replace(planned, move=replace(planned.move, overrode=(), avoided=avoided))


def _headline(plan: Plan, extent: str) -> str:
    rolled = sum(len(wave.nodes) for wave in plan.waves)
    if not rolled:
        return "No node can go down without stopping an instance"
    share = counted(rolled, "node") if not plan.left_out else f"Only {rolled} of {rolled + len(plan.left_out)} nodes"
    return f"{share} can go down in {counted(len(plan.waves), 'wave')}, with {extent}"


def _wave(commands: Commands, wave: PlannedWave, moves: Sequence[MoveReport]) -> Wave:
    cluster, stopped, nodes = wave.during.cluster, [instance.name for instance in wave.stopped], set(wave.nodes)
    out, back = (
        tuple(step for move in part for step in move.steps) for part in (moves[: len(wave.out)], moves[len(wave.out) :])
    )
    pairs = (
        instance
        for instance in cluster.instances.itervalues()
        if len(instance.nodes) > 1 and not nodes.isdisjoint(instance.nodes)
    )
    mirrored = [instance.name for instance in pairs if may_run(instance) and not _dead_half(cluster, instance)]
    return Wave(
        nodes=wave.nodes,
        before=(*map(commands.line, out), *(commands.power("shutdown", name) for name in stopped)),
        after=(
            *(commands.power("startup", instance.name) for instance in wave.stopped if should_run(instance)),
            *map(commands.line, back),
        ),
        stopped=tuple(stopped),
        mirrored=tuple(sorted(set(mirrored).difference(stopped))),
        traffic_mib=sum(move.traffic_mib for move in moves),
        steps_before=out,
        steps_after=back,
    )


def _dead_half(cluster: Cluster, instance: Instance) -> str | None:
    return next((name for name in instance.nodes if cluster.nodes[name].dead), None)


def _outages(plan: Plan) -> Iterator[str]:
    cluster = plan.before.cluster
    for node, instances in plan.left_out.items():
        if doubtful := [instance.name for instance in instances if why_location_unknown(cluster, instance)]:
            yield f"{node} is in no wave, since {listing(doubtful)} may be running there"
        elif dependent := [vm.name for vm in instances if runs_from_its_secondary(vm) and vm.nodes[1] == node]:
            yield f"{node} is in no wave, since it has the only good copy of {listing(dependent)}"
        else:
            names = listing(instance.name for instance in instances)
            way_out = "--stop-unmovable has the plan shut down what cannot, but never two replicas at once"
            yield f"{node} is in no wave, since {names} cannot move; {way_out}"
    for number, wave in enumerate(plan.waves, 1):
        # Of two nodes, no choice of waves could keep a majority.
        if len(wave.nodes) > minority_of(cluster) and len(cluster.nodes) > 2:
            yield f"wave {number} leaves at most half of the nodes up, and the master's daemons cannot start meanwhile"
        yield from (f"{instance.name} cannot move, and is shut down during wave {number}" for instance in wave.stopped)


def _new_violations(report: PlanReport) -> Iterator[str]:
    """Name what stays broken because an instance cannot come home. Every plan warns of N+1 already."""
    old = {(violation.kind, violation.nodes, violation.instances) for violation in report.before.violations}
    for violation in report.after.violations:
        if violation.kind not in N1_KINDS and (violation.kind, violation.nodes, violation.instances) not in old:
            yield f"after the last wave, {violation.text}; `htools repair` is for that"


def _remarks(plan: Plan) -> Iterator[str]:
    before, after = plan.before.cluster, plan.after.cluster
    rolled = {name for wave in plan.waves for name in wave.nodes}
    if not any(node.master for node in before.nodes.itervalues()):
        yield "the input does not say which node is the master, so it may not be last; plan with -L or a text dump"
    if down := [node.name for node in in_order(before.nodes) if node.offline and node.group in plan.groups]:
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
            yield f"{name} has its only copy on {listing(only)} while {dead} is offline; `htools repair` is for that"
    for number, wave in enumerate(plan.waves, 1):
        for instance in filter(may_run, in_order(wave.during.cluster.instances)):
            is_awaited = (half := bad_half(instance)) and half[0] in wave.nodes and instance not in wave.stopped
            if is_awaited and (obstacle := mirror_obstacle(before, instance)):
                yield f"wave {number} cannot start while {'; '.join(obstacle)}"
        for stuck in (undone.stuck for undone in wave.copied if undone.stuck):
            why = why_stuck(before, stuck) if stuck.fail_stats or stuck.closed else "the others take the room"
            yield f"wave {number} copies the disks of {stuck.instance.name}, which cannot go to its secondary: {why}"


def _wave_rows(report: PlanReport) -> list[Row]:
    waves = report.waves
    domain = shared_domain(node for wave in waves for node in wave.nodes)
    return [
        {
            "Wave": number,
            "Moves": len(moves),
            "Copies": sum(set(move.old_nodes) != set(move.new_nodes) for move in moves if len(move.old_nodes) > 1),
            "Stopped": len(wave.stopped),
            "Traffic": rounded_size(wave.traffic_mib),
            "Nodes": ", ".join(
                name.removesuffix(domain) + " (master)" * (name == report.master) for name in wave.nodes
            ),
        }
        for number, (wave, moves) in enumerate(zip(waves, report.wave_moves, strict=True), 1)
    ]


def _stuck_lines(report: PlanReport, verdict: str = "") -> list[str]:
    return [f"{name}{verdict}: {why}." for name, why in report.stuck.items()]


def roll_text(report: PlanReport) -> str:
    stuck = at_most([[f"  {line}"] for line in _stuck_lines(report)], "  ")
    return as_text(
        ["These instances cannot move:", *stuck] if stuck else [],
        text_table(_wave_rows(report), WAVE_FIGURES),
        [f"{report.headline}.", *summary_lines(report)],
        at_most([[line] for line in warning_lines(report)], "Warning: "),
    )


def roll_script(report: PlanReport, commands: Commands) -> str:
    comments = (*_stuck_lines(report, " cannot move"), f"{report.headline}.", *warning_lines(report))
    failure = None if report.success else f"Not every node has had its turn: {listing(report.left_out)}"
    return commands.roll_script(RollScript(comments, report.waves, report.master, failure))


def roll_page(report: PlanReport) -> str:
    """Make the page, without the score or its chart: it falls and rises again with every wave."""
    by_wave = (
        titled_table(
            f"Wave {number}", [{k: v for k, v in row.items() if k != "Score"} for row in move_rows(moves)], NUMERIC
        )
        for number, moves in enumerate(report.wave_moves, 1)
    )
    commands = tuple(
        line for wave in report.waves for line in (*wave.before, f"# work on {' '.join(wave.nodes)}", *wave.after)
    )
    sections = [titled_table("Waves", _wave_rows(report), WAVE_FIGURES), *by_wave]
    return plan_page(replace(report, moves=(), commands=() if report.is_inventory else commands), sections)


WAVE_VIEWS = Views(
    roll_text, roll_script, roll_page, partial(json_with, (*JSON_KEYS, "before", "after")), stuck_and_warnings
)
