"""The frame of a web page that needs no other file and no network."""

from collections.abc import Container, Iterable, Sequence

from htools.shell.tables import Row, escape, html_table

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
th.number { white-space: normal }
img { width: 100% }
@media print { body { font-size: 12px; margin: 0 } th, td { padding: .2rem .4rem } .table { overflow: visible }
               h2 { break-after: avoid } tr, img { break-inside: avoid } }
"""


def web_page(subject: str, headline: str, parts: Iterable[str], style: str = "") -> str:
    """Build a whole page. `parts` are markup. Everything else is text."""
    opening = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(subject)}: {escape(headline)}</title><style>{STYLE}{style}</style></head><body>",
        f"<h1>{escape(headline)}</h1>",
    ]
    return "\n".join((*opening, *parts, "</body></html>\n"))


def paragraphs(sentences: Iterable[str], warnings: Iterable[str] = ()) -> list[str]:
    return [
        *(f"<p>{escape(sentence)}</p>" for sentence in sentences),
        *(f'<p class="warning">Warning: {escape(warning)}.</p>' for warning in warnings),
    ]


def titled_table(title: str, rows: Sequence[Row], numeric: Container[str] = ()) -> str:
    return f'<h2>{escape(title)}</h2><div class="table">{html_table(rows, numeric)}</div>' if rows else ""
