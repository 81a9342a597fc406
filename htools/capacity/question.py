"""The one path from a capacity question to its results, for the command and the library."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial

from msgspec import Struct
from returns.result import Result, Success
from toolz import concat, unique

from htools.allocator.answer import Allocator
from htools.allocator.report.phrases import counted, size
from htools.capacity.assumptions import cluster_sentences, demand_sentences
from htools.capacity.bound import is_open_to
from htools.capacity.changes import NodeSpec, model_node, suited_to
from htools.capacity.cheapest import MAX_MODELS, Model, cheapest_order, choices_for
from htools.capacity.demand import Mix, in_groups
from htools.capacity.fill import Fill, Progress, confined, fill, no_progress, pack_fill
from htools.capacity.purchase import smallest_offer
from htools.capacity.results import (
    AS_IT_IS,
    Capacity,
    Cheapest,
    Purchase,
    capacity_of,
    cheapest_of,
    date_when_full,
    money,
    purchase_of,
    survival_of,
)
from htools.capacity.scenario import Drain, MakeAllocator, Scenario, WhatIf, scenario_of
from htools.capacity.sizes import allowed_on
from htools.model.cluster import Cluster, in_order
from htools.model.names import listing
from htools.model.values import BadInput, collected, replace
from htools.rules.resources import in_demand


class Question(Struct, frozen=True):
    """What is asked of every scenario."""

    cluster: Cluster
    make_allocator: MakeAllocator
    mix: Mix
    # Count only in these. Empty means all.
    groups: Sequence[str] = ()
    pack: bool = False
    # How many more instances to buy nodes for.
    need: int | None = None
    # With these, the cheapest mix of them is bought.
    models: Sequence[Model] = ()
    # So many more instances a week, from that day.
    growth: tuple[float, date] | None = None
    # Given the name of a piece of work, how to show its progress.
    progress: Callable[[str], Progress] = lambda _: no_progress
    drain: Drain | None = None


def validated(question: Question) -> Result[Question, BadInput]:
    """Refuse sizes that could never be placed, and resolve their groups and networks. The functions below need that."""
    mix = in_groups(question.groups, question.mix).bind(partial(allowed_on, question.cluster))
    cluster = in_demand(question.cluster, (size.tags for size in question.mix))
    return mix.map(lambda allowed: replace(question, cluster=cluster, mix=allowed))


def capacities(question: Question, what_ifs: Sequence[WhatIf]) -> Result[list[Capacity], BadInput]:
    """Answer the question under each what-if. Those that are the same are counted once."""
    suited = [replace(what_if, hardware=_suited(question, what_if.hardware)) for what_if in what_ifs]
    distinct = {_name_of(what_if): what_if for what_if in suited}
    return Result.do(
        [dict(zip(distinct, found, strict=True))[_name_of(what_if)] for what_if in suited]
        # Every scenario is set up first, so that a mistake in the last does not wait for the counts.
        for scenarios in collected(
            map(
                partial(scenario_of, question.make_allocator, question.cluster, drain=question.drain), distinct.values()
            )
        )
        for found in collected(map(partial(_capacity, question), scenarios))
    )


def purchase(
    question: Question, need: int, hardware: NodeSpec, cluster: Cluster, progress: Progress = no_progress
) -> Result[Purchase, BadInput]:
    """Find how many nodes `cluster` needs. Their model is one of today's, so that a loss does not change it."""
    make_allocator, today, mix = partial(_allocator, question), question.cluster, question.mix
    if question.models:
        return priced_purchase(question, need, cluster, progress)

    def bought(spec: NodeSpec) -> Result[Purchase, BadInput]:
        return Result.do(
            purchase_of(cluster, need, offer)
            for model in model_node(today, spec)
            for offer in smallest_offer(make_allocator, cluster, mix, need, model, spec, progress)
        )

    def or_elsewhere(first: Purchase) -> Purchase:
        """If nodes do not help in the model's group, as when it is not N+1, try the other groups."""
        used = unique(node.group for node in in_order(today.nodes) if node.usable)
        asked = (name for name in used if name in (question.groups or today.groups))
        groups = [name for name in asked if any(is_open_to(today.groups[name], size) for size in mix)]
        is_open = first.nodes is None and len(groups) > 1 and not (hardware.like or hardware.group)
        others = (bought(_suited(question, replace(hardware, group=name))).value_or(first) for name in groups * is_open)
        return next((other for other in others if other.nodes is not None), first)

    return bought(_suited(question, hardware)).map(or_elsewhere)


