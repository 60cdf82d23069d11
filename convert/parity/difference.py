"""How far one array is from another."""

from dataclasses import dataclass

import numpy as np

# Masked entries hold float32's lowest value. As a scale it would hide every other error.
_MASK_MAGNITUDE = 1e30


@dataclass(frozen=True)
class Difference:
    absolute: float  # the largest, over the entries that are ordinary numbers on both sides
    relative: float
    rms: float  # relative too
    cosine: float | None
    non_finite: int  # entries that are NaN, infinite or masked on one side, and not alike on the other


def ordinary(array: np.ndarray) -> np.ndarray:
    """Where a float64 array is neither NaN, infinite nor masked."""
    return np.abs(array) < _MASK_MAGNITUDE


def scale_of(array: np.ndarray) -> float:
    values = array.astype(np.float64)
    return float(np.abs(values).max(initial=0, where=ordinary(values)))


def difference(got: np.ndarray, want: np.ndarray, scale: float | np.ndarray) -> Difference:
    """`scale` divides the differences; an array gives each column its own."""
    got, want = np.atleast_1d(got).astype(np.float64), np.atleast_1d(want).astype(np.float64)
    both = ordinary(got) & ordinary(want)
    non_finite = 0
    if not both.all():
        non_finite = int(np.count_nonzero(~np.isclose(got[~both], want[~both], rtol=1e-3, equal_nan=True)))
        got, want = np.where(both, got, 0), np.where(both, want, 0)
    gaps = np.abs(got - want)
    relative = gaps / np.maximum(scale, 1e-30)
    norms = float(np.sqrt(np.square(got).sum()) * np.sqrt(np.square(want).sum()))
    return Difference(
        float(gaps.max(initial=0)),
        float(relative.max(initial=0)),
        float(np.sqrt(np.square(relative).sum() / max(1, relative.size))),
        min(1.0, float((got * want).sum()) / norms) if norms else None,
        non_finite,
    )
