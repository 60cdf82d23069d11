"""Whether two outputs choose the same classes, and differ only where the reference nearly ties."""

from typing import Any

import numpy as np

from convert.parity.difference import ordinary, scale_of
from convert.results.parity import TOP_1
from convert.tasks.task import Classes

_LEAST_SPAN = 0.1  # of the scale: scores that lie closer together still carry its rounding


def tie_scale(scores: np.ndarray, axis: int) -> float:
    """The scale on which two scores are near. An offset that all of them share does not count in full."""
    scale, values = scale_of(scores), scores.astype(np.float64)
    known = ordinary(values)
    spans = values.max(axis, initial=-np.inf, where=known) - values.min(axis, initial=np.inf, where=known)
    return float(np.clip(spans.max(initial=0), _LEAST_SPAN * scale, scale))


def agreement_of(got: np.ndarray, want: np.ndarray, classes: Classes, tolerance: float) -> dict[str, Any]:
    """As fields of a SampleParity."""
    axis = classes.axis
    got, want = (np.nan_to_num(side, nan=-np.inf) for side in (got, want))
    chosen, best = (side.argmax(axis, keepdims=True) for side in (got, want))
    lost = np.take_along_axis(want, best, axis).astype(np.float64) - np.take_along_axis(want, chosen, axis)
    figures = {
        "measure": classes.measure,
        "agreement": float(np.mean(chosen == best)),
        "beyond_ties": float(np.mean(lost > tolerance * tie_scale(want, axis))) if lost.any() else 0.0,
    }
    if classes.measure == TOP_1:
        k = min(5, want.shape[-1])
        got_top, want_top = (np.argpartition(side, -k)[..., -k:] for side in (got, want))
        figures["top5_agreement"] = float(np.mean((got_top[..., None] == want_top[..., None, :]).any(-1)))
    return figures
