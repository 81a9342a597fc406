"""What hbal prints, in Ganeti's words, since scripts read them; and the commands of -C, in sets of jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from htools.backend import operations
from htools.ganeti.commands import command_line
from htools.ganeti.hbal.question import GroupReview, policy_fault
from htools.ganeti.node_table import aligned, common_domain
from htools.ganeti.script import MOVE_FUNCTIONS, goal_checks, guarded_lines
from htools.kernel import score
from htools.kernel.figures import NodeFigures
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import printable, short_names
from htools.model.outcomes import Move
from htools.model.resources import LOADS, MEMORY, SPINDLE_USE, STORAGE, VCPUS
from htools.model.status import runs_on_primary
from htools.model.values import replace
from htools.plans.plan import PlannedMove

# Each term of the score in Ganeti's order: its name there, its name here, and its weight.
TERMS = (
    ("free_mem_cv", "memory_spread", MEMORY.weight),
    ("free_disk_cv", "storage_spread", STORAGE.weight),
    ("n1_cnt", "short_of_reserve", score.SHORT_OF_RESERVE),
    ("reserved_mem_cv", "reserved_memory_spread", score.RESERVED_SPREAD),
    ("offline_all_cnt", "offline_instances", score.OFFLINE_INSTANCE),
    ("offline_pri_cnt", "offline_primaries", score.OFFLINE_PRIMARY),
    ("vcpu_ratio_cv", "vcpus_spread", VCPUS.weight),
    *(
        (f"{theirs}_load_cv", f"{load.name}_spread", load.weight)
        for theirs, load in zip(("cpu", "mem", "disk", "net"), LOADS, strict=True)
    ),
    ("pri_tags_score", "exclusion", score.EXCLUSION),
    ("spindles_cv", "spindle_use_spread", SPINDLE_USE.weight),
    ("free_mem_cv_forth", "memory_planned_spread", MEMORY.weight),
    ("free_disk_cv_forth", "storage_planned_spread", STORAGE.weight),
    ("vcpu_ratio_cv_forth", "vcpus_planned_spread", VCPUS.weight),
    ("spindles_cv_forth", "spindle_use_planned_spread", SPINDLE_USE.weight),
    ("location_score", "location", score.LOCATION),
    ("location_exclusion_score", "location_exclusion", score.LOCATION_EXCLUSION),
    ("reserved_mem_rtotal", "reserved_memory_total", score.RESERVED_TOTAL),
)
INSTANCE_HEADINGS = ("F", "Name", "Pri_node", "Sec_node", "Auto_bal")
FIGURE_HEADINGS = ("vcpu", "mem", "dsk", "lCpu", "lMem", "lDsk", "lNet")


OPENING = """#!/bin/sh

# Auto-generated script for executing cluster rebalancing

# To stop, touch the file /tmp/stop-htools

set -e

check() {
  if [ -f /tmp/stop-htools ]; then
    echo 'Stop requested, exiting'
    exit 0
  fi
}

