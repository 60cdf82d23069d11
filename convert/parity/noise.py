"""An output's error against its signal. INT8 is judged by this, since its largest errors are always large."""

from collections.abc import Sequence

import numpy as np

from convert.parity.difference import ordinary

_LEAST_SIGNAL = 0.5  # of the variation within a sample: a few samples can all be of one class
_WORST_SAMPLE = 0.5  # its noise counts this much, so that many right samples cannot hide it


def noise_of(gots: Sequence[np.ndarray], wants: Sequence[np.ndarray]) -> float:
    """The root mean square of the differences, over that of the reference's variation between the samples."""
    errors, within, total, squares = [], [], 0.0, 0.0
    is_alike = len(wants) > 1 and len({each.shape for each in wants}) == 1
    for got, want in zip(gots, wants, strict=True):
        got, want = got.astype(np.float64), want.astype(np.float64)
        both = ordinary(got) & ordinary(want)
        got, want = np.where(both, got, 0), np.where(both, want, 0)
        errors.append(np.square(got - want).mean())
        within.append(want.var() if want.size > 1 else np.square(want).mean())
        if is_alike:
            total, squares = total + want, squares + np.square(want)
    between = (
        np.mean(squares - np.square(total) / len(wants)) / (len(wants) - 1) if is_alike else np.mean(within)
    )
    signal = max(between, _LEAST_SIGNAL**2 * np.mean(within), 1e-60)
    return float(np.sqrt(max(np.mean(errors), _WORST_SAMPLE**2 * max(errors)) / signal))
