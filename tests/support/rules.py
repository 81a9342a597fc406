"""Clusters with rules and placement sets, and what the allocator and the check say of them."""

from htools.allocator.answer import allocator_for, answer
from htools.check.findings import findings_in
from htools.check.report import finding_text
from htools.ganeti.iallocator.reply import reply_to
from htools.model.options import Options
from htools.model.requests import MultiAllocate
from htools.rules.report import review_sets, set_report
from tests.support.clusters import new, node, vm

SSD = ("htools:require:disk:ssd",)


DB = ("htools:clone:db",)


def reply(site, request, **options):
    return reply_to(answer(allocator_for(site, Options(**options)), request))


def racks(letters, **fields):
    """A node for each letter, in that rack; a dash is a node with no tag."""
    return [
        node(f"n{at}", tags=() if rack == "-" else (f"rack:{rack}",), **fields) for at, rack in enumerate(letters, 1)
    ]


def disks(kinds):
    """A node for each letter: s has an SSD."""
    return [node(f"n{at}", tags=("disk:ssd",) * (kind == "s")) for at, kind in enumerate(kinds, 1)]


def ballast(name):
    """Makes a node the worst by score."""
    return vm(f"on-{name}", 24, template="rbd", on=[name])


def broken(site):
    return [finding_text(site, each) for each in findings_in(allocator_for(site, Options())) if each.kind == "rule"]


def listed(site):
    return [each.tag for each in findings_in(allocator_for(site, Options())) if each.kind == "tag"]


BY_RACK = ["htools:pset:rack"]


def guests(count, gib=4, template="rbd", **fields):
    return [vm(f"new{at}", gib, template=template, **fields) for at in range(count)]


def resident(on, gib, **fields):
    return vm(f"on-{on}", gib, template="rbd", on=[on], **fields)


def sets(site, instances, named_group=None, **options):
    """The report, which must agree with the reply."""
    request = MultiAllocate(tuple(new(each, group=named_group) for each in instances))
    reviewed = review_sets(allocator_for(site, Options(**{"check_n1": False} | options)), request).unwrap()
    report, reply = set_report(reviewed), reply_to(reviewed[0])
    assert reply.success == (report.outcome in ("placed", "span"))
    assert report.chosen is None or report.chosen in reply.info
    return report
