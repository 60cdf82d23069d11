"""Seeded inputs for a model about which only the graph is known."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from convert.data.images import PHOTOGRAPHS, channel_axis, image_row
from convert.data.samples import Sample, batch_from, distinct, zeros_like
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing

_LENGTH = re.compile(r"(^|[^a-z])lens?($|[^a-z])|length|seqlen", re.IGNORECASE)
SMALL_INTEGERS = range(1, 3)  # safe as an index, a size or a divisor


def synthetic_samples(inputs: Sequence[InputSpec], ranges: Mapping[str, range]) -> list[Sample]:
    """`ranges` holds the values that an integer input can take, where they are known."""
    generator = np.random.default_rng(0)
    ranges = {**lengths_by_name(inputs), **ranges}
    samples = []
    for number in range(len(PHOTOGRAPHS)):
        feed = {spec.name: _synthetic(spec, number, ranges.get(spec.name), generator) for spec in inputs}
        samples.append(Sample(f"synthetic-{number + 1}", "synthetic", feed))
    blank = zeros_like(samples[0])
    # A length of zero is no valid input.
    blank.feed.update({name: samples[0].feed[name] for name in blank.feed if 0 not in ranges.get(name, [0])})
    return distinct([*samples, blank])


def lengths_by_name(inputs: Sequence[InputSpec]) -> dict[str, range]:
    """One integer for each row that is called a length runs up to the axis behind the batch."""
    sizes = [spec.shape[1] for spec in inputs if spec.shape[1:] and spec.shape[1] > 1]
    single = (spec for spec in inputs if math.prod(spec.shape[1:]) == 1 and "int" in (spec.dtype or ""))
    return {spec.name: range(1, min(sizes) + 1) for spec in single if sizes and _LENGTH.search(spec.name)}


def _synthetic(
    spec: InputSpec, number: int, span: range | None, generator: np.random.Generator
) -> np.ndarray:
    dtype = np.dtype(spec.dtype)
    axis = channel_axis(spec)
    if axis and min(spec.shape[2], spec.shape[4 - axis]) >= 16:
        rows = [{spec.name: image_row(path, spec, Preprocessing())} for path in PHOTOGRAPHS]
        return batch_from(rows, number, [spec])[spec.name]
    if "mask" in spec.name.lower() and spec.shape:
        length, batch = spec.shape[-1], spec.shape[0] if spec.shape[1:] else 1
        padding = (number + np.arange(batch)) % len(PHOTOGRAPHS) * length // 5
        kept = np.arange(length) < length - padding.reshape(-1, *[1] * (len(spec.shape) - 1))
        return np.broadcast_to(kept, spec.shape).astype(dtype, order="C")
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(spec.shape), dtype)
    if dtype.kind == "b":
        return np.asarray(
            generator.integers(0, 2, spec.shape)
            if math.prod(spec.shape) > 1
            else np.full(spec.shape, number % 2),
            dtype,
        )
    known = span or (range(256) if dtype == np.uint8 else SMALL_INTEGERS)
    high = min(known.stop, np.iinfo(dtype.name).max + 1)
    values = np.asarray(generator.integers(known.start, high, spec.shape), dtype)
    if span and number < 2:  # both ends are sure to be tried
        values.flat[-1] = (high - 1, span.start)[number]
    return values
