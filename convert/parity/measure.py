"""Each output against its reference, over all samples. `convert.checks.parity` judges the figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convert.data.samples import Sample
from convert.graph.input_spec import format_shape
from convert.parity.detections import MatchedRows, match_detections
from convert.parity.difference import difference, ordinary, scale_of
from convert.parity.traits import Traits
from convert.precision import FP32
from convert.results.parity import DETECTIONS, ELEMENTS, OutputParity, SampleParity
from convert.system.arrays import Arrays
from convert.tasks.task import task_named


@dataclass(frozen=True)
class Reference:
    """What a model should compute."""

    samples: Sequence[Sample]
    outputs: Sequence[Arrays]
    traits: Traits
    task: str | None = None
    # For each sample, or empty: see convert.parity.selections.
    selections: Sequence[Arrays] = ()
    name: str = ""  # of what computed it
    precision: str = FP32.name

    def only(self, indices: Sequence[int]) -> "Reference":
        """With these of its samples."""
        lists = {"samples": self.samples, "outputs": self.outputs, "selections": self.selections}
        kept: dict[str, Any] = {key: [each[at] for at in indices] for key, each in lists.items() if each}
        return replace(self, **kept)


def measure(outputs: Sequence[Arrays], reference: Reference, tolerance: float) -> list[OutputParity]:
    names = list(
        dict.fromkeys(name for side in (reference.outputs, outputs) for arrays in side for name in arrays)
    )
    ranked = task_named(reference.task).ranked(names, reference.traits.ranked)
    matches = [
        match_detections(got, want, ranked, tolerance)
        for got, want in zip(outputs, reference.outputs, strict=True)
    ]
    return [_measure_output(name, outputs, matches, reference) for name in names]


def _measure_output(
    name: str, outputs: Sequence[Arrays], matches: Sequence[MatchedRows | None], reference: Reference
) -> OutputParity:
    informative = [
        want[name]
        for sample, want in zip(reference.samples, reference.outputs, strict=True)
        if sample.kind != "zeros" and name in want
    ]
    numeric = [array for array in informative if array.dtype.kind in "fiub"]
    scale = max(map(scale_of, numeric), default=0.0)
    results = [
        _measure_sample(name, sample, got, want, rows, scale, reference.task)
        for sample, got, want, rows in zip(
            reference.samples, outputs, reference.outputs, matches, strict=True
        )
    ]
    real = [result for result in results if result.kind != "zeros"]
    return OutputParity(
        name=name,
        dtype=next(side[name].dtype.name for side in (*reference.outputs, *outputs) if name in side),
        max_abs_error=max(result.max_abs_error for result in results),
        relative_error=max(result.relative_error for result in results),
        cosine=min((result.cosine for result in real if result.cosine is not None), default=None),
        non_finite=sum(result.non_finite for result in results),
        measure=next((result.measure for result in results if result.measure), None),
        agreement=_mean([result.agreement for result in real]),
        top5_agreement=_mean([result.top5_agreement for result in real]),
        reference_size=max((array.size for array in informative), default=0),
        reference_scale=scale,
        reference_nan=sum(int(np.isnan(array).sum()) for array in numeric),
        reference_spread=_spread(informative, scale),
        constant_by_design=name in reference.traits.constant,
        samples=results,
    )


def _measure_sample(
    name: str,
    sample: Sample,
    got: Arrays,
    want: Arrays,
    rows: MatchedRows | None,
    others_scale: float,
    task: str | None,
) -> SampleParity:
    who: dict[str, Any] = {"name": sample.name, "kind": sample.kind}
    if name not in got and name not in want:
        return SampleParity(**who)  # a member of a sequence that is shorter on this sample
    if name not in got or name not in want:
        return SampleParity(
            **who, mismatch=f"only the {'model' if name in got else 'reference'} has this output"
        )
    a, b = got[name], want[name]
    a = a.reshape(()) if (a.shape, b.shape) == ((1,), ()) else a  # MIGraphX has no scalars
    shapes = (
        None if a.shape == b.shape else f"its shape is {format_shape(a.shape)}, not {format_shape(b.shape)}"
    )
    if (a.dtype.kind in "fiub") != (b.dtype.kind in "fiub"):
        return SampleParity(**who, mismatch=f"its type is {a.dtype.name}, not {b.dtype.name}")
    if rows and name in rows.want:
        gap = difference(rows.got[name], rows.want[name], rows.scales[name])
        if sample.kind == "zeros":  # on a blank image all candidates tie, so any of them may be chosen
            return SampleParity(**who, measure=DETECTIONS, non_finite=gap.non_finite)
        figures: dict[str, Any] = {
            "measure": DETECTIONS,
            "agreement": rows.share,
            "reordered": rows.reordered,
            "mismatch": shapes,
        }
    elif shapes:
        return SampleParity(**who, mismatch=shapes)
    elif b.dtype.kind not in "fiub":
        return SampleParity(**who, **_task_measure(a, b, task))
    else:
        own_scale = scale_of(b)
        gap = difference(
            a, b, (others_scale if sample.kind == "zeros" else own_scale) or own_scale or others_scale
        )
        if sample.nan_only:
            return SampleParity(**who, non_finite=gap.non_finite)
        figures = _task_measure(a, b, task)
    return SampleParity(
        **who,
        max_abs_error=gap.absolute,
        relative_error=gap.relative,
        rms_error=gap.rms,
        cosine=gap.cosine,
        non_finite=gap.non_finite,
        **figures,
    )


def _task_measure(got: np.ndarray, want: np.ndarray, task: str | None) -> dict[str, Any]:
    if not want.size:
        return {}
    if want.dtype.kind != "f":
        return {"measure": ELEMENTS, "agreement": float(np.mean(got == want))}
    return vars(task_named(task).compare(got, want))


def _spread(arrays: Sequence[np.ndarray], scale: float) -> float | None:
    if len(arrays) < 2:
        return None
    if len({array.shape for array in arrays}) > 1 or arrays[0].dtype.kind not in "fiub":
        return 0.0 if all(np.array_equal(arrays[0], array) for array in arrays) else scale or 1.0
    low, high = np.full(arrays[0].shape, math.inf), np.full(arrays[0].shape, -math.inf)
    for array in arrays:
        values = array.astype(np.float64)
        np.minimum(low, values, out=low, where=ordinary(values))
        np.maximum(high, values, out=high, where=ordinary(values))
    return float((high - low).max(initial=0))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
