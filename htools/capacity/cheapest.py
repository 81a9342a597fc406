"""The mix of models, and their groups, that holds a demand for the least money.

A solver proposes the cheapest purchase under a linear bound, and the allocator tries it. While that falls short, the
solver is asked for more. Then every cheaper purchase that the bounds allow is tried, as far as a budget goes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import islice
from math import ceil, fsum, inf
from typing import NamedTuple

from msgspec import Struct
from returns.result import Failure, Result, Success
from toolz import groupby

from htools.allocator.answer import Answer
from htools.capacity.bound import is_open_to, upper_bound
from htools.capacity.changes import NodeSpec, blank_node, model_node, suited_to, with_nodes_like
from htools.capacity.demand import Mix, Size, arrivals
from htools.capacity.fill import MAX_COUNT, Progress, attempts
from htools.capacity.scenario import MakeAllocator
from htools.capacity.supply import Counts, Supply, demanded, least_cost_program, linear_supply, supplied
from htools.model.cluster import Cluster, Node, in_order, too_many
from htools.model.outcomes import Allocation
from htools.model.values import BadInput, collected, replace
from htools.rules.resources import amounts_in
from htools.rules.tags import HAS

MAX_MODELS = 20
# The solver is asked so often, and gives up after so many purchases in a row that hold no more.
MAX_PROPOSALS, MAX_STALLS = 24, 4
# A purchase whose bound falls short by no more than this share is not tried: a trial would tell little more.
NEAR_MISS = 0.02
# To make sure that nothing cheaper will do: the purchases that are looked at, and the instances that are placed.
MAX_LOOKED_AT, MAX_PLACED = 5_000, 1_500
# Building an allocator takes about as long as placing one instance for each so many nodes and instances.
BUILT_IN_A_PLACEMENT = 100
# Prices and measures are floats.
TOLERANCE = 1e-9


class Model(Struct, frozen=True):
    """A node that can be bought."""

    name: str
    hardware: NodeSpec
    price: float


class Choice(NamedTuple):
    """A model in one group, as a copy of the node `like`."""

    model: Model
    like: Node
    hardware: NodeSpec


class Trial(Struct, frozen=True):
    """How many instances each group takes once `counts` are bought. There is no `refusal` if all fit."""

    counts: Counts
    cluster: Cluster
    by_group: Counter[str]
    refusal: Answer | None


class Order(Struct, frozen=True):
    """The best trial. No purchase that costs less than `least_price` will do."""

    choices: Sequence[Choice]
    trial: Trial
    price: float
    least_price: float


def choices_for(
    cluster: Cluster, mix: Mix, model: Model, groups: Sequence[str]
) -> Result[tuple[Choice, ...], BadInput]:
    """Put a model in the group that it names, or else in each that takes some size. Its figures are alike in all."""

    def in_groups(usual: Node) -> Result[tuple[Choice, ...], BadInput]:
        given, blank = model.hardware, blank_node(usual, model.hardware)
        fixed = replace(given, memory_mib=blank.total_memory_mib, disk_mib=blank.total_disk_mib, cpus=blank.total_cpus)
        used = dict.fromkeys(
            node.group for node in in_order(cluster.nodes) if node.usable and node.group in (groups or cluster.groups)
        )
        wanted = [name for name in used if any(is_open_to(cluster.groups[name], size) for size in mix)]
        names = [blank.group] if given.group or given.like or not wanted else wanted
        specs = [suited_to(cluster, mix, replace(fixed, group=name)) for name in names]
        return collected(model_node(cluster, spec).map(partial(choice, spec)) for spec in specs)

    def choice(spec: NodeSpec, like: Node) -> Choice:
        # A price is for what the model says. It does not bring the GPUs of a node that only lends its tags.
        unpaid = dict.fromkeys(() if model.hardware.like or spec.tags is not None else amounts_in(HAS, like.tags), 0)
        return Choice(model, like, replace(spec, resources=tuple((unpaid | dict(spec.resources)).items())))

    return model_node(cluster, suited_to(cluster, mix, model.hardware)).bind(in_groups)


def cheapest_order(
    make_allocator: MakeAllocator, cluster: Cluster, mix: Mix, count: int, offered: Sequence[Choice], progress: Progress
) -> Result[Order, BadInput]:
    """Find the cheapest purchase with which `count` more instances are placed one by one, or else the best attempt."""
    if excess := too_many("instances", count, MAX_COUNT):
        return Failure(BadInput(excess))
    # The largest are added first, which spreads the nodes over racks most evenly.
    choices = sorted(offered, key=lambda choice: -(choice.hardware.memory_mib or 0))

    def grown(counts: Counts) -> Result[Cluster, BadInput]:
        def add(before: Result[Cluster, BadInput], at: int) -> Result[Cluster, BadInput]:
            _, like, hardware = choices[at]
            return before.bind(lambda smaller: with_nodes_like(smaller, counts[at], like, hardware))

        return reduce(add, (at for at, number in enumerate(counts) if number), Success(cluster))

    @cache
    def trial(counts: Counts) -> Trial | None:
        """Place the demand. A purchase past the limits on nodes cannot be tried."""
        if (bought := grown(counts).value_or(None)) is None:
            return None
        by_group, refusal = Counter[str](), None
        for attempt in progress(islice(attempts(make_allocator(bought), mix), count), count):
            if isinstance(allocation := attempt.answer.outcome, Allocation):
                by_group[allocation.placement.group.name] += 1
            else:
                refusal = attempt.answer
        return Trial(counts, bought, by_group, refusal)

    @cache
    def bound(counts: Counts) -> int:
        return grown(counts).map(lambda bought: upper_bound(make_allocator(bought), mix)).value_or(0)

    def search(probed: Cluster) -> Order:
        samples = in_order(probed.nodes)[len(cluster.nodes) :]
        supply = linear_supply(make_allocator(cluster), make_allocator(probed), samples, list(mix))
        prices, names = [choice.model.price for choice in choices], [choice.model.name for choice in choices]
        market = _Market(supply, prices, names, [node.group for node in samples], mix, count)
        best, least_price = _first_that_holds(market, trial, bound)
        if best is None:
            # Only for the reason why it does not help.
            best = trial((2,) * len(choices)) or trial((1,) * len(choices))
        assert best is not None, "one of each is within the limits"
        if best.refusal is None and least_price < market.price(best.counts):
            effort = 1 + (len(cluster.nodes) + len(cluster.instances)) // BUILT_IN_A_PLACEMENT
            best, least_price = _made_sure(market, trial, bound, effort, best, least_price)
        return Order(choices, best, market.price(best.counts), least_price)

    return grown((1,) * len(choices)).map(search)


class _Market(NamedTuple):
    """The question as the linear bound sees it, with each choice's price, model and group."""

    supply: Supply
    prices: Sequence[float]
    models: Sequence[str]
    groups: Sequence[str]
    mix: Mix
    wanted: int

    def price(self, counts: Counts) -> float:
        return _tidy(fsum(count * price for count, price in zip(counts, self.prices, strict=True)))

    def demand(self, count: int) -> Counter[Size]:
        return Counter(islice(arrivals(self.mix), count))

    def total(self, counts: Counts, measure: int) -> float:
        return sum(supplied(ceilings, counts, measure) for ceilings in self.supply.ceilings.values())

    def headroom(self, counts: Counts, needs: Mapping[int, float]) -> float:
        """Tell how many times over the bound allows the `needs`."""
        return min((self.total(counts, measure) / need for measure, need in needs.items()), default=inf)


