"""The user's own samples: images, text, `.npy` and `.npz`, as one file or a folder."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convert.data.images import IMAGE_SUFFIXES, channel_axis, image_row
from convert.data.samples import Tokenize, batch_from, distinct
from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import InputSpec, format_shape
from convert.recipe.types import Preprocessing
from convert.sources.source import Sample
from convert.system.arrays import Arrays, load_arrays
from convert.system.text_files import read_text

MAX_SAMPLES = 1024
_ARRAY_SUFFIXES = (".npy", ".npz")


def read_samples(
    path: Path, inputs: Sequence[InputSpec], steps: Preprocessing | None, tokenize: Tokenize | None = None
) -> list[Sample]:
    batch = max([1, *(spec.shape[0] for spec in inputs if spec.shape)])
    files = sample_files(path, with_text=tokenize is not None)
    _check_count(path, len(files) // batch)
    samples: list[Sample] = []
    rows: list[tuple[str, Arrays]] = []
    for file in files:
        name = file.name if file == path else str(file.relative_to(path))
        feeds, single_rows = _read_file(file, inputs, steps, tokenize)
        _check_count(path, len(samples) + len(feeds) + (len(rows) + len(single_rows)) // batch)
        samples += [Sample(label, "user", feed) for label, feed in _numbered(name, feeds)]
        rows += _numbered(name, single_rows)
    for start in range(0, len(rows), batch):
        samples.append(Sample(rows[start][0], "user", batch_from([row for _, row in rows], start, inputs)))
    if not samples:
        raise BadInputError(f"{path} holds no sample.", "Give at least one.")
    return [
        sample
        if any(map(np.count_nonzero, sample.feed.values()))
        else dataclasses.replace(sample, kind="zeros")
        for sample in distinct(samples)
    ]


def read_feeds(file: Path, inputs: Sequence[InputSpec]) -> list[Arrays]:
    """Every sample of an array file, in its order. The last batch is filled up from the first rows."""
    feeds, rows = _read_file(file, inputs, None, None)
    batch = inputs[0].shape[0] if rows else 1
    _check_count(file, len(feeds) + len(rows) // batch)
    if not (feeds := [*feeds, *(batch_from(rows, start, inputs) for start in range(0, len(rows), batch))]):
        raise BadInputError(f"{file} holds no sample.", "Give at least one.")
    return feeds


def check_takes_pictures(file: Path, inputs: Sequence[InputSpec]) -> None:
    if len(inputs) != 1 or not channel_axis(inputs[0]):
        raise BadInputError(
            f"{file} cannot feed a model that takes {', '.join(map(str, inputs))}.",
            "Give an .npz file keyed by input name.",
        )


def sample_files(path: Path, *, with_text: bool = False) -> list[Path]:
    suffixes = (*IMAGE_SUFFIXES, *_ARRAY_SUFFIXES, *([".txt"] if with_text else []))
    texts = ".txt files with one text a line, " if with_text else ""
    fix = f"Give images, {texts}.npy or .npz files, or a folder of them."
    if not path.exists():
        raise BadInputError(f"The samples {path} do not exist.", fix)
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    visible = [
        file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if files := [file for file in visible if file.suffix.lower() in suffixes and file.is_file()]:
        return files
    raise BadInputError(f"{path} holds no sample of a known kind.", fix)


def array_shapes(path: Path, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """The shapes in the first array file, by input name; empty when the samples are images."""
    file = next((file for file in sample_files(path) if file.suffix.lower() in _ARRAY_SUFFIXES), None)
    return {name: array.shape for name, array in _read_arrays(file, names).items()} if file else {}


def _check_count(path: Path, count: int) -> None:
    if count > MAX_SAMPLES:
        raise BadInputError(
            f"{path} holds more than {MAX_SAMPLES} samples, the limit.", "Give a part of them."
        )


def _numbered(name: str, feeds: list[Arrays]) -> list[tuple[str, Arrays]]:
    return [(name if len(feeds) == 1 else f"{name}[{index}]", feed) for index, feed in enumerate(feeds)]


def _read_file(
    file: Path, inputs: Sequence[InputSpec], steps: Preprocessing | None, tokenize: Tokenize | None
) -> tuple[list[Arrays], list[Arrays]]:
    """Whole samples, and single rows that are still to be joined into batches."""
    if file.suffix.lower() in _ARRAY_SUFFIXES:
        arrays = _read_arrays(file, [spec.name for spec in inputs])
        return _split(file, {spec.name: _as_type(file, arrays[spec.name], spec) for spec in inputs}, inputs)
    if tokenize and not steps and file.suffix.lower() == ".txt":
        lines = [line for line in read_text(file, "text file").split("\n") if line.strip()]
        _check_count(file, len(lines) // inputs[0].shape[0])
        return [], [tokenize(line.strip()) for line in lines]
    check_takes_pictures(file, inputs)
    return [], [{inputs[0].name: image_row(file, inputs[0], steps or Preprocessing())}]


def _read_arrays(file: Path, names: Sequence[str]) -> Arrays:
    try:
        arrays = (
            load_arrays(file) if zipfile.is_zipfile(file) else {"arr_0": np.load(file, allow_pickle=False)}
        )
    except Exception as error:  # numpy, zipfile and zlib each raise their own
        cause = "it holds Python objects, or is no NumPy file" if "pickle" in str(error) else brief(error)
        raise BadInputError(
            f"Cannot read {file}: {cause}.", "Save plain arrays with np.save or np.savez."
        ) from error
    if len(names) == 1 and list(arrays) == ["arr_0"]:
        return {names[0]: arrays["arr_0"]}
    for name in names:
        if not isinstance(arrays.get(name), np.ndarray):
            raise BadInputError(
                f"{file} has no array for the input {name!r}; "
                f"it has {', '.join(list(arrays)[:8]) or 'none'}.",
                f"{did_you_mean(name, arrays)} Save an .npz file with the keys {', '.join(names)}.".strip(),
            )
    return {name: arrays[name] for name in names}


def _as_type(file: Path, array: np.ndarray, spec: InputSpec) -> np.ndarray:
    wanted = np.dtype(spec.dtype)
    if wanted.kind == "O" and array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind in "fiub" and wanted.kind in "fiub":
        with np.errstate(all="ignore"):
            typed = array.astype(wanted, order="C")
        if (
            np.array_equal(np.isfinite(typed), np.isfinite(array))
            if wanted.kind == "f"
            else np.array_equal(typed, array)
        ):
            return typed
    raise BadInputError(
        f"{file}: the {array.dtype} values for {spec.name!r} do not fit its type, {wanted}.",
        f"Save them as {wanted}.",
    )


def _split(file: Path, arrays: Arrays, inputs: Sequence[InputSpec]) -> tuple[list[Arrays], list[Arrays]]:
    def count(skip: int) -> int | None:
        """How many members every array stacks, if each has its input's shape from axis `skip` on."""
        fits = all(
            spec.shape[skip:] == arrays[spec.name].shape[1:] and arrays[spec.name].ndim for spec in inputs
        )
        lengths = {len(array) for array in arrays.values()} if fits else set()
        return lengths.pop() if len(lengths) == 1 else None

    def members(length: int) -> list[Arrays]:
        return [{name: np.asarray(array[index]) for name, array in arrays.items()} for index in range(length)]

    if all(
        arrays[spec.name].shape == spec.shape or arrays[spec.name].size == 1 == np.prod(spec.shape)
        for spec in inputs
    ):
        return [{spec.name: arrays[spec.name].reshape(spec.shape) for spec in inputs}], []
    if (length := count(0)) is not None:
        return members(length), []
    if all(spec.shape for spec in inputs):
        if (length := count(1)) is not None:
            return [], members(length)
        if all(arrays[spec.name].shape == spec.shape[1:] for spec in inputs):
            return [], [arrays]
    found = ", ".join(f"{name}:{format_shape(array.shape)}" for name, array in arrays.items())
    raise BadInputError(
        f"{file} holds {found}, but the model takes {', '.join(map(str, inputs))}.",
        "Save arrays of the inputs' shapes, or stack several along a new first axis.",
    )
