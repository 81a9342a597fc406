"""The report as rich draws it. Every string goes in as `Text`, so that no name is taken for markup."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from htools.capacity.report import outline
from htools.capacity.report.capacity import CapacityReport, warnings_in
from htools.model.names import printable


def renderables(report: CapacityReport) -> Iterator[RenderableType]:
    yield _text(outline.headline(report.main), "bold")
    yield from map(_text, outline.sentences(report.main))
    yield from (_text(f"Warning: {warning}.", "yellow") for warning in warnings_in(report.main))
    for table in outline.tables(report):
        yield Text()
        yield _text(table.title, "bold")
        yield _drawn(table)


def _text(line: str, style: str = "") -> Text:
    return Text(printable(line), style)


def _drawn(table: outline.ReportTable) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for head in table.rows[0]:
        drawn.add_column(head, justify="right" if head in table.numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(_text(str(cell)) for cell in row.values()))
    return drawn
