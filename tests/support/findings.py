"""What `htools check` finds, as pairs of a kind and its text."""

from htools.allocator.answer import allocator_for
from htools.check.findings import findings_in
from htools.check.report import finding_text
from htools.model.options import Options


def found(cluster, **options):
    return [
        (finding.kind, finding_text(cluster, finding))
        for finding in findings_in(allocator_for(cluster, Options(**options)))
    ]
