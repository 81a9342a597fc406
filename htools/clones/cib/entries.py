"""The entries of a history: what each action came to, and which came first."""

from functools import cmp_to_key
from xml.etree.ElementTree import Element

from msgspec import Struct

from htools.clones.cib.document import integer

RUNNING, NOT_RUNNING, PROMOTED, FAILED_PROMOTED = 0, 7, 8, 9
_DEGRADED = {190: RUNNING, 191: PROMOTED}
BAD_ARGUMENTS, _UNIMPLEMENTED, _NO_PERMISSION, NOT_INSTALLED, NOT_CONFIGURED = 2, 3, 4, 5, 6
# Results that rule out the node.
_HARD_ERRORS = (BAD_ARGUMENTS, _NO_PERMISSION, NOT_INSTALLED)
PENDING, DONE, CANCELLED, _ERROR, NO_AGENT = -1, 0, 1, 4, 7
_TASKS = ("start", "stop", "promote", "demote", "monitor", "asyncmon", "migrate_to", "migrate_from")


class HistoryEntry(Struct, frozen=True):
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
        """An agent that merely lacks a recurring action can still run here."""
        return self.result in _HARD_ERRORS or (self.result == _UNIMPLEMENTED and self.interval_ms == 0)

    @property
    def has_failed(self) -> bool:
        if self.status not in (DONE, _ERROR):
            return self.status != PENDING
        if self.is_probe:
            return self.result not in (RUNNING, NOT_RUNNING, PROMOTED)
        return self.result != self.expected


def read_entries(history: Element) -> list[HistoryEntry]:
    """Those that bear on the resource's state, oldest first."""
    entries = (_entry(each) for each in history.iterfind("lrm_rsc_op") if each.get("operation") in _TASKS)
    return sorted(entries, key=cmp_to_key(compare_age))


def _entry(element: Element) -> HistoryEntry:
    key = element.get("transition-key", "").split(":")
    result = integer(element.get("rc-code"))
    result = _DEGRADED.get(result, result)
    expected = integer(key[2]) if len(key) > 2 else RUNNING
    status, interval = integer(element.get("op-status")), integer(element.get("interval"))
    return HistoryEntry(element, element.get("operation", ""), interval, status, result, expected)


def compare_age(left: HistoryEntry, right: HistoryEntry) -> int:
    """Positive if the left one is newer. Call ids hold within a node, and an action under way has none yet."""
    calls = [integer(each.element.get("call-id"), -1) for each in (left, right)]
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
