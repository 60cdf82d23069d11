"""A model's samples as a stream: from the user's files, built in, or synthetic."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from convert.data.array_files import ARRAY_SUFFIXES, read_array_file
from convert.data.constants import constants_of
from convert.data.images import Images, channel_axis
from convert.data.samples import Sample, SampleKind, batch_from, distinct, zeros_like
from convert.data.synthetic import synthetic_samples
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.batch_axis import batched
from convert.recipe.types import Recipe
from convert.system.arrays import Arrays
from convert.system.folders import files_in

MAX_SAMPLES = 1024
MAX_INPUT_ELEMENTS = 1 << 28
MOST_DEALT = 256  # of a split data set
_ONE_IN, _LEAST_HELD_OUT = 4, 2
T = TypeVar("T")


class Preprocessor(Protocol):
    """Turns one kind of data into rows, each of which has one entry of the batch for its inputs."""

    @property
    def kind(self) -> SampleKind: ...
    @property
    def suffixes(self) -> tuple[str, ...]: ...
    @property
    def described(self) -> str: ...
    def built_in(self, inputs: Sequence[InputSpec]) -> dict[str, Arrays]: ...
    def rows(self, file: Path, inputs: Sequence[InputSpec]) -> Iterator[Arrays]: ...


@dataclass(frozen=True)
class Dataset:
    """Iterating holds one file and one batch in memory. Without a `path`, the samples are built in."""

    inputs: Sequence[InputSpec]
    path: Path | None = None
    preprocessors: Sequence[Preprocessor] = ()
    integer_ranges: Mapping[str, range] = field(default_factory=dict)  # for synthetic samples
    is_split: bool = False  # most samples calibrate, and parity is checked on the others

    def __post_init__(self) -> None:
        check_input_size(self.inputs)

    @property
    def batch(self) -> int:
        return next((spec.shape[0] for spec in self.inputs if spec.name in batched(self.inputs)), 1)

    def __iter__(self) -> Iterator[Sample]:
        if self.path:
            return self._from_files(self.path, math.inf)
        if any(spec.dtype == "object" for spec in self.inputs):
            cause = "The model takes strings, which cannot be made up."
            raise BadInputError(cause, "Give real inputs with --samples FILE.npz")
        return iter(
            self._built_in() if self.preprocessors else synthetic_samples(self.inputs, self.integer_ranges)
        )

    def collect(self) -> list[Sample]:
        """All of them, in their order, up to a limit."""
        is_vast = self.path and len(sample_files(self.path, self._reader)) // self.batch > MAX_SAMPLES
        stream = self._from_files(self.path, MAX_SAMPLES) if self.path else self
        samples = [] if is_vast else list(itertools.islice(stream, MAX_SAMPLES + 1))
        if is_vast or len(samples) > MAX_SAMPLES:
            raise BadInputError(
                f"{self.path} holds more than {MAX_SAMPLES} samples, the limit.", "Give a part of them."
            )
        if not samples:
            raise BadInputError(f"{self.path} holds no sample.", "Give at least one.")
        return samples

    def for_parity(self) -> list[Sample]:
        if not self.is_split:
            return distinct(self.collect())
        if len(held := [sample for sample, is_held in self._dealt() if is_held]) < _LEAST_HELD_OUT:
            least = (_LEAST_HELD_OUT - 1) * _ONE_IN + 2
            raise BadInputError(
                "There are too few different samples to calibrate INT8 on some, and check it on others.",
                f"Give at least {least * self.batch}; some hundreds are better.",
            )
        return held

    def for_calibration(self) -> Iterator[Sample]:
        """A stream, with none of those for parity."""
        return (sample for sample, is_held in self._dealt() if not is_held) if self.is_split else iter(())

    def _dealt(self) -> Iterator[tuple[Sample, bool]]:
        """Distinct samples from all over the files, and whether each is held out."""
        assert self.path
        seen: set[str] = set()
        for sample in self._from_files(self.path, math.inf):
            if sample.kind != "zeros" and sample.digest not in seen:
                seen.add(sample.digest)
                yield sample, len(seen) % _ONE_IN == 2
            if len(seen) == MOST_DEALT:
                return

    def _ordered(self, members: Iterable[T]) -> Iterable[T]:
        """Data is often sorted by class, and only a part of it is used."""
        if not self.is_split:
            return members
        listed = list(members)
        return random.Random(0).sample(listed, len(listed))

    @property
    def _reader(self) -> Preprocessor:
        """A file holds one kind of data."""
        return self.preprocessors[0] if self.preprocessors else Images()

    def _built_in(self) -> list[Sample]:
        first, *others = (each.built_in(self.inputs) for each in self.preprocessors)
        rows = list(first.values())
        for other in others:
            rows = [row | more for row, more in zip(rows, other.values(), strict=True)]
        samples = [
            Sample(name, self._reader.kind, batch_from(rows, at, self.inputs))
            for at, name in enumerate(first)
        ]
        return [*samples, zeros_like(samples[0])]

    def _from_files(self, path: Path, most_in_a_file: float) -> Iterator[Sample]:
        """The last batch is filled up from the first rows."""
        firsts: list[Arrays] = []
        waiting: list[Arrays] = []
        first_name = ""
        for file in self._ordered(sample_files(path, self._reader)):
            name = file.name if file == path else str(file.relative_to(path))
            if file.suffix.lower() in ARRAY_SUFFIXES:
                feeds, rows = map(iter, read_array_file(file, self.inputs, most_in_a_file))
            else:
                reader = Images() if file.suffix.lower() not in self._reader.suffixes else self._reader
                feeds, rows = iter(()), reader.rows(file, self.inputs)
            yield from itertools.starmap(_given, self._ordered(_numbered(name, feeds)))
            for label, row in self._ordered(_numbered(name, rows)):
                first_name = first_name if waiting else label
                waiting.append(row)
                firsts += [row] * (len(firsts) < self.batch)
                if len(waiting) == self.batch:
                    yield _given(first_name, batch_from(waiting, 0, self.inputs))
                    waiting = []
        if waiting and not self.is_split:  # filling it would put one row on both sides
            last = waiting + firsts if len(firsts) == self.batch else waiting
            yield _given(first_name, batch_from(last, 0, self.inputs))


def dataset_of(recipe: Recipe, inputs: Sequence[InputSpec], preprocessors: Sequence[Preprocessor]) -> Dataset:
    return Dataset(inputs, recipe.samples, preprocessors, is_split=recipe.is_calibrated)


def bare_dataset(recipe: Recipe, inputs: Sequence[InputSpec]) -> Dataset:
    """For a model of which only the inputs are known. It leaves out those that --set fixes."""
    check_input_size(inputs)
    constants = constants_of(recipe.set, inputs)
    fed = [spec for spec in inputs if spec.name not in constants]
    steps = recipe.preprocessing
    return dataset_of(recipe, fed, [Images(steps)] if steps and all(map(channel_axis, fed)) else [])


def samples_for(
    recipe: Recipe, inputs: Sequence[InputSpec], integer_ranges: Mapping[str, range]
) -> list[Sample]:
    """Those of `bare_dataset`, with every input."""
    samples = dataclasses.replace(bare_dataset(recipe, inputs), integer_ranges=integer_ranges).for_parity()
    constants = constants_of(recipe.set, inputs)
    # In the model's order, which an exporter can depend on.
    return [
        dataclasses.replace(each, feed={spec.name: (each.feed | constants)[spec.name] for spec in inputs})
        for each in samples
    ]


def sample_files(path: Path, reader: Preprocessor | None = None) -> list[Path]:
    readers = [Images(), *([reader] if reader else [])]
    suffixes = {*ARRAY_SUFFIXES, *(suffix for each in readers for suffix in each.suffixes)}
    kinds = ", ".join(dict.fromkeys(each.described for each in readers))
    fix = f"Give {kinds}, .npy or .npz files, or a folder of them."
    if not path.exists():
        raise BadInputError(f"The samples {path} do not exist.", fix)
    visible = files_in(path) if path.is_dir() else [path]
    if files := [file for file in visible if file.suffix.lower() in suffixes and file.is_file()]:
        return files
    raise BadInputError(f"{path} holds no sample of a known kind.", fix)


def check_input_size(inputs: Sequence[InputSpec]) -> None:
    for spec in inputs:
        if math.prod(spec.shape) > MAX_INPUT_ELEMENTS:
            raise BadInputError(
                f"The input {spec} has more than {MAX_INPUT_ELEMENTS:,} elements, the limit.",
                "Use a smaller batch or size.",
            )


def _given(name: str, feed: Arrays) -> Sample:
    return Sample(name, "user" if any(map(np.count_nonzero, feed.values())) else "zeros", feed)


def _numbered(name: str, members: Iterator[Arrays]) -> Iterator[tuple[str, Arrays]]:
    """A file's only member has the file's name."""
    firsts = list(itertools.islice(members, 2))
    for index, member in enumerate(itertools.chain(firsts, members)):
        yield f"{name}[{index}]" if firsts[1:] else name, member
