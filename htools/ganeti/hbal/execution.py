"""`hbal -X`: what `--apply --yes` does, with Ganeti's exit statuses."""

import argparse

from htools.ganeti.hbal.source import allocator_as_asked, cluster_at_source
from htools.ganeti.jobs import ReasonTrail
from htools.model.values import replace
from htools.plans.cli.apply import Reading, apply_plan, sole_mover
from htools.plans.jobsets import job_sets
from htools.plans.plan import MovePlan
from htools.plans.report.execution import Ending
from htools.version import __version__

__all__ = ["carry_out", "sole_mover"]

# Any other ending is a failure.
STATUSES: dict[Ending, int] = {"complete": 0, "interrupted": 0, "abandoned": 2}


def carry_out(args: argparse.Namespace, plan: MovePlan) -> int:
    if args.first_job_group:
        plan = replace(plan, moves=job_sets(plan)[0])
    reason = f"hbal {__version__} called" if args.reason is None else args.reason
    return STATUSES.get(apply_plan(args, plan, _as_it_is_now, ReasonTrail("hbal", reason, args.priority)).ending, 1)


def _as_it_is_now(args: argparse.Namespace) -> Reading:
    """Loads bear only on the score, which is not looked at again."""
    return allocator_as_asked(args, cluster_at_source(args)), ()
