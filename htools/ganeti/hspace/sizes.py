"""`DISK,MEMORY,CPUS[,SPINDLES]`, the value of --standard-alloc and --tiered-alloc."""

from typing import NamedTuple

from msgspec import Struct
from returns.result import Failure, Result

from htools.model.instance import Disk, Instance, Template
from htools.model.policy import Spec
from htools.model.values import BadInput
from htools.shell.units import read_count, read_size


class AllocSize(NamedTuple):
    """The fields are those of a policy's `Spec`."""

    memory_mib: int
    disk_mib: int
    vcpus: int
    spindles: int


class Kind(Struct, frozen=True):
    """What all the instances of a run have in common."""

    template: Template
    spindle_use: int


class Dimension(NamedTuple):
    field: str
    step: int


# What is shrunk in answer to each of Ganeti's failure modes. For the others nothing helps.
DIMENSIONS = {
    "FailMem": Dimension("memory_mib", 64),
    "FailDisk": Dimension("disk_mib", 256),
    "FailCPU": Dimension("vcpus", 1),
    "FailSpindles": Dimension("spindles", 1),
}


def size_of(spec: Spec) -> AllocSize:
    return AllocSize(spec.memory_mib, spec.disk_mib, spec.vcpus, spec.spindles)


def instance_of(kind: Kind, size: AllocSize) -> Instance:
    """With one disk and, as in Ganeti, nothing added for DRBD's metadata."""
    disks = (Disk(size.disk_mib, size.spindles),)
    return Instance(
        "new", size.memory_mib, size.vcpus, size.disk_mib, disks, kind.template, spindle_use=kind.spindle_use
    )


def shrunk(size: AllocSize, dimension: Dimension, steps: int) -> AllocSize:
    return size._replace(**{dimension.field: getattr(size, dimension.field) - steps * dimension.step})


def steps_above(size: AllocSize, dimension: Dimension, floor: float) -> int:
    """How many steps leave it above `floor`. No size is less than one step."""
    spare = getattr(size, dimension.field) - max(floor + 1, dimension.step)
    return max(0, int(spare // dimension.step))


def read_alloc(flag: str, text: str) -> Result[AllocSize, BadInput]:
    words = text.split(",")
    if len(words) not in (3, 4):
        return Failure(BadInput(f"{flag}: {text!r} is not DISK,MEMORY,CPUS[,SPINDLES], such as 50g,4g,2"))
    disk, memory, cpus, spindles, *_ = *words, "1"
    return Result.do(
        AllocSize(memory_mib, disk_mib, vcpus, spindle_count)
        for disk_mib in read_size(f"{flag}: disk size", disk)
        for memory_mib in read_size(f"{flag}: memory size", memory)
        for vcpus in read_count(f"{flag}: cpu count", cpus)
        for spindle_count in read_count(f"{flag}: spindles", spindles)
    )
