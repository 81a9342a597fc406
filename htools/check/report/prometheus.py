"""Metrics in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from htools.check.health import Health

# A gauge's name, its help, the names of its labels, and its value for each set of labels.
Series = tuple[str, str, Sequence[str], Mapping[Any, float]]


def metrics_text(health: Health | None, now: float) -> str:
    """With no `health` the cluster could not be checked, and nothing is said of it."""
    run: list[Series] = [
        ("check_success", "1 if the cluster could be read and checked, else 0.", (), {(): health is not None}),
        ("check_timestamp_seconds", "When the check ended.", (), {(): now}),
    ]
    registry = CollectorRegistry()
    for name, described, labels, values in (*run, *(_series(health) if health else ())):
        gauge = Gauge(f"htools_{name}", described, labels, registry=registry)
        for labelled, value in values.items():
            (gauge.labels(*labelled) if labels else gauge).set(value)
    return generate_latest(registry).decode()


def _series(health: Health) -> Iterator[Series]:
    yield "findings", "Problems that `htools check` lists.", ("kind", "severity"), health.counts
    scores = {(group,): score for group, score in health.scores.items()}
    yield "group_score", "The allocator's score of a node group. Lower is better balanced.", ("group",), scores
    redundant = {(group,): holds for group, holds in health.redundant.items()}
    yield "group_redundant", "1 if a node group is N+1: it survives any one node's failure.", ("group",), redundant
    room = {(size, group): count for size, groups in health.room.items() for group, count in groups.items()}
    yield "room_instances", "How many more instances of a size the allocator would place.", ("size", "group"), room
