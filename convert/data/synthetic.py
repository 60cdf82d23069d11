"""Seeded inputs for a model about which only the graph is known."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from convert.data.images import PHOTOGRAPHS, channel_axis, image_row
from convert.data.samples import Sample, batch_from, distinct, zeros_like
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing

_KEEPS_VALUES = (
    *("Cast", "Expand", "Flatten", "Identity", "Reshape"),
    *("Slice", "Squeeze", "Transpose", "Unsqueeze"),
)


def synthetic_samples(inputs: Sequence[InputSpec], limits: Mapping[str, int]) -> list[Sample]:
    """`limits` holds the table's length for each input that indexes one."""
    generator = np.random.default_rng(0)
    samples = []
    for number in range(len(PHOTOGRAPHS)):
        feed = {spec.name: _synthetic(spec, number, limits.get(spec.name), generator) for spec in inputs}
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


def index_limits(graph: onnx.GraphProto) -> dict[str, int]:
    """For inputs that index a stored table, such as token ids: the table's length."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    origin = {value.name: value.name for value in graph.input}
    limits = defaultdict(list)
    for node in graph.node:
        if node.op_type in _KEEPS_VALUES and node.input[0] in origin:
            origin[node.output[0]] = origin[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in tables and node.input[1] in origin:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            limits[origin[node.input[1]]].append(tables[node.input[0]][axis])
    return {name: min(lengths) for name, lengths in limits.items()}
