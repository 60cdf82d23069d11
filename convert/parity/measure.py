"""Each output against its reference, over all samples. `convert.checks.parity` judges the figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convert.data.samples import Sample
from convert.graph.input_spec import format_shape
from convert.parity.agreement import agreement_of
from convert.parity.channels import worst_channel
from convert.parity.detections import MatchedRows, match_detections
from convert.parity.difference import difference, ordinary, scale_of
from convert.parity.masks import mask_level, without_masks
from convert.parity.noise import noise_of
from convert.parity.traits import Traits
from convert.results.parity import ELEMENTS, ChannelError, OutputParity, SampleParity
from convert.system.arrays import Arrays
from convert.tasks.task import Classes, task_named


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

    def with_samples(
        self, samples: Sequence[Sample], outputs: Sequence[Arrays], selections: Sequence[Arrays] = ()
    ) -> "Reference":
        return replace(self, samples=samples, outputs=outputs, selections=selections)

    def only(self, indices: Sequence[int]) -> "Reference":
        """With these of its samples."""
        lists = {"samples": self.samples, "outputs": self.outputs, "selections": self.selections}
        kept: dict[str, Any] = {key: [each[at] for at in indices] for key, each in lists.items() if each}
        return replace(self, **kept)


@dataclass(frozen=True)
class _Pair:
    sample: Sample
    got: Arrays
    want: Arrays
    rows: MatchedRows | None


def measure(
    outputs: Sequence[Arrays],
    reference: Reference,
    limit_of: Callable[[str], float],
    *,
    with_noise: bool = False,
) -> list[OutputParity]:
    """`limit_of` gives an output's tolerance."""
    names = dict.fromkeys(name for side in (reference.outputs, outputs) for arrays in side for name in arrays)
    limits, task = {name: limit_of(name) for name in names}, task_named(reference.task)
    levels = {name: mask_level([want[name] for want in reference.outputs if name in want]) for name in names}
    pairs = []
    for sample, got, want in zip(reference.samples, outputs, reference.outputs, strict=True):
        got, want = dict(got), dict(want)
        for name in got.keys() & want.keys():
            # MIGraphX has no scalars.
            own = got[name].reshape(()) if (got[name].shape, want[name].shape) == ((1,), ()) else got[name]
            got[name], want[name] = without_masks(own, want[name], levels[name], limits[name])
        ranked = task.ranked(want, reference.traits.ranked)
        pairs.append(_Pair(sample, got, want, match_detections(got, want, ranked, max(limits.values()))))
    measured = [_measure_output(name, pairs, reference, limits[name]) for name in names]
    return [replace(each, noise=_noise(each.name, pairs)) for each in measured] if with_noise else measured


def _noise(name: str, pairs: Sequence[_Pair]) -> float | None:
    telling = [pair for pair in pairs if pair.sample.kind != "zeros" and name in pair.want]
    sides = [(got, want) for got, want in _float_sides(name, telling) if want.size]
    return noise_of([got for got, _ in sides], [want for _, want in sides]) if sides else None


def _measure_output(name: str, pairs: Sequence[_Pair], reference: Reference, limit: float) -> OutputParity:
    telling = [pair for pair in pairs if pair.sample.kind != "zeros" and name in pair.want]
    informative = [pair.want[name] for pair in telling]
    numeric = [array for array in informative if array.dtype.kind in "fiub"]
    scale = max(map(scale_of, numeric), default=0.0)
    classes = _classes(name, telling, reference.task)
    results = [_measure_sample(name, pair, scale, classes, limit) for pair in pairs]
    real = [result for result in results if result.kind != "zeros"]
    return OutputParity(
        name=name,
        dtype=next(side[name].dtype.name for pair in pairs for side in (pair.want, pair.got) if name in side),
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
        tolerance=limit,
        worst_channel=_worst_channel(name, telling, limit),
    )


def _classes(name: str, pairs: Sequence[_Pair], task: str | None) -> Classes | None:
    """None unless the output scores classes on every sample."""
    found = {
        task_named(task).classes(name, pair.want) if pair.want[name].dtype.kind == "f" else None
        for pair in pairs
        if pair.want[name].size
    }
    return found.pop() if len(found) == 1 else None


def _float_sides(name: str, pairs: Sequence[_Pair]) -> list[tuple[np.ndarray, np.ndarray]]:
    sides = [
        (pair.rows.got[name], pair.rows.want[name])
        if pair.rows and name in pair.rows.want
        else (pair.got[name], pair.want[name])
        for pair in pairs
        if name in pair.got
    ]
    return [(a, b) for a, b in sides if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f"]


def _worst_channel(name: str, pairs: Sequence[_Pair], limit: float) -> ChannelError | None:
    sides = _float_sides(name, pairs)
    found = worst_channel([got for got, _ in sides], [want for _, want in sides], limit)
    is_table = any(pair.rows and name in pair.rows.want for pair in pairs)
    return replace(found, axis=pairs[0].want[name].ndim - 1) if found and is_table else found


def _measure_sample(
    name: str, pair: _Pair, others_scale: float, classes: Classes | None, limit: float
) -> SampleParity:
    sample, got, want, rows = pair.sample, pair.got, pair.want, pair.rows
    who: dict[str, Any] = {"name": sample.name, "kind": sample.kind}
    if name not in got and name not in want:
        return SampleParity(**who)  # a member of a sequence that is shorter on this sample
    if name not in got or name not in want:
        return SampleParity(
            **who, mismatch=f"only the {'model' if name in got else 'reference'} has this output"
        )
    a, b = got[name], want[name]
    shapes = (
        None if a.shape == b.shape else f"its shape is {format_shape(a.shape)}, not {format_shape(b.shape)}"
    )
    if (a.dtype.kind in "fiub") != (b.dtype.kind in "fiub"):
        return SampleParity(**who, mismatch=f"its type is {a.dtype.name}, not {b.dtype.name}")
    if rows and name in rows.want:
        gap = difference(rows.got[name], rows.want[name], rows.scales[name])
        if sample.kind == "zeros":  # on a blank image all candidates tie, so any of them may be chosen
            return SampleParity(**who, measure=rows.measure, non_finite=gap.non_finite)
        figures: dict[str, Any] = {
            "measure": rows.measure,
            "agreement": rows.share,
            "beyond_ties": 1 - rows.share,
            "reordered": rows.reordered,
            "mismatch": shapes,
        }
    elif shapes:
        return SampleParity(**who, mismatch=shapes)
    elif b.dtype.kind not in "fiub":
        return SampleParity(**who, **_equality(a, b))
    else:
        own_scale = scale_of(b)
        gap = difference(
            a, b, (others_scale if sample.kind == "zeros" else own_scale) or own_scale or others_scale
        )
        if sample.nan_only:
            return SampleParity(**who, non_finite=gap.non_finite)
        figures = _equality(a, b) if b.dtype.kind != "f" else {}
        figures |= agreement_of(a, b, classes, limit) if classes and b.size else {}
    return SampleParity(
        **who,
        max_abs_error=gap.absolute,
        relative_error=gap.relative,
        rms_error=gap.rms,
        cosine=gap.cosine,
        non_finite=gap.non_finite,
        **figures,
    )


def _equality(got: np.ndarray, want: np.ndarray) -> dict[str, Any]:
    if not want.size:
        return {}
    share = float(np.mean(got == want))
    return {"measure": ELEMENTS, "agreement": share, "beyond_ties": 1 - share}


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
    masks_move = any((np.isfinite(array) != np.isfinite(arrays[0])).any() for array in arrays)
    return float((high - low).max(initial=0)) or scale * masks_move


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
