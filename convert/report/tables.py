"""One table, for a terminal or as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from convert.report.markup import as_markdown
from convert.report.terminal import printable

MARK_STYLES = {"pass": "green", "FAIL": "bold red", "ERROR": "bold red"}


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures_from: int = 99  # the first of the columns that are aligned to the right

    def print(self, console: Console) -> None:
        """Never folded: a figure that is cut short is worse than a long line."""
        rows = [[printable(cell) for cell in row] for row in (self.headers, *self.rows)]
        widths = [max(Text(cell).cell_len for cell in column) for column in zip(*rows, strict=True)]
        for number, row in enumerate(rows):
            cells = [Text(cell, MARK_STYLES.get(cell, "") if number else "bold") for cell in row]
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                cell.align("right" if at >= self.figures_from else "left", width)
            line = Text("  ").join(cells)
            line.rstrip()
            console.print(line, soft_wrap=True)

    def markdown(self) -> str:
        rule = ["---:" if at >= self.figures_from else "---" for at in range(len(self.headers))]
        rows = [list(self.headers), rule, *([as_markdown(cell) for cell in row] for row in self.rows)]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)
