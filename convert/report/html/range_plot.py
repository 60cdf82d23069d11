"""Each tensor's largest magnitude, against what FP16 can hold."""

import math
from collections.abc import Iterator, Sequence

from convert.report.html.blocks import FIGURE_WIDTH, dot, figure, label
from convert.results.stages import Peak

MOST_DOTS = 2000

_LARGEST, _SMALLEST_NORMAL, _SMALLEST = 65504.0, 2.0**-14, 2.0**-24
_LIMITS = {
    _LARGEST: "65,504: overflows above",
    _SMALLEST_NORMAL: "6.1e-5: loses precision below",
    _SMALLEST: "6e-8: becomes zero below",
}
_LEFT, _RIGHT, _TOP, _BOTTOM, _HEIGHT = 52, FIGURE_WIDTH - 190, 14, 286, 316
_FLOOR, _CEILING = -8, (6, 12)  # as powers of ten


def range_plot(peaks: Sequence[Peak]) -> str:
    if not peaks:
        return ""
    name, largest, _ = max(peaks, key=lambda peak: peak[1])
    top = min(max(_CEILING[0], 2 * math.ceil(math.log10(largest or 1) / 2)), _CEILING[1])

    def height_of(value: float) -> float:
        power = min(max(math.log10(value) if value > 0 else _FLOOR, _FLOOR), top)
        return _BOTTOM - (power - _FLOOR) / (top - _FLOOR) * (_BOTTOM - _TOP)

    shapes = [label((_LEFT + _RIGHT) / 2, _HEIGHT - 6, f"{len(peaks):,} tensors, in the graph's order")]
    for power in range(_FLOOR, top + 1, 2):
        y = height_of(10.0**power)
        shapes += [_rule("grid", y), label(_LEFT - 8, y + 4, f"1e{power}" if power else "1", anchor="end")]
    for limit, text in _LIMITS.items():
        y = height_of(limit)
        shapes += [_rule("limit", y), label(_RIGHT + 8, y + 4, text, anchor="start")]
    for at, (tensor, peak, is_kept) in _extremes(peaks):
        x = _LEFT + (at + 0.5) / len(peaks) * (_RIGHT - _LEFT)
        shapes.append(dot("fp32" if is_kept else "fp16", x, height_of(peak), 3, f"{tensor}: {peak:.3g}"))
    kept = sum(bool(peak[2]) for peak in peaks)
    caption = (
        f"The largest magnitude of each tensor on the samples, measured in FP32 on the CPU. "
        f"The highest is {largest:.3g}, in {name}."
    )
    legend = {"fp16": f"{len(peaks) - kept:,} computed in FP16", "fp32": f"{kept:,} computed in FP32"}
    return figure("ranges", "Tensor ranges", caption, legend, _HEIGHT, shapes)


def _extremes(peaks: Sequence[Peak]) -> Iterator[tuple[int, Peak]]:
    """Of too many, the highest and the lowest of each precision in each stretch of the graph."""
    size = 1 if len(peaks) <= MOST_DOTS else math.ceil(4 * len(peaks) / MOST_DOTS)
    for is_kept in (False, True):
        for start in range(0, len(peaks), size):
            alike = (at for at in range(start, min(start + size, len(peaks))) if peaks[at][2] == is_kept)
            ranked = sorted(alike, key=lambda at: peaks[at][1])
            yield from ((at, peaks[at]) for at in sorted({*ranked[:1], *ranked[-1:]}))


def _rule(kind: str, y: float) -> str:
    return f'<path class="{kind}" d="M{_LEFT} {y:.0f}H{_RIGHT}"/>'
