"""Timing whole processes, start-up included."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
IMPORTS = "import argparse, msgspec, numpy, pyrsistent, returns.pipeline, returns.result, toolz"


class Timing(NamedTuple):
    seconds: float
    # None if the program was stopped at its time limit.
    output: str | None


def timed(*argv: str | Path, limit_s: float | None = None) -> Timing:
    environment, start = os.environ | {"OPENBLAS_NUM_THREADS": "1"}, time.perf_counter()
    try:
        output = subprocess.run(
            argv, capture_output=True, text=True, check=True, env=environment, timeout=limit_s
        ).stdout
    except subprocess.TimeoutExpired:
        output = None
    return Timing(time.perf_counter() - start, output)


def best_of(runs: int, *argv: str | Path) -> Timing:
    return min(timed(*argv) for _ in range(runs))


def import_floor_s() -> float:
    """Python starting and importing the run-time dependencies, which no command can beat."""
    return best_of(5, sys.executable, "-c", IMPORTS).seconds


def verdict(line: str, met: bool) -> bool:
    print(line if met else f"{line}  SHORT", flush=True)
    return met
