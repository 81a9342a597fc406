"""What must we buy for a spreadsheet of instances?  Usage: python examples/inventory_purchase.py [NODES INSTANCES]"""

import sys
from pathlib import Path

import htools

nodes, instances = sys.argv[1:] or (Path(__file__).with_name(name) for name in ("nodes.csv", "instances.csv"))

found = htools.place(htools.from_records(nodes), instances, pack=True)
print(f"{len(found.placed)} instances fit.")
for name, reason in found.left_out.items():
    print(f"{name} does not: {reason}.")

if found.left_out:
    purchase = htools.nodes_to_buy(found.cluster, found.unmet, len(found.left_out))
    print(purchase.reason or f"Buy {purchase.nodes} more of {purchase.hardware}, like the first node.")
