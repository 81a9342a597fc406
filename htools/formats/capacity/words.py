"""The `key=value,...` lists that the flags of `htools capacity` take."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.formats.capacity.figures import hardware_from, optional, read_ratio, size_from
from htools.formats.units import read_count
from htools.model.values import BadInput
from htools.model.words import unknown
from htools.planning.capacity.changes import Hardware
from htools.planning.capacity.demand import Size
from htools.planning.capacity.scenario import WhatIf

SIZE_KEYS = ("memory", "vcpus", "disk", "template", "spindles", "tag", "network", "group", "name", "weight")
NODE_KEYS = ("like", "memory", "disk", "cpus", "group", "tag")
WHAT_IF_KEYS = ("add-nodes", "lose", "vcpu-ratio", "spindle-ratio")
# Python keeps the bytes of an argument that it could not decode as these, which no report can hold.
UNDECODED = "[\udc80-\udcff]"


class Pairs(Struct, frozen=True):
    values: Mapping[str, tuple[str, ...]]

    def one(self, key: str) -> str | None:
        return self.values[key][0] if key in self.values else None

    def every(self, key: str) -> tuple[str, ...]:
        return self.values.get(key, ())


def read_weighted_size(text: str) -> Result[tuple[Size, str], BadInput]:
    return Result.do(
        (size, pairs.one("weight") or "1")
        for pairs in _pairs("--size", text, SIZE_KEYS, repeatable=("disk", "tag", "network"))
        for size in _size(pairs)
    )


def read_hardware(text: str) -> Result[Hardware, BadInput]:
    return _pairs("--node", text, NODE_KEYS, repeatable=("tag",)).bind(_hardware)


def read_what_if(text: str, hardware: Hardware) -> Result[WhatIf, BadInput]:
    """What `--compare` takes. Nodes are like `hardware`, unless the list describes others."""
    return Result.do(
        what_if
        for pairs in _pairs("--compare", text, WHAT_IF_KEYS + NODE_KEYS, repeatable=("lose", "tag"))
        for own in _hardware(pairs)
        for what_if in what_if_from(
            add_nodes=pairs.one("add-nodes"),
            hardware=hardware if own == Hardware() else own,
            lose=pairs.every("lose"),
            vcpu_ratio=pairs.one("vcpu-ratio"),
            spindle_ratio=pairs.one("spindle-ratio"),
        )
    )


def what_if_from(
    *, add_nodes: str | None, hardware: Hardware, lose: Sequence[str], vcpu_ratio: str | None, spindle_ratio: str | None
) -> Result[WhatIf, BadInput]:
    return Result.do(
        WhatIf(count or 0, hardware, tuple(lose), vcpu, spindle)
        for count in optional(read_count, "add-nodes", add_nodes)
        for vcpu in optional(read_ratio, "vcpu-ratio", vcpu_ratio)
        for spindle in optional(read_ratio, "spindle-ratio", spindle_ratio)
    )


def _pairs(flag: str, text: str, keys: Sequence[str], repeatable: Sequence[str]) -> Result[Pairs, BadInput]:
    if re.search(UNDECODED, text):
        return Failure(BadInput(f"{flag}: {text!a} is not text in this locale; use a UTF-8 one"))
    values: dict[str, tuple[str, ...]] = {}
    for pair in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if key not in keys:
            return Failure(BadInput(f"{flag}: {unknown('key', key, keys)}, each as KEY=VALUE"))
        if not value:
            return Failure(BadInput(f"{flag}: {key} has no value"))
        if key in values and key not in repeatable:
            return Failure(BadInput(f"{flag}: {key} is given twice"))
        values[key] = (*values.get(key, ()), value)
    return Success(Pairs(values))


def _size(pairs: Pairs) -> Result[Size, BadInput]:
    memory = pairs.one("memory")
    if memory is None:
        return Failure(BadInput("--size: memory is missing; give for example memory=8g,vcpus=2,disk=50g"))
    return size_from(
        memory=memory,
        vcpus=pairs.one("vcpus") or 1,
        disks=pairs.every("disk"),
        template=pairs.one("template") or "drbd",
        spindles=pairs.one("spindles") or 1,
        tags=pairs.every("tag"),
        networks=pairs.every("network"),
        group=pairs.one("group"),
        name=pairs.one("name"),
    )


def _hardware(pairs: Pairs) -> Result[Hardware, BadInput]:
    return hardware_from(
        like=pairs.one("like"),
        group=pairs.one("group"),
        memory=pairs.one("memory"),
        disk=pairs.one("disk"),
        cpus=pairs.one("cpus"),
        tags=pairs.every("tag") or None,
    )
