"""The TOML file that lists replicated services."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field
from returns.result import Failure, Result, Success
from toolz import frequencies

from htools.clones.services.room import PROMOTED_TAG, Service
from htools.clones.working_set import MAX_CLONE_MAX
from htools.model.cluster import MAX_FIGURE
from htools.model.instance import TEMPLATES, Disk, Instance, Template, disk_needed_mib
from htools.model.names import offer, unknown
from htools.model.values import BadInput, replace, unless
from htools.rules.tags import CLONE
from htools.shell.text import as_text, with_choices

MAX_SPEC_MIB = 1
MAX_SERVICES = 200
MAX_DISKS, MAX_NICS = 16, 8
# The TOML parser needs time in the square of a dotted key's length.
MAX_LINE_LENGTH = 2_000

Count = Annotated[int, Meta(ge=0, le=MAX_CLONE_MAX)]
Limit = Annotated[int, Meta(ge=1, le=MAX_CLONE_MAX)]
Figure = Annotated[int, Meta(ge=1, le=MAX_FIGURE)]

# Each ends up in a command, where a comma or a leading dash would be taken for syntax however it is quoted.
_LABEL = r"[a-z0-9]([a-z0-9-]{0,54}[a-z0-9])?"
_HOST_NAME = "lower-case letters from a to z, digits and inner dashes, as in a host name"
_WORD = r"\w[\w.+*/:@-]{0,127}"
_GANETI_WORD = "letters, digits and any of . + * / : @ - _"
# The others need a device or a provider, which a service has no way to name.
_TEMPLATES = tuple(template for template in TEMPLATES if template not in ("blockdev", "ext"))


class ReplicaEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    name: str
    memory_mib: Figure
    vcpus: Figure
    template: Template
    os: str
    disks_mib: Annotated[tuple[Figure, ...], Meta(max_length=MAX_DISKS)] = ()
    # Of each disk. Only exclusive storage needs it.
    spindles: Figure | None = None
    tags: tuple[str, ...] = ()
    networks: Annotated[tuple[str, ...], Meta(max_length=MAX_NICS)] = ()
    group: str | None = None
    dns_domain: str | None = None
    promoted: Count = 0
    after: tuple[str, ...] = ()


class ServiceEntry(ReplicaEntry, frozen=True, kw_only=True):
    count: Count
    max_per: dict[str, Limit] = field(default_factory=dict)


class BundleEntry(ReplicaEntry, frozen=True, kw_only=True):
    replicas: Count | None = None
    replicas_per_host: Limit = 1


class ServicesFile(Struct, frozen=True, forbid_unknown_fields=True):
    service: tuple[ServiceEntry, ...] = ()
    bundle: tuple[BundleEntry, ...] = ()


def read_services(data: bytes) -> Result[Sequence[Service], BadInput]:
    """The services, each after those that it waits for."""
    return as_text(data).bind(_decode).bind(_services).bind(_in_dependency_order)


def _decode(text: str) -> Result[ServicesFile, BadInput]:
    if any(len(line) > MAX_LINE_LENGTH for line in text.split("\n")):
        return Failure(BadInput(f"services: a line is longer than the limit of {MAX_LINE_LENGTH:,} characters"))
    try:
        return Success(msgspec.convert(tomllib.loads(text), ServicesFile, strict=False))
    except RecursionError:
        return Failure(BadInput("services: the TOML is nested too deeply, past the limit of about 300 levels"))
    except msgspec.ValidationError as error:
        return Failure(BadInput(f"services: {_with_offer(str(error))}"))
    except ValueError as error:
        return Failure(BadInput(f"services: malformed TOML: {error}"))


def _with_offer(fault: str) -> str:
    stray = re.fullmatch(r"Object contains unknown field `(.*?)`(?: - at `\$\.(service|bundle).*)?", fault)
    if stray is None:
        return with_choices(fault, {"template": _TEMPLATES})
    table = {"service": ServiceEntry, "bundle": BundleEntry}.get(stray[2], ServicesFile)
    return f"{fault}; {offer('keys', stray[1], table.__struct_encode_fields__)}"


def _services(spec: ServicesFile) -> Result[Sequence[Service], BadInput]:
    entries: list[ServiceEntry | BundleEntry] = [*spec.service, *spec.bundle]
    if not 0 < len(entries) <= MAX_SERVICES:
        return Failure(BadInput(f"services: expected from 1 to {MAX_SERVICES} [[service]] or [[bundle]] tables"))
    services = [_service(entry) for entry in entries]
    names = frequencies(service.name for service in services)
    return unless(
        (f"service {service.name!r}: {fault}" for service in services for fault in _faults(service, names)), services
    )


def _service(entry: ServiceEntry | BundleEntry) -> Service:
    if isinstance(entry, ServiceEntry):
        count, limits = entry.count, {"node": 1, **entry.max_per}
    else:
        count = (entry.promoted or 1) if entry.replicas is None else entry.replicas
        limits = {"node": entry.replicas_per_host}
    disks = tuple(Disk(size, entry.spindles) for size in entry.disks_mib)
    disk_mib = disk_needed_mib(entry.template, disks)
    pattern = Instance("", entry.memory_mib, entry.vcpus, disk_mib, disks, entry.template, tags=entry.tags)
    return Service(
        name=entry.name,
        count=count,
        limits=limits,
        promoted=entry.promoted,
        after=entry.after,
        is_bundle=isinstance(entry, BundleEntry),
        pattern=replace(pattern, networks=entry.networks),
        os=entry.os,
        group=entry.group,
        dns_domain=entry.dns_domain,
    )


def _faults(service: Service, names: Mapping[str, int]) -> Iterator[str]:
    pattern = service.pattern
    if not re.fullmatch(_LABEL, service.name):
        yield f"the name may have only {_HOST_NAME}, and at most 56 of them"
    if names[service.name] > 1:
        yield "the name is used twice"
    if service.dns_domain is not None and not all(re.fullmatch(_LABEL, part) for part in service.dns_domain.split(".")):
        yield f"each part of dns-domain may have only {_HOST_NAME}"
    for name in (service.os, *pattern.tags, *service.limits):
        if not re.fullmatch(_WORD, name, re.ASCII):
            yield f"Ganeti does not take {name!r}, which may have only {_GANETI_WORD}"
    for tag in pattern.tags:
        if tag == PROMOTED_TAG or tag.startswith(f"{CLONE.head}:"):
            yield f"the tag {tag} is for the plan to give"
    if pattern.template not in _TEMPLATES:
        yield f"replicas cannot be made from the template {pattern.template}; {offer('templates', '', _TEMPLATES)}"
    if bool(pattern.disks) == (pattern.template == "diskless"):
        yield "disks-mib must list at least one disk, or none for the template diskless"
    if service.promoted > service.count > 0:
        yield f"{service.promoted} cannot be promoted out of {service.count}"
    yield from (f"it is after the {unknown('service', name, names)}" for name in service.after if name not in names)


def _in_dependency_order(services: Sequence[Service]) -> Result[Sequence[Service], BadInput]:
    by_name = {service.name: service for service in services}
    try:
        names = list(TopologicalSorter({service.name: service.after for service in services}).static_order())
    except CycleError as error:
        return Failure(BadInput(f"services: `after` goes round in a loop: {', then '.join(error.args[1])}"))
    return Success([by_name[name] for name in names])
