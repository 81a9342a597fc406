"""Replies of Ganeti's remote API that were saved to files, as `hbal -m file://DIR` reads them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from returns.result import Failure, Result

from htools.ganeti.queries import HAS_VALUE, QUERIED_FIELDS, read_results
from htools.model.cluster import Cluster
from htools.model.values import BadInput, replace

# The first holds /2/info, and the others /2/groups?bulk=1 and the like.
FILES = ("info.json", "groups.json", "nodes.json", "instances.json")
# A query names a parameter `be/vcpus`, where these replies nest it.
NESTED = {"be": "beparams", "ndp": "ndparams"}


def read_saved_rapi(files: Mapping[str, bytes], static_kvm_memory_mib: int) -> Result[Cluster, BadInput]:
    tables = dict.fromkeys(QUERIED_FIELDS, b'{"data": []}')
    for name in FILES[1:]:
        kind = name.removesuffix("s.json")
        try:
            records = msgspec.json.decode(files[name], type=list[dict[str, Any]])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return Failure(BadInput(f"{name}: {error}"))
        rows = [[(HAS_VALUE, _value(record, field)) for field in QUERIED_FIELDS[kind]] for record in records]
        tables[kind] = msgspec.json.encode({"data": rows})
    cluster = read_results([files[FILES[0]], *tables.values()], static_kvm_memory_mib)
    return cluster.map(lambda read: replace(read, networks=None))


def _value(record: Mapping[str, Any], field: str) -> object:
    if field == "nic.networks":
        # These replies do not say which groups have a network. A move stays in its group, so none is needed.
        return ()
    section, _, key = field.rpartition("/")
    holder = record.get(NESTED[section]) if section else record
    return holder.get(key) if isinstance(holder, dict) else None
