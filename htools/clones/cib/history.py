"""Replay one resource's operation history on one node, to find its role, failures and migrations."""

from collections.abc import Sequence
from functools import cmp_to_key, partial, reduce
from itertools import takewhile
from typing import Literal
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.cluster import CibCluster
from htools.clones.cib.definitions import Recovery, ResourceDefinition, read_role, recovery_for_change
from htools.clones.cib.document import CibError, RuleInput, agent_of, flag, integer, milliseconds, values
from htools.clones.scenario import Role
from htools.model.values import replace

RUNNING, NOT_RUNNING, PROMOTED, FAILED_PROMOTED = 0, 7, 8, 9
_DEGRADED = {190: RUNNING, 191: PROMOTED}
BAD_ARGUMENTS, _UNIMPLEMENTED, _NO_PERMISSION, NOT_INSTALLED, NOT_CONFIGURED = 2, 3, 4, 5, 6
# Results that rule out the node.
_HARD_ERRORS = (BAD_ARGUMENTS, _NO_PERMISSION, NOT_INSTALLED)
PENDING, DONE, CANCELLED, _ERROR, NO_AGENT = -1, 0, 1, 4, 7
_TASKS = ("start", "stop", "promote", "demote", "monitor", "asyncmon", "migrate_to", "migrate_from")

_NO_RESULT = 193

# The values of `on-fail`, from the mildest to the most drastic.
_POLICIES = ("ignore", "demote", "restart", "migrate", "block", "stop", "standby", "fence")
_ROLE_AFTER: dict[str, Role] = {"start": "Started", "stop": "Stopped", "promote": "Promoted", "demote": "Started"}


class HistoryEntry(Struct, frozen=True):
    """One recorded operation, an `lrm_rsc_op`."""

    element: Element
    task: str
    interval_ms: int
    status: int
    result: int
    expected: int

    @property
    def changed_at(self) -> int:
        return integer(self.element.get("last-rc-change"), -1)

    @property
    def is_probe(self) -> bool:
        return self.task == "monitor" and self.interval_ms == 0

    @property
    def is_hard_error(self) -> bool:
        """Whether it bans the node. An agent that merely lacks a recurring action can still run here."""
        return self.result in _HARD_ERRORS or (self.result == _UNIMPLEMENTED and self.interval_ms == 0)

    @property
    def has_failed(self) -> bool:
        if self.status not in (DONE, _ERROR):
            return self.status != PENDING
        if self.is_probe:
            return self.result not in (RUNNING, NOT_RUNNING, PROMOTED)
        return self.result != self.expected


def _read_entries(history: Element) -> list[HistoryEntry]:
    """Read the entries that affect the resource's state, oldest first."""
    entries = (_entry(element) for element in history.iterfind("lrm_rsc_op") if element.get("operation") in _TASKS)
    return sorted(entries, key=cmp_to_key(_compare_age))


def _entry(element: Element) -> HistoryEntry:
    key = element.get("transition-key", "").split(":")
    result = integer(element.get("rc-code"))
    result = _DEGRADED.get(result, result)
    expected = integer(key[2]) if len(key) > 2 else RUNNING
    status, interval = integer(element.get("op-status")), integer(element.get("interval"))
    return HistoryEntry(element, element.get("operation", ""), interval, status, result, expected)


def _compare_age(left: HistoryEntry, right: HistoryEntry) -> int:
    """Compare two entries: positive if the left is newer. Call ids hold within a node; a pending action has none."""
    calls = [integer(entry.element.get("call-id"), -1) for entry in (left, right)]
    is_open = [call < 0 for call in calls]
    if not any(is_open):
        by_call = calls[0] - calls[1] if left.element.get("on_node") == right.element.get("on_node") else 0
        return by_call or (left.changed_at - right.changed_at if min(left.changed_at, right.changed_at) >= 0 else 0)
    (mine, my_controller), (theirs, their_controller) = _transition(left), _transition(right)
    return 0 if all(is_open) else (mine - theirs if my_controller == their_controller else 0) or is_open[0] - is_open[1]


def _transition(entry: HistoryEntry) -> tuple[int, str]:
    """The number of the plan that asked for the action, and the controller that counts those numbers."""
    _, number, _, controller, *_ = f"{entry.element.get('transition-key', '')}:::".split(":")
    return integer(number), controller


class MigrationState(Struct, frozen=True):
    """What a migration adds to the history that records it."""

    # The other node, if the resource may be running there.
    also_on: str | None = None
    # It has left this node, and can still arrive on the other.
    is_partial: bool = False
    # Where it does not run, but must be stopped all the same.
    dangling_on: str | None = None
    has_failed: bool = False


