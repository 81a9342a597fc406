"""Garbled tags on every kind of holder. For a long run: python -m tests.support.fuzz_tags SECONDS"""

import sys
import time
from collections import Counter
from itertools import count

from htools.allocator.answer import allocator_for, answer
from htools.check.findings import findings_in, unusable_tags
from htools.check.report import finding_text
from htools.ganeti.iallocator.reply import reply_to
from htools.model.cluster import in_order
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.requests import Evacuate, MultiAllocate
from htools.model.values import replace
from htools.rules.report import report_text, review_sets, set_report
from tests.support.tagging import REQUEST_TYPES, TagDice

SOUND = (
    "htools:require:disk:ssd",
    "htools:hostmem:2048",
    "htools:clone:db",
    "htools:clonemax:db:rack:1",
    "htools:pset:rack",
    "htools:pset-with:vm0",
    "htools:pset-explicit",
    "htools:pset-nospan",
    "htools:iextags:service",
    "htools:nlocation:rack",
    "htools:desiredlocation:rack",
    "htools:migration:hv",
    "htools:allowmigration:hv:a::hv:b",
    "rack:1",
    "host:big",
)
SCRAPS = ("", ":", "::", "-", "0", "-1", "1e9", "nan", "9" * 12, "9" * 5000, "٣", "²", "é", " ", "\n", "\0", "\x1b[31m")
SCRAPS += (".*", "(", "\\", '""', "=", "{0}", "%s", "node", "host", "htools", "db", "new0", "vm1")


def garbled(random):
    tag = random.choice(SOUND)
    for _ in range(random.choice((0, 0, 1, 1, 2, 4))):
        scrap, fields = random.choice(SCRAPS), tag.split(":")
        if random.random() < 0.6:
            at = random.randint(min(2, len(fields)), len(fields))
            tag = ":".join([*fields[:at], *random.choice(([], [scrap])), *fields[at + random.randrange(2) :]])
        else:
            at = random.randint(0, len(tag))
            tag = tag[:at] + scrap + tag[at + random.randrange(3) :]
    return tag


def scribbled(random, holder, chance):
    return replace(holder, tags=(*holder.tags, garbled(random))) if random.random() < chance else holder


def scribbled_cluster(random, site):
    def scribble(members, chance):
        return members.update({each.name: scribbled(random, each, chance) for each in in_order(members)})

    members = {"groups": scribble(site.groups, 0.3), "nodes": scribble(site.nodes, 0.15)}
    site = replace(site, **members, instances=scribble(site.instances, 0.15))
    return scribbled(random, scribbled(random, site, 0.7), 0.7)


def try_seed(seed):
    """Whatever the tags, there is an answer in words, and an evacuation is never refused."""
    dice = TagDice(seed)
    site = scribbled_cluster(dice.random, dice.tagged_cluster(set_chance=0.3))
    allocator = allocator_for(site, Options(check_n1=False))
    faults = [each.reason for each in unusable_tags(site)]
    assert all(each.tag in finding_text(site, each) for each in findings_in(allocator) if each.kind == "rule")

    request = dice.request(site, dice.random.choice(REQUEST_TYPES))
    if isinstance(request, MultiAllocate):
        asked = (replace(each, instance=scribbled(dice.random, each.instance, 0.3)) for each in request.allocations)
        request = MultiAllocate(tuple(asked))
        text = report_text(set_report(review_sets(allocator, request).unwrap()))
        assert all(line.isprintable() for line in text.split("\n"))
    answered = answer(allocator, request)
    assert reply_to(answered).info.isascii()
    assert answered.success or not isinstance(request, Evacuate)
    if not (isinstance(answered.outcome, Denied) and answered.outcome.reason.startswith("the tag ")):
        return "answered"
    assert answered.outcome.reason in faults or "on instance new" in answered.outcome.reason
    return "refused for a tag"


if __name__ == "__main__":
    outcomes, deadline = Counter(), time.monotonic() + float(sys.argv[1])
    for seed in count():
        if time.monotonic() > deadline:
            break
        try:
            outcomes[try_seed(seed)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(f"{outcomes.total()} clusters: {dict(outcomes)}")
