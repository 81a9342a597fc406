"""Run every benchmark. The status is 1 if an answer was wrong or a target was missed."""

import sys

from benchmarks import allocation, capacity, clones, inventory, plans, reservations, sets

statuses = []
for benchmark in (allocation, capacity, sets, reservations, clones, inventory, plans):
    print(f"\n== {benchmark.__name__.removeprefix('benchmarks.')}", flush=True)
    statuses.append(benchmark.main())
sys.exit(max(statuses))
