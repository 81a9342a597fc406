"""Finding a secondary for an instance that is about to be converted to DRBD."""

from returns.result import Result

from htools.cluster import Search
from htools.groups import try_groups
from htools.kernel.score import baseline_of, scope_of
from htools.kernel.state import State, remove_instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Allocation, Survey
from htools.model.values import replace


def search_for_secondary(state: State, name: str, options: Options) -> Search:
    """The instance is taken off its node and allocated anew, with the primary fixed."""
    instance = replace(state.cluster.instances[name], template="drbd")
    lifted = remove_instance(state, name)
    return Search(
        state=lifted,
        instance=instance,
        node_count=2,
        options=options,
        restrictions=restrictions_on(options, state.cluster, instance),
        baseline=None if options.score_per_group else baseline_of(lifted.columns, scope_of(lifted.columns)),
        named_group=True,
        primary=instance.nodes[0],
    )


def allocate_secondary(state: State, name: str, options: Options) -> Result[Allocation, Survey]:
    cluster = state.cluster
    group = cluster.groups[cluster.nodes[cluster.instances[name].nodes[0]].group]
    return try_groups(search_for_secondary(state, name, options), [group])
