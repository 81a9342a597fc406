"""Ganeti's table of nodes, as `-p[FIELDS]` prints it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolz import groupby

from htools.kernel.figures import NodeFigures, node_figures, share
from htools.kernel.state import State
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.names import printable
from htools.model.status import needs_reserve
from htools.model.tags import tag_scheme, tags_with
from htools.shell.tables import align

DEFAULT_FIELDS = (
    "status,name,tmem,nmem,imem,xmem,fmem,umem,rmem,tdsk,fdsk,tcpu,ucpu,pcnt,scnt,pfmem,pfdsk,rcpu,"
    "cload,mload,dload,nload"
)
UNKNOWN = "<unknown field>"
MAX_MISSING_MEMORY_MIB, MAX_MISSING_DISK_MIB = 512, 1024


class Row(NamedTuple):
    """Its instances are listed latest first."""

    cluster: Cluster
    figures: NodeFigures
    alias: str
    primaries: Sequence[Instance]
    secondaries: Sequence[Instance]


class Field(NamedTuple):
    heading: str
    form: str
    value: Callable[[Row], object]
    numeric: bool = True


def _status(row: Row) -> str:
    if not row.figures.node.usable:
        return "-"
    return "*" if row.figures.short_of_reserve else " "


def _free_storage(row: Row) -> float:
    node = row.figures.node
    if node.exclusive_storage:
        return node.free_spindles / node.total_spindles if node.total_spindles else 1.0
    return node.free_disk_mib / node.total_disk_mib if node.total_disk_mib else 1.0


def _indices(instances: Sequence[Instance]) -> str:
    return f"[{','.join(str(instance.order) for instance in instances if not instance.forthcoming)}]"


def _exclusion_tags(row: Row) -> str:
    prefixes = tag_scheme(row.cluster.tags).exclusion
    counts = Counter(tag for instance in row.primaries for tag in tags_with(prefixes, instance.tags))
    return ",".join(f"{tag}={count}" for tag, count in sorted(counts.items()))


def _peers(row: Row) -> str:
    """The memory that the node keeps free for each primary, the most first."""
    kept: Counter[int] = Counter()
    for instance in row.secondaries:
        if not instance.forthcoming:
            kept[row.cluster.nodes[instance.nodes[0]].order] += instance.memory_mib * needs_reserve(instance)
    return f"[{','.join(f'({peer},{mib})' for peer, mib in kept.most_common())}]"


FIELDS = {
    "idx": Field("Index", "4d", lambda row: row.figures.node.order),
    "name": Field("Name", "", lambda row: row.alias, numeric=False),
    "fqdn": Field("Name", "", lambda row: row.figures.node.name, numeric=False),
    "status": Field("F", "", _status, numeric=False),
    "tmem": Field("t_mem", "5d", lambda row: row.figures.node.total_memory_mib),
    "nmem": Field("n_mem", "5d", lambda row: row.figures.node.host_memory_mib),
    "xmem": Field("x_mem", "5d", lambda row: row.figures.missing_memory_mib),
    "fmem": Field("f_mem", "5d", lambda row: row.figures.node.free_memory_mib),
    "umem": Field("u_mem", "5.0f", lambda row: row.figures.free["memory"]),
    "amem": Field("a_mem", "5d", lambda row: row.figures.available_memory_mib),
    "imem": Field("i_mem", "5.0f", lambda row: row.figures.used["memory"]),
    "rmem": Field("r_mem", "5d", lambda row: row.figures.reserved_memory_mib),
    "tdsk": Field("t_dsk", "5.0f", lambda row: row.figures.node.total_disk_mib / 1024),
    "fdsk": Field("f_dsk", "5d", lambda row: row.figures.node.free_disk_mib // 1024),
    "tcpu": Field("pcpu", "4d", lambda row: row.figures.node.total_cpus),
    "ucpu": Field("vcpu", "4d", lambda row: row.figures.vcpus),
    "pcnt": Field("pcnt", "3.0f", lambda row: row.figures.used["primaries"]),
    "scnt": Field("scnt", "3.0f", lambda row: row.figures.used["instances"] - row.figures.used["primaries"]),
    "plist": Field("primaries", "", lambda row: _indices(row.primaries)),
    "slist": Field("secondaries", "", lambda row: _indices(row.secondaries)),
    "pfmem": Field("p_fmem", "6.4f", lambda row: share(row.figures.free["memory"], row.figures.node.total_memory_mib)),
    "pfdsk": Field("p_fdsk", "6.4f", _free_storage),
    "rcpu": Field("r_cpu", "5.2f", lambda row: share(row.figures.vcpus, row.figures.node.total_cpus)),
    "cload": Field("lCpu", "5.3f", lambda row: row.figures.used["cpu_load"] + row.figures.node.host_cpu_load),
    "mload": Field("lMem", "5.3f", lambda row: row.figures.used["memory_load"]),
    "dload": Field("lDsk", "5.3f", lambda row: row.figures.used["disk_load"]),
    "nload": Field("lNet", "5.3f", lambda row: row.figures.used["network_load"]),
    "ptags": Field("PrimaryTags", "", _exclusion_tags, numeric=False),
    "peermap": Field("PeerMap", "", _peers, numeric=False),
    "spindle_count": Field("NodeSpindles", "", lambda row: row.figures.node.total_spindles),
    "hi_spindles": Field(
        "MaxSpindles", "", lambda row: float(row.figures.policy.spindle_ratio * row.figures.node.total_spindles)
    ),
    "inst_spindles": Field("InstSpindles", "", lambda row: row.figures.used["spindle-use"]),
}
UNKNOWN_FIELD = Field(UNKNOWN, "", lambda _: UNKNOWN, numeric=False)


def node_table(state: State, wanted: str, group: str | None = None) -> str:
    """`wanted` is the flag's value: nothing, a list of fields, or `+` and the fields to add to the usual ones."""
    names = f"{DEFAULT_FIELDS},{wanted[1:]}" if wanted[:1] in ("", "+") else wanted
    fields = [FIELDS.get(name, UNKNOWN_FIELD) for name in names.split(",") if name]
    rows = [row for row in _rows(state) if group in (None, row.figures.node.group)]
    cells = [[printable(format(field.value(row), field.form)) for field in fields] for row in rows]
    return aligned([[field.heading for field in fields], *cells], [field.numeric for field in fields])


