"""Seeded inputs for a model about which only the graph is known."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from convert.data.images import PHOTOGRAPHS, channel_axis, image_row
from convert.data.samples import Sample, batch_from, distinct, zeros_like
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing


def synthetic_samples(inputs: Sequence[InputSpec], index_limits: Mapping[str, int]) -> list[Sample]:
    """`index_limits` holds the table's length for each input that indexes one."""
    generator = np.random.default_rng(0)
    samples = []
    for number in range(len(PHOTOGRAPHS)):
        feed = {
            spec.name: _synthetic(spec, number, index_limits.get(spec.name), generator) for spec in inputs
        }
        samples.append(Sample(f"synthetic-{number + 1}", "synthetic", feed))
    return distinct([*samples, zeros_like(samples[0])])


def _synthetic(
    spec: InputSpec, number: int, index_limit: int | None, generator: np.random.Generator
) -> np.ndarray:
    dtype = np.dtype(spec.dtype)
    axis = channel_axis(spec)
    if axis and min(spec.shape[2], spec.shape[4 - axis]) >= 16:
        rows = [{spec.name: image_row(path, spec, Preprocessing())} for path in PHOTOGRAPHS]
        return batch_from(rows, number, [spec])[spec.name]
    if "mask" in spec.name.lower() and spec.shape:
        length = spec.shape[-1]
        return np.broadcast_to(np.arange(length) < length - number * length // 5, spec.shape).astype(
            dtype, order="C"
        )
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(spec.shape), dtype)
    if dtype.kind == "b":
        return np.asarray(
            generator.integers(0, 2, spec.shape)
            if math.prod(spec.shape) > 1
            else np.full(spec.shape, number % 2),
            dtype,
        )
    low, high = (0, index_limit) if index_limit else (0, 256) if dtype == np.uint8 else (1, 3)
    return np.asarray(generator.integers(low, min(high, np.iinfo(dtype.name).max + 1), spec.shape), dtype)
