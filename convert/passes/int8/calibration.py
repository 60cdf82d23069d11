"""The range of each layer's input, from one pass over a stream of samples. Only summaries are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from convert.graph.store import StoredModel
from convert.passes.int8.layers import Layer
from convert.runtime.cpu import OWN_CPU
from convert.runtime.evaluate import runnable
from convert.system.arrays import Arrays

STEPS = 127
# A float's upper bits number its bin, so the bins need no range beforehand. Each is under 1% wide.
_DROPPED_BITS = 16
_BINS = 1 << (31 - _DROPPED_BITS)
_LEAST_LIMIT = 1 / 16  # of the largest value
# What is cut off is the strongest evidence, and always errs to one side: it harms more than rounding.
_CLIPPING_WEIGHT = 4


@dataclass
class Range:
    """Of one tensor's magnitudes: a histogram and the largest, or else the largest in each column."""

    shape: tuple[int, ...]
    counts: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    peaks: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))

    def add(self, values: np.ndarray, *, with_histogram: bool) -> None:
        sizes = np.abs(values, order="C").reshape(-1, values.shape[-1])
        self.peaks = np.maximum(self.peaks, sizes.max(None if with_histogram else 0))
        if with_histogram:
            self.counts += np.bincount(sizes.view(np.uint32).ravel() >> _DROPPED_BITS, minlength=_BINS)

    @property
    def best_limit(self) -> float:
        """The one at which rounding and clipping together cost least. Zeros cost nothing."""
        largest, bins = float(self.peaks.max()), 1 + np.flatnonzero(self.counts[1:])
        centres = ((bins << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).astype(np.uint32).view(np.float32)
        limits = largest * np.geomspace(1, _LEAST_LIMIT, 128)[:, None]
        rounding = np.minimum(centres.astype(float) ** 2, (limits / STEPS) ** 2 / 12)
        errors = rounding + _CLIPPING_WEIGHT * np.maximum(centres - limits, 0) ** 2
        return float(limits[(errors * self.counts[bins]).sum(1).argmin(), 0])


def calibrate(
    model: StoredModel, layers: Sequence[Layer], feeds: Iterable[Arrays]
) -> tuple[dict[str, Range], int]:
    """The range of each activation, and the number of samples."""
    probed, wanted = model.copy(), dict.fromkeys(layer.activation for layer in layers)
    of_convolutions = {layer.activation for layer in layers if layer.summed_axis is None}
    del probed.proto.graph.output[:]
    probed.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    ranges: dict[str, Range] = {}
    count = 0
    for outputs in OWN_CPU.run(runnable(probed, OWN_CPU, exact=False), feeds):
        count += 1
        for name, values in ((name, each) for name, each in outputs.items() if each.size):
            ranges.setdefault(name, Range(values.shape)).add(values, with_histogram=name in of_convolutions)
    return ranges, count
