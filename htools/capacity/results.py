"""The answers to capacity questions: frozen values that pickle, read well at a prompt, and convert to rows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import islice, product
from math import floor, isinf
from typing import Generic, TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success
from toolz import frequencies, groupby, merge_with

from htools.allocator.report.phrases import condition, counted, size
from htools.allocator.report.reasons import distinct_warnings, why_not_placed, why_refused, why_stuck
from htools.capacity.cheapest import Order
from htools.capacity.fill import INELIGIBLE, Fill, Limit, Sample, group_gauges
from htools.capacity.purchase import Offer
from htools.capacity.scenario import Loss, obstacles
from htools.check.findings import NOT_REDUNDANT
from htools.check.report import finding_text
from htools.errors import or_raise
from htools.kernel.figures import BUILT_IN_COLUMNS, Amounts, Gauge, gauge_of
from htools.kernel.state import State
from htools.model.cluster import Cluster, Node, in_order
from htools.model.instance import Instance
from htools.model.names import listing, printable
from htools.model.outcomes import Denied, GroupResults, Stuck
from htools.model.tags import failure_domain
from htools.model.values import BadInput, FrozenDict, replace
from htools.rules.resources import amounts_in
from htools.rules.tags import HAS
from htools.shell.tables import Row, escape, html_table, with_same_columns

Key = TypeVar("Key", bound=Hashable)
AS_IT_IS = "as it is"
# A resource of such a name would overwrite them.
OWN_COLUMNS = ("node", "group", "state", "reserve_mib")


class Survival(Struct, frozen=True):
    """What the loss of `nodes` does to the instances, by name, and the `cluster` after the rescue."""

    nodes: tuple[str, ...]
    lost: tuple[str, ...]
    # These run on a new primary.
    restarted: tuple[str, ...]
    # These run, but no node can take their second DRBD copy.
    unmirrored: tuple[str, ...]
    warnings: tuple[str, ...]
    cluster: Cluster
    _rows: tuple[Row, ...]

    def rows(self) -> list[Row]:
        """Give a row for each instance that had a copy on a lost node: its fate, where it is now, and why."""
        return [dict(row) for row in self._rows]

    def __repr__(self) -> str:
        fates = f"{len(self.lost)} lost, {len(self.restarted)} restarted, {len(self.unmirrored)} unmirrored"
        return f"<Survival of losing {counted(len(self.nodes), 'node')}: {fates}>"

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), *self.warnings)


class Purchase(Struct, frozen=True):
    """`count` more instances fit with `nodes` more of that `hardware`, and `cluster` has those nodes, empty.

    If more nodes do not help, `nodes` is None, `reason` says why, and `cluster` is unchanged.
    """

    count: int
    nodes: int | None
    hardware: str
    reason: str | None
    cluster: Cluster
    # None if `nodes` is sure to be the least. Otherwise one less will not do, and nor will fewer than this.
    at_least: int | None = None
    assumptions: tuple[str, ...] = ()

    def rows(self) -> list[Row]:
        row: Row = {"count": self.count, "nodes": self.nodes, "hardware": self.hardware, "reason": self.reason}
        return [row if self.at_least is None else row | {"at_least": self.at_least}]

    def __repr__(self) -> str:
        nodes = "no number of nodes" if self.nodes is None else counted(self.nodes, "node")
        return f"<Purchase: {nodes} ({printable(self.hardware)}) for {counted(self.count, 'more instance')}>"


class Cheapest(Purchase, frozen=True, kw_only=True):
    """A purchase of several models, for `price` in all. No purchase under `least_price` will do.

    If the models do not help, both are None.
    """

    price: float | None
    least_price: float | None
    by_model: Mapping[str, int]
    by_group: Mapping[str, int]
    _rows: tuple[Row, ...] = ()

    @property
    def proved(self) -> bool:
        """Whether it is sure to be the cheapest."""
        return self.price is not None and self.price == self.least_price

    def rows(self) -> list[Row]:
        """Give a row for each model in each group and failure domain: how many to buy, and for how much."""
        return [dict(row) for row in self._rows]

    def html(self) -> str:
        """Give one self-contained page, with what to buy and what was assumed."""
        from htools.capacity.report import purchase_page  # it imports this module

        return purchase_page(self)

    def __repr__(self) -> str:
        verdict = "the models do not help" if self.price is None else f"{listed_models(self)} for {money(self.price)}"
        return printable(f"<Cheapest: {verdict}{', proved least' * self.proved}>")

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), *filter(None, [self.reason]))


def listed_models(bought: Cheapest) -> str:
    return listing([f"{count} {name}" for name, count in bought.by_model.items() if count] or ["nothing"], 20)


def money(price: float) -> str:
    return f"{price:,.0f}" if price == round(price) else f"{price:,.2f}"


class Capacity(Struct, frozen=True):
    """`count` more instances fit, and no placement could hold more than `bound`. `cluster` has them all placed."""

    count: int
    bound: int
    limit: Limit
    reason: str
    by_size: Mapping[str, int]
    by_group: Mapping[str, int]
    # What is still free in the end: `memory_mib`, `disk_mib`, `vcpus`, and each countable resource by its name.
    unusable: Mapping[str, int | None]
    warnings: tuple[str, ...]
    cluster: Cluster
    _group_rows: tuple[Row, ...]
    _node_rows: tuple[Row, ...]
    # Only with `pack`: the count that `hail` would reach if the instances came one by one.
    one_by_one: int | None = None
    _placement: tuple[Row, ...] = ()
    # By resource as in `unusable`, then by group: the share that is free, after so many instances one by one.
    headroom: Mapping[str, Mapping[str, Sequence[tuple[int, float]]]] = {}
    # The what-if, and the answers to the command's other questions. What was not asked is None.
    scenario: str = AS_IT_IS
    survival: Survival | None = None
    purchase: Purchase | None = None
    full_date: date | None = None
    # What it takes to read the result on its own: the sizes, the rules, the growth.
    assumptions: tuple[str, ...] = ()
    # How the plan for the what-if's drained nodes ends, in a sentence.
    drain: str | None = None

    def rows(self) -> list[Row]:
        """Give a row for each group: its count, its limit and the reason, and what is left unusable there."""
        return [dict(row) for row in self._group_rows]

    def node_rows(self) -> list[Row]:
        """Give a row for each node: what it has for instances, what is free now, and what is left in the end."""
        return [dict(row) for row in self._node_rows]

    def placement(self) -> list[Row]:
        """With `pack`, give a row for each counted instance: its `name`, its `size` and its `nodes`. Otherwise none."""
        return [dict(row) for row in self._placement]

    def full_on(self, per_week: float, start: date) -> date:
        """Give the day on which the last instance that fits one by one arrives, at `per_week` a week from `start`."""
        return or_raise(date_when_full(self, per_week, start))

    def html(self) -> str:
        """Give the page that `--html` writes, with its charts."""
        from htools.capacity.report import report_page  # it imports this module

        return report_page(self, [self])

    def __repr__(self) -> str:
        packed = "" if self.one_by_one is None else f" if packed, {self.one_by_one} one by one"
        return f"<Capacity: {self.count} more fit{packed} (bound {self.bound}), limited by {self.limit}>"

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), self.reason, *self.warnings)


class Sweep(FrozenDict[Key, Capacity], Generic[Key]):
    """Each scenario's `Capacity`, in the order given."""

    def rows(self) -> list[Row]:
        """Give a row for each scenario."""
        rows = [
            {"scenario": key, "count": found.count, "bound": found.bound, "limit": found.limit}
            | ({} if found.one_by_one is None else {"one_by_one": found.one_by_one})
            | {f"unusable_{resource}": amount for resource, amount in found.unusable.items()}
            for key, found in self.items()
        ]
        return with_same_columns(rows)

    def _repr_html_(self) -> str:
        return html_table(self.rows())


