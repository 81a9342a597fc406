"""What one resource's history on one node comes to."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.resources import Role
from htools.formats.cib.definitions import Definition, agent_of, read_role
from htools.formats.cib.digests import remedy_for_change
from htools.formats.cib.document import CibError, flag, integer, seconds, unsupported, values
from htools.model.values import replace

# The values of `on-fail`, from the mildest to the most drastic.
_POLICIES = ("ignore", "demote", "restart", "migrate", "block", "stop", "standby", "fence")
_RUNNING, _NOT_RUNNING, _PROMOTED, _FAILED_PROMOTED = 0, 7, 8, 9
_DEGRADED = {190: _RUNNING, 191: _PROMOTED}
# Results that rule out the node: bad arguments, unimplemented, no permission, not installed.
_HARD_ERRORS, _NOT_CONFIGURED = (2, 3, 4, 5), 6
_PENDING, _DONE, _CANCELLED, _ERROR, _NO_AGENT = -1, 0, 1, 4, 7
_ROLE_AFTER: dict[str, Role] = {"start": "Started", "stop": "Stopped", "promote": "Promoted", "demote": "Started"}


class Record(Struct, frozen=True):
    """`role` is None while the state is unknown, and `policy` is the `on-fail` of a failure that still stands."""

    role: Role | None = None
    policy: str | None = None
    ban: Literal["node", "everywhere"] | None = None
    # A failed promotion is not tried again in the same plan.
    failed_to_promote: bool = False
    change: Literal["restart", "reload"] | None = None

    @property
    def is_active(self) -> bool:
        return self.role not in (None, "Stopped")


class Entry(Struct, frozen=True):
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
    def has_failed(self) -> bool:
        if self.status not in (_DONE, _ERROR):
            return self.status != _PENDING
        if self.is_probe:
            return self.result not in (_RUNNING, _NOT_RUNNING, _PROMOTED)
        return self.result != self.expected


class Terms(Struct, frozen=True):
    """All that bears on a history besides its entries."""

    definition: Definition
    managed: bool
    fences: bool
    # Failures up to this time have expired.
    forgiven_until: float


def read_history(history: Element, terms: Terms) -> Record:
    entries = sorted(map(_entry, history.iterfind("lrm_rsc_op")), key=_call_order)
    entries = [each for each in entries if each.status != _CANCELLED and not _has_expired(each, terms)]
    record = reduce(partial(_advance, terms), entries, Record())
    if record.is_active and entries[-1].task.startswith("migrate_") and not _has_arrived(entries[-1]):
        raise unsupported("live migration", f"{history.get('id')} is migrating")
    return replace(record, change=_change(history, entries, terms.definition)) if record.is_active else record


def _entry(element: Element) -> Entry:
    key = element.get("transition-key", "").split(":")
    result = integer(element.get("rc-code"))
    result = _DEGRADED.get(result, result)
    expected = integer(key[2]) if len(key) > 2 else _RUNNING
    status, interval = integer(element.get("op-status")), integer(element.get("interval"))
    return Entry(element, element.get("operation", ""), interval, status, result, expected)


def _call_order(entry: Entry) -> tuple[bool, int]:
    """An action that is still under way has no call id yet."""
    call = integer(entry.element.get("call-id"))
    return call < 0, call


def _has_expired(entry: Entry, terms: Terms) -> bool:
    happened = entry.element.get("last-rc-change")
    return entry.has_failed and happened is not None and integer(happened) <= terms.forgiven_until


def _has_arrived(entry: Entry) -> bool:
    return entry.task == "migrate_from" and entry.status == _DONE and not entry.has_failed


def _advance(terms: Terms, record: Record, entry: Entry) -> Record:
    if entry.task not in (*_ROLE_AFTER, "monitor", "migrate_to", "migrate_from"):
        return record
    if entry.status == _PENDING:
        return replace(record, role=_ROLE_AFTER[entry.task]) if entry.task in ("start", "promote") else record
    if entry.is_probe and (entry.status == _NO_AGENT or entry.result in (2, 5)):
        # Where the agent cannot even be asked, the resource is not running, and never can.
        return replace(record, role="Stopped", ban=record.ban or "node")
    if not entry.has_failed or (entry.result == _NOT_RUNNING and not terms.managed):
        return _succeed(record, entry)
    policy = _policy(entry, terms)
    if policy == "ignore":
        return _succeed(record, replace(entry, result=entry.expected))
    return _fail(record, entry, policy)


def _succeed(record: Record, entry: Entry) -> Record:
    if entry.result == _NOT_RUNNING:
        role: Role = "Stopped"
    elif entry.result == _PROMOTED:
        role = "Promoted"
    else:
        role = _ROLE_AFTER.get(entry.task, "Promoted" if record.role == "Promoted" else "Started")
    mends = entry.task in ("start", "stop", "promote") or role == "Stopped"
    is_mended = record.policy == "demote" and entry.task == "demote"
    is_mended = is_mended or (mends and record.policy in ("block", "demote", "restart"))
    if is_mended:
        return replace(record, role=role, policy=None, failed_to_promote=False)
    return replace(record, role=role)


def _fail(record: Record, entry: Entry, policy: str) -> Record:
    role: Role = "Promoted" if record.role == "Promoted" else "Started"
    if entry.task == "promote" or entry.result in (_PROMOTED, _FAILED_PROMOTED):
        role = "Promoted"
    if entry.task == "demote" and policy != "block":
        role = "Stopped" if entry.result == _NOT_RUNNING else "Started"
    ban = record.ban
    if entry.result == _NOT_CONFIGURED or policy == "stop":
        ban = "everywhere"
    elif entry.result in _HARD_ERRORS or entry.task == "stop" or policy == "migrate":
        ban = ban or "node"
    worst = max(policy, record.policy or policy, key=_POLICIES.index)
    return Record(role, worst, ban, failed_to_promote=record.failed_to_promote or entry.task == "promote")


def _policy(entry: Entry, terms: Terms) -> str:
    operations = [each for each in terms.definition.operations if flag(each.get("enabled"), default=True)]
    own = [each for each in operations if _is_operation_of(each, entry)]
    policy = next(filter(None, map(_on_fail, own)), terms.definition.operation_defaults.get("on-fail"))
    if policy is None and entry.task == "demote":
        # A failed demotion is treated as harshly as the failures that could have called for it.
        promoted = (each for each in operations if each.get("name") == "promote" or _watches_promoted(each))
        harsh = [each for each in map(_on_fail, promoted) if each in _POLICIES[2:]]
        policy = max(harsh, key=_POLICIES.index, default=None)
    if policy is None and entry.task == "stop":
        return "fence" if terms.fences else "block"
    policy = {None: "restart", "restart-container": "restart", "nothing": "ignore"}.get(policy, policy)
    if policy not in _POLICIES:
        raise CibError(f"the {entry.task} of history entry {entry.element.get('id')} has the unknown on-fail {policy}")
    return "stop" if policy == "fence" and not terms.fences else policy


def _is_operation_of(operation: Element, entry: Entry) -> bool:
    interval_ms = round(seconds(operation.get("interval")) * 1000)
    return operation.get("name") == entry.task and interval_ms == entry.interval_ms


def _watches_promoted(operation: Element) -> bool:
    return operation.get("name") == "monitor" and read_role(operation, "role") == "Promoted"


def _on_fail(operation: Element) -> str | None:
    return operation.get("on-fail") or values(operation, "meta_attributes").get("on-fail")


def _change(history: Element, entries: Sequence[Entry], definition: Definition) -> Literal["restart", "reload"] | None:
    if any(had and has and had != has for had, has in zip(agent_of(history), definition.agent, strict=True)):
        return "restart"
    remedies: set[Literal["restart", "reload"] | None] = set()
    for entry in reversed(entries):
        if entry.task == "stop":
            break
        if entry.status != _PENDING and (entry.is_probe or entry.task in ("start", "promote", "migrate_from")):
            remedies.add(remedy_for_change(entry.element, definition))
        if entry.task in ("start", "migrate_from"):
            break
    return "restart" if "restart" in remedies else "reload" if "reload" in remedies else None