"""


def cluster_lines(cluster: Cluster, verbosity: int) -> Iterator[str]:
    if verbosity > 1:
        yield f"Loaded cluster tags: {','.join(cluster.tags)}"
        yield f"Loaded cluster ipolicy: {cluster.policy}"
    if not cluster.instances:
        yield "Cluster is empty, exiting."
        return
    yield f"Loaded {len(cluster.nodes)} nodes, {len(cluster.instances)} instances"
    if verbosity > 1 and (domain := common_domain(cluster)):
        yield f"Note: Stripping common suffix of '{domain}' from names"


def group_lines(review: GroupReview, verbosity: int, ignore_soft_errors: bool) -> Iterator[str]:
    yield f"Group size {len(review.nodes)} nodes, {len(review.instances)} instances"
    yield f"Selected node group: {review.name}"
    if verbosity > 0:
        yield f"Initial check done: {len(review.bad_nodes)} bad nodes, {review.bad_instances} bad instances."
    faults = {
        figures.node.name: policy_fault(figures)
        for figures in review.nodes
        if figures.node.name not in review.bad_nodes
    }
    if verbosity > 4:
        yield f"Bad nodes: {_haskell_list(review.bad_nodes)}"
        yield f"N+1 happy nodes: {_haskell_list(list(faults))}"
        verdicts = (f'("{name}",{f"Bad {fault}" if fault else "Ok ()"})' for name, fault in faults.items())
        yield f"Node policy status: [{','.join(verdicts)}]"
    if review.bad_nodes:
        yield "Cluster is not N+1 happy, continuing but no guarantee that the cluster will end N+1 happy."
    if count := sum(map(bool, faults.values())):
        yield f"The cluster contains {count} policy-violating nodes."
        advice = "but the set of moves might be too restricted; consider using the --ignore-soft-errors option"
        yield f"Continuing, {'ignoring soft errors' if ignore_soft_errors else advice}."


def coefficient_lines(title: str, state: State, group: str) -> list[str]:
    terms = score.terms_over(state.columns, score.scope_of(state.columns, group))
    rows = [[theirs, f"{terms[ours] / weight:.8f}", f"x{weight:.2f}"] for theirs, ours, weight in TERMS]
    table = aligned([["Field", "Value", "Weight"], *rows], [False, True, True])
    return [f"{title:21} overall {sum(terms.values()):.8f}", *(f"  {line}" for line in table.splitlines())]


def balanced_lines(review: GroupReview, min_score: float) -> list[str]:
    return [
        f"Cluster is already well balanced (initial score {_general(review.score)},",
        f"optimum score due to N+1 reservations {_general(review.optimum)},",
        f"minimum score {_general(min_score)}).",
        "Nothing to do, exiting",
    ]


def step_wording(cluster: Cluster, review: GroupReview) -> Callable[[int, PlannedMove], str]:
    """Make the function that words a numbered move. The widths are fixed, so each can be printed as it is found."""
    domain = common_domain(cluster)

    def short(*names: str) -> str:
        return ":".join(name.removesuffix(domain) for name in names)

    name_width = max((len(short(instance.name)) for instance in review.instances), default=0)
    pair_width = 2 * max((len(short(figures.node.name)) for figures in review.nodes), default=0) + 1

    def line(number: int, planned: PlannedMove) -> str:
        move, letters = planned.move, {"migrate": "fa", "replace-secondary": "r"}
        steps = " ".join(f"{letters[step.action]}:{short(step.node)}" if step.node else "f" for step in move.steps)
        route = f"{short(*move.instance.nodes):{pair_width}} => {short(*move.nodes):{pair_width}}"
        return f"  {number:3}. {short(move.instance.name):{name_width}} {route} {planned.score:12.8f} a={steps}"

    return line


def totals_line(title: str, nodes: Sequence[NodeFigures]) -> str:
    memory, disk = (
        sum(figures.free["memory"] for figures in nodes),
        sum(figures.node.free_disk_mib for figures in nodes),
    )
    return f"{title:9} mem={memory:.0f} disk={disk}"


def instance_map(instances: Sequence[Instance]) -> str:
    numeric = [False] * len(INSTANCE_HEADINGS) + [True] * len(FIGURE_HEADINGS)
    return aligned([INSTANCE_HEADINGS + FIGURE_HEADINGS, *map(_instance_row, instances)], numeric)


def _instance_row(instance: Instance) -> list[str]:
    load = instance.load
    return [
        "R" if runs_on_primary(instance) else " ",
        *map(printable, (instance.name, instance.nodes[0], "".join(instance.nodes[1:]))),
        "Y" if instance.auto_balance else "N",
        f"{instance.vcpus:3}",
        f"{instance.memory_mib:5}",
        f"{instance.disk_mib // 1024:5}",
        *(f"{figure:5.3f}" for figure in (load.cpu, load.memory, load.disk, load.network)),
    ]


def _haskell_list(names: Sequence[str]) -> str:
    return "[" + ",".join(f'"{name}"' for name in names) + "]"


def _general(number: float) -> str:
    """Format as Haskell's %.6g."""
    if not number or 0.1 <= abs(number) < 1e7:
        return f"{number:.6f}"
    digits, _, exponent = f"{number:.6e}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def hbal_script(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> str:
    """Write the script of -CFILE. Names are in full, since the guards compare them with the master's."""
    moves = [planned.move for moves in job_sets for planned in moves]
    steps = [step for move in moves for step in operations(cluster, move.instance, move.steps)]
    guarded = iter(guarded_lines(steps))
    lines = _job_lines(job_sets, lambda move: ("check", *islice(guarded, len(move.steps))))
    return OPENING + "".join(f"{line}\n" for line in (MOVE_FUNCTIONS, *lines, "", *goal_checks(steps)))


def command_listing(cluster: Cluster, job_sets: Sequence[Sequence[PlannedMove]]) -> list[str]:
    domain = common_domain(cluster)
    node_name, instance_name = _shortener(list(cluster.nodes), domain), _shortener(list(cluster.instances), domain)

    def commands(move: Move) -> Iterator[str]:
        for step in operations(cluster, move.instance, move.steps):
            nodes = tuple(map(node_name, step.new_nodes))
            yield command_line(replace(step, instance=instance_name(step.instance), new_nodes=nodes))

    return [f"  {line}" for line in _job_lines(job_sets, commands)]


def _job_lines(job_sets: Sequence[Sequence[PlannedMove]], commands: Callable[[Move], Iterable[str]]) -> Iterator[str]:
    for set_number, moves in enumerate(job_sets, 1):
        yield from ("", f"echo jobset {set_number}, {len(moves)} jobs")
        for number, planned in enumerate(moves, 1):
            yield from (f"  {line}" for line in (f"echo job {set_number}/{number}", *commands(planned.move)))


def _shortener(names: Sequence[str], domain: str) -> Callable[[str], str]:
    """Drop the domain, unless the master could mistake the rest: `web` also means web.test.example.org."""
    meanings = Counter(short.lower() for name in names for short in short_names(name))
    return lambda name: short if meanings[(short := name.removesuffix(domain)).lower()] == 1 else name
