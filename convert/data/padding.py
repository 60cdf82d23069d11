"""Inputs padded or cut to other sizes, and outputs trimmed back."""

from collections.abc import Mapping

import numpy as np

from convert.graph.input_spec import BATCH, Axes
from convert.results.sizes import Sizes
from convert.system.arrays import Arrays

Size = Mapping[str, int]  # along each axis


def size_of(feed: Arrays, axes: Mapping[str, Axes]) -> dict[str, int]:
    return {axis: n for name in axes for axis, n in zip(axes[name], feed[name].shape, strict=False) if axis}


def padded(feed: Arrays, sizes: Sizes, to: Size) -> Arrays:
    """A batch is filled with its own rows, since a model may give NaN for a blank one."""
    fitted = {}
    for name, array in feed.items():
        axes = sizes.inputs.get(name, ())
        for at, axis in enumerate(axes):
            if axis and axis in to and axis != BATCH and (lacking := to[axis] - array.shape[at]):
                widths = [(0, lacking * (each == at)) for each in range(array.ndim)]
                array = np.pad(array, widths, constant_values=sizes.fill.get(name, 0))
        fitted[name] = array
    return cycled(fitted, sizes.inputs, {BATCH: to[BATCH]}) if BATCH in to else fitted


def cycled(feed: Arrays, axes: Mapping[str, Axes], to: Size, start: int = 0) -> Arrays:
    """The part from `start` on along these axes. Where an array is too short, it begins again."""
    fitted = {}
    for name, array in feed.items():
        for at, axis in enumerate(axes.get(name, ())):
            if axis and axis in to and (start or to[axis] != array.shape[at]):
                array = array.take(start + np.arange(to[axis]), at, mode="wrap")
        fitted[name] = array
    return fitted


def trimmed(outputs: Arrays, sizes: Sizes, to: Size, first_row: int = 0) -> Arrays:
    """What the padding has added is cut off. The rows are those from `first_row` on."""
    kept = {}
    for name, array in outputs.items():
        for at, side in enumerate(sizes.outputs.get(name, ())):
            if side and side.axis in to and at < array.ndim:
                start = first_row * side.times * (side.axis == BATCH)
                array = array[(*[slice(None)] * at, slice(start, start + side.size(to[side.axis])))]
        kept[name] = array
    return kept
