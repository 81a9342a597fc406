"""Reading and writing the files that a command line names."""

import os
from typing import TYPE_CHECKING

from returns.result import Failure, Result, Success

from htools.model.values import BadInput
from htools.shell.visible import hide_account

if TYPE_CHECKING:
    from pathlib import Path

MAX_INPUT_MIB = 512


class UnreadableFile(BadInput, frozen=True):
    error: OSError


def as_path(text: str) -> "Path":
    # For start-up: a plain request needs no pathlib, which takes as long to import as twenty of our modules.
    from pathlib import Path

    return Path(text)


def read_file(path: str, limit_mib: int = MAX_INPUT_MIB) -> Result[bytes, BadInput]:
    """Read a file, or stdin for `-`."""
    too_large = Failure(BadInput(f"{'stdin' if path == '-' else path} is larger than the limit of {limit_mib} MiB"))
    chunks: list[bytes] = []
    try:
        with open(0 if path == "-" else path, "rb") as source:  # noqa: PTH123
            if os.fstat(source.fileno()).st_size > limit_mib << 20:
                return too_large
            # A pipe has no size. Read by the MiB, since one read of the whole limit would claim that much memory.
            while len(chunks) <= limit_mib and (chunk := source.read(1 << 20)):
                chunks.append(chunk)
    except OSError as error:
        hint = "; a master's address goes after --rapi" if path.lower().startswith(("https://", "http://")) else ""
        return Failure(UnreadableFile(f"cannot read {hide_account(path)}: {error.strerror}{hint}", error))
    return too_large if len(chunks) > limit_mib else Success(b"".join(chunks))


def write_file(path: os.PathLike[str] | str, text: str) -> Result[None, BadInput]:
    """Write in place, so that `path` may be a pipe or a device."""
    try:
        as_path(os.fspath(path)).write_bytes(text.encode())
    except OSError as error:
        return Failure(BadInput(f"cannot write {path}: {error.strerror}"))
    return Success(None)


def write_whole(path: "Path", data: bytes, mode: int | None = None, *, locked: bool = False) -> None:
    """Replace a file in one step, so that no reader meets half of it and an `OSError` leaves the old one whole.

    Without a `mode` the umask decides. A file that the caller has `locked` is flushed to the disk first, and its
    temporary file has a fixed name, so that one which a killed writer has left is removed. The umask narrows its
    `mode` too, which may be that of a copy from elsewhere.
    """
    # Neither Ganeti nor node_exporter reads a file of either name.
    unfinished = path.with_name(f"{path.name}.new" if locked else f".{path.name[:60]}.{os.urandom(6).hex()}.part")
    unfinished.unlink(missing_ok=True)
    descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if locked:
                os.fsync(descriptor)
            elif mode is not None:
                os.fchmod(descriptor, mode)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def page_writable(page: "Path | None", *cluster_files: str | None) -> Result[None, BadInput]:
    """Find what would keep `--html` from being written, before long work."""
    if page is None:
        return Success(None)
    if page.is_dir():
        return Failure(BadInput(f"cannot write {page}: it is a folder"))
    if not page.parent.is_dir():
        return Failure(BadInput(f"cannot write {page}: there is no folder {page.parent}"))
    for file in filter(None, cluster_files):
        if page.exists() and as_path(file).exists() and page.samefile(file):
            return Failure(BadInput(f"--html would overwrite the cluster's file, {file}"))
    return Success(None)
