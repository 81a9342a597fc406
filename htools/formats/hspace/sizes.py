"""`DISK,MEMORY,CPUS[,SPINDLES]`, the value of --standard-alloc and --tiered-alloc."""

from returns.result import Failure, Result

from htools.formats.units import read_count, read_size
from htools.model.values import BadInput
from htools.planning.hspace.sizes import AllocSize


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
