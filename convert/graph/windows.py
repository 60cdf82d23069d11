"""The padding that a convolution's or a pool's attributes come to, as ONNX Runtime works it out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Gives a node's attribute by name, else the default.
Attribute = Callable[[str, Any], Any]


class WindowAxis(NamedTuple):
    size: int
    length: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.length - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move within the padded input."""
        return self.size + self.before + self.after - self.span


def window_axes(attribute: Attribute, sizes: Sequence[int], kernel: Sequence[int]) -> list[WindowAxis]:
    axes, auto_pad = _as_stated(attribute, sizes, kernel), attribute("auto_pad", "NOTSET")
    if not auto_pad.startswith("SAME"):
        return axes
    totals = (
        max(0, (-(-axis.size // axis.stride) - 1) * axis.stride + axis.span - axis.size) for axis in axes
    )
    return [_shared(axis, total, auto_pad == "SAME_LOWER") for axis, total in zip(axes, totals, strict=True)]


def transposed_axes(attribute: Attribute, sizes: Sequence[int], kernel: Sequence[int]) -> list[WindowAxis]:
    """For a ConvTranspose: what is cut from each end of the full result. A negative `after` extends it."""
    auto_pad, stated = attribute("auto_pad", "NOTSET"), (attribute("output_shape", None) or [])[-len(sizes) :]
    extras = attribute("output_padding", None) or [0] * len(sizes)
    axes = []
    for at, (axis, extra) in enumerate(zip(_as_stated(attribute, sizes, kernel), extras, strict=False)):
        full = (axis.size - 1) * axis.stride + axis.span + extra
        if at < len(stated) or auto_pad.startswith("SAME"):
            wanted = stated[at] if at < len(stated) else min(full, axis.size * axis.stride)
            axis = _shared(axis, max(0, full - wanted), auto_pad != "SAME_UPPER")
            extra += max(0, wanted - full)
        axes.append(axis._replace(after=axis.after - extra))
    return axes


def _as_stated(attribute: Attribute, sizes: Sequence[int], kernel: Sequence[int]) -> list[WindowAxis]:
    count = len(sizes)
    strides, dilations = (attribute(name, None) or [1] * count for name in ("strides", "dilations"))
    pads = (attribute("pads", None) if attribute("auto_pad", "NOTSET") == "NOTSET" else None) or [
        0
    ] * 2 * count
    strides = [max(stride, 1) for stride in strides]
    return [
        WindowAxis(*axis) for axis in zip(sizes, kernel, strides, dilations, pads, pads[count:], strict=False)
    ]


def _shared(axis: WindowAxis, total: int, more_before: bool) -> WindowAxis:
    before = (total + more_before) // 2
    return axis._replace(before=before, after=total - before)