def _read_migration(cluster: CibCluster, name: str, node: str, entry: HistoryEntry) -> MigrationState | None:
    """Find how far a live migration has got, from both nodes' histories. None if later entries supersede this one."""
    is_departure = entry.task == "migrate_to"
    other = entry.element.get("migrate_target" if is_departure else "migrate_source", "")
    if not other:
        return None
    here, there = _entries(cluster, name, node), _entries(cluster, name, other)
    task, key = ("migrate_from", "migrate_source") if is_departure else ("migrate_to", "migrate_target")
    halves = [entry for entry in there if entry.task == task and entry.element.get(key) == node]
    is_up = other in cluster.nodes and cluster.nodes[other].state != "offline"
    is_known = any(entry.result != _NO_RESULT for entry in there)
    has_moved_on = _has_acted_since(here, entry)
    if entry.has_failed:
        half = next((entry for entry in reversed(halves) if _is_success(entry)), entry)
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
    return next(
        (_read_entries(element) for element in cluster.histories.get(node, ()) if element.get("id") == name), ()
    )


def _is_success(entry: HistoryEntry) -> bool:
    return entry.status == DONE and entry.result == RUNNING


def _has_acted_since(entries: Sequence[HistoryEntry], since: HistoryEntry) -> bool:
    acts = (entry for entry in entries if entry.task in ("start", "stop", "migrate_to", "migrate_from"))
    return any(_compare_age(entry, since) > 0 for entry in acts)


def _has_changed_since(entries: Sequence[HistoryEntry], since: HistoryEntry) -> bool:
    absences = (
        entry for entry in entries if (entry.task, entry.status, entry.result) == ("monitor", DONE, NOT_RUNNING)
    )
    return _has_acted_since(entries, since) or any(_compare_age(entry, since) > 0 for entry in absences)


class ResourceState(Struct, frozen=True):
    """A resource's state on one node.

    `role` is None while that is unknown, and `policy` is the `on-fail` of a failure that is not cleared.
    """

    role: Role | None = None
    policy: str | None = None
    ban: Literal["node", "everywhere"] | None = None
    # The task and interval of the last failure.
    failed_operation: tuple[str, int] | None = None
    failed_at: int = 0
    change: Recovery | None = None
    # Its fail count bans nothing: the failure is to be ignored, or was a start with other parameters than now.
    ignores_fail_count: bool = False
    start_pending: bool = False
    migration: MigrationState = MigrationState()
    # The results of recurring monitors since it last started, if it runs.
    monitors: tuple[HistoryEntry, ...] = ()

    @property
    def is_active(self) -> bool:
        return self.role not in (None, "Stopped")


class HistoryContext(Struct, frozen=True):
    """All that bears on a history besides its entries."""

    cluster: CibCluster
    node: str
    name: str
    definition: ResourceDefinition
    managed: bool
    # Failures up to this time have expired.
    expired_until: float


def read_history(history: Element, context: HistoryContext) -> ResourceState:
    """Replay the entries in order, and compare the resource's parameters with its definition."""
    entries = [
        entry for entry in _read_entries(history) if entry.status != CANCELLED and not _has_expired(entry, context)
    ]
    record = reduce(partial(_advance, context), entries, ResourceState())
    definition, given = context.definition, context.cluster.on(context.node)
    failed_starts = (entry.element for entry in entries if entry.task == "start" and entry.has_failed)
    if any(entry.get("op-digest") and recovery_for_change(entry, definition, given) for entry in failed_starts):
        record = replace(record, ignores_fail_count=True)
    if any(had and has and had != has for had, has in zip(agent_of(history), definition.agent, strict=True)):
        return replace(record, change="restart")
    if not record.is_active:
        return record
    recent = takewhile(lambda entry: entry.task not in ("start", "stop", "migrate_from"), reversed(entries))
    monitors = tuple(entry for entry in recent if entry.interval_ms and entry.status != PENDING)
    return replace(record, change=_change(entries, definition, given), monitors=monitors)


def _has_expired(entry: HistoryEntry, context: HistoryContext) -> bool:
    return entry.has_failed and 0 <= entry.changed_at <= context.expired_until


