"""The real commands, on one cluster file and one database."""

import json

from tests.support.commands import run
from tests.support.messages import message

BEFORE, DURING, AFTER = "2031-03-01T00:00", "2031-03-03T10:30", "2031-03-03T11:00"


class Admin:
    def __init__(self, folder, cluster):
        self.state, self.cluster_file = folder / "state.db", folder / "cluster.json"
        self.use(cluster)

    def use(self, cluster, request=None):
        self.cluster = cluster
        self.cluster_file.write_text(json.dumps(message(cluster, request)))

    def call(self, line, now=BEFORE, zone="UTC"):
        verb, *words = line.split()
        flags = ("--state", self.state, "--cluster", self.cluster_file, "--now", now)
        return run("htools", "reservation", verb, *flags, *words, env={"TZ": zone})

    def text(self, line, now=BEFORE, zone="UTC"):
        done = self.call(line, now, zone)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, line, now=BEFORE):
        return json.loads(self.text(f"{line} --json", now))

    def hail(self, request, now=DURING):
        flags = (f"--reservations={self.state}", f"--now={now}")
        return run("hail", *flags, stdin=json.dumps(message(self.cluster, request)), env={"TZ": "UTC"})


def error_of(done):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr
    return done.stderr
