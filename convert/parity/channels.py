"""Each channel of an output on its own scale, so that boxes in pixels cannot excuse the scores beside them.

A channel can also be small by chance, and then carries the rounding noise of the larger ones. So it gets
a smaller scale only as far as its values prove one.
"""

from collections.abc import Sequence

import numpy as np

from convert.parity.difference import ordinary
from convert.results.parity import ChannelError
from convert.tasks.scores import sums_to_one

_PEAK_TO_MEAN = 5  # of rounding noise
_ODDS = 1000  # against a channel looking that small by chance
_MOST_EVIDENCE = 64  # values
_GROUP_GAP = 8
_LEAST_SCALE = 1e-3  # below it, FP16 soon underflows
_FP32_NOISE = 1e-6  # of the whole output


def worst_channel(
    gots: Sequence[np.ndarray], wants: Sequence[np.ndarray], tolerance: float
) -> ChannelError | None:
    """Over all samples. Channels lie along the axis behind the batch, or along the last."""
    if not wants or len({each.ndim for each in wants}) > 1:
        return None
    rank, found = wants[0].ndim, []
    for axis in {min(1, rank - 1), rank - 1} - {-1}:
        if len({each.shape[axis] for each in wants}) == 1 and wants[0].shape[axis] > 1:
            got, want = (_by_channel(side, axis) for side in (gots, wants))
            found += [_worst(got, want, axis, tolerance)] if want.size else []
    return max(found, key=lambda each: each.error, default=None)


def _by_channel(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    tables = [np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in arrays]
    return np.concatenate(tables, axis=1, dtype=np.result_type(np.float32, *tables))


def _worst(got: np.ndarray, want: np.ndarray, axis: int, tolerance: float) -> ChannelError:
    if not (both := ordinary(got) & ordinary(want)).all():
        got, want = np.where(both, got, 0), np.where(both, want, 0)
    scales = np.maximum(_scales(want, tolerance), 1e-30)
    gaps = np.abs(got - want)
    peaks = gaps.max(1).astype(np.float64)
    gaps /= np.maximum(peaks, 1e-30)[:, None].astype(gaps.dtype)  # a square must not overflow
    means = peaks * np.sqrt(np.einsum("ij,ij->i", gaps, gaps) / np.maximum(both.sum(1), 1))
    errors = np.maximum(means, peaks / _PEAK_TO_MEAN) / scales
    index = int(errors.argmax())
    return ChannelError(axis, index, float(errors[index]), float(scales[index]))


def _scales(want: np.ndarray, tolerance: float) -> np.ndarray:
    """`want` has a row for each channel."""
    sizes = np.abs(want)
    if sizes.shape[1] > _MOST_EVIDENCE:
        sizes = np.partition(sizes, -_MOST_EVIDENCE, axis=1)[:, -_MOST_EVIDENCE:]
    sizes = np.sort(sizes, axis=1).astype(np.float64)
    own, evidence = sizes[:, -1], np.count_nonzero(np.diff(sizes, axis=1, prepend=0), axis=1)
    whole = float(own.max())
    least = max(_LEAST_SCALE * min(whole, 1), _FP32_NOISE * whole / tolerance)
    # What FP32 cannot tell from zero has no scale of its own.
    order = np.argsort(-own)[: np.count_nonzero(own > _FP32_NOISE * min(whole, 10))]
    below = np.cumsum(evidence[order][::-1])[::-1]
    gaps = own[order[:-1]] / own[order[1:]]
    starts = [0, *(1 + np.flatnonzero(gaps > np.maximum(_GROUP_GAP, _ODDS ** (1 / below[1:]))))]
    proved = own * (_ODDS * len(own)) ** (1 / np.maximum(evidence, 1))
    scales, is_left = np.full(len(own), whole), np.ones(len(own), bool)
    for start, end in zip(starts, [*starts[1:], len(order)], strict=True) if len(order) else ():
        group = order[start:end]
        scales[is_left] = own[group[0]]
        if sums_to_one(want[is_left], 0):
            break  # the small tail of a softmax is on the scale of its peak
        scales[group], is_left[group] = np.minimum(scales[group], proved[group]), False
    return np.clip(scales, min(least, whole), whole)
