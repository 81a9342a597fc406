"""The `key=value,...` lists that the flags of `htools capacity` take."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from returns.result import Failure, Result, Success
from toolz import dissoc, unique

from htools.formats.capacity.figures import hardware_from, is_resource_name, optional, read_ratio, size_from
from htools.formats.units import read_count
from htools.model.faults import unless
from htools.model.values import BadInput
from htools.model.words import unknown
from htools.planning.capacity.changes import NodeSpec
from htools.planning.capacity.demand import Size
from htools.planning.capacity.scenario import WhatIf

SIZE_KEYS = ("memory", "vcpus", "disk", "template", "spindles", "tag", "network", "group", "name", "weight")
NODE_KEYS = ("like", "memory", "disk", "cpus", "group", "tag")
WHAT_IF_KEYS = ("add-nodes", "lose", "vcpu-ratio", "spindle-ratio")
# Python keeps the bytes of an argument that it could not decode as these, which no report can hold.
UNDECODED = "[\udc80-\udcff]"


def read_weighted_size(text: str) -> Result[tuple[Size, str], BadInput]:
    missing = "--size: memory is missing; give for example memory=8g,vcpus=2,disk=50g"
    return Result.do(
        (size, pairs.get("weight", "1"))
        for pairs in _pairs("--size", text, SIZE_KEYS, several={"disk": "disks", "tag": "tags", "network": "networks"})
        for figures in unless([missing] * ("memory" not in pairs), dissoc(pairs, "weight"))
        for size in size_from(**figures)
    )


def read_hardware(text: str) -> Result[NodeSpec, BadInput]:
    return _pairs("--node", text, NODE_KEYS, several={"tag": "tags"}).bind(lambda pairs: hardware_from(**pairs))


def read_what_if(text: str, hardware: NodeSpec) -> Result[WhatIf, BadInput]:
    """What `--compare` takes. Nodes are like `hardware`, unless the list describes others."""
    return Result.do(
        what_if
        for pairs in _pairs("--compare", text, WHAT_IF_KEYS + NODE_KEYS, several={"lose": "lose", "tag": "tags"})
        for own in hardware_from(**dissoc(pairs, *WHAT_IF_KEYS))
        for what_if in what_if_from(pairs, hardware if own == NodeSpec() else own)
    )


def what_if_from(given: Mapping[str, Any], hardware: NodeSpec) -> Result[WhatIf, BadInput]:
    """`given` is by the `WHAT_IF_KEYS`, which are flags too."""
    return Result.do(
        WhatIf(count or 0, hardware, tuple(unique(given.get("lose", ()))), vcpu, spindle)
        for count in optional(read_count, "add-nodes", given.get("add-nodes"))
        for vcpu in optional(read_ratio, "vcpu-ratio", given.get("vcpu-ratio"))
        for spindle in optional(read_ratio, "spindle-ratio", given.get("spindle-ratio"))
    )


def _pairs(flag: str, text: str, keys: Sequence[str], several: Mapping[str, str]) -> Result[dict[str, Any], BadInput]:
    """The keys in `several` may be repeated. Their values are gathered, under the name that it gives.

    Any other key with a whole number is a countable resource, and those are gathered as `resources`.
    """
    if re.search(UNDECODED, text):
        return Failure(BadInput(f"{flag}: {text!a} is not text in this locale; use a UTF-8 one"))
    values: dict[str, Any] = {}
    for pair in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if key not in keys and not (value.isdecimal() and _may_be_resource(key)):
            return Failure(BadInput(f"{flag}: {unknown('key', key, keys)}, each as KEY=VALUE"))
        if not value:
            return Failure(BadInput(f"{flag}: {key} has no value"))
        among = values if key in keys else values.setdefault("resources", {})
        if key in several:
            values[several[key]] = (*values.get(several[key], ()), value)
        elif key in among:
            return Failure(BadInput(f"{flag}: {key} is given twice"))
        else:
            among[key] = value
    return Success(values)


def _may_be_resource(key: str) -> bool:
    """Not `cpu`, `mem` or `disks`, which are slips for another key."""
    stem = key.lower().removesuffix("s")
    return is_resource_name(key) and not any(stem in known for known in (*SIZE_KEYS, *NODE_KEYS, *WHAT_IF_KEYS))
