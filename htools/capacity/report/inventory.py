"""What `htools place` found, as JSON and as a table."""

from collections.abc import Iterator, Sequence

from htools.allocator.report.phrases import counted, size
from htools.capacity.api.allotment import Allotment
from htools.ganeti.node_table import aligned
from htools.model.names import listing, printable
from htools.shell.tables import Row


def allotment_json(allotment: Allotment) -> dict[str, object]:
    return {
        "placed": allotment.placed,
        "left_out": allotment.left_out,
        "resources": allotment.resources,
        "nodes": allotment.node_rows(),
        "warnings": allotment.warnings,
    }


def allotment_text(allotment: Allotment) -> str:
    """The verdict comes last, where it stays on the screen."""
    return "\n".join(printable(line).rstrip() for line in _lines(allotment))


def _lines(allotment: Allotment) -> Iterator[str]:
    rows, resources = allotment.rows(), allotment.resources
    if placed := [_cells(row, resources) for row in rows if row["node"]]:
        heads = ["Instance", "vCPUs", "Memory", "Disk", *resources, "Nodes"]
        spaced = [[name, *(f" {cell}" for cell in cells)] for name, *cells in (heads, *placed)]
        table = aligned(spaced, numeric=[head not in ("Instance", "Nodes") for head in heads])
        yield from (line.removeprefix(" ") for line in table.split("\n"))
    if allotment.left_out:
        yield from ("Left out:", *(f"  {name}: {reason}" for name, reason in allotment.left_out.items()), "")
    used = {node for nodes in allotment.placed.values() for node in nodes}
    counting = f", counting {listing(resources, len(resources))}" if resources else ""
    extent = f"{len(used)} of {counted(len(allotment.cluster.nodes), 'node')}"
    yield f"{len(allotment.placed)} of {counted(len(rows), 'instance')} placed, on {extent}{counting}."


def _cells(row: Row, resources: Sequence[str]) -> list[str]:
    figures = [row["vcpus"], size(row["memory_mib"]), size(row["disk_mib"]) if row["disk_mib"] else "-"]
    nodes = ", ".join(filter(None, (row["node"], row["secondary"]))) + " (kept)" * (row["fate"] == "kept")
    return [printable(str(cell)) for cell in (row["name"], *figures, *(row[name] for name in resources), nodes)]
