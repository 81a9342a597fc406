"""The N+1 simulation as Ganeti runs it, one failure and one instance at a time: the oracle for the kernel's."""

from htools.kernel.columns import with_instance, without_instance
from htools.kernel.n1.targets import failover_trial, leaving
from htools.kernel.score import baseline_of, scope_of, score_changes
from htools.kernel.trial import nodes_at, ranked
from htools.model.instance import is_rebuilt
from htools.model.values import replace


def after_failure(columns, scope, failed):
    """The columns, and the instances that find no new home. Ganeti scores a rebuilt one over `scope`."""
    lost = []
    own_group = scope_of(columns, columns.layout.group_of[failed].name)
    for instance in leaving(columns, failed):
        trial = failover_trial(columns, instance)
        if not trial.passed:
            lost.append(instance)
        elif instance.template == "drbd":
            columns = with_instance(without_instance(columns, instance), replace(instance, nodes=instance.nodes[::-1]))
        elif is_rebuilt(instance):
            # Ganeti leaves the lost original in the score.
            columns = _settle(columns, scope, instance, trial)
        else:
            columns = _settle(without_instance(columns, instance), own_group, instance, trial)
    return columns, lost


def _settle(columns, scope, instance, trial):
    scores = score_changes(columns, baseline_of(columns, scope), instance, trial.candidates.primaries, None)
    best = next(ranked(columns, trial, scores))
    return with_instance(columns, replace(instance, nodes=nodes_at(columns, trial.candidates, best)))
