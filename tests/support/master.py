"""A stand-in master that takes jobs, on a socket of the test's own."""

import json
import socketserver
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from tests.support.luxi import INFO, INSTANCE, LIVE, NODE, TABLES, as_master


class HangUpError(Exception):
    pass


def instance_row(name, nodes, **fields):
    placed = {"name": name, "status": "running", "oper_state": True, "pnode": nodes[0], "snodes": list(nodes[1:])}
    return INSTANCE | placed | {"disk_template": "drbd" if nodes[1:] else "rbd", "nic.networks": []} | fields


class MockMaster:
    """Nodes are letters. A job ends when it is next asked about, unless the master is `holding` them.

    While it is `paused`, new jobs stay queued.
    """

    def __init__(self, nodes, instances):
        self.nodes = {name: NODE | LIVE | {"name": name} for name in nodes}
        self.instances = {each["name"]: each for each in instances}
        self.jobs, self.holding, self.failing, self.asked = [], False, set(), []
        # Each is called with every question, before or after it is answered, and may raise HangUpError.
        self.before = self.after = lambda question: None
        self.after_job = lambda job: None
        self.refusal, self.paused = None, False

    def sent(self):
        return [job["ops"][0]["instance_name"] for job in self.jobs]

    def homes(self):
        return {name: "".join([row["pnode"], *row["snodes"]]) for name, row in self.instances.items()}

    def answer(self, question):
        self.asked.append(question)
        self.before(question)
        match question["method"], question["args"]:
            case "SubmitJob", _ if self.refusal:
                return {"success": False, "result": ["GenericError", [self.refusal]]}
            case "SubmitJob", [ops]:
                result = self.queue(ops)
            case "CancelJob", [job_id, False]:
                job = self.jobs[job_id - 1]
                result = [job["status"] == "queued", job["status"]]
                job["status"] = "canceled" if job["status"] == "queued" else job["status"]
            case "QueryJobs", [ids, fields]:
                for job in [] if self.paused else [each for each in self.jobs if each["status"] == "queued"]:
                    job["status"] = "running"
                for job in [] if self.holding else [each for each in self.jobs if each["status"] == "running"]:
                    self.finish(job)
                result = [[job[field] for field in fields] for job in self.jobs if not ids or job["id"] in ids]
            case "QueryClusterInfo", _:
                result = INFO | {"master": "a", "default_hypervisor": "fake"}
            case _:
                result = as_master(question, self.tables())["result"]
        self.after(question)
        return {"success": True, "result": result}

    def queue(self, ops):
        summary = [f"{op['OP_ID'].removeprefix('OP_')}({op['instance_name']})" for op in ops]
        status = "queued" if self.paused else "running"
        states = {"status": status, "opstatus": ["queued"] * len(ops), "opresult": [None] * len(ops)}
        self.jobs.append({"id": len(self.jobs) + 1, "ops": ops, "summary": summary} | states)
        return len(self.jobs)

    def finish(self, job):
        job["status"] = "success"
        for at, op in enumerate(job["ops"]):
            row = self.instances[op["instance_name"]]
            if job["status"] == "error" or (row["name"], at) in self.failing:
                job["status"] = job["opstatus"][at] = "error"
                job["opresult"][at] = ["OpExecError", ["the link is down"]]
                continue
            job["opstatus"][at] = "success"
            if "remote_node" in op:
                row["snodes"] = [op["remote_node"]]
            elif "target_node" in op:
                row["pnode"], row["snodes"] = op["target_node"], [row["pnode"]] * len(row["snodes"])
                if row["status"] in ("ERROR_down", "ERROR_nodeoffline"):
                    row.update(status="running", oper_state=True)
            elif op["OP_ID"] == "OP_INSTANCE_STARTUP":
                row.update(status="running", oper_state=True)
        self.after_job(job)

    def tables(self):
        rows = list(self.instances.values())

        def with_free(node):
            memory = sum(row["be/maxmem"] for row in rows if row["pnode"] == node["name"] and row["oper_state"])
            disk = sum(row["disk_usage"] for row in rows if row["snodes"] and node["name"] in self.homes()[row["name"]])
            return node | {"mfree": node["mtotal"] - node["mnode"] - memory, "dfree": node["dtotal"] - disk}

        return TABLES | {"node": [with_free(node) for node in self.nodes.values()], "instance": rows}


@contextmanager
def serving(master):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError, HangUpError):
                while question := self.request.recv(1 << 16):
                    self.request.sendall(json.dumps(master.answer(json.loads(question[:-1]))).encode() + b"\x03")

    with tempfile.TemporaryDirectory() as folder:
        master.path = str(Path(folder, "query"))
        with socketserver.ThreadingUnixStreamServer(master.path, Handler) as server:
            Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield master
            finally:
                server.shutdown()
