"""The order in which the master lists instances in an allocator's request. The greedy N+1 check goes by it."""

from returns.result import Result

from htools.formats.luxi import Table, question, result_of
from htools.live.luxi import ask
from htools.model.cluster import Cluster, by_name
from htools.model.values import BadInput, replace


def in_request_order(path: str, cluster: Cluster) -> Result[Cluster, BadInput]:
    """A query lists instances by name, but a request has them as the configuration does: by UUID."""

    def renumbered(table: Table) -> Cluster:
        uuids = {name: uuid for (_, name), (_, uuid) in table.data}
        # A forthcoming instance with no name goes by its UUID already.
        ordered = sorted(cluster.instances.values(), key=lambda each: (uuids.get(each.name, each.name), each.order))
        return replace(cluster, instances=by_name(replace(each, order=at) for at, each in enumerate(ordered)))

    replies = ask(path, [question("Query", "instance", ["name", "uuid"], None)])
    return replies.bind(lambda each: result_of(Table, each[0])).map(renumbered)
