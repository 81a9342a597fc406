"""`hail --record=DIR`: the latest requests and their replies, for `htools explain`. Failing at that only warns."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from htools.ganeti.iallocator.reply import Reply
from htools.shell.command import log_warning
from htools.shell.files import write_whole

MAX_RECORDS = 100
REQUEST, REPLY = ".request.json", ".reply.json"
# A request describes every instance, so only its owner may read it.
RECORD_MODE = 0o600
# Only files with such a name are ever removed: records, and what a killed `write_whole` has left of one.
RECORD_FILE = re.compile(r"\.?(\d{8}T\d{6}_\d{6}Z-\d+)\.(request|reply)\.json(\.\w+\.part)?")


class RecordedReply(msgspec.Struct, frozen=True):
    success: bool
    result: object
    arguments: list[str]


def record_request(folder: Path, data: bytes) -> Path | None:
    """Keep a request before it is answered, as it may end in an error. Return the stem of its files."""
    record = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S_%fZ}-{os.getpid()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _keep_latest(folder, MAX_RECORDS - 1)
        write_whole(Path(f"{record}{REQUEST}"), data, RECORD_MODE)
    except OSError as error:
        log_warning(f"cannot record the request in {folder}: {error.strerror}")
        return None
    return record


def record_reply(record: Path | None, argv: list[str], reply: Reply) -> Reply:
    if record is None:
        return reply
    arguments = [os.fsencode(word).decode(errors="replace") for word in argv]
    recorded = msgspec.json.encode(msgspec.structs.asdict(reply) | {"arguments": arguments})
    try:
        write_whole(Path(f"{record}{REPLY}"), recorded + b"\n", RECORD_MODE)
    except OSError as error:
        log_warning(f"cannot record the reply in {record.parent}: {error.strerror}")
    return reply


def newest_request(folder: Path) -> Path | None:
    names = (path.name for path in folder.iterdir() if RECORD_FILE.fullmatch(path.name))
    newest = max((name for name in names if name.endswith(REQUEST)), default=None)
    return None if newest is None else folder / newest


def recorded_at(request: Path) -> datetime:
    return datetime.strptime(request.name.partition("_")[0], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)


def recorded_reply(request: str) -> RecordedReply | None:
    """Read the reply beside a request. One that ended in an error has none, and a copy may have lost it."""
    if not request.endswith(REQUEST):
        return None
    try:
        return msgspec.json.decode(Path(request.removesuffix(REQUEST) + REPLY).read_bytes(), type=RecordedReply)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError):
        return None


def _keep_latest(folder: Path, count: int) -> None:
    stems = {path: match[1] for path in folder.iterdir() if (match := RECORD_FILE.fullmatch(path.name))}
    kept = set(sorted(set(stems.values()))[-count:])
    for path, stem in stems.items():
        if stem not in kept:
            # Another hail may be at the same work.
            path.unlink(missing_ok=True)
