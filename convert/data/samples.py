"""Built-in sample inputs, and what all samples share."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from convert.data.images import PHOTOGRAPHS, channel_axis, image_row
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Preprocessing
from convert.sources.source import Sample, SampleKind
from convert.system.arrays import Arrays

MAX_INPUT_ELEMENTS = 1 << 28

# Turns one text into one row of each text input.
Tokenize = Callable[[str], Arrays]

# Of different lengths, so that padding is exercised; the last is repeated until it fills the input.
_TEXTS = {
    "question": "Which of the bridges over the river was built first, and who paid for it?",
    "review": "The film is slow, overlong and badly lit. "
    "I left after an hour and regret nothing but the ticket.",
    "instruction": "Translate to German: The night train to Vienna leaves at 9:40 p.m. from platform 12.",
    "article": (
        "Water evaporates from oceans and lakes, rises with warm air, and condenses into clouds. It falls as "
        "rain or snow, seeps into the ground or runs off into rivers, and returns to the sea. "
    )
    * 64,
}


def check_input_size(inputs: Sequence[InputSpec]) -> None:
    for spec in inputs:
        if math.prod(spec.shape) > MAX_INPUT_ELEMENTS:
            raise BadInputError(
                f"The input {spec} has more than {MAX_INPUT_ELEMENTS:,} elements, the limit.",
                "Use a smaller batch or size.",
            )


def natural_samples(
    inputs: Sequence[InputSpec], steps: Preprocessing | None, tokenize: Tokenize | None
) -> list[Sample]:
    """Photographs and sentences, for a model whose preprocessing is known, and an all-zero input."""
    rows = []
    for photograph, text in zip(PHOTOGRAPHS, _TEXTS.values(), strict=True):
        images = {
            spec.name: image_row(photograph, spec, steps) for spec in inputs if steps and channel_axis(spec)
        }
        rows.append(images | (tokenize(text) if tokenize else {}))
    names = [path.stem for path in PHOTOGRAPHS] if steps else list(_TEXTS)
    kind: SampleKind = "photograph" if steps else "text"
    samples = [Sample(name, kind, batch_from(rows, start, inputs)) for start, name in enumerate(names)]
    return [*samples, _zeros(samples[0])]


def synthetic_samples(inputs: Sequence[InputSpec], index_limits: Mapping[str, int]) -> list[Sample]:
    """Seeded inputs for a model about which only the graph is known, and an all-zero input."""
    generator = np.random.default_rng(0)
    samples = []
    for number in range(len(PHOTOGRAPHS)):
        feed = {
            spec.name: _synthetic(spec, number, index_limits.get(spec.name), generator) for spec in inputs
        }
        samples.append(Sample(f"synthetic-{number + 1}", "synthetic", feed))
    return distinct([*samples, _zeros(samples[0])])


def batch_from(rows: Sequence[Arrays], start: int, inputs: Sequence[InputSpec]) -> Arrays:
    """A batch of the rows from `start` on, going round where they run out."""
    return {
        spec.name: np.stack(
            [rows[(start + offset) % len(rows)][spec.name] for offset in range(spec.shape[0])]
        )
        for spec in inputs
    }


def distinct(samples: Sequence[Sample]) -> list[Sample]:
    """Equal inputs give equal outputs, which would read as a model that ignores its input."""
    return list(
        {b"".join(array.tobytes() for array in s.feed.values()): s for s in reversed(samples)}.values()
    )[::-1]


def _zeros(like: Sample) -> Sample:
    # Beside a float input, integers are sizes or divisors, for which zero is no valid value.
    has_floats = any(array.dtype.kind == "f" for array in like.feed.values())
    feed = {
        name: array if has_floats and array.dtype.kind != "f" else np.zeros_like(array)
        for name, array in like.feed.items()
    }
    return Sample("zeros", "zeros", feed)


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