def notebook_view(result: object, rows: Sequence[Row], *remarks: str) -> str:
    paragraphs = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
    return f"<p><b>{escape(repr(result)[1:-1])}</b></p>{paragraphs}{html_table(rows)}"


def capacity_of(filled: Fill, groups: Sequence[str] = ()) -> Capacity:
    """Put a fill in words and rows, for `groups` or else for all."""
    full = filled.refused.answer.after
    gauges = {name: gauge for name, gauge in group_gauges(full).items() if not groups or name in groups}
    unusable = dict.fromkeys(BUILT_IN_COLUMNS, 0) | merge_with(sum, [gauge.free for gauge in gauges.values()])
    # The limit of the group that took most stands for the cluster's.
    main = max(gauges, key=lambda name: (filled.limits[name] not in INELIGIBLE, filled.by_group[name]), default=None)
    nodes = (node for node in in_order(full.cluster.nodes) if node.group in gauges)
    return Capacity(
        count=sum(filled.by_size.values()),
        bound=filled.bound,
        limit="nodes" if main is None else filled.limits[main],
        reason=why_not_placed(filled.refused.answer) if main is None else _main_reason(filled, main),
        by_size=FrozenDict({size.name: count for size, count in filled.by_size.items()}),
        by_group=FrozenDict({name: filled.by_group[name] for name in gauges}),
        unusable=FrozenDict(amount_columns("", unusable)),
        warnings=(*distinct_warnings(filled.warned), *_past_n1(filled)),
        cluster=full.cluster,
        _group_rows=tuple(_group_row(filled, name, gauge) for name, gauge in gauges.items()),
        _node_rows=tuple(_node_row(filled.before, full, node) for node in nodes),
        one_by_one=filled.one_by_one,
        _placement=tuple(
            {"name": instance.name, "size": size.name, "nodes": hosts} for instance, hosts, size in filled.placement
        ),
        headroom=_headroom(filled.samples, gauges),
    )


