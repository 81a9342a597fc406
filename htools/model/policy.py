"""Instance policies: the sizes and disk templates that a node group accepts, and how far it overcommits."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.instance import TEMPLATES, Instance, Template

Measure: TypeAlias = Literal["memory", "disk-size", "vcpus", "spindles", "disk-count", "template"]


class Spec(Struct, frozen=True):
    memory_mib: int
    vcpus: int
    disk_mib: int
    disk_count: int
    nic_count: int
    spindles: int


class SpecRange(Struct, frozen=True):
    least: Spec
    most: Spec


class Policy(Struct, frozen=True):
    """An instance must lie within one of `ranges`. The defaults are Ganeti's."""

    ranges: tuple[SpecRange, ...] = (SpecRange(Spec(128, 1, 1024, 1, 1, 1), Spec(32768, 8, 1024 * 1024, 16, 8, 12)),)
    standard: Spec = Spec(128, 1, 1024, 1, 1, 1)
    templates: tuple[Template, ...] = TEMPLATES
    vcpu_ratio: float = 4.0
    spindle_ratio: float = 32.0
    # Ganeti 3.0 has none. A tag takes its place.
    memory_ratio: float = 1.0


class Breach(Struct, frozen=True):
    """How an instance falls outside a policy. `value` is None if it is unknown, or for a template."""

    measure: Measure
    value: float | None = None
    bound: int = 0


def policy_breach(policy: Policy, instance: Instance, exclusive_storage: bool) -> Breach | None:
    """Why `instance` is outside `policy`. With several ranges, Ganeti reports the first."""
    breaches = [_range_breach(allowed, instance, exclusive_storage) for allowed in policy.ranges]
    if breaches and all(breaches):
        return breaches[0]
    return None if instance.template in policy.templates else Breach("template")


def _range_breach(allowed: SpecRange, instance: Instance, exclusive_storage: bool) -> Breach | None:
    for measure, value, least in _measures(instance, allowed.least, exclusive_storage):
        if value is None or value < least:
            return Breach(measure, value, least)
    for measure, value, most in _measures(instance, allowed.most, exclusive_storage):
        if value is None or value > most:
            return Breach(measure, value, most)
    return None


def _measures(instance: Instance, spec: Spec, exclusive_storage: bool) -> list[tuple[Measure, float | None, int]]:
    measures: list[tuple[Measure, float | None, int]] = [("memory", instance.memory_mib, spec.memory_mib)]
    measures += [("disk-size", disk.size_mib, spec.disk_mib) for disk in instance.disks]
    measures.append(("vcpus", instance.vcpus, spec.vcpus))
    measures.append(("spindles", instance.spindles if exclusive_storage else instance.spindle_use, spec.spindles))
    if instance.template != "diskless":
        measures.append(("disk-count", len(instance.disks), spec.disk_count))
    return measures
