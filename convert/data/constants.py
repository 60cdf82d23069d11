"""The inputs that --set turns into constants."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convert.data.samples import Sample, distinct
from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import InputSpec, format_shape
from convert.system.arrays import Arrays


def constants_of(stated: Mapping[str, Any], inputs: Sequence[InputSpec]) -> Arrays:
    specs = {spec.name: spec for spec in inputs}
    for name in (name for name in stated if name not in specs):
        fix = did_you_mean(name, specs) or f"It has {', '.join(specs)}."
        raise BadInputError(f"--set names {name!r}, but the model has no such input.", fix)
    if stated and len(stated) == len(specs):
        raise BadInputError("--set leaves the model without any input.", "Leave one input out of it.")
    return {name: _filled(specs[name], np.array(value)) for name, value in stated.items()}


def with_constants(samples: Sequence[Sample], constants: Arrays) -> list[Sample]:
    if not constants:
        return list(samples)
    return distinct(dataclasses.replace(each, feed=each.feed | constants) for each in samples)


def _filled(spec: InputSpec, values: np.ndarray) -> np.ndarray:
    dtype = np.dtype(spec.dtype)
    with np.errstate(all="ignore"):
        typed = values.astype(dtype) if dtype.kind in "fiub" and values.dtype.kind in "fiub" else None
    if typed is None or not (
        np.isfinite(typed).all() if dtype.kind == "f" else np.array_equal(typed, values)
    ):
        raise BadInputError(
            f"The value of --set {spec.name} does not fit the input {spec}.", f"Give {dtype} values."
        )
    if typed.size == np.prod(spec.shape):
        return typed.reshape(spec.shape)
    try:
        return np.broadcast_to(typed, spec.shape).copy()
    except ValueError:
        raise BadInputError(
            f"--set {spec.name} gives {format_shape(typed.shape)} values for the input {spec}.",
            "Give one value for all elements, or one for each.",
        ) from None
