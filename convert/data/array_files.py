"""The user's `.npy` and `.npz` files as model inputs."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import InputSpec, format_shape
from convert.system.arrays import Arrays, load_arrays

ARRAY_SUFFIXES = (".npy", ".npz")


def read_array_file(file: Path, inputs: Sequence[InputSpec]) -> tuple[list[Arrays], list[Arrays]]:
    """Whole samples, or single rows that are still to be joined into batches."""
    arrays = read_arrays(file, [spec.name for spec in inputs])
    return _split(file, {spec.name: _as_type(file, arrays[spec.name], spec) for spec in inputs}, inputs)


def cannot_feed(file: Path, inputs: Sequence[InputSpec]) -> BadInputError:
    cause = f"{file} cannot feed a model that takes {', '.join(map(str, inputs))}."
    return BadInputError(cause, "Give an .npz file keyed by input name.")


def read_arrays(file: Path, names: Sequence[str]) -> Arrays:
    try:
        arrays = (
            load_arrays(file) if zipfile.is_zipfile(file) else {"arr_0": np.load(file, allow_pickle=False)}
        )
    except Exception as error:  # numpy, zipfile and zlib each raise their own
        cause = "it holds Python objects, or is not a NumPy file" if "pickle" in str(error) else brief(error)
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
