"""What one resource's history on one node comes to."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import takewhile
from typing import Literal
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.definitions import ResourceDefinition, read_role
from htools.clones.cib.digests import Remedy, remedy_for_change
from htools.clones.cib.document import CibError, agent_of, flag, milliseconds
from htools.clones.cib.entries import (
    BAD_ARGUMENTS,
    CANCELLED,
    FAILED_PROMOTED,
    NO_AGENT,
    NOT_CONFIGURED,
    NOT_INSTALLED,
    NOT_RUNNING,
    PENDING,
    PROMOTED,
    HistoryEntry,
    read_entries,
)
from htools.clones.cib.migrations import MigrationState, read_migration
from htools.clones.cib.nodes import CibCluster
from htools.clones.cib.rules import RuleInput, values
from htools.clones.resources import Role
from htools.model.values import replace

# The values of `on-fail`, from the mildest to the most drastic.
_POLICIES = ("ignore", "demote", "restart", "migrate", "block", "stop", "standby", "fence")
_ROLE_AFTER: dict[str, Role] = {"start": "Started", "stop": "Stopped", "promote": "Promoted", "demote": "Started"}


class ResourceState(Struct, frozen=True):
    """`role` is None while the state is unknown, and `policy` is the `on-fail` of a failure that still stands."""

    role: Role | None = None
    policy: str | None = None
    ban: Literal["node", "everywhere"] | None = None
    # The task and interval of the last failure.
    failed_operation: tuple[str, int] | None = None
    failed_at: int = 0
    change: Remedy | None = None
    # Its fail count bans nothing: the failure is to be ignored, or was a start with other parameters than now.
    is_excused: bool = False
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
    forgiven_until: float


def read_history(history: Element, context: HistoryContext) -> ResourceState:
    entries = [each for each in read_entries(history) if each.status != CANCELLED and not _has_expired(each, context)]
    record = reduce(partial(_advance, context), entries, ResourceState())
    definition, given = context.definition, context.cluster.on(context.node)
    failed_starts = (each.element for each in entries if each.task == "start" and each.has_failed)
    if any(each.get("op-digest") and remedy_for_change(each, definition, given) for each in failed_starts):
        record = replace(record, is_excused=True)
    if any(had and has and had != has for had, has in zip(agent_of(history), definition.agent, strict=True)):
        return replace(record, change="restart")
    if not record.is_active:
        return record
    recent = takewhile(lambda each: each.task not in ("start", "stop", "migrate_from"), reversed(entries))
    monitors = tuple(each for each in recent if each.interval_ms and each.status != PENDING)
    return replace(record, change=_change(entries, definition, given), monitors=monitors)


def _has_expired(entry: HistoryEntry, context: HistoryContext) -> bool:
    return entry.has_failed and 0 <= entry.changed_at <= context.forgiven_until


def _advance(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.status == PENDING:
        return _under_way(context, record, entry)
    after = _outcome(context, record, entry)
    if entry.task == "migrate_to" or (entry.task == "migrate_from" and entry.has_failed):
        migration = read_migration(context.cluster, context.name, context.node, entry)
        if migration is None:
            return after if entry.has_failed else record
        after = replace(after, migration=migration)
        if migration.dangling_on and not entry.has_failed:
            return replace(after, role="Stopped")
    return after


def _under_way(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    """A start or promotion counts as done, unless a failure of that same action has been recorded."""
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
        return replace(_succeed(record, replace(entry, result=entry.expected)), is_excused=True)
    return _fail(record, entry, policy)


def _succeed(record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.result == NOT_RUNNING:
        role: Role = "Stopped"
    elif entry.result == PROMOTED:
        role = "Promoted"
    else:
        role = _ROLE_AFTER.get(entry.task, "Promoted" if record.role == "Promoted" else "Started")
    if record.policy in ("block", "demote", "restart") and _mends(record, entry):
        return replace(record, role=role, policy=None, failed_operation=None, is_excused=False)
    return replace(record, role=role)


def _mends(record: ResourceState, entry: HistoryEntry) -> bool:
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
    return replace(record, role=role, policy=worst, ban=ban, is_excused=False)


def _policy(entry: HistoryEntry, context: HistoryContext) -> str:
    operations = context.definition.operations
    own = [each for each in operations if _is_operation_of(each, entry)]
    given = RuleInput(context.cluster.now, agent=context.definition.agent, operation=(entry.task, entry.interval_ms))
    on_fail, fences = partial(_on_fail, given), context.cluster.fencing is not None
    usual = values(context.definition.operation_defaults, "meta_attributes", given).get("on-fail")
    policy = next(filter(None, map(on_fail, own)), usual)
    if policy is None and entry.task == "demote":
        # A failed demotion is treated as harshly as the failures that could have called for it.
        promoted = (each for each in operations if each.get("name") == "promote" or _watches_promoted(each))
        harsh = [each for each in map(on_fail, filter(_is_enabled, promoted)) if each in _POLICIES[2:]]
        policy = max(harsh, key=_POLICIES.index, default=None)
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


def _change(entries: Sequence[HistoryEntry], definition: ResourceDefinition, given: RuleInput) -> Remedy | None:
    remedies: set[Remedy | None] = set()
    for entry in reversed(entries):
        if entry.task == "stop":
            break
        if entry.is_probe or entry.task in ("start", "promote", "migrate_from"):
            remedies.add(remedy_for_change(entry.element, definition, given))
        if entry.task in ("start", "migrate_from"):
            break
    return "restart" if "restart" in remedies else "reload" if "reload" in remedies else None
