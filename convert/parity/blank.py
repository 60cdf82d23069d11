"""The all-zero input behind an InstanceNormalization.

A blank image gives each channel one value. Normalising that divides its rounding noise by almost
nothing, so no two runtimes agree on the result, and it can only show NaN.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from convert.data.samples import Sample
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.parity.difference import difference, scale_of
from convert.runtime.cpu import Cpu
from convert.runtime.evaluate import evaluate
from convert.system.arrays import Arrays

_ROUNDING_NOISE = 1e-7


def with_noisy_blank_marked(
    model: StoredModel, samples: Sequence[Sample], outputs: Sequence[Arrays], tolerance: float, cpu: Cpu
) -> list[Sample]:
    """`outputs` are the model's own. A sample is marked only if noise measurably decides its result."""
    if all(node.op_type != "InstanceNormalization" for node in all_nodes(model.proto.graph)):
        return list(samples)
    return [
        dataclasses.replace(
            sample, nan_only=sample.kind == "zeros" and _noise_decides(model, sample, own, tolerance, cpu)
        )
        for sample, own in zip(samples, outputs, strict=True)
    ]


def _noise_decides(model: StoredModel, sample: Sample, outputs: Arrays, tolerance: float, cpu: Cpu) -> bool:
    generator = np.random.default_rng(0)
    feed = {
        name: generator.normal(0, _ROUNDING_NOISE, array.shape).astype(array.dtype)
        if array.dtype.kind == "f"
        else array
        for name, array in sample.feed.items()
    }
    (noisy,) = evaluate(model, [dataclasses.replace(sample, feed=feed)], cpu)
    return any(
        difference(noisy[name], array, scale_of(array)).relative > tolerance
        for name, array in outputs.items()
        if array.dtype.kind == "f" and name in noisy and noisy[name].shape == array.shape
    )