def date_when_full(capacity: Capacity, per_week: float, start: date) -> Result[date, BadInput]:
    if not per_week > 0:
        return Failure(BadInput(f"the growth a week must be above 0, not {per_week}"))
    count = capacity.count if capacity.one_by_one is None else capacity.one_by_one
    try:
        return Success(start + timedelta(days=floor(7 * count / per_week + 1e-9)))
    except OverflowError:
        return Failure(BadInput(f"at {per_week} a week, the cluster is not full before the year 10000"))


def amount_columns(prefix: str, amounts: Amounts) -> Row:
    return {
        prefix + key: None if isinf(amount) else amount for key, amount in amounts.items() if key not in OWN_COLUMNS
    }


def _main_reason(filled: Fill, group: str) -> str:
    reason = _why_full(filled, group)
    of_one_group = len(filled.by_group) > 1 and isinstance(filled.refused.answer.outcome, GroupResults)
    which = f"for the next {filled.refused.size.name}, " if len(filled.by_size) > 1 else ""
    where = f"in group {group}, " if of_one_group and f"group {group} " not in reason else ""
    return which + where + reason


def _why_full(filled: Fill, group: str) -> str:
    refusal = filled.refused.answer
    if filled.limits[group] == "unallocable":
        return "the size names another group" if filled.refused.size.group else "the allocation policy is unallocable"
    if isinstance(group_results := refusal.outcome, GroupResults):
        own = tuple(Failure(no_fit) for no_fit in group_results.no_fits if no_fit.group.name == group)
        return why_refused(refusal.after.cluster, replace(group_results, results=own))
    return why_not_placed(refusal)


def _past_n1(filled: Fill) -> Iterator[str]:
    for group, count in filled.within_n1.items():
        yield (
            f"group {group} has exclusive storage, where the allocator keeps no room for a node's failure:"
            f" it stays N+1 with only {count} of its {counted(filled.by_group[group], 'new instance')}"
        )


def _group_row(filled: Fill, group: str, gauge: Gauge) -> Row:
    verdict = {"group": group, "count": filled.by_group[group], "limit": filled.limits[group]}
    left = amount_columns("unusable_", gauge.free) | {"reserve_mib": gauge.reserve_mib}
    return verdict | left | {"reason": _why_full(filled, group)}


def _node_row(before: State, full: State, node: Node) -> Row:
    now, in_the_end = gauge_of(before.columns, [node.name]), gauge_of(full.columns, [node.name])
    return (
        {"node": node.name, "group": node.group, "state": condition(node)}
        | amount_columns("", now.capacity)
        | amount_columns("free_", now.free)
        | amount_columns("unusable_", in_the_end.free)
        | {"reserve_mib": in_the_end.reserve_mib}
    )


def _headroom(
    samples: Sequence[Sample], groups: Iterable[str]
) -> Mapping[str, Mapping[str, Sequence[tuple[int, float]]]]:
    """Trace the free share of each resource. The DRBD reserve is not free, and an unlimited resource is all free."""
    found: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for group, sample in product(groups, samples):
        gauge = sample.groups[group]
        free = amount_columns("", gauge.free)
        free["memory_mib"] -= gauge.reserve_mib
        for resource, whole in amount_columns("", gauge.capacity).items():
            share = 1.0 if whole is None else free[resource] / max(1, whole)
            found.setdefault(resource, {}).setdefault(group, []).append((sample.count, share))
    return FrozenDict(
        {key: FrozenDict({group: tuple(line) for group, line in lines.items()}) for key, lines in found.items()}
    )


def survival_of(loss: Loss) -> Survival:
    cluster, stopped_by = loss.cluster, obstacles(loss)
    rows = tuple(_instance_row(cluster, instance, stopped_by.get(instance.name)) for instance in loss.affected)
    return Survival(
        nodes=tuple(node.name for node in in_order(cluster.nodes) if node.name in loss.nodes),
        lost=tuple(row["instance"] for row in rows if row["fate"] == "lost"),
        restarted=tuple(row["instance"] for row in rows if row["primary"] not in (None, row["old_primary"])),
        unmirrored=tuple(row["instance"] for row in rows if row["fate"] == "unmirrored"),
        warnings=(*distinct_warnings(loss.answers), *_findings_after(loss)),
        cluster=cluster,
        _rows=rows,
    )


