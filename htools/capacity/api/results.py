"""The answers to capacity questions: frozen values that pickle, read well at a prompt, and convert to rows."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date, timedelta
from math import floor
from typing import Generic, TypeVar

from msgspec import Struct

from htools.allocator.report.phrases import counted
from htools.capacity.fill import Limit
from htools.errors import InputError
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.shell.tables import Row, aligned, escape, html_table

Key = TypeVar("Key", bound=Hashable)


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

    def rows(self) -> list[Row]:
        """One a group: its count, its limit and the reason, and what is left unusable there."""
        return [dict(row) for row in self._group_rows]

    def node_rows(self) -> list[Row]:
        """One a node: what it has for instances, what is free now, and what is left in the end."""
        return [dict(row) for row in self._node_rows]

    def placement(self) -> list[Row]:
        """With `pack`, one a counted instance: its `name`, its `size` and its `nodes`. Otherwise none."""
        return [dict(row) for row in self._placement]

    def full_on(self, per_week: float, start: date) -> date:
        """The day on which the last instance that fits one by one arrives, at `per_week` a week from `start`."""
        if not per_week > 0:
            raise InputError(f"the growth a week must be above 0, not {per_week}")
        count = self.count if self.one_by_one is None else self.one_by_one
        try:
            return start + timedelta(days=floor(7 * count / per_week + 1e-9))
        except OverflowError:
            raise InputError(f"at {per_week} a week, the cluster is not full before the year 10000") from None

    def __repr__(self) -> str:
        packed = "" if self.one_by_one is None else f" if packed, {self.one_by_one} one by one"
        return f"<Capacity: {self.count} more fit{packed} (bound {self.bound}), limited by {self.limit}>"

    def _repr_html_(self) -> str:
        return notebook_view(self, self.rows(), self.reason, *self.warnings)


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
        """One for each instance that had a copy on a lost node: its fate, where it is now, and why."""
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

    def rows(self) -> list[Row]:
        row: Row = {"count": self.count, "nodes": self.nodes, "hardware": self.hardware, "reason": self.reason}
        return [row if self.at_least is None else row | {"at_least": self.at_least}]

    def __repr__(self) -> str:
        nodes = "no number of nodes" if self.nodes is None else counted(self.nodes, "node")
        return f"<Purchase: {nodes} ({printable(self.hardware)}) for {counted(self.count, 'more instance')}>"


class Sweep(dict[Key, Capacity], Generic[Key]):
    """Each scenario's `Capacity`, in the order given."""

    def rows(self) -> list[Row]:
        """One a scenario."""
        rows = [
            {"scenario": key, "count": each.count, "bound": each.bound, "limit": each.limit}
            | ({} if each.one_by_one is None else {"one_by_one": each.one_by_one})
            | {f"unusable_{resource}": amount for resource, amount in each.unusable.items()}
            for key, each in self.items()
        ]
        return aligned(rows)

    def _repr_html_(self) -> str:
        return html_table(self.rows())


def notebook_view(result: object, rows: Sequence[Row], *remarks: str) -> str:
    paragraphs = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
    return f"<p><b>{escape(repr(result)[1:-1])}</b></p>{paragraphs}{html_table(rows)}"
