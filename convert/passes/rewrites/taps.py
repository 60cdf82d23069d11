"""Filters along one axis, of which each output is a sum over a few fixed positions, its taps."""

import functools
import math
import operator

import numpy as np

from convert.passes.rewrites.expression import Expr, along

NO_TAP = -1
_MOST_GROWTH = 5  # an antialiasing cubic filter reads each input about four times
_LONGEST_PRODUCT = 512  # each output takes this many multiplications, which then outweigh the bytes saved


def sum_of_taps(x: Expr, axis: int, taps: np.ndarray, weights: np.ndarray | None = None) -> Expr:
    """`taps` and `weights` have a row for each output. NO_TAP reads as zero, even beside a NaN."""
    size, rank = x.shape[axis], len(x.shape)
    if (taps == NO_TAP).any():
        x = x.pad([0] * rank, [int(each == axis) for each in range(rank)])
        taps = np.where(taps == NO_TAP, size, taps)
    if taps.shape[1] > 4 and taps.size <= _MOST_GROWTH * size:
        gathered = x.take(axis, taps)
        weighted = gathered if weights is None else gathered * along(axis, rank + 1, weights)
        return weighted.reduce("ReduceSum", axis + 1)
    # One tap at a time, so that only two tensors of the output's size are alive.
    terms = (
        x.take(axis, taps[:, tap]) * (1 if weights is None else along(axis, rank, weights[:, tap]))
        for tap in range(taps.shape[1])
    )
    return functools.reduce(operator.add, terms)


def product_of_taps(x: Expr, axis: int, taps: np.ndarray, weights: np.ndarray) -> Expr:
    """The same sum as one MatMul, which moves a fifth of the bytes. A NaN spreads along the whole axis."""
    shape, size, count = x.shape, x.shape[axis], len(taps)
    if size == 1 and np.allclose(weights.sum(axis=1), 1):
        return x.take(axis, taps[:, 0])
    if not 1 < size <= _LONGEST_PRODUCT:
        return sum_of_taps(x, axis, taps, weights)
    matrix = np.zeros((count, size))
    np.add.at(matrix, (np.arange(count)[:, None], taps), weights)
    if math.prod(shape[axis + 1 :]) == 1:
        product = x.reshape(*shape[: axis + 1]).apply("MatMul", matrix.T)
    else:
        product = x.like(matrix).apply("MatMul", x.reshape(*shape[: axis + 1], -1))
    return product.reshape(*shape[:axis], count, *shape[axis + 1 :])


def cubic_weight(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' cubic convolution kernel."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return np.where(d < 1, near, np.where(d < 2, far, 0))
