"""Replacing a file in one step, so that no reader meets half of it and a failure leaves the old one whole."""

from pathlib import Path
from tempfile import TemporaryDirectory


def write_whole(path: Path, data: bytes, mode: int | None = None) -> None:
    """Until then it lies in a hidden folder, where those who scan `path`'s own do not look."""
    with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        unfinished = Path(scratch, "unfinished")
        unfinished.write_bytes(data)
        if mode is not None:
            unfinished.chmod(mode)
        unfinished.replace(path)
