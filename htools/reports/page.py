"""The report as one web page, which needs no other file and no network."""

from base64 import b64encode

from htools.formats.tables import escape, html_table
from htools.reports import outline
from htools.reports.capacity import CapacityReport, warnings_in
from htools.reports.charts import Chart, charts_of

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1.05rem; margin: 2rem 0 .5rem }
p { margin: .25rem 0 }
.warning { border-left: 3px solid #d98e04; padding-left: .6rem }
.table { overflow-x: auto }
table { border-collapse: collapse; overflow-wrap: normal }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #e3e6ea; text-align: left; vertical-align: top }
th { background: #f4f6f8 }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
img { width: 100% }
"""


def page_of(report: CapacityReport) -> str:
    headline = escape(outline.headline(report.main))
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Capacity: {headline}</title><style>{STYLE}</style></head><body>",
        f"<h1>{headline}</h1>",
        *(f"<p>{escape(sentence)}</p>" for sentence in outline.sentences(report.main)),
        *(f'<p class="warning">Warning: {escape(warning)}.</p>' for warning in warnings_in(report.main)),
        *map(_table, outline.tables(report)),
        *map(_figure, charts_of(report)),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def _table(table: outline.ReportTable) -> str:
    return f'<h2>{table.title}</h2><div class="table">{html_table(table.rows, table.numeric)}</div>'


def _figure(chart: Chart) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(chart.svg).decode()}"
    return f'<h2>{chart.title}</h2><img alt="{chart.title}" src="{source}">'
