"""Which rack can we least afford to lose?  Usage: python examples/rack_failures.py [CLUSTER]"""

import sys
from pathlib import Path

import htools

cluster = htools.load(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("datacenter.data"))
web = htools.size(memory="8g", vcpus=2, disk="50g")
racks = sorted({tag for node in cluster.nodes.values() for tag in node.tags if tag.startswith("rack:")})

for rack in racks:
    survival = htools.survival(cluster, rack)
    room = htools.capacity(survival.cluster, web)
    print(f"{rack}: room for {room.count} more afterwards; lost: {', '.join(survival.lost) or 'none'}")
