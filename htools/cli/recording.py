"""`hail --record=DIR`: the latest requests and their replies, for `htools explain`. Failing at that only warns."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from htools.cli.warning import warn
from htools.formats.iallocator.reply import Reply

MOST_RECORDS = 100
REQUEST, REPLY, UNFINISHED = ".request.json", ".reply.json", ".part"
# Only files with such a name are ever removed.
RECORD_FILE = re.compile(r"(\d{8}T\d{6}_\d{6}Z-\d+)\.(request|reply)\.json(\.part)?")


def record_request(folder: Path, data: bytes) -> Path | None:
    """Before it is answered, so that a request that ends in an error is kept too. Gives the stem of its files."""
    record = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S_%fZ}-{os.getpid()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _keep_latest(folder, MOST_RECORDS - 1)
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
