"""Entries that a model has masked out, such as with -1e9. As a scale they would hide every other error."""

from collections.abc import Sequence

import numpy as np

from convert.parity.difference import ordinary, scale_of

_LEAST_MASK = 100
_SURELY_A_MASK = 5000  # a smaller one must also be nearly constant, and stand beside values of usual size
_GAP_IN_POWERS_OF_TWO = 5
_MOST_POSITIVE_LEVELS = 3


def mask_level(arrays: Sequence[np.ndarray]) -> float:
    """The magnitude from which the entries of these arrays are masks; infinite when they have none."""
    if any(each.dtype.kind != "f" for each in arrays) or max(map(scale_of, arrays), default=0) < _LEAST_MASK:
        return np.inf
    values = np.concatenate([each[ordinary(each.astype(np.float64)) & (each != 0)] for each in arrays])
    sizes = np.abs(values)
    powers = np.unique(np.frexp(sizes)[1])
    for power in powers[1:][np.diff(powers) >= _GAP_IN_POWERS_OF_TWO]:
        is_above = sizes >= 2.0 ** (int(power) - 1)
        level, above = float(sizes[is_above].min()), values[is_above]
        is_flat = level >= _LEAST_MASK and sizes.max() < 1.25 * level and sizes[~is_above].max() > 0.1
        is_filler = (above < 0).all() or len(np.unique(above)) <= min(_MOST_POSITIVE_LEVELS, len(above) - 1)
        if is_filler and (level >= _SURELY_A_MASK or is_flat):
            return level
    return np.inf


def as_infinite(array: np.ndarray, level: float) -> np.ndarray:
    return np.where(np.abs(array) >= level, np.copysign(np.inf, array), array) if level < np.inf else array


def without_masks(
    got: np.ndarray, want: np.ndarray, level: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """A mask becomes an infinity on both sides; on `got`'s it becomes NaN if it has another value there."""
    plain = as_infinite(want, level)
    if got.shape != want.shape or got.dtype.kind != "f" or plain is want:
        return got, want
    is_alike = np.isclose(got.astype(np.float64), want.astype(np.float64), rtol=tolerance, atol=0)
    return np.where(np.isinf(plain), np.where(is_alike, plain, np.nan), got), plain
