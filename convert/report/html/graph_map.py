"""The graph as a map: a dot for each node, coloured by its device, in rows that read like text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convert.report.html.blocks import FIGURE_WIDTH, dot, figure, label
from convert.results.placement import AuditResult, NodePlacement

MOST_DOTS = 4000

# From the least to the most telling.
_KINDS = {
    "folded": "removed by the runtime",
    "gpu": "on the GPU",
    "shapes": "shape arithmetic on the CPU",
    "cpu": "on the CPU",
    "fails": "fails",
}
_MARGIN, _LANES, _LANE_HEIGHT, _ROW_GAP = 16, 8, 18, 22
_NARROWEST, _WIDEST, _NAMED = 18, 80, 60

Point = tuple[float, float]


@dataclass(frozen=True)
class _Dot:
    kind: str
    op: str
    tooltip: str
    cause: int | None  # its number in the table of root causes


def graph_map(audit: AuditResult, reads: Sequence[Sequence[int]] | None) -> str:
    """Without `reads`, which early manifests lack, the nodes stand in the file's order."""
    numbers = {(cause.reason, cause.op): at for at, cause in enumerate(audit.causes, 1)}
    if not (dots := [_dot(node, numbers) for node in audit.nodes]):
        return ""
    counts = Counter(each.kind for each in dots)
    legend = {kind: f"{counts[kind]:,} {text}" for kind, text in _KINDS.items() if counts[kind]}
    if any(each.cause for each in dots):
        legend["ring"] = "a root cause, numbered as below"
    caption = "Data flows from left to right, row by row. Point at a node for its name."
    if not reads or len(reads) != len(dots):
        reads = None
    if (size := math.ceil(len(dots) / MOST_DOTS)) > 1:
        caption += f" Each dot stands for {size} nodes, and shows the worst of them."
        dots = [max(dots[at : at + size], key=_weight) for at in range(0, len(dots), size)]
        reads = reads and _merged(reads, size)
    columns = _columns(reads) if reads else list(range(len(dots)))
    step = min(max((FIGURE_WIDTH - 2 * _MARGIN) // (max(columns) + 1), _NARROWEST), _WIDEST)
    points, rows, height = _points(columns, step)
    edges = "".join(_edges(reads or [], points, rows, step))
    is_named = step >= _NAMED and len(set(columns)) == len(columns)
    shapes = [f'<path class="edges" d="{edges}"/>', *_drawn(dots, points, is_named=is_named)]
    title = f"Placement on {audit.target} ({audit.basis})"
    return figure("graph", title, caption, legend, height, shapes)


def _dot(node: NodePlacement, numbers: dict[tuple[str, str], int]) -> _Dot:
    kind: str = node.placement if node.placement in _KINDS else "gpu"
    kind = "shapes" if kind == "cpu" and not node.real_work else kind
    tooltip = f"{node.op} {node.name}: {node.placement}" + f" [{node.reason}]" * bool(node.reason)
    return _Dot(kind, node.op, tooltip, numbers.get((node.reason, node.op)))


def _weight(each: _Dot) -> tuple[bool, int]:
    return each.cause is not None, list(_KINDS).index(each.kind)


def _merged(reads: Sequence[Sequence[int]], size: int) -> list[list[int]]:
    return [
        sorted({source // size for sources in reads[at : at + size] for source in sources} - {at // size})
        for at in range(0, len(reads), size)
    ]


def _columns(reads: Sequence[Sequence[int]]) -> list[int]:
    """Each node right of all that it reads. One that reads no node stands just before its first reader."""
    columns: dict[int, int] = {}
    filled: Counter[int] = Counter()
    waiting = {source for sources in reads for source in sources if not reads[source]}

    def place(node: int, column: int) -> int:
        while filled[column] >= _LANES:
            column += 1
        filled[column] += 1
        columns[node] = column
        return column + 1

    for node, sources in enumerate(reads):
        if node not in waiting:
            first = max((columns[source] + 1 for source in sources if source in columns), default=0)
            late = [place(source, max(first - 1, 0)) for source in sources if source not in columns]
            place(node, max([first, *late]))
    return [columns[node] for node in range(len(reads))]


def _points(columns: Sequence[int], step: int) -> tuple[list[Point], list[int], int]:
    """Each node's place and row, and the height of the whole."""
    per_row = (FIGURE_WIDTH - 2 * _MARGIN) // step
    rows, lanes = [column // per_row for column in columns], []
    filled: Counter[int] = Counter()
    depths: dict[int, int] = defaultdict(int)
    for column, row in zip(columns, rows, strict=True):
        lanes.append(filled[column])
        filled[column] += 1
        depths[row] = max(depths[row], filled[column])
    tops = [_ROW_GAP + 4]
    for row in range(max(rows) + 1):
        tops.append(tops[-1] + depths[row] * _LANE_HEIGHT + _ROW_GAP)
    points = [
        (_MARGIN + (column % per_row + 0.5) * step, float(tops[row] + lane * _LANE_HEIGHT))
        for column, row, lane in zip(columns, rows, lanes, strict=True)
    ]
    return points, rows, tops[-1] - _LANE_HEIGHT + 4


def _edges(
    reads: Sequence[Sequence[int]], points: Sequence[Point], rows: Sequence[int], step: int
) -> Iterator[str]:
    """An edge between two rows is drawn as a stub at each end."""
    for node, sources in enumerate(reads):
        for source in sources:
            (x1, y1), (x2, y2) = points[source], points[node]
            if rows[source] != rows[node]:
                yield f"M{x1:.0f} {y1:.0f}h14M{x2:.0f} {y2:.0f}h-14"
            else:
                arch = min(y1, y2) - _ROW_GAP if x2 - x1 > 1.5 * step else (y1 + y2) / 2
                yield f"M{x1:.0f} {y1:.0f}Q{(x1 + x2) / 2:.0f} {arch:.0f} {x2:.0f} {y2:.0f}"


def _drawn(dots: Sequence[_Dot], points: Sequence[Point], *, is_named: bool) -> Iterator[str]:
    for each, (x, y) in zip(dots, points, strict=True):
        yield dot(each.kind, x, y, 5, each.tooltip)
        if is_named:
            yield label(x, y + 21, each.op if len(each.op) <= 10 else f"{each.op[:9]}…")
    for each, (x, y) in zip(dots, points, strict=True):
        if each.cause:
            yield f'<circle class="ring" cx="{x:.0f}" cy="{y:.0f}" r="8"/>'
            yield label(x, y - 11, str(each.cause), kind="flag")