def aligned(rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Lay out a table as Ganeti does: a space before each column, and the last one padded too."""
    lines = align(rows, [at for at, right in enumerate(numeric) if right], gap=" ", trim=False)
    return "".join(f" {line}\n" for line in lines)


def common_domain(cluster: Cluster) -> str:
    """The ending, from a dot on, that the names of all nodes and instances share."""
    names = [*cluster.nodes, *cluster.instances]
    endings = (name[at:] for name in names[:1] for at, letter in enumerate(name) if letter == ".")
    return next((ending for ending in endings if all(name.endswith(ending) for name in names)), "")


def inconsistencies(state: State) -> str:
    """Ganeti's warning about the nodes that have less free than their instances explain, if there are any."""
    lines = [
        f"  - node {printable(figures.node.name)} is missing {figures.missing_memory_mib} MB ram "
        f"and {figures.missing_disk_mib // 1024} GB disk\n"
        for figures in reversed(node_figures(state))
        if figures.missing_memory_mib > MAX_MISSING_MEMORY_MIB or figures.missing_disk_mib > MAX_MISSING_DISK_MIB
    ]
    return f"Warning: cluster has inconsistent data:\n{''.join(lines)}\n" if lines else ""


def _rows(state: State) -> list[Row]:
    cluster = state.cluster
    domain, instances = common_domain(cluster), in_order(cluster.instances)[::-1]
    primaries = groupby(lambda instance: instance.nodes[:1], instances)
    secondaries = groupby(lambda instance: instance.nodes[1:], instances)
    rows = []
    for figures in node_figures(state):
        name = figures.node.name
        rows.append(
            Row(cluster, figures, name.removesuffix(domain), primaries.get((name,), ()), secondaries.get((name,), ()))
        )
    return rows
