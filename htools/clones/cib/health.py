"""Node health, which acts as a location on every resource."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from htools.clones.cib.definitions import Definitions
from htools.clones.cib.document import Values, flag, score
from htools.clones.cib.nodes import CibCluster
from htools.clones.scenario import Location
from htools.clones.scores import INFINITY, add


def health_locations(cluster: CibCluster, names: Sequence[str], definitions: Definitions) -> Iterator[Location]:
    strategy = cluster.options["node-health-strategy"]
    if strategy == "none":
        return
    base = score(cluster.options.get("node-health-base")) if strategy == "progressive" else 0
    colours = _colours(strategy, cluster.options)
    health = {name: reduce(add, _indicators(node.attributes, colours), base) for name, node in cluster.nodes.items()}
    for name in names:
        is_exempt = flag(definitions[name].meta.get("allow-unhealthy-nodes"))
        scores = {node: points for node, points in health.items() if points > 0 or (points < 0 and not is_exempt)}
        if scores:
            yield Location("node health", name, scores)


def _colours(strategy: str, options: Values) -> Mapping[str, int]:
    fixed = {"red": -INFINITY, "yellow": -INFINITY if strategy == "only-green" else 0, "green": 0}
    if strategy in ("migrate-on-red", "only-green"):
        return fixed
    return {colour: score(options.get(f"node-health-{colour}", str(usual))) for colour, usual in fixed.items()}


def _indicators(attributes: Values, colours: Mapping[str, int]) -> Iterator[int]:
    shown = (value for name, value in attributes.items() if name.startswith("#health"))
    return (colours.get(value.lower(), score(value)) for value in shown)