def _findings_after(loss: Loss) -> Iterator[str]:
    """Warn once for each kind of finding in each group. A stranded instance shows in its node's failure."""
    cluster = loss.cluster
    on_nodes = (finding for finding in loss.findings if finding.nodes and finding.kind not in ("stranded", "tag"))
    by_kind = groupby(lambda finding: (cluster.nodes[finding.nodes[0]].group, finding.kind), on_nodes)
    for (group, kind), (first, *others) in by_kind.items():
        verdict = f"group {group} is not N+1: " if kind in NOT_REDUNDANT else ""
        more = f" (and {len(others)} more like it)" if others else ""
        yield f"after the loss, {verdict}{finding_text(cluster, first)}{more}"


def _instance_row(cluster: Cluster, before: Instance, obstacle: Stuck | Denied | None) -> Row:
    after = cluster.instances.get(before.name)
    hosts = [name for name in after.nodes if not cluster.nodes[name].offline] if after else []
    if after is None:
        fate = "lost"
    elif len(hosts) < after.node_count:
        fate = "unmirrored"
    else:
        fate = "remirrored" if hosts[0] == before.nodes[0] else "restarted"
    return {
        "instance": before.name,
        "template": before.template,
        "fate": fate,
        "old_primary": before.nodes[0],
        "primary": hosts[0] if hosts else None,
        "secondary": hosts[1] if len(hosts) > 1 else None,
        "reason": _why_not_saved(cluster, before, obstacle) if obstacle else None,
    }


def _why_not_saved(cluster: Cluster, before: Instance, obstacle: Stuck | Denied) -> str:
    if isinstance(obstacle, Denied):
        return obstacle.reason
    if obstacle.cause == "immovable":
        return f"its {before.template} disks were only on {before.nodes[0]}"
    if before.template == "drbd" and all(cluster.nodes[name].offline for name in before.nodes):
        return f"both its copies were on {listing(before.nodes)}"
    return why_stuck(cluster, obstacle)


def hardware_text(node: Node) -> str:
    disk = size(node.total_disk_mib) if node.total_disk_mib else "no disk"
    hardware = f"{size(node.total_memory_mib)} / {counted(node.total_cpus, 'CPU')} / {disk}"
    hardware += "".join(f" / {amount} {name}" for name, amount in amounts_in(HAS, node.tags).items() if amount)
    return hardware


def cheapest_of(cluster: Cluster, count: int, order: Order) -> Cheapest:
    trial, rows = order.trial, list[Row]()
    new = iter(in_order(trial.cluster.nodes)[len(cluster.nodes) :])
    by_model = dict.fromkeys((choice.model.name for choice in order.choices), 0)
    if trial.refusal is not None:
        bought = counted(sum(trial.counts), "more node")
        reason = f"even with {bought} only {trial.by_group.total()} fit: {why_not_placed(trial.refusal)}"
        return Cheapest(
            count,
            None,
            listing(by_model),
            reason,
            cluster,
            by_model=FrozenDict(by_model),
            by_group=FrozenDict(),
            price=None,
            least_price=None,
        )
    for (model, _, _), number in zip(order.choices, trial.counts, strict=True):
        by_model[model.name] += number
        for domain, nodes in groupby(partial(failure_domain, trial.cluster), islice(new, number)).items():
            where = {"model": model.name, "group": nodes[0].group, "domain": domain}
            cost = {"price": model.price, "cost": round(len(nodes) * model.price, 9)}
            rows.append(where | {"nodes": len(nodes), **cost, "hardware": hardware_text(nodes[0])})
    by_group = merge_with(sum, [{row["group"]: row["nodes"]} for row in rows])
    places = (f"{row['nodes']} {row['model']} in {row['domain'] or 'group ' + row['group']}" for row in rows)
    return Cheapest(
        count,
        sum(trial.counts),
        ", ".join(places),
        None,
        trial.cluster,
        price=order.price,
        least_price=order.least_price,
        by_model=FrozenDict(by_model),
        by_group=FrozenDict(by_group),
        _rows=tuple(rows),
    )


def purchase_of(cluster: Cluster, count: int, offer: Offer) -> Purchase:
    hardware = f"{hardware_text(offer.node)} in group {offer.node.group}"
    new = (bought for bought in in_order(offer.cluster.nodes) if bought.name not in cluster.nodes)
    if domains := frequencies(filter(None, (failure_domain(offer.cluster, bought) for bought in new))):
        hardware += f": {listing(f'{number} in {domain}' for domain, number in domains.items())}"
    if offer.refusal is None:
        return Purchase(count, offer.nodes, hardware, None, offer.cluster, offer.at_least)
    reason = f"even with {counted(offer.nodes, 'more node')} only {offer.placed} fit: {why_not_placed(offer.refusal)}"
    return Purchase(count, None, hardware, reason, cluster)
