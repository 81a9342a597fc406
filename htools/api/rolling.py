"""The public function that plans a rolling reboot, and the plan that it gives."""

from collections.abc import Iterable

from msgspec import Struct

from htools.api.library import or_raise, ready_for
from htools.api.plans import with_moves
from htools.api.results import notebook_view
from htools.formats.phrases import printable
from htools.formats.plans.asking import bounds_from
from htools.formats.plans.roll import RollViews, Wave, roll_page, roll_text, roll_views
from htools.formats.plans.roll_asking import rolling_from
from htools.formats.plans.roll_script import roll_script
from htools.formats.tables import Row
from htools.model.cluster import Cluster
from htools.model.mirror import once_synced
from htools.plans.roll import plan_roll


class Roll(Struct, frozen=True):
    """The `waves` lead to `cluster`. Unless it is a `success`, nodes are `left_out` for what is `stuck` there."""

    success: bool
    cluster: Cluster
    waves: tuple[Wave, ...]
    stuck: dict[str, str]
    left_out: tuple[str, ...]
    traffic_mib: int
    warnings: tuple[str, ...]
    _views: RollViews

    def rows(self) -> list[Row]:
        """One for each node that is in a wave, in order."""
        return [
            {"wave": number, "node": name, "group": self.cluster.nodes[name].group}
            for number, wave in enumerate(self.waves, 1)
            for name in wave.nodes
        ]

    def script(self) -> str:
        """What `--script` prints."""
        return roll_script(self._views.report) + "\n"

    def html(self) -> str:
        """The page that `--html` writes."""
        return roll_page(self._views)

    def __str__(self) -> str:
        return roll_text(self._views)

    def __repr__(self) -> str:
        return printable(f"<Roll: {self._views.report.headline}>")

    def _repr_html_(self) -> str:
        stuck = (f"{name} cannot move: {why}" for name, why in self.stuck.items())
        return notebook_view(self, self.rows(), *stuck, *self.warnings)


def roll(
    cluster: Cluster,
    *,
    groups: Iterable[str] = (),
    nodes: Iterable[str] | None = None,
    node_tags: Iterable[str] | None = None,
    max_wave: int | None = None,
    exclude: Iterable[str] = (),
    stop_unmovable: bool = False,
) -> Roll:
    """Waves of nodes that can be down together, each with the commands before and after it."""
    bounds = or_raise(bounds_from(cluster, groups, exclude, None, None))
    rolling = or_raise(rolling_from(cluster, bounds, nodes, node_tags, max_wave, stop_unmovable))
    allocator = ready_for("cluster", True)(once_synced(cluster))
    planned = plan_roll(allocator.state, allocator.options, bounds, rolling)
    views = roll_views(allocator, planned, bounds)
    report, after = views.report, with_moves(cluster, planned.plan)
    return Roll(
        report.success, after, report.waves, report.stuck, report.left_out, report.traffic_mib, report.warnings, views
    )
