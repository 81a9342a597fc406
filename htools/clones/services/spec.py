"""Replicated services as an operator asks for them, and how their replicas are told from other instances."""

from collections.abc import Mapping

from msgspec import Struct

from htools.model.instance import Instance
from htools.model.status import is_admin_offline
from htools.rules.tags import CLONE

PROMOTED_TAG = "htools:role:promoted"


class Service(Struct, frozen=True, kw_only=True):
    name: str
    count: int
    # The most replicas for each `node`, and for each value of any other node tag prefix, such as `rack`.
    limits: Mapping[str, int]
    promoted: int = 0
    # The services that must be up first.
    after: tuple[str, ...] = ()
    is_bundle: bool = False
    # What a new replica is made from. Its name and its clone tag are still to be given.
    pattern: Instance
    os: str
    group: str | None = None
    dns_domain: str | None = None

    @property
    def tag(self) -> str:
        return f"{CLONE.head}:{self.name}"


def is_replica(service: Service, instance: Instance) -> bool:
    """One that is marked offline, or only forthcoming, cannot be started, and so does not count."""
    return service.tag in instance.tags and not is_admin_offline(instance) and not instance.forthcoming
