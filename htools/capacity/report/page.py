"""The report as one web page, which needs no other file and no network."""

from base64 import b64encode

from htools.capacity.report import outline
from htools.capacity.report.capacity import CapacityReport, warnings_in
from htools.capacity.report.charts import Chart, charts_of
from htools.shell.page import paragraphs, titled_table, web_page


def page_of(report: CapacityReport) -> str:
    parts = [
        *paragraphs(outline.sentences(report.main), warnings_in(report.main)),
        *(titled_table(table.title, table.rows, table.numeric) for table in outline.tables(report)),
        *map(_figure, charts_of(report)),
    ]
    return web_page("Capacity", outline.headline(report.main), parts)


def _figure(chart: Chart) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(chart.svg).decode()}"
    return f'<h2>{chart.title}</h2><img alt="{chart.title}" src="{source}">'
