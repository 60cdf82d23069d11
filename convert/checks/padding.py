"""Whether a source gives the same answer with padding as without, and how its outputs are trimmed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from convert.checks.parity import differences
from convert.data.padding import cycled, padded, trimmed
from convert.data.resized_samples import axes_of, cut
from convert.data.samples import Sample
from convert.errors import ConvertError
from convert.graph.input_spec import BATCH, InputSpec, format_shape
from convert.parity.measure import Reference, measure
from convert.parity.output_sizes import Shapes, sides_following
from convert.results.parity import OutputParity
from convert.results.sizes import Follows, PaddingCheck, Sizes
from convert.system.arrays import Arrays
from convert.system.units import format_share
from convert.tasks.scores import says_scores

_MOST_SAMPLES = 4


@dataclass(frozen=True)
class Resizable:
    """A source that runs at any size."""

    inputs: Sequence[InputSpec]  # at the largest
    reference: Reference  # at the largest
    run: Callable[[Sequence[Arrays]], list[Arrays]]
    fill: Mapping[str, float]


@dataclass(frozen=True)
class _Trial:
    real: int
    padded: int
    samples: list[Sample]  # at the real size
    bare: list[Arrays]
    whole: list[Arrays]
    first_rows: list[int]


def measured_sizes(source: Resizable, buckets: Mapping[str, Sequence[int]], limit: float) -> Sizes:
    """Each bucket is tried with the most padding that it can get, while the other axes are at their least."""
    own = {axis: n for spec in source.inputs for axis, n in zip(spec.axes, spec.shape, strict=False) if axis}
    stated = {axis: list(buckets.get(axis, [n])) for axis, n in own.items()}
    sizes = Sizes(stated, axes_of(source.inputs), fill=dict(source.fill))
    tried = {axis: each or [own[axis]] for axis, each in stated.items()}
    trials: dict[tuple[str, int], _Trial | None] = {}
    outputs: dict[str, list[Follows | None]] = {}
    for axis, each in tried.items():
        others = {other: it[0] for other, it in tried.items() if other != axis}
        samples = [replace(it, feed=cut(it.feed, source.inputs, others)) for it in _telling(source)]
        for size in each[-1:] if axis == BATCH else each:
            trials[axis, size] = _trial(source, sizes, samples, axis, _real_sizes(axis, each, size), size)

        def shapes_at(along: Sequence[int], axis: str = axis, feed: Arrays = samples[0].feed) -> list[Shapes]:
            return list(map(_shapes, source.run([cut(feed, source.inputs, {axis: n}) for n in along])))

        seen = _seen([trial for (its, _), trial in trials.items() if trial and its == axis])
        lacking = [size for size in each if size not in seen]
        seen |= zip(lacking, shapes_at(lacking) if lacking else [], strict=True)
        for name, sides in sides_following(axis, seen, shapes_at).items():
            if name not in source.reference.traits.sized_by_data:
                outputs[name] = [
                    old or new for old, new in zip(outputs.get(name, sides), sides, strict=False)
                ]
    sizes = replace(sizes, outputs=outputs)
    checks = [
        _judged(trial, axis, sizes, source.reference, limit)
        if trial
        else PaddingCheck(axis, None, size, limit)
        for (axis, size), trial in trials.items()
        if size > 1
    ]
    return replace(sizes, checks=checks)


def _telling(source: Resizable) -> list[Sample]:
    samples = source.reference.samples
    return [each for each in samples if each.kind != "zeros"][:_MOST_SAMPLES] or list(samples[:1])


def _real_sizes(axis: str, buckets: Sequence[int], size: int) -> list[int]:
    """In the order to try them: a model may take only multiples of some size."""
    below = max((each for each in buckets if each < size), default=size // 2)
    sizes = (1, buckets[0], below) if axis == BATCH else (below + 1, below)
    return [each for each in dict.fromkeys(sizes) if 0 < each < size]


def _trial(
    source: Resizable, sizes: Sizes, samples: list[Sample], axis: str, reals: Sequence[int], size: int
) -> _Trial | None:
    for real in reals:
        if axis == BATCH:  # the first rows and the last, since a leak can run one way
            cases = [(each, start) for each in samples[:2] for start in (0, size - real)]
        else:  # the last has no blank end, behind which padding would go unseen
            dense = cycled(
                cut(samples[0].feed, source.inputs, {axis: -(-real // 4)}), sizes.inputs, {axis: real}
            )
            lengths = {
                name: each for name, each in samples[0].feed.items() if axis not in sizes.inputs.get(name, ())
            }
            cases = [
                (each, 0) for each in (*samples, replace(samples[0], name="dense", feed=dense | lengths))
            ]
        bare = [replace(it, feed=cut(it.feed, source.inputs, {axis: real}, start)) for it, start in cases]
        if axis == BATCH:
            whole = [each.feed for each, _ in cases]
        else:
            whole = [padded(each.feed, sizes, {axis: size}) for each in bare]
        with suppress(ConvertError):
            outputs = source.run([*(each.feed for each in bare), *whole])
            return _Trial(
                real, size, bare, outputs[: len(bare)], outputs[len(bare) :], [at for _, at in cases]
            )
    return None


def _seen(trials: Sequence[_Trial]) -> dict[int, Shapes]:
    return {n: _shapes(side[0]) for it in trials for n, side in ((it.real, it.bare), (it.padded, it.whole))}


def _shapes(outputs: Arrays) -> Shapes:
    return {name: each.shape for name, each in outputs.items()}


def _judged(trial: _Trial, axis: str, sizes: Sizes, like: Reference, limit: float) -> PaddingCheck:
    got = [
        trimmed(it, sizes, {axis: trial.real}, at)
        for it, at in zip(trial.whole, trial.first_rows, strict=True)
    ]
    reference = Reference(trial.samples, trial.bare, like.traits, like.task)
    measured = {each.name: each for each in measure(got, reference, lambda _: limit)}
    faults = [
        each for each in differences(list(measured.values()), None) if each.code != "error-hides-signal"
    ]
    changes = [
        f"{it.output}: {'; '.join(_effects(measured[it.output], got, trial.bare, limit)) or it.detail}"
        for it in faults
    ]
    error = max(each.relative_error for each in measured.values())
    return PaddingCheck(axis, trial.real, trial.padded, limit, error, changes)


def _effects(
    output: OutputParity, gots: Sequence[Arrays], wants: Sequence[Arrays], limit: float
) -> Iterator[str]:
    pairs = [(got[output.name], want[output.name]) for got, want in zip(gots, wants, strict=True)]
    for got, want in (pair for pair in pairs if pair[0].shape != pair[1].shape):
        yield f"its shape is {format_shape(got.shape)}, not {format_shape(want.shape)}"
        return
    if output.relative_error <= limit or not output.dtype.startswith("float"):
        return
    moved = np.concatenate(
        [(abs(got - want) > limit * abs(want).max(initial=0)).ravel() for got, want in pairs]
    )
    yield f"it moves by up to {output.relative_error:.1e} of its scale"
    yield f"{format_share(moved.mean())} of its values move by over {limit:g}"
    if pairs[0][1].ndim > 1 and says_scores(output.name, pairs[0][1], -1):
        same = np.concatenate([(got.argmax(-1) == want.argmax(-1)).ravel() for got, want in pairs])
        yield f"the top class changes in {(~same).sum():,} of {same.size:,} places"
