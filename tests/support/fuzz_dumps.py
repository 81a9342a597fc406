"""Damaged input for dumps, sizes and --simulate. `python -m tests.support.fuzz_dumps SECONDS` runs it for long."""

import math
import random
import re
import sys
import time
from collections import Counter
from itertools import count

from returns.pipeline import is_successful

from htools.ganeti.dump import write_dump
from htools.ganeti.formats import read_cluster
from htools.ganeti.hspace.filling import AllocSize, read_alloc
from htools.ganeti.hspace.passes import Question, measure_space
from htools.ganeti.hspace.report import human_report, machine_report, notes
from htools.ganeti.node_table import FIELDS, node_table
from htools.ganeti.simulate import simulated_cluster
from htools.model.cluster import MAX_FIGURE
from tests.support.clusters import Dice

ODD_WORDS = (
    *("", " ", "?", "-", "0", "1", "-1", "-0", "4096.0", "1.5", "1e3", "1e400", "nan", "inf", "null", "0x10", "1_0"),
    *("Y", "N", "M", "True", "p", "drbd", "mixed", "running", "a0", "a1", "uuid-a", "8g", "8G", "1 TiB", "8k"),
    *("|", ",", ";", "\n", "\n\n", "\r", "\x00", "\x1b[2J", "\ufeff", "é", "٣", "²", str(MAX_FIGURE), "9" * 5000),
)
MOST_NODES_TRIED = 50


def damaged(rng, text):
    pieces = re.split(r"([|,;\n])", text)
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        at = rng.randrange(len(pieces))
        width = rng.choice((0, 1, 1, 1, 1, 2, 30))
        pieces[at : at + width] = [rng.choice((rng.choice(ODD_WORDS), rng.choice(ODD_WORDS), rng.choice(pieces)))]
    return "".join(pieces)


def verdict(outcome):
    if is_successful(outcome):
        return "read"
    assert 0 < len(outcome.failure().message) < 20_000
    return "refused"


def use(rng, cluster):
    """Whatever was read can be counted and reported on, in finite numbers."""
    template = rng.choice(("drbd", "plain", "rbd"))
    outcome = measure_space(cluster, Question(template=template, tiered=AllocSize(8192, 10240, 2, 1), most=2))
    if verdict(outcome) == "read":
        space = outcome.unwrap()
        figures = re.findall(r"(?:SCORE|EFF|NPU)='?([^'\n]*)", machine_report(space))
        assert figures and all(math.isfinite(float(figure)) for figure in figures)
        assert human_report(space).startswith("The cluster has") and all(map(str.isprintable, notes(space)))
        assert node_table(space.tiered.after, ",".join(FIELDS)).count("\n") == len(cluster.nodes) + 1


def fuzz_dump(seed):
    rng = random.Random(seed)
    outcome = read_cluster(damaged(rng, write_dump(Dice(seed % 50).cluster()).unwrap()).encode())
    if is_successful(outcome):
        cluster = outcome.unwrap().cluster
        use(rng, cluster)
        if is_successful(written := write_dump(cluster)):
            assert write_dump(read_cluster(written.unwrap().encode()).unwrap().cluster) == written
    return verdict(outcome)


def fuzz_simulate(seed):
    rng = random.Random(seed)
    outcome = simulated_cluster([damaged(rng, "p,3,1t,64g,8,4,False"), *["a,2,500G,32768,4"] * rng.randrange(2)])
    if is_successful(outcome) and len(outcome.unwrap().nodes) <= MOST_NODES_TRIED:
        use(rng, outcome.unwrap())
    return verdict(outcome)


def fuzz_size(seed):
    outcome = read_alloc("--tiered-alloc", damaged(random.Random(seed), "100g,8 GiB,2,1"))
    if is_successful(outcome):
        assert all(0 <= figure <= MAX_FIGURE for figure in outcome.unwrap())
    return verdict(outcome)


FUZZERS = (fuzz_dump, fuzz_simulate, fuzz_size)

if __name__ == "__main__":
    for fuzzer in FUZZERS:
        verdicts, end = Counter(), time.monotonic() + float(sys.argv[1])
        for seed in count():
            if time.monotonic() > end:
                break
            verdicts[fuzzer(seed)] += 1
        print(fuzzer.__name__, dict(verdicts))
