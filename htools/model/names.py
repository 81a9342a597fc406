"""Names as people type them, and names for what a what-if makes up."""

from collections.abc import Collection, Container, Iterator, Sequence
from itertools import accumulate, count

from returns.result import Failure, Result, Success

from htools.model.cluster import Cluster, network_uuids
from htools.model.values import BadInput
from htools.model.words import listing, offer, unknown


def full_names(name: str, known: Collection[str]) -> list[str]:
    """Those of `known` that `name` may mean. As in Ganeti, a host name will do without its domain."""
    return [name] if name in known else sorted(each for each in known if each.startswith(f"{name}."))


def short_names(name: str) -> list[str]:
    """Everything that `name` may be called, from its first label to the whole of it."""
    return list(accumulate(name.split("."), "{}.{}".format))


def full_name(kind: str, name: str, known: Collection[str], owner: str = "the cluster") -> Result[str, BadInput]:
    """The one that `name` means, or an error that offers those that it could have."""
    matches = full_names(name, known)
    if len(matches) > 1:
        ambiguity = f"{owner} has {len(matches)} {kind}s called {name!r}"
        return Failure(BadInput(f"{ambiguity}; give the full name: {listing(matches)}"))
    if not matches:
        return Failure(BadInput(f"{owner} has no {kind} {name!r}; {offer(f'{kind}s', name, known)}"))
    return Success(matches[0])


def networks_meant(cluster: Cluster, words: Sequence[str]) -> Result[tuple[str, ...], BadInput]:
    """The UUIDs of networks that are given by name or by UUID."""
    uuids = network_uuids(cluster)
    if strange := [word for word in words if word not in uuids]:
        hint = " (a file has only UUIDs, which `gnt-network list -o +uuid` shows)" * (cluster.networks is None)
        return Failure(BadInput(unknown("network", strange[0], uuids) + hint))
    return Success(tuple(uuids[word] for word in words))


def unused_names(taken: Container[str], stem: str, first: int = 1) -> Iterator[str]:
    return (name for number in count(first) if (name := f"{stem}{number}") not in taken)
