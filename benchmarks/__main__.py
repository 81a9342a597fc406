"""Run every benchmark. The status is 1 if an answer was wrong or a target was missed."""

import subprocess
import sys

statuses = []
for name in ("allocation", "capacity", "search", "sets", "reservations", "clones", "inventory", "plans"):
    print(f"\n== {name}", flush=True)
    # Each in a process of its own, since a child's peak memory starts from its parent's.
    statuses.append(subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode)
sys.exit(max(statuses))