def priced_purchase(
    question: Question, need: int, cluster: Cluster, progress: Progress = no_progress
) -> Result[Cheapest, BadInput]:
    """Find the cheapest mix of the question's models for `cluster`."""
    today, mix = question.cluster, question.mix
    return Result.do(
        cheapest_of(cluster, need, order)
        for choices in collected(choices_for(today, mix, model, question.groups) for model in question.models)
        for order in cheapest_order(partial(_allocator, question), cluster, mix, need, list(concat(choices)), progress)
    )


def assumed_in(question: Question, cluster: Cluster) -> tuple[str, ...]:
    """Say what a reader must know of the question, as it is put to `cluster`."""
    options = question.make_allocator(cluster).options
    groups = [cluster.groups[name] for name in question.groups] or in_order(cluster.groups)
    offers = (f"{model.name}{_described(model.hardware)} for {money(model.price)}" for model in question.models)
    return (
        *demand_sentences(question.mix, question.growth),
        *([f"The models are {listing(offers, MAX_MODELS)}."] if question.models else []),
        *cluster_sentences(cluster, groups, options),
    )


def _capacity(question: Question, scenario: Scenario) -> Result[Capacity, BadInput]:
    name, cluster, hardware = _name_of(scenario.what_if), scenario.cluster, scenario.what_if.hardware
    need, growth, progress = question.need, question.growth, question.progress(name)
    _, headline, warned = scenario.drained
    assumed = assumed_in(question, cluster)
    survival = survival_of(scenario.loss) if scenario.loss else None
    return Result.do(
        replace(
            capacity,
            warnings=warned + capacity.warnings,
            drain=headline,
            scenario=name,
            survival=survival,
            purchase=bought,
            full_date=full_date,
            assumptions=assumed,
        )
        for capacity in _filled(question, cluster, name).map(partial(capacity_of, groups=question.groups))
        for bought in (purchase(question, need, hardware, cluster, progress) if need else Success(None))
        for full_date in (date_when_full(capacity, *growth) if growth else Success(None))
    )


def _filled(question: Question, cluster: Cluster, name: str) -> Result[Fill, BadInput]:
    allocator = _allocator(question, cluster)

    def packed(greedy: Fill) -> Fill:
        (filled,) = question.progress(f"{name}, packed")(map(partial(pack_fill, allocator, question.mix), [greedy]), 1)
        return filled

    greedy = fill(allocator, question.mix, question.progress(name))
    return greedy.map(packed) if question.pack else greedy


def _allocator(question: Question, cluster: Cluster) -> Allocator:
    return confined(question.groups, question.make_allocator(cluster))


def _suited(question: Question, hardware: NodeSpec) -> NodeSpec:
    """Choose the model and group of new nodes by the demand, or else put them in the first group asked about."""
    suited = suited_to(question.cluster, question.mix, hardware)
    is_open = question.groups and not (suited.group or hardware.like)
    return _suited(question, replace(hardware, group=question.groups[0])) if is_open else suited


def _name_of(what_if: WhatIf) -> str:
    changes = [f"add {counted(what_if.new_nodes, 'node')}{_described(what_if.hardware)}"] * bool(what_if.new_nodes)
    changes += [f"vCPU ratio {what_if.vcpu_ratio:.12g}"] if what_if.vcpu_ratio else []
    changes += [f"memory ratio {what_if.memory_ratio:.12g}"] if what_if.memory_ratio else []
    changes += [f"spindle ratio {what_if.spindle_ratio:.12g}"] if what_if.spindle_ratio else []
    changes += [f"drain {target}" for target in what_if.drain]
    changes += [f"lose {target}" for target in what_if.lose]
    return ", ".join(changes) or AS_IT_IS


def _described(hardware: NodeSpec) -> str:
    parts = [f"like {hardware.like}"] if hardware.like else []
    parts += [f"{size(hardware.memory_mib)} memory"] if hardware.memory_mib is not None else []
    parts += [f"{size(hardware.disk_mib)} disk"] if hardware.disk_mib is not None else []
    parts += [counted(hardware.cpus, "CPU")] if hardware.cpus is not None else []
    parts += [f"{amount} {name}" for name, amount in hardware.resources]
    parts += [f"in {hardware.group}"] if hardware.group else []
    parts += hardware.tags or ()
    return f" ({', '.join(parts)})" if parts else ""