def _advance(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.status == PENDING:
        return _under_way(context, record, entry)
    after = _outcome(context, record, entry)
    if entry.task == "migrate_to" or (entry.task == "migrate_from" and entry.has_failed):
        migration = _read_migration(context.cluster, context.name, context.node, entry)
        if migration is None:
            return after if entry.has_failed else record
        after = replace(after, migration=migration)
        if migration.dangling_on and not entry.has_failed:
            return replace(after, role="Stopped")
    return after


def _under_way(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    """Apply a pending action. A start or promotion counts as done, unless its failure has been recorded."""
    if record.failed_operation == (entry.task, entry.interval_ms) and record.failed_at >= entry.changed_at > 0:
        return record
    if entry.task == "start":
        return replace(record, role="Promoted" if record.role == "Promoted" else "Started", start_pending=True)
    target, nodes = entry.element.get("migrate_target", ""), context.cluster.nodes
    is_lost = nodes[context.node].unclean or nodes[context.node].state == "offline"
    if entry.task == "migrate_to" and is_lost and target in nodes:
        # Nobody will learn how far it got.
        return replace(record, migration=MigrationState(dangling_on=target))
    return replace(record, role="Promoted") if entry.task == "promote" else record


def _outcome(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.is_probe and (entry.status == NO_AGENT or entry.result in (BAD_ARGUMENTS, NOT_INSTALLED)):
        # Where the agent cannot even be asked, the resource is not running, and never can.
        return replace(record, role="Stopped", ban=record.ban or "node")
    if not entry.has_failed or (entry.result == NOT_RUNNING and not context.managed):
        return _succeed(record, entry)
    policy = _policy(entry, context)
    if entry.status == NO_AGENT:
        return _fail(record, entry, max(policy, "migrate", key=_POLICIES.index))
    if policy == "ignore":
        return replace(_succeed(record, replace(entry, result=entry.expected)), ignores_fail_count=True)
    return _fail(record, entry, policy)


def _succeed(record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.result == NOT_RUNNING:
        role: Role = "Stopped"
    elif entry.result == PROMOTED:
        role = "Promoted"
    else:
        role = _ROLE_AFTER.get(entry.task, "Promoted" if record.role == "Promoted" else "Started")
    if record.policy in ("block", "demote", "restart") and _clears_failure(record, entry):
        return replace(record, role=role, policy=None, failed_operation=None, ignores_fail_count=False)
    return replace(record, role=role)


def _clears_failure(record: ResourceState, entry: HistoryEntry) -> bool:
    """Whether this success shows that the failure is over."""
    if entry.task == "monitor":
        return entry.result == NOT_RUNNING or record.failed_operation == (entry.task, entry.interval_ms)
    return entry.task != "demote" or record.policy == "demote"


def _fail(record: ResourceState, entry: HistoryEntry, policy: str) -> ResourceState:
    role: Role = "Promoted" if record.role == "Promoted" else "Started"
    if entry.task == "promote" or entry.result in (PROMOTED, FAILED_PROMOTED):
        role = "Promoted"
    if entry.task == "demote" and policy != "block":
        role = "Started"
    ban = record.ban
    if entry.result == NOT_CONFIGURED or policy == "stop":
        ban = "everywhere"
    elif entry.is_hard_error or entry.task == "stop" or policy == "migrate":
        ban = ban or "node"
    worst = max(policy, record.policy or policy, key=_POLICIES.index)
    record = replace(record, failed_operation=(entry.task, entry.interval_ms), failed_at=entry.changed_at)
    return replace(record, role=role, policy=worst, ban=ban, ignores_fail_count=False)


def _policy(entry: HistoryEntry, context: HistoryContext) -> str:
    operations = context.definition.operations
    own = [op for op in operations if _is_operation_of(op, entry)]
    given = RuleInput(context.cluster.now, agent=context.definition.agent, operation=(entry.task, entry.interval_ms))
    on_fail, fences = partial(_on_fail, given), context.cluster.fencing is not None
    usual = values(context.definition.operation_defaults, "meta_attributes", given).get("on-fail")
    policy = next(filter(None, map(on_fail, own)), usual)
    if policy is None and entry.task == "demote":
        # A failed demotion is treated as harshly as the failures that could have called for it.
        promoted = (op for op in operations if op.get("name") == "promote" or _watches_promoted(op))
        severe = [value for value in map(on_fail, filter(_is_enabled, promoted)) if value in _POLICIES[2:]]
        policy = max(severe, key=_POLICIES.index, default=None)
    if policy is None and entry.task == "stop":
        return "fence" if fences else "block"
    policy = {None: "restart", "restart-container": "restart", "nothing": "ignore"}.get(policy, policy)
    if policy not in _POLICIES:
        raise CibError(f"the {entry.task} of history entry {entry.element.get('id')} has the unknown on-fail {policy}")
    return "stop" if policy == "fence" and not fences else policy


def _is_operation_of(operation: Element, entry: HistoryEntry) -> bool:
    return operation.get("name") == entry.task and milliseconds(operation.get("interval")) == entry.interval_ms


def _is_enabled(operation: Element) -> bool:
    return flag(operation.get("enabled"), default=True)


def _watches_promoted(operation: Element) -> bool:
    return operation.get("name") == "monitor" and read_role(operation, "role") == "Promoted"


def _on_fail(given: RuleInput, operation: Element) -> str | None:
    written = operation.get("on-fail") or values(operation, "meta_attributes", given).get("on-fail")
    return written and written.lower()


def _change(entries: Sequence[HistoryEntry], definition: ResourceDefinition, given: RuleInput) -> Recovery | None:
    recoveries: set[Recovery | None] = set()
    for entry in reversed(entries):
        if entry.task == "stop":
            break
        if entry.is_probe or entry.task in ("start", "promote", "migrate_from"):
            recoveries.add(recovery_for_change(entry.element, definition, given))
        if entry.task in ("start", "migrate_from"):
            break
    return "restart" if "restart" in recoveries else "reload" if "reload" in recoveries else None
