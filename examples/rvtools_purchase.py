"""What is the cheapest way to grow a vSphere cluster, so that it survives the loss of any rack?

Usage: python examples/rvtools_purchase.py [EXPORT.xlsx | vHost.csv vInfo.csv]
The hosts need a column Rack, such as a custom attribute of that name gives. It writes purchase.html.
"""

import sys
import warnings
from pathlib import Path

import htools

# The warnings say what is assumed of the export.
warnings.simplefilter("default", UserWarning)
cluster = htools.load(*(sys.argv[1:] or (Path(__file__).with_name(name) for name in ("vHost.csv", "vInfo.csv"))))
web = htools.size(name="web", memory="8g", vcpus=2, disk="60g", template="rbd")
database = htools.size(name="database", memory="48g", vcpus=8, disk="800g", template="rbd")
models = {
    "small": {"memory": "256g", "cpus": 32, "price": 9_000},
    "medium": {"memory": "512g", "cpus": 48, "price": 14_500},
    "large": {"memory": "1t", "cpus": 64, "price": 26_000},
}

bought = htools.cheapest(cluster, {web: 4, database: 1}, 60, models, tolerate="rack")
Path("purchase.html").write_text(bought.html(), encoding="utf-8")
print(bought.reason or f"Buy {bought.hardware or 'nothing'}, for {bought.price}. Proved least: {bought.proved}.")

# The proof of it: fill the larger cluster, and lose each rack in turn.
full = htools.capacity(bought.cluster, {web: 4, database: 1}, tolerate="rack").cluster
for rack in sorted({tag for node in full.nodes.values() for tag in node.tags if tag.startswith("rack:")}):
    print(f"Without {rack}: {len(htools.survival(full, rack).lost)} instances lost.")
