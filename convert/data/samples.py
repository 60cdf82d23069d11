"""A sample, and what is done with any list of them."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from convert.graph.input_spec import InputSpec
from convert.system.arrays import Arrays

SampleKind = Literal["photograph", "text", "sound", "user", "synthetic", "zeros"]


@dataclass(frozen=True)
class Sample:
    """One value for every input of a model."""

    name: str
    kind: SampleKind
    feed: Arrays
    nan_only: bool = False  # its finite results are noise: see convert.parity.blank

    @functools.cached_property
    def digest(self) -> str:
        return digest_of_arrays(self.feed)


def digest_of_arrays(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        plain = array.astype(str) if array.dtype == object else array
        digest.update(repr((name, plain.dtype.str, plain.shape)).encode() + plain.tobytes())
    return digest.hexdigest()


def distinct(samples: Iterable[Sample]) -> list[Sample]:
    """Equal inputs give equal outputs, which would read as a model that ignores its input."""
    firsts: dict[str, Sample] = {}
    for sample in samples:
        firsts.setdefault(sample.digest, sample)
    return list(firsts.values())


def batch_from(rows: Sequence[Arrays], start: int, inputs: Sequence[InputSpec]) -> Arrays:
    """A batch of the rows from `start` on. Where they run out, it goes round with changed copies of them."""

    def row(name: str, offset: int, batch: int) -> np.ndarray:
        return _varied(name, rows[(start + offset) % len(rows)][name], offset // len(rows), batch)

    return {
        spec.name: np.stack([row(spec.name, offset, spec.shape[0]) for offset in range(spec.shape[0])])
        for spec in inputs
    }


def _varied(name: str, row: np.ndarray, turn: int, batch: int) -> np.ndarray:
    """Equal rows would hide a model that mixes them up. The copy stays within the values of the row."""
    if not turn or "mask" in name.lower() or row.dtype.kind not in "fiu":
        return row
    if row.dtype.kind == "f" and row.ndim < 2:
        return (row * (1 - turn / (2 * batch))).astype(row.dtype)  # each column may have a unit of its own
    axis = 1 if row.ndim > 2 else 0  # of a picture: its height or its width
    return np.roll(row, turn * max(1, row.shape[axis] // batch), axis) if row.ndim else row


def zeros_like(like: Sample) -> Sample:
    # Beside a float input, integers are sizes or divisors, for which zero is no valid value.
    has_floats = any(array.dtype.kind == "f" for array in like.feed.values())
    feed = {
        name: array if has_floats and array.dtype.kind != "f" else np.zeros_like(array)
        for name, array in like.feed.items()
    }
    return Sample("zeros", "zeros", feed)


def with_shapes_of(feed: Arrays, inputs: Sequence[InputSpec]) -> list[InputSpec]:
    return [replace(spec, shape=feed[spec.name].shape) for spec in inputs]
