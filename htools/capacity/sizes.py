"""Sizes, hardware and weights as a planner gives them, in Python or on the command line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from math import nan
from typing import Any, TypeVar

from returns.result import Failure, Result, Success
from toolz import dissoc, frequencies, unique

from htools.allocator.report import phrases
from htools.capacity.changes import NodeSpec
from htools.capacity.cheapest import MAX_MODELS, Model
from htools.capacity.demand import Mix, Size, mix_of, policy_refusals, request_for
from htools.capacity.scenario import WhatIf
from htools.model.cluster import MAX_FIGURE, MIN_RATIO, Cluster, group_fault, networks_meant, too_many
from htools.model.instance import LOCAL_STORAGE, TEMPLATES, Instance, Template
from htools.model.names import full_name, offer, unknown, unused_names
from htools.model.requests import Allocate
from htools.model.tags import VOLUME_GROUP_STEM
from htools.model.values import BadInput, collected, replace, unless
from htools.model.volumes import VOLUME_GROUP_NAME, group_of_disk, tagged_groups, tags_with_volumes, with_tagged_volumes
from htools.rules.resources import amounts_in, with_amounts
from htools.rules.tags import HAS, TAKEN, USES
from htools.shell.command import warn_once
from htools.shell.text import (
    SUSPECT_MIB,
    Figure,
    names_from,
    one_or_several,
    optional,
    read_count,
    read_size,
    read_vcpus,
)

Number = TypeVar("Number", int, float)
SIZE_KEYS = ("memory", "vcpus", "disk", "template", "spindles", "tag", "network", "group", "name", "weight")
NODE_KEYS = ("like", "memory", "disk", "cpus", "group", "tag")
WHAT_IF_KEYS = ("add-nodes", "drain", "lose", "vcpu-ratio", "spindle-ratio", "memory-ratio")
# Python keeps the bytes of an argument that it could not decode as these, which no report can hold.
UNDECODED = "[\udc80-\udcff]"


def positive_size(what: str, figure: Figure) -> Result[int, BadInput]:
    return read_size(what, str(figure)).bind(lambda mib: _above_zero(what, mib))


def positive_count(what: str, figure: Figure) -> Result[int, BadInput]:
    return read_count(what, str(figure)).bind(lambda count: _above_zero(what, count))


def positive_number(what: str, figure: float | str) -> Result[float, BadInput]:
    try:
        number = float(figure)
    except (ValueError, OverflowError, TypeError):
        number = nan
    if 0 < number <= MAX_FIGURE:
        return Success(number)
    return Failure(BadInput(f"{what}: {figure!r} is not a number above 0 and at most {MAX_FIGURE}"))


def read_ratio(what: str, figure: str) -> Result[float, BadInput]:
    too_small = BadInput(f"{what}: {figure} is less than the limit of {MIN_RATIO}")
    return positive_number(what, figure).bind(lambda ratio: Failure(too_small) if ratio < MIN_RATIO else Success(ratio))


def read_memory_ratio(what: str, figure: str) -> Result[float, BadInput]:
    fault = f"{what}: {figure} is not from 0.001 to 999"
    return positive_number(what, figure).bind(lambda ratio: unless([fault] * (not 0.001 <= ratio <= 999), ratio))


def amounts_from(resources: Mapping[str, Figure] | None) -> Result[dict[str, int], BadInput]:
    if not isinstance(given := resources or {}, Mapping):
        return Failure(BadInput(f"resources are a dict such as {{'gpu': 2}}, not {resources!r}"))
    faults = (f"{name!r} cannot name a countable resource" for name in given if not is_resource_name(name))
    return Result.do(
        dict(zip(names, counts, strict=True))
        for names in unless(faults, sorted(given, key=str))
        for counts in collected(read_count(name, str(given[name])) for name in names)
    )


def is_resource_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[\w.+*/@-]+", name)) and name not in TAKEN


def size_from(
    *,
    memory: Figure,
    vcpus: Figure = 1,
    disks: Figure | Iterable[Figure] = (),
    template: str = "drbd",
    spindles: Figure = 1,
    tags: Iterable[str] = (),
    networks: Iterable[str] = (),
    group: str | None = None,
    name: str | None = None,
    resources: Mapping[str, Figure] | None = None,
) -> Result[Size, BadInput]:
    split = [str(disk).rpartition(":") for disk in one_or_several(disks)]
    disk_sizes, named = [size for *_, size in split], [name for name, colon, _ in split if colon]
    volume_groups = tuple(name or None for name, *_ in split) if named else ()
    faults = [
        f"disk: {name!r} is no name of a volume group; write NAME:SIZE, as in hdd:500g"
        for name in named
        if not re.fullmatch(VOLUME_GROUP_NAME, name)
    ]
    faults += [f"a {template} instance has no disk in a volume group"] * bool(named and template not in LOCAL_STORAGE)
    return Result.do(
        _named(
            Size(
                name or "", memory_mib, cpus, disks_mib, kind, spindle_use, own_tags, own_networks, group, volume_groups
            )
        )
        for amounts in amounts_from(resources)
        for given_tags in names_from(tags)
        for own_tags in Success(with_amounts(USES, given_tags, amounts))
        for own_networks in names_from(networks)
        for memory_mib in positive_size("memory", memory)
        for cpus in read_vcpus("vcpus", str(vcpus)).bind(lambda count: _above_zero("vcpus", count))
        for kind in read_template(template, bool(disk_sizes))
        for _ in unless(faults, None)
        for disks_mib in collected(positive_size("disk", disk) for disk in disk_sizes)
        for spindle_use in read_count("spindles", str(spindles))
    )


def bare_and_small(memory: Figure, disks: Figure | Iterable[Figure] = ()) -> Iterator[str]:
    """Warn of each figure without a unit that was most likely meant as GiB."""
    for what, figure in (("memory", memory), *(("disk", disk) for disk in one_or_several(disks))):
        if re.fullmatch(r"[0-9.]+", text := str(figure).strip()) and float(text) < SUSPECT_MIB[what]:
            yield f"{what}={text} is {text} MiB, as a bare number is MiB; give a unit, as in {text}g or {text}m"


def hardware_from(
    like: str | None = None,
    memory: Figure | None = None,
    disk: Figure | None = None,
    cpus: Figure | None = None,
    group: str | None = None,
    tags: Iterable[str] | None = None,
    resources: Mapping[str, Figure] | None = None,
) -> Result[NodeSpec, BadInput]:
    return Result.do(
        NodeSpec(like, group or None, memory_mib, disk_mib, cpu_count, None if tags is None else own_tags, amounts)
        for amounts in amounts_from(resources).map(lambda found: tuple(found.items()))
        for own_tags in names_from(() if tags is None else tags)
        for memory_mib in optional(positive_size, "a node's memory", memory)
        for disk_mib in optional(read_size, "a node's disk", disk)
        for cpu_count in optional(positive_count, "a node's cpus", cpus)
    )


def models_from(models: Mapping[str, Mapping[str, Any]]) -> Result[tuple[Model, ...], BadInput]:
    """Read the nodes that can be bought. A key that `hardware_from` does not take is a countable resource."""
    example = "{'large': {'memory': '512g', 'price': 9000}}"
    if not (models and isinstance(models, Mapping) and all(isinstance(given, Mapping) for given in models.values())):
        return Failure(BadInput(f"give the models by name, each with its price, as in {example}"))

    def model(name: str, given: Mapping[str, Any]) -> Result[Model, BadInput]:
        keys = (*(key for key in NODE_KEYS if key != "tag"), "tags", "resources", "price")
        others = dissoc(given, *keys)
        faults = [
            unknown("key", str(key), keys) for key in others if not (isinstance(key, str) and _may_be_resource(key))
        ]
        return Result.do(
            Model(name, hardware, int(price) if price.is_integer() else price)
            for _ in unless([*faults, *["it has no price"] * ("price" not in given)], None)
            for price in positive_number("price", given["price"])
            for amounts in amounts_from(given.get("resources"))
            for hardware in hardware_from(**dissoc(given, "price", "resources", *others), resources=amounts | others)
        ).alt(lambda fault: BadInput(f"model {name}: {fault.message}"))

    within = unless([too_many("models", len(models), MAX_MODELS)], None)
    return within.bind(lambda _: collected(model(str(name), given) for name, given in models.items()))


def mix_from(weighted: Sequence[tuple[Size, float | str]]) -> Result[Mix, BadInput]:
    if not weighted:
        return Failure(BadInput("the mix is empty; give at least one size"))
    for name, count in frequencies(size.name for size, _ in weighted).items():
        if count > 1:
            return Failure(BadInput(f"two sizes in the mix are both {name!r}; give each a name of its own"))
    weights = collected(positive_number(f"the weight of {size.name}", weight) for size, weight in weighted)
    return weights.map(lambda numbers: mix_of(dict(zip((size for size, _ in weighted), numbers, strict=True))))


def allowed_on(cluster: Cluster, mix: Mix) -> Result[Mix, BadInput]:
    """Refuse a size that could not be placed however much room there was, and resolve its networks."""
    allowed = unless((_fault(cluster, size) for size in mix), mix)
    sizes = allowed.bind(lambda _: collected(connected(cluster, size) for size in mix))
    return sizes.map(lambda found: dict(zip(found, mix.values(), strict=True)))


def resources_known(cluster: Cluster, mix: Mix, new_nodes: Sequence[NodeSpec] = ()) -> Result[Mix, BadInput]:
    """Refuse a resource that only a size or only a new node has: on a command line it is likelier a misspelt key."""
    present = {name for node in cluster.nodes.values() for name in amounts_in(HAS, node.tags)}
    used = {name for size in mix for name in amounts_in(USES, size.tags)}
    present |= {name for spec in new_nodes for name in amounts_in(HAS, spec.tags or ())}
    coming = {name for spec in new_nodes for name, _ in spec.resources}
    faults = [
        f"unknown key {name!r}: it is no key of a size or a node, and no node has a tag {HAS.head}:{name}:N; "
        + offer("resources", name, present)
        for name in sorted((used ^ coming) - present)
    ]
    return unless(faults, mix)


def connected(cluster: Cluster, size: Size) -> Result[Size, BadInput]:
    """Resolve its networks, and refuse a volume group that no node has."""
    return Result.do(
        replace(size, networks=uuids)
        for _ in unless((_volume_group_fault(cluster, name) for name in size.volume_groups if name), None)
        for uuids in networks_meant(cluster, size.networks)
    )


def _volume_group_fault(cluster: Cluster, name: str) -> str | None:
    advice = "give a disk in the default volume group without its name"
    return None if name in tagged_groups(cluster) else f"no node has a tag {VOLUME_GROUP_STEM}:{name}:MIB; {advice}"


def _fault(cluster: Cluster, size: Size) -> str | None:
    if size.group is not None and not any(node.group == size.group for node in cluster.nodes.values()):
        return group_fault(cluster, size.group) or f"group {size.group} has no nodes"
    if refusals := policy_refusals(cluster, size):
        instance = request_for(size, size.name).instance
        clauses = (phrases.refusal_clause(cluster, instance, refusal) for refusal in refusals[:3])
        return f"the size {size.name} is outside the policy: {'; '.join(clauses)}"
    online = [node for node in cluster.nodes.values() if node.usable]
    if (
        size.template in LOCAL_STORAGE
        and not all(size.volume_groups or [None])
        and online
        and not any(node.total_disk_mib for node in online)
    ):
        hint = (
            "for shared storage, give the template rbd"
            if cluster.is_inventory
            else "a request for shared storage leaves it out"
        )
        return f"{size.template} needs local disk, but no node reports any ({hint})"
    return None


def _above_zero(what: str, figure: Number) -> Result[Number, BadInput]:
    return Success(figure) if figure else Failure(BadInput(f"{what} must be more than zero"))


def read_template(name: str, has_disks: bool) -> Result[Template, BadInput]:
    if name not in TEMPLATES:
        return Failure(BadInput(unknown("template", name, TEMPLATES)))
    if has_disks == (name == "diskless"):
        return Failure(BadInput(f"a {name} instance {'has no disk' if has_disks else 'needs a disk, such as 50g'}"))
    return Success(name)


def _named(size: Size) -> Size:
    return replace(size, name=size.name or figures_of(size))


def figures_of(size: Size) -> str:
    disks = (
        phrases.size(mib) + f" in {name}" * bool(name) for mib, name in zip_longest(size.disks_mib, size.volume_groups)
    )
    storage = " ".join(filter(None, [" + ".join(disks), size.template]))
    described = f"{phrases.size(size.memory_mib)} / {phrases.counted(size.vcpus, 'vCPU')} / {storage}"
    return described + "".join(f" / {amount} {name}" for name, amount in amounts_in(USES, size.tags).items())


def read_weighted_size(text: str) -> Result[tuple[Size, str], BadInput]:
    missing = "--size: memory is missing; give for example memory=8g,vcpus=2,disk=50g"

    def warned(size: Size, pairs: Mapping[str, Any]) -> Size:
        for warning in bare_and_small(pairs["memory"], pairs.get("disks", ())):
            warn_once(warning)
        return size

    return Result.do(
        (warned(size, pairs), pairs.get("weight", "1"))
        for pairs in _pairs("--size", text, SIZE_KEYS, several={"disk": "disks", "tag": "tags", "network": "networks"})
        for figures in unless([missing] * ("memory" not in pairs), dissoc(pairs, "weight"))
        for size in size_from(**figures)
    )


def read_growth(cluster: Cluster, text: str) -> Result[Instance, BadInput]:
    """Read what `--grow` takes, and give that instance at its new size. Disks come in their order, from the first."""

    def grown(old: Instance, pairs: Mapping[str, Any]) -> Result[Instance, BadInput]:
        return Result.do(
            instance
            for memory_mib in positive_size("memory", pairs.get("memory", old.memory_mib))
            for vcpus in optional(positive_count, "vcpus", pairs.get("vcpus"))
            for spindle_use in read_count("spindles", str(pairs.get("spindles", old.spindle_use)))
            for amounts in amounts_from(pairs.get("resources"))
            for _ in unless((f"--grow: no node has a tag {HAS.head}:{name}:N" for name in {*amounts} - present), None)
            for disks in Success([disk.rpartition(":") for disk in pairs.get("disks", ())])
            for _ in unless((_volume_group_fault(cluster, name) for name, colon, _ in disks if colon), None)
            for sizes in collected(positive_size("disk", size) for *_, size in disks)
            for tags in Success(with_amounts(USES, unique((*old.tags, *pairs.get("tags", ()))), amounts))
            for instance in _with_disks(
                replace(old, memory_mib=memory_mib, vcpus=vcpus or old.vcpus, spindle_use=spindle_use, tags=tags),
                sizes,
                [name for name, *_ in disks],
            )
        )

    def faults(pairs: Mapping[str, Any]) -> Iterator[str]:
        if "name" not in pairs or len(pairs) < 2:
            yield "--grow: give the instance and its new size, as in name=db1,memory=40g"
        yield from (f"--grow cannot change {key}" for key in ("template", "network", "group", "weight") if key in pairs)

    present = {name for node in cluster.nodes.values() for name in amounts_in(HAS, node.tags)}
    return Result.do(
        instance
        for given in _pairs("--grow", text, SIZE_KEYS, several={"disk": "disks", "tag": "tags"})
        for pairs in unless(faults(given), given)
        for name in full_name("instance", pairs["name"], cluster.instances)
        for instance in grown(with_tagged_volumes(cluster).instances[name], pairs)
    )


def _with_disks(old: Instance, sizes_mib: Sequence[int], volume_groups: Sequence[str]) -> Result[Instance, BadInput]:
    if len(sizes_mib) > len(old.disks):
        return Failure(BadInput(f"--grow: {old.name} has {phrases.counted(len(old.disks), 'disk')} that can grow"))
    changed = [replace(disk, size_mib=mib) for disk, mib in zip(old.disks, sizes_mib, strict=False)]
    more = [new.size_mib - disk.size_mib for new, disk in zip(changed, old.disks, strict=False)]
    faults = (
        f"--grow: disk {at} of {old.name} is larger already, and cannot shrink"
        for at, mib in enumerate(more)
        if mib < 0
    )
    volumes = Counter(dict(old.other_volumes))
    for at, (named, mib) in enumerate(zip(volume_groups, more, strict=True)):
        if (name := group_of_disk(old, old.disks[at], named)) is None and mib:
            fault = f"--grow: its tags do not put disk {at} of {old.name} in {named or 'the default volume group'}"
            return Failure(BadInput(f"{fault}; write NAME:SIZE for its group, or mend the tags with `htools doctor`"))
        volumes.update({name: mib} if name else {})
    disks, elsewhere = (*changed, *old.disks[len(changed) :]), tuple(sorted(volumes.items()))
    new = replace(old, disks=disks, disk_mib=old.disk_mib + sum(more), other_volumes=elsewhere)
    return unless(faults, replace(new, tags=tags_with_volumes(new)))


def read_mix(texts: Iterable[str]) -> Result[Mix, BadInput]:
    return collected(map(read_weighted_size, texts)).bind(mix_from)


def read_nodes(texts: Sequence[str]) -> Result[tuple[NodeSpec, tuple[Model, ...]], BadInput]:
    """Read each `--node`: one node to add or buy, or models with their prices. Of several, none is the one to add."""

    def nodes(given: Sequence[dict[str, Any]]) -> Result[tuple[NodeSpec, tuple[Model, ...]], BadInput]:
        if len(given) < 2 and not any("price" in pairs for pairs in given):
            return hardware_from(**dissoc(next(iter(given), {}), "name")).map(lambda hardware: (hardware, ()))
        if not all("price" in pairs for pairs in given):
            return Failure(BadInput("several --node are models to choose from, so give each a price"))
        named = {pairs.get("name", f"model{at}"): dissoc(pairs, "name") for at, pairs in enumerate(given, 1)}
        if len(named) < len(given):
            return Failure(BadInput("--node: two models have the same name"))
        return models_from(named).map(lambda models: (NodeSpec() if models[1:] else models[0].hardware, models))

    keys = (*NODE_KEYS, "name", "price")
    return collected(_pairs("--node", text, keys, several={"tag": "tags"}) for text in texts).bind(nodes)


def read_what_if(text: str, hardware: NodeSpec) -> Result[WhatIf, BadInput]:
    """Read what `--compare` takes. Nodes are like `hardware`, unless the list describes others."""
    return Result.do(
        what_if
        for pairs in _pairs(
            "--compare", text, WHAT_IF_KEYS + NODE_KEYS, several={"drain": "drain", "lose": "lose", "tag": "tags"}
        )
        for own in hardware_from(**dissoc(pairs, *WHAT_IF_KEYS))
        for what_if in what_if_from(pairs, hardware if own == NodeSpec() else own)
    )


def what_if_from(given: Mapping[str, Any], hardware: NodeSpec) -> Result[WhatIf, BadInput]:
    """Read a what-if. `given` is by the `WHAT_IF_KEYS`, which are flags too."""
    return Result.do(
        WhatIf(
            count or 0,
            hardware,
            tuple(unique(given.get("lose", ()))),
            vcpu,
            spindle,
            tuple(unique(given.get("drain", ()))),
            memory,
        )
        for count in optional(read_count, "add-nodes", given.get("add-nodes"))
        for memory in optional(read_memory_ratio, "memory-ratio", given.get("memory-ratio"))
        for vcpu in optional(read_ratio, "vcpu-ratio", given.get("vcpu-ratio"))
        for spindle in optional(read_ratio, "spindle-ratio", given.get("spindle-ratio"))
    )


def _pairs(flag: str, text: str, keys: Sequence[str], several: Mapping[str, str]) -> Result[dict[str, Any], BadInput]:
    """Read KEY=VALUE,... The keys in `several` may be repeated, and are gathered under the name that it gives.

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
    """Tell whether a key could name a resource: not `cpu`, `mem` or `disks`, which are slips for another key."""
    stem = key.lower().removesuffix("s")
    return is_resource_name(key) and not any(stem in known for known in (*SIZE_KEYS, *NODE_KEYS, *WHAT_IF_KEYS))


def requests_for(cluster: Cluster, sizes: Sequence[Size]) -> Result[tuple[Allocate, ...], BadInput]:
    """Request one instance of each size."""
    return Result.do(
        tuple(map(request_for, ready, _names_for(cluster, sizes)))
        for known in unless((group_fault(cluster, size.group) for size in sizes if size.group is not None), sizes)
        for ready in collected(connected(cluster, size) for size in known)
    )


def _names_for(cluster: Cluster, sizes: Sequence[Size]) -> Iterator[str]:
    """Name the instances. A size's own name will do if it is one word, and free."""
    taken = set(cluster.instances)
    for size in sizes:
        is_fit = " " not in size.name and size.name not in taken
        taken.add(name := size.name if is_fit else next(unused_names(taken, "new")))
        yield name
