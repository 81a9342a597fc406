"""When are we full, and what must we buy to last the year?  Usage: python examples/next_purchase.py [CLUSTER]"""

import sys
from datetime import date
from pathlib import Path

import htools

NEW_YEAR, PER_WEEK = date(2027, 1, 1), 3

cluster = htools.load(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("datacenter.data"))
web = htools.size(name="web", memory="8g", vcpus=2, disk="50g")
database = htools.size(name="database", memory="32g", vcpus=8, disk="300g")
mix = {web: 4, database: 1}

room = htools.capacity(cluster, mix)
print(f"{room.count} more instances fit, so {room.limit} runs out on {room.full_on(PER_WEEK, NEW_YEAR)}.")

for memory in ("256g", "512g"):
    purchase = htools.nodes_to_buy(cluster, mix, 52 * PER_WEEK, memory=memory)
    print(f"The year needs {purchase.nodes} nodes of {purchase.hardware}.")