def _tidy(price: float) -> float:
    rounded = float(f"{price:.12g}")
    return int(rounded) if rounded.is_integer() else rounded


def _first_that_holds(
    market: _Market, trial: Callable[[Counts], Trial | None], bound: Callable[[Counts], int]
) -> tuple[Trial | None, float]:
    """Find a purchase that will do, or else the one that holds most; and a price below which none can."""
    from htools.packing.solver import solve  # for start-up: only a purchase by price needs HiGHS

    needs = demanded(market.supply, market.demand(market.wanted))
    target, barred, best, stalls, floor = market.wanted, set[int](), None, 0, None
    for proposal in range(MAX_PROPOSALS):
        values, ceiling = solve(least_cost_program(market.supply, market.prices, market.demand(target), barred))
        floor = max(0, -ceiling) if floor is None else floor
        counts = tuple(values.get(at, 0) for at in range(len(market.prices)))
        allowed = max(target, int(min(market.headroom(counts, needs) * market.wanted, MAX_COUNT)))
        if values and proposal < MAX_PROPOSALS // 2 and 0 < market.wanted - bound(counts) <= NEAR_MISS * market.wanted:
            target = allowed + market.wanted - bound(counts)
            continue
        if not values or (tried := trial(counts)) is None:
            break
        if tried.refusal is None:
            price = market.price(counts)
            return tried, price if floor >= price * (1 - TOLERANCE) else _tidy(floor)
        placed = tried.by_group.total()
        # A group that takes nothing even with new nodes, as one that is not N+1 may, is left out from now on.
        idle = {
            group for group, number in zip(market.groups, counts, strict=True) if number and not tried.by_group[group]
        }
        more = barred | {at for at, group in enumerate(market.groups) if group in idle}
        stalls, best = (stalls + 1, best) if best and placed <= best.by_group.total() else (0, tried)
        if barred < more and len(more) < len(counts):
            barred, stalls = more, 0
        elif stalls == MAX_STALLS:
            break
        else:
            target = allowed + (market.wanted - placed) * 2**stalls
    return best, 0


