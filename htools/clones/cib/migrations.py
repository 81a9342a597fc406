"""How far a live migration has got. That takes the histories of both its nodes."""

from collections.abc import Sequence

from msgspec import Struct

from htools.clones.cib.entries import DONE, NOT_RUNNING, PENDING, RUNNING, HistoryEntry, compare_age, read_entries
from htools.clones.cib.nodes import CibCluster

_NO_RESULT = 193


class MigrationState(Struct, frozen=True):
    """What a migration adds to the history that records it."""

    # The other node, if the resource may be running there.
    also_on: str | None = None
    # It has left this node, and can still arrive on the other.
    is_partial: bool = False
    # Where it does not run, but must be stopped all the same.
    dangling_on: str | None = None
    has_failed: bool = False


def read_migration(cluster: CibCluster, name: str, node: str, entry: HistoryEntry) -> MigrationState | None:
    """None if the entry says nothing, because later ones have overtaken it."""
    is_departure = entry.task == "migrate_to"
    other = entry.element.get("migrate_target" if is_departure else "migrate_source", "")
    if not other:
        return None
    here, there = _entries(cluster, name, node), _entries(cluster, name, other)
    task, key = ("migrate_from", "migrate_source") if is_departure else ("migrate_to", "migrate_target")
    halves = [each for each in there if each.task == task and each.element.get(key) == node]
    is_up = other in cluster.nodes and cluster.nodes[other].state != "offline"
    is_known = any(each.result != _NO_RESULT for each in there)
    has_moved_on = _has_acted_since(here, entry)
    if entry.has_failed:
        half = next((each for each in reversed(halves) if _is_success(each)), entry)
        if is_known and not _has_changed_since(there, half):
            return MigrationState(also_on=other if is_up else None)
        return MigrationState(dangling_on=node if is_departure and not has_moved_on else None)

    arrival = halves[-1] if halves else None
    is_overtaken = _has_changed_since(there, arrival or entry)
    if has_moved_on and (arrival or is_overtaken):
        return None
    if arrival and _is_success(arrival):
        return MigrationState(dangling_on=node)
    is_awaited = arrival is None or arrival.status == PENDING
    if is_awaited and is_up and not is_known:
        # A probe must first say whether it got there.
        return MigrationState()
    if is_up and not is_overtaken:
        return MigrationState(also_on=other, is_partial=is_awaited and cluster.nodes[node].state != "offline")
    return MigrationState(has_failed=not (is_awaited and has_moved_on))


def _entries(cluster: CibCluster, name: str, node: str) -> Sequence[HistoryEntry]:
    return next((read_entries(each) for each in cluster.histories.get(node, ()) if each.get("id") == name), ())


def _is_success(entry: HistoryEntry) -> bool:
    return entry.status == DONE and entry.result == RUNNING


def _has_acted_since(entries: Sequence[HistoryEntry], since: HistoryEntry) -> bool:
    acts = (each for each in entries if each.task in ("start", "stop", "migrate_to", "migrate_from"))
    return any(compare_age(each, since) > 0 for each in acts)


def _has_changed_since(entries: Sequence[HistoryEntry], since: HistoryEntry) -> bool:
    absences = (each for each in entries if (each.task, each.status, each.result) == ("monitor", DONE, NOT_RUNNING))
    return _has_acted_since(entries, since) or any(compare_age(each, since) > 0 for each in absences)
