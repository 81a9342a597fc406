"""Finding a secondary for an instance that is about to be converted to DRBD."""

from htools.allocator.search import Search, search_for
from htools.kernel.state import State, remove_instance
from htools.model.cluster import home_group
from htools.model.options import Options
from htools.model.requests import Allocate
from htools.model.values import replace


def search_for_secondary(state: State, name: str, options: Options) -> Search:
    """The instance is taken off its node and allocated anew, with the primary fixed."""
    cluster, instance = state.cluster, replace(state.cluster.instances[name], template="drbd")
    home = cluster.groups[home_group(cluster, instance)]
    search = search_for(remove_instance(state, name), Allocate(instance, 2), options, [home])
    return replace(search, named_group=True, dedicated=False, primary=instance.nodes[0])
