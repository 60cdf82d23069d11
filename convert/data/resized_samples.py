"""The samples for each size of a model, cut from those for its largest."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convert.data.dataset import Dataset
from convert.data.padding import Size, cycled, size_of
from convert.data.samples import Sample, distinct
from convert.data.synthetic import lengths_by_name
from convert.graph.input_spec import BATCH, Axes, InputSpec
from convert.results.sizes import BATCH_OF
from convert.system.arrays import Arrays

OTHER_BATCHES = (1, 5)  # beside the two rows with which an open batch is exported
_ALL_BUILT_IN_ROWS = 4


@dataclass(frozen=True)
class Bucket:
    name: str
    inputs: list[InputSpec]
    samples: list[Sample]


def buckets_of(
    stated: Mapping[str, Sequence[int]], inputs: Sequence[InputSpec], samples: Sequence[Sample]
) -> list[Bucket]:
    """One for each combination, the largest first. Without any, the model's one size."""
    if not stated:
        return [Bucket("", list(inputs), list(samples))]
    buckets = []
    for combination in itertools.product(*map(reversed, stated.values())):
        size = dict(zip(stated, combination, strict=True))
        name = "-".join(f"{axis}{each}" for axis, each in size.items())
        buckets.append(Bucket(name, [spec.sized(size) for spec in inputs], _resized(inputs, samples, size)))
    return buckets


def calibration_feeds(dataset: Dataset, stated: Mapping[str, Sequence[int]], name: str) -> Iterator[Arrays]:
    """For the bucket of that name."""
    for sample in dataset.for_calibration():
        own = next(each for each in buckets_of(stated, dataset.inputs, [sample]) if each.name == name)
        yield from (each.feed for each in own.samples)


def other_batches(bucket: Bucket) -> list[Sample]:
    axes, telling = axes_of(bucket.inputs), [each for each in bucket.samples if each.kind != "zeros"]
    telling = (telling or bucket.samples)[: max(OTHER_BATCHES)]
    rows = {
        name: np.concatenate([each.feed[name] for each in telling], axes[name].index(BATCH))
        for name in axes
        if BATCH in axes[name]
    }
    feeds = (cycled(telling[0].feed | rows, axes, {BATCH: count}, start=1) for count in OTHER_BATCHES)
    return [Sample(f"{BATCH_OF}{n}", telling[0].kind, it) for n, it in zip(OTHER_BATCHES, feeds, strict=True)]


def axes_of(inputs: Sequence[InputSpec]) -> dict[str, Axes]:
    return {spec.name: spec.axes for spec in inputs if any(spec.axes)}


def cut(feed: Arrays, inputs: Sequence[InputSpec], size: Size, start: int = 0) -> Arrays:
    """An input that states a length stays within the new one."""
    part, lengths = (
        cycled(feed, axes_of(inputs), size, start),
        lengths_by_name([it.sized(size) for it in inputs]),
    )
    return part | {name: np.asarray(part[name].clip(max=span[-1])) for name, span in lengths.items()}


def _resized(inputs: Sequence[InputSpec], samples: Sequence[Sample], size: Size) -> list[Sample]:
    """Each of the user's rows is kept. Built-in batches hold the same rows, so two large ones are enough."""
    own = size_of(samples[0].feed, axes := axes_of(inputs))
    rows = size.get(BATCH, own.get(BATCH, 1))
    others = {axis: each for axis, each in size.items() if axis != BATCH}
    found = []
    for number, sample in enumerate(samples):
        if sample.kind not in ("user", "zeros") and number > 1 and rows >= _ALL_BUILT_IN_ROWS:
            continue
        feed = cut(sample.feed, inputs, others)
        for start in range(0, own.get(BATCH, 1) if sample.kind == "user" else 1, rows):
            name = f"{sample.name}, from row {start}" if start else sample.name
            found.append(replace(sample, name=name, feed=cycled(feed, axes, {BATCH: rows}, start)))
    return distinct(found)
