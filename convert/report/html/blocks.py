"""Tables and figures. All text passes `as_html`, except what is marked as `Html`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from convert.report.markup import as_html

MOST_ROWS = 500
FIGURE_WIDTH = 1080
_MOST_OPEN_ROWS, _LONGEST_WORD = 20, 36


class Html(str):
    """A table's cell, with its tags."""


def table(title: str, headers: Iterable[str], rows: Sequence[Sequence[Any]], *, folded: bool = False) -> str:
    if not rows:
        return ""
    head = "".join(f"<th>{header}</th>" for header in headers)
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows[:MOST_ROWS])
    rest = f"<p>manifest.json lists {len(rows) - MOST_ROWS:,} more.</p>" if len(rows) > MOST_ROWS else ""
    is_long = len(rows) > _MOST_OPEN_ROWS
    heading = f"<h2>{as_html(title)}{f' ({len(rows):,} rows)' * is_long}</h2>"
    content = (
        f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>{rest}'
    )
    return (
        f"<details><summary>{heading}</summary>{content}</details>"
        if folded or is_long
        else heading + content
    )


def records_table(title: str, records: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> str:
    headers = [key.replace("_", " ").capitalize() for key in keys]
    return table(title, headers, [[record[key] for key in keys] for record in records])


def figure(
    name: str, title: str, caption: str, legend: dict[str, str], height: int, shapes: Iterable[str]
) -> str:
    """`legend` has a text for each class of dot."""
    keys = " ".join(
        f'<span><svg width="16" height="16"><circle class="{kind}" cx="8" cy="8" r="5"/></svg>'
        f"{as_html(text)}</span>"
        for kind, text in legend.items()
    )
    drawing = "\n".join(shapes)
    return (
        f"<h2>{as_html(title)}</h2><figure><figcaption>{as_html(caption)}<br>{keys}</figcaption>"
        f'<div class="wide"><svg id="{name}" role="img" aria-label="{as_html(title)}" '
        f'viewBox="0 0 {FIGURE_WIDTH} {height}">\n{drawing}</svg></div></figure>'
    )


def dot(kind: str, x: float, y: float, radius: float, tooltip: str) -> str:
    title = f"<title>{as_html(tooltip)}</title>"
    return f'<circle class="{kind}" cx="{x:.0f}" cy="{y:.0f}" r="{radius:g}">{title}</circle>'


def label(x: float, y: float, text: str, *, kind: str = "", anchor: str = "middle") -> str:
    return f'<text class="{kind}" x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{as_html(text)}</text>'


def _cell(value: Any) -> str:
    return value if isinstance(value, Html) else _text_cell(str(value))


def _text_cell(text: str) -> str:
    """Only a word that would stretch its column may be broken."""
    is_long = max(map(len, text.split()), default=0) > _LONGEST_WORD
    return ('<td class="long">' if is_long else "<td>") + f"{as_html(text)}</td>"