def _made_sure(
    market: _Market,
    trial: Callable[[Counts], Trial | None],
    bound: Callable[[Counts], int],
    effort: int,
    best: Trial,
    floor: float,
) -> tuple[Trial, float]:
    """Try the cheaper purchases, the likeliest first. `effort` is that of a bound, in placements."""
    needs = demanded(market.supply, market.demand(market.wanted))
    # The placements so far count too, or a large demand would take too long. Some bounds are always worth their time.
    budget = max(MAX_PLACED - 2 * market.wanted, MAX_PLACED // 3)

    def is_settled(counts: Counts) -> bool:
        """Rule a purchase out, or make it the best; unless the budget is spent."""
        nonlocal best, budget
        if market.price(counts) >= market.price(best.counts) or counts in settled:
            return True
        if (budget := budget - effort) < 0:
            return False
        if bound(counts) >= market.wanted:
            if not (budget >= market.wanted and (tried := trial(counts))):
                # No proof can follow, and further bounds would not lower the price.
                budget = 0
                return False
            budget -= effort + tried.by_group.total()
            best = best if tried.refusal else tried
        settled.add(counts)
        return True

    # The bound flatters some models more than others, so each is first tried alone, for as long as that saves money.
    settled = set[Counts]()
    for positions in groupby(market.models.__getitem__, range(len(market.models))).values():
        while True:
            most = ceil(market.price(best.counts) / market.prices[positions[0]] * (1 - TOLERANCE)) - 1
            alone = (tuple(most * (at == chosen) for at in range(len(market.models))) for chosen in positions)
            counts = max(alone, key=lambda counts: market.headroom(counts, needs))
            if most < 1 or market.headroom(counts, needs) < 1 or not is_settled(counts) or best.counts != counts:
                break
    looked_at = list(islice(_cheaper(market, needs, market.price(best.counts)), MAX_LOOKED_AT + 1))
    open_ones = sorted(filter(None, looked_at), key=lambda counts: -market.headroom(counts, needs))
    untried = [market.price(counts) for counts in open_ones if not is_settled(counts)]
    least = floor if len(looked_at) > MAX_LOOKED_AT else max(floor, min(untried, default=inf))
    return best, min(least, market.price(best.counts))


def _cheaper(market: _Market, needs: Mapping[int, float], price: float) -> Iterator[Counts | None]:
    """Yield each purchase below `price` that the linear bound allows, and None for each other that was looked at."""
    gains = {at: gain for ceilings in market.supply.ceilings.values() for at, gain in ceilings[0].gains.items()}
    # From each choice on, the most that money buys in each measure.
    rates = [
        {
            measure: max((gain[measure] / market.prices[at] for at, gain in gains.items() if at >= first), default=0)
            for measure in needs
        }
        for first in range(len(market.prices))
    ]

    @cache
    def of_group(group: str, counts: Counts) -> dict[int, float]:
        return {measure: supplied(market.supply.ceilings[group], counts, measure) for measure in needs}

    stack = [((0,) * len(market.prices), 0)]
    while stack:
        counts, first = stack.pop()
        shares = [
            of_group(group, tuple(count * (home == group) for count, home in zip(counts, market.groups, strict=True)))
            for group in market.supply.ceilings
        ]
        left = price - market.price(counts)
        lacking = {
            measure: need * (1 - TOLERANCE) - sum(share[measure] for share in shares) for measure, need in needs.items()
        }
        yield counts if all(amount <= 0 for amount in lacking.values()) else None
        for at in range(first, len(counts)):
            if market.prices[at] < left * (1 - TOLERANCE) and all(
                lacking[measure] <= left * rates[at][measure] for measure in needs
            ):
                stack.append(((*counts[:at], counts[at] + 1, *counts[at + 1 :]), at))
