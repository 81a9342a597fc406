"""A reservation, its flags, and the refusal of anything asked about one."""

from typing import Literal, TypeAlias

from msgspec import Struct
from pyrsistent import PMap, pmap

from htools.reservations.schedule import Schedule, Window

Flag: TypeAlias = Literal[
    "MAINT",
    "OVERLAP",
    "IGNORE_JOBS",
    "SPEC_NODES",
    "ALL_NODES",
    "ANY_NODES",
    "STATIC",
    "PART_NODES",
    "FLEX",
    "REPLACE_DOWN",
    "MAGNETIC",
    "NO_HOLD_JOBS_AFTER",
]

# These record how the nodes were given, and cannot be asked for.
DERIVED_FLAGS: frozenset[Flag] = frozenset({"SPEC_NODES", "ALL_NODES"})

ErrorKind: TypeAlias = Literal[
    "access_denied",
    "invalid_account",
    "invalid_feature",
    "invalid_group",
    "invalid_licenses",
    "invalid_node",
    "invalid_partition",
    "invalid_reservation",
    "invalid_time",
    "invalid_user",
    "no_default_partition",
    "nodes_busy",
    "not_supported",
    "overlap",
    "reservation_busy",
]

Licenses: TypeAlias = PMap[str, int]
NO_LICENSES: Licenses = pmap()

# Read strictly from left to right, beginning with every node; so the first operator is `&`.
Features: TypeAlias = tuple[tuple[Literal["&", "|"], str], ...]

DRAFT_ID = 0  # of a reservation that is not in the book yet, and so has attracted no jobs
MAX_NAME_LENGTH = 256
MAX_COMMENT_LENGTH = 1024
MAX_COUNT = 999_999_999
NOT_A_NAME = f"not a name of 1 to {MAX_NAME_LENGTH} printable characters"


class Reservation(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Nodes and licences that are set aside for some users during a schedule. The fields are the stored format."""

    name: str
    id: int
    serial: int  # its place in the order of creation, which ids lose when they wrap
    schedule: Schedule
    effective_start: int  # where the current accounting period began
    duration_minutes: int | None = None  # if the length was given as such, a new start drags the end along
    flags: frozenset[Flag] = frozenset()
    users: tuple[str, ...] = ()  # like `accounts` and `groups`: those admitted, or each with a `-` those denied
    accounts: tuple[str, ...] = ()
    licenses: Licenses = NO_LICENSES
    features: Features = ()
    partition: str | None = None
    nodes: tuple[str, ...] = ()
    cpus: int = 0
    purge_minutes: int | None = None  # the flag PURGE_COMP
    idle_since: int | None = None  # for PURGE_COMP; None while it has jobs
    groups: tuple[str, ...] = ()
    comment: str = ""

    @property
    def owners(self) -> tuple[str, ...]:
        return (*self.accounts, *self.users, *self.groups)

    @property
    def may_overlap(self) -> bool:
        return "MAINT" in self.flags or "OVERLAP" in self.flags

    @property
    def flag_names(self) -> frozenset[str]:
        """The flags as a user sees them, with the two that have fields of their own."""
        repeat = [self.schedule.repeat] if self.schedule.repeat else []
        purge = ["PURGE_COMP"] if self.purge_minutes else []
        return frozenset((*self.flags, *repeat, *purge))


class Hold(Struct, frozen=True):
    """One occurrence of a reservation."""

    reservation: Reservation
    window: Window


class Refusal(Struct, frozen=True):
    """Why a request or a job is refused. `kind` is Slurm's error."""

    kind: ErrorKind
    reason: str
    names: tuple[str, ...] = ()  # the users, accounts, licences, flags or words at fault
    nodes: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    hold: Hold | None = None  # the occurrence that is in the way, or that was missed
    retry_at: int | None = None
    known: tuple[str, ...] | None = None  # the good values, if a name is unknown


def is_name(text: str) -> bool:
    """Whether text can name a reservation, user or account, and be printed on one line."""
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()


def is_comment(text: str) -> bool:
    return len(text) <= MAX_COMMENT_LENGTH and text.isprintable()


def denies(names: tuple[str, ...]) -> bool:
    """Whether a list of users, accounts or groups names those that are kept out."""
    return bool(names) and names[0].startswith("-")


def unsigned(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.removeprefix("-") for name in names)
