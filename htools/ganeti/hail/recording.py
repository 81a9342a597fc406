"""`hail --record=DIR`: the latest requests and their replies, for `htools explain`. Failing at that only warns."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from htools.ganeti.iallocator.reply import Reply
from htools.shell.command import warn

MAX_RECORDS = 100
REQUEST, REPLY, UNFINISHED = ".request.json", ".reply.json", ".part"
# Only files with such a name are ever removed.
RECORD_FILE = re.compile(r"(\d{8}T\d{6}_\d{6}Z-\d+)\.(request|reply)\.json(\.part)?")


class RecordedReply(msgspec.Struct, frozen=True):
    success: bool
    result: object
    arguments: list[str]


def record_request(folder: Path, data: bytes) -> Path | None:
    """Before it is answered, so that a request that ends in an error is kept too. Gives the stem of its files."""
    record = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S_%fZ}-{os.getpid()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _keep_latest(folder, MAX_RECORDS - 1)
        _write_whole(Path(f"{record}{REQUEST}"), data)
    except OSError as error:
        warn(f"cannot record the request in {folder}: {error.strerror}")
        return None
    return record


def record_reply(record: Path | None, reply: Reply, argv: list[str]) -> None:
    if record is None:
        return
    arguments = [os.fsencode(word).decode(errors="replace") for word in argv]
    recorded = msgspec.json.encode(msgspec.structs.asdict(reply) | {"arguments": arguments})
    try:
        _write_whole(Path(f"{record}{REPLY}"), recorded + b"\n")
    except OSError as error:
        warn(f"cannot record the reply in {record.parent}: {error.strerror}")


def newest_request(folder: Path) -> Path | None:
    names = (path.name for path in folder.iterdir() if RECORD_FILE.fullmatch(path.name))
    newest = max((name for name in names if name.endswith(REQUEST)), default=None)
    return None if newest is None else folder / newest


def recorded_at(request: Path) -> datetime:
    return datetime.strptime(request.name.partition("_")[0], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)


def recorded_reply(request: str) -> RecordedReply | None:
    """A request that ended in an error has no reply, and one that was copied elsewhere may have lost it."""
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


def _write_whole(path: Path, data: bytes) -> None:
    """A full disk leaves no half of a file. Only the owner may read it: a request describes every instance."""
    unfinished = Path(f"{path}{UNFINISHED}")
    try:
        unfinished.touch(mode=0o600, exist_ok=False)
        unfinished.write_bytes(data)
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()
