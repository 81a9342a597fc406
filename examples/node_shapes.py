"""For the same memory, disk and CPUs, are a few large nodes better than many small ones?"""

from concurrent.futures import ProcessPoolExecutor

import htools

MEMORY_GIB, DISK_GIB, CPUS = 1536, 24576, 192

if __name__ == "__main__":
    designs = {
        nodes: htools.new_cluster(
            nodes, memory=f"{MEMORY_GIB // nodes}g", disk=f"{DISK_GIB // nodes}g", cpus=CPUS // nodes
        )
        for nodes in (2, 3, 6, 12, 24)
    }
    with ProcessPoolExecutor(2) as pool:
        results = htools.sweep(designs, htools.size(memory="16g", vcpus=4, disk="100g"), pool)
    for nodes, room in results.items():
        print(f"{nodes:2} nodes: {room.count} instances (at best {room.bound}), limited by {room.limit}")
