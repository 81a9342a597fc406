"""A stand-in master that answers queries, on a socket of the test's own."""

import json
import socket
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from tests.support.clusters import ROOMY
from tests.support.messages import policy_entry

NO_DATA = 2


NODE = {"group.uuid": "u", "offline": False, "drained": False, "vm_capable": True, "tags": ["rack:1"]}
NODE |= {"ndp/spindle_count": 8, "ndp/exclusive_storage": False, "ndp/cpu_speed": 1}


LIVE = {"mtotal": 65536, "mnode": 1024, "mfree": 56320, "dtotal": 512000, "dfree": 500000, "ctotal": 16, "cnos": 1}


INSTANCE = {"uuid": "i", "be/maxmem": 4096, "be/vcpus": 2, "be/spindle_use": 1, "be/auto_balance": True, "tags": []}
INSTANCE |= {"disk_usage": 10368, "disk_template": "drbd", "disk.sizes": [10240], "disk.spindles": [None]}
INSTANCE |= {"admin_state": "up", "nic.networks": [None, "n1"]}


TABLES = {
    "network": [
        {"name": "front", "uuid": "n1", "group_list": [["main", "bridged", "br0", ""]]},
        {"name": "spare", "uuid": "n2", "group_list": []},
    ],
    "group": [{"name": "main", "uuid": "u", "alloc_policy": "preferred", "ipolicy": policy_entry(ROOMY), "tags": []}],
    "node": [NODE | LIVE | {"name": "a"}, NODE | LIVE | {"name": "b"}, NODE | {"name": "c", "offline": True}],
    "instance": [
        INSTANCE | {"name": "web", "status": "running", "pnode": "a", "snodes": ["b"]},
        INSTANCE | {"status": "ADMIN_down", "forthcoming": True},
    ],
}


INFO = {"tags": ["gold"], "ipolicy": policy_entry(ROOMY), "master": "b", "default_hypervisor": "kvm"}


def as_master(question, tables=TABLES):
    if question["method"] == "QueryClusterInfo":
        return {"success": True, "result": INFO}
    what, fields, _ = question["args"]
    rows = [[[0, row[name]] if name in row else [NO_DATA, None] for name in fields] for row in tables[what]]
    return {"success": True, "result": {"data": rows}}


def serve(listener, answer):
    with suppress(OSError):
        while True:
            with listener.accept()[0] as client:
                while (question := client.recv(1 << 16)) and (reply := answer(json.loads(question[:-1]))):
                    client.sendall(json.dumps(reply).encode() + b"\x03")


@contextmanager
def master(answer=as_master):
    """With no `answer` it listens and stays silent."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(Path(folder, "query")))
        listener.listen()
        if answer:
            Thread(target=serve, args=(listener, answer), daemon=True).start()
        yield path
