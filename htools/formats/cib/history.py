"""What one resource's history on one node comes to."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Literal
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.resources import Role
from htools.formats.cib.definitions import ResourceDefinition, agent_of, read_role
from htools.formats.cib.digests import Remedy, remedy_for_change
from htools.formats.cib.document import CibError, integer, seconds, unsupported, values
from htools.formats.cib.nodes import CibNode
from htools.model.values import replace

# The values of `on-fail`, from the mildest to the most drastic.
_POLICIES = ("ignore", "demote", "restart", "migrate", "block", "stop", "standby", "fence")
_RUNNING, _NOT_RUNNING, _PROMOTED, _FAILED_PROMOTED = 0, 7, 8, 9
_DEGRADED = {190: _RUNNING, 191: _PROMOTED}
_BAD_ARGUMENTS, _UNIMPLEMENTED, _NO_PERMISSION, _NOT_INSTALLED, _NOT_CONFIGURED = 2, 3, 4, 5, 6
# Results that rule out the node.
_HARD_ERRORS = (_BAD_ARGUMENTS, _NO_PERMISSION, _NOT_INSTALLED)
_PENDING, _DONE, _CANCELLED, _ERROR, _NO_AGENT = -1, 0, 1, 4, 7
_MIGRATIONS = ("migrate_to", "migrate_from")
_ROLE_AFTER: dict[str, Role] = {"start": "Started", "stop": "Stopped", "promote": "Promoted", "demote": "Started"}


class ResourceState(Struct, frozen=True):
    """`role` is None while the state is unknown, and `policy` is the `on-fail` of a failure that still stands."""

    role: Role | None = None
    policy: str | None = None
    ban: Literal["node", "everywhere"] | None = None
    # The task and interval of the last failure.
    failed_operation: tuple[str, int] | None = None
    change: Remedy | None = None
    # Its fail count bans nothing: the failure is to be ignored, or was a start with other parameters than now.
    is_excused: bool = False

    @property
    def is_active(self) -> bool:
        return self.role not in (None, "Stopped")


class HistoryEntry(Struct, frozen=True):
    element: Element
    task: str
    interval_ms: int
    status: int
    result: int
    expected: int

    @property
    def is_probe(self) -> bool:
        return self.task == "monitor" and self.interval_ms == 0

    @property
    def is_hard_error(self) -> bool:
        """An agent that merely lacks a recurring action can still run here."""
        return self.result in _HARD_ERRORS or (self.result == _UNIMPLEMENTED and self.interval_ms == 0)

    @property
    def has_failed(self) -> bool:
        if self.status not in (_DONE, _ERROR):
            return self.status != _PENDING
        if self.is_probe:
            return self.result not in (_RUNNING, _NOT_RUNNING, _PROMOTED)
        return self.result != self.expected


class HistoryContext(Struct, frozen=True):
    """All that bears on a history besides its entries."""

    definition: ResourceDefinition
    managed: bool
    fences: bool
    # Failures up to this time have expired.
    forgiven_until: float


def read_history(history: Element, context: HistoryContext) -> ResourceState:
    entries = sorted(map(_entry, history.iterfind("lrm_rsc_op")), key=_call_order)
    entries = [each for each in entries if each.status != _CANCELLED and not _has_expired(each, context)]
    record = reduce(partial(_advance, context), entries, ResourceState())
    _refuse_unfinished(history.get("id"), entries)
    failed_starts = (each.element for each in entries if each.task == "start" and each.has_failed)
    if any(each.get("op-digest") and remedy_for_change(each, context.definition) for each in failed_starts):
        record = replace(record, is_excused=True)
    return replace(record, change=_change(history, entries, context.definition)) if record.is_active else record


def _entry(element: Element) -> HistoryEntry:
    key = element.get("transition-key", "").split(":")
    result = integer(element.get("rc-code"))
    result = _DEGRADED.get(result, result)
    expected = integer(key[2]) if len(key) > 2 else _RUNNING
    status, interval = integer(element.get("op-status")), integer(element.get("interval"))
    return HistoryEntry(element, element.get("operation", ""), interval, status, result, expected)


def _call_order(entry: HistoryEntry) -> tuple[bool, int, int]:
    """An action that is still under way has no call id yet."""
    call = integer(entry.element.get("call-id"))
    return call < 0, call, integer(entry.element.get("last-rc-change"))


def _has_expired(entry: HistoryEntry, context: HistoryContext) -> bool:
    happened = entry.element.get("last-rc-change")
    return entry.has_failed and happened is not None and integer(happened) <= context.forgiven_until


def _refuse_unfinished(name: str | None, entries: Sequence[HistoryEntry]) -> None:
    last = next((each for each in reversed(entries) if each.task in (*_ROLE_AFTER, *_MIGRATIONS)), None)
    if last is None:
        return
    if last.task == "migrate_to" or (last.task == "migrate_from" and (last.has_failed or last.status == _PENDING)):
        raise unsupported("live migration", f"{name} is migrating")
    if last.status == _PENDING and last.task in ("start", "promote"):
        raise unsupported("a pending action", f"the {last.task} of {name} is under way, so try again when it is over")


def refuse_lost_migrations(nodes: Mapping[str, CibNode]) -> None:
    """A resource that has left one node, with nothing heard of it since on the other, may or may not run there."""
    histories = {(node, history.get("id")): history for node, host in nodes.items() for history in host.histories}
    for (_, name), history in histories.items():
        for departure in history.iterfind("lrm_rsc_op[@operation='migrate_to'][@migrate_target]"):
            target = histories.get((departure.attrib["migrate_target"], name), ())
            times = [integer(each.get("last-rc-change")) for each in target]
            if times and max(times) < integer(departure.get("last-rc-change")):
                raise unsupported("live migration", f"{name} is migrating")


def _advance(context: HistoryContext, record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.task not in (*_ROLE_AFTER, *_MIGRATIONS, "monitor", "asyncmon") or entry.status == _PENDING:
        return record
    if entry.is_probe and (entry.status == _NO_AGENT or entry.result in (_BAD_ARGUMENTS, _NOT_INSTALLED)):
        # Where the agent cannot even be asked, the resource is not running, and never can.
        return replace(record, role="Stopped", ban=record.ban or "node")
    if not entry.has_failed or (entry.result == _NOT_RUNNING and not context.managed):
        return _succeed(record, entry)
    policy = _policy(entry, context)
    if entry.status == _NO_AGENT:
        return _fail(record, entry, max(policy, "migrate", key=_POLICIES.index))
    if policy == "ignore":
        return replace(_succeed(record, replace(entry, result=entry.expected)), is_excused=True)
    return _fail(record, entry, policy)


def _succeed(record: ResourceState, entry: HistoryEntry) -> ResourceState:
    if entry.result == _NOT_RUNNING:
        role: Role = "Stopped"
    elif entry.result == _PROMOTED:
        role = "Promoted"
    else:
        role = _ROLE_AFTER.get(entry.task, "Promoted" if record.role == "Promoted" else "Started")
    if record.policy in ("block", "demote", "restart") and _mends(record, entry):
        return ResourceState(role, ban=record.ban)
    return replace(record, role=role)


def _mends(record: ResourceState, entry: HistoryEntry) -> bool:
    """Whether this success shows that the failure is over."""
    if entry.task == "monitor":
        return entry.result == _NOT_RUNNING or record.failed_operation == (entry.task, entry.interval_ms)
    return entry.task != "demote" or record.policy == "demote"


def _fail(record: ResourceState, entry: HistoryEntry, policy: str) -> ResourceState:
    role: Role = "Promoted" if record.role == "Promoted" else "Started"
    if entry.task == "promote" or entry.result in (_PROMOTED, _FAILED_PROMOTED):
        role = "Promoted"
    if entry.task == "demote" and policy != "block":
        role = "Started"
    ban = record.ban
    if entry.result == _NOT_CONFIGURED or policy == "stop":
        ban = "everywhere"
    elif entry.is_hard_error or entry.task == "stop" or policy == "migrate":
        ban = ban or "node"
    worst = max(policy, record.policy or policy, key=_POLICIES.index)
    return ResourceState(role, worst, ban, failed_operation=(entry.task, entry.interval_ms))


def _policy(entry: HistoryEntry, context: HistoryContext) -> str:
    operations = context.definition.operations
    own = [each for each in operations if _is_operation_of(each, entry)]
    policy = next(filter(None, map(_on_fail, own)), context.definition.operation_defaults.get("on-fail"))
    if policy is None and entry.task == "demote":
        # A failed demotion is treated as harshly as the failures that could have called for it.
        promoted = (each for each in operations if each.get("name") == "promote" or _watches_promoted(each))
        harsh = [each for each in map(_on_fail, promoted) if each in _POLICIES[2:]]
        policy = max(harsh, key=_POLICIES.index, default=None)
    if policy is None and entry.task == "stop":
        return "fence" if context.fences else "block"
    policy = {None: "restart", "restart-container": "restart", "nothing": "ignore"}.get(policy, policy)
    if policy not in _POLICIES:
        raise CibError(f"the {entry.task} of history entry {entry.element.get('id')} has the unknown on-fail {policy}")
    return "stop" if policy == "fence" and not context.fences else policy


def _is_operation_of(operation: Element, entry: HistoryEntry) -> bool:
    interval_ms = round(seconds(operation.get("interval")) * 1000)
    return operation.get("name") == entry.task and interval_ms == entry.interval_ms


def _watches_promoted(operation: Element) -> bool:
    return operation.get("name") == "monitor" and read_role(operation, "role") == "Promoted"


def _on_fail(operation: Element) -> str | None:
    return operation.get("on-fail") or values(operation, "meta_attributes").get("on-fail")


def _change(history: Element, entries: Sequence[HistoryEntry], definition: ResourceDefinition) -> Remedy | None:
    if any(had and has and had != has for had, has in zip(agent_of(history), definition.agent, strict=True)):
        return "restart"
    remedies: set[Remedy | None] = set()
    for entry in reversed(entries):
        if entry.task == "stop":
            break
        if entry.status != _PENDING and (entry.is_probe or entry.task in ("start", "promote", "migrate_from")):
            remedies.add(remedy_for_change(entry.element, definition))
        if entry.task in ("start", "migrate_from"):
            break
    return "restart" if "restart" in remedies else "reload" if "reload" in remedies else None
