"""A stand-in master that reports the state of DRBD mirrors."""

import json

from tests.support.commands import run
from tests.support.luxi import as_master
from tests.support.master import MockMaster, instance_row, serving

# Whether a half is degraded, and the state of its own disk, as Ganeti gives them.
GOOD, ALONE, SYNCING, INCONSISTENT, FAILED = (False, 1), (True, 1), (True, 2), (True, 3), (True, 4)


QUERIES = ("OP_INSTANCE_QUERY_DATA", "OP_GROUP_VERIFY_DISKS", "OP_NODE_QUERY_STORAGE")


def drbd(name, nodes, primary=GOOD, secondary=GOOD, **fields):
    return instance_row(name, nodes, **{"disks_active": True, "halves": (primary, secondary)} | fields)


def info_of(row):
    statuses = [half and ["/dev/drbd0", 147, 0, None, None, *half] for half in row["halves"]]
    disk = dict(zip(("pstatus", "sstatus"), statuses, strict=True))
    return {"pnode": row["pnode"], "snodes": row["snodes"], "disks": [disk]}


class MirrorMaster(MockMaster):
    """It also runs the read-only jobs, which have ids from 1000."""

    def __init__(self, instances, offline="", drained="", nodes="abcd"):
        super().__init__(nodes, instances)
        self.queries, self.archived, self.canceled, self.locks, self.info = [], [], [], [], {}
        self.query_status = "success"
        for name, node in self.nodes.items():
            node |= {"offline": name in offline, "drained": name in drained, "uuid": f"uuid-{name}"}

    def answer(self, question):
        match question["method"], question["args"]:
            case "SubmitJob", [[op]] if op["OP_ID"] in QUERIES:
                self.queries.append(op)
                result = 999 + len(self.queries)
            case "QueryJobs", [[first, *others], _] if first >= 1000:
                result = [[self.query_status, [self.result_of(self.queries[at - 1000])]] for at in (first, *others)]
            case "ArchiveJob" | "CancelJob" as method, [job_id, *_]:
                (self.archived if method == "ArchiveJob" else self.canceled).append(job_id)
                result = True
            case "Query", ["lock", *_]:
                return as_master(question, {"lock": [{"name": name, "mode": "exclusive"} for name in self.locks]})
            case "QueryClusterInfo", _:
                result = super().answer(question)["result"] | self.info
            case _:
                return super().answer(question)
        return {"success": True, "result": result}

    def result_of(self, op):
        if op["OP_ID"] == "OP_INSTANCE_QUERY_DATA":
            return {name: info_of(self.instances[name]) for name in op["instances"]}
        if op["OP_ID"] == "OP_NODE_QUERY_STORAGE":
            return [[name, 9000, 700] for name in op["nodes"]]
        rows = self.instances.values()
        flagged = [row["name"] for row in rows if row.get("standalone") or FAILED in row["halves"]]
        return [{}, flagged, {row["name"]: [] for row in rows if self.nodes[row["pnode"]]["offline"]}]

    def examined(self):
        return [name for op in self.queries for name in op.get("instances", ())]


def asked(master, *words):
    with serving(master):
        return json.loads(run("htools", *words, f"-L{master.path}", "--json").stdout)
