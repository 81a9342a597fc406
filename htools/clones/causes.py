"""Why a resource is where it is, why an action is needed, and why one cannot run."""

from typing import Literal, TypeAlias

from msgspec import Struct

Kind: TypeAlias = Literal[
    # For a node.
    "current",
    "only-node",
    "best-score",
    "tie",
    "unmanaged",
    # Against one.
    "outscored",
    "unavailable",
    "location",
    "opt-in",
    "colocation",
    "dependent",
    "total-max",
    "node-max",
    "orphan",
    "target-role",
    "no-room",
    "capacity",
    "joint-capacity",
    # For a role.
    "rank",
    "promoted-later",
    # For or against an action.
    "placement",
    "failure",
    "parameters",
    "multiple-active",
    "unknown-state",
    "order",
    "group",
    "no-partner",
    "too-few",
    "no-quorum",
    "unprobed",
    "blocked",
    "nowhere",
    "loop",
    "pending",
    "migration",
    "no-migration",
    "aborted-migration",
    "dangling",
    "unfenced",
    "fenced",
    # For or against fencing a node, or unfencing it.
    "unseen",
    "lost",
    "controller-lost",
    "rejected",
    "terminate",
    "pending-timeout",
    "failed-action",
    "still-active",
    "never-unfenced",
    "device-changed",
    "no-device",
    "nothing-managed",
]


class Cause(Struct, frozen=True):
    """`subject` is the constraint, resource or node state that the kind speaks of; `number` is a score or a limit."""

    kind: Kind
    subject: str = ""
    number: int = 0
    node: str = ""
    # What a `Room` has to say about its refusal. The engine only passes it on.
    detail: object = None
