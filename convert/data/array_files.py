"""The user's `.npy` and `.npz` files as model inputs."""

import math
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import BATCH, InputSpec, format_shape
from convert.system.archives import check_inflation
from convert.system.arrays import Arrays

ARRAY_SUFFIXES = (".npy", ".npz")
T = TypeVar("T")


def read_array_file(
    file: Path, inputs: Sequence[InputSpec], most: float
) -> tuple[list[Arrays], list[Arrays]]:
    """Whole samples, or single rows that are still to be joined into batches. Refuses over `most` unread."""
    names = [spec.name for spec in inputs]
    shapes = array_shapes(file, names)
    for spec in (spec for spec in inputs if math.prod(shapes[spec.name]) > most * math.prod(spec.shape)):
        raise BadInputError(
            f"{file} holds more than {most} samples, the limit: {format_shape(shapes[spec.name])} "
            f"for the input {spec}.",
            "Give a part of them.",
        )
    arrays = read_arrays(file, inputs)
    return _split(file, _at_these_sizes(arrays, inputs) if any(it.axes for it in inputs) else arrays, inputs)


def read_arrays(file: Path, inputs: Sequence[InputSpec]) -> Arrays:
    check_inflation(file)
    names = [spec.name for spec in inputs]
    arrays = _read(file, names, lambda stream: np.lib.format.read_array(stream, allow_pickle=False))
    return {spec.name: as_type(file, arrays[spec.name], spec) for spec in inputs}


def _at_these_sizes(arrays: Arrays, inputs: Sequence[InputSpec]) -> Arrays:
    """Along an axis that varies, an array is cut or repeated. Batches of any size become rows."""
    are_rows = all(spec.axes[:1] == (BATCH,) for spec in inputs)
    fitted = {}
    for spec in inputs:
        array, rank = arrays[spec.name], len(spec.shape)
        for at, axis in enumerate(spec.axes):
            if axis and array.size and array.ndim >= rank - at and not (are_rows and axis == BATCH):
                array = array.take(np.arange(spec.shape[at]), at - rank, mode="wrap")
        is_stack = are_rows and array.ndim == rank + 1 and array.size
        fitted[spec.name] = array.reshape(-1, *array.shape[2:]) if is_stack else array
    return fitted


def cannot_feed(file: Path, inputs: Sequence[InputSpec]) -> BadInputError:
    cause = f"{file} cannot feed a model that takes {', '.join(map(str, inputs))}."
    return BadInputError(cause, "Give an .npz file keyed by input name.")


def array_shapes(file: Path, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """From the headers alone."""
    return _read(file, names, lambda stream: header_of(stream)[0])


def header_of(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is stored column by column, and the type."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, is_by_column, dtype = read(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return shape, is_by_column, dtype


def _read(file: Path, names: Sequence[str], read: Callable[[IO[bytes]], T]) -> dict[str, T]:
    try:
        with file.open("rb") as stream:
            if stream.peek().startswith(np.lib.format.MAGIC_PREFIX):
                return dict.fromkeys(_keys(file, names, ["arr_0"]), read(stream))
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a NumPy file, or is cut short")
            archive = zipfile.ZipFile(stream)
            keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            return {name: read(archive.open(f"{key}.npy")) for name, key in _keys(file, names, keys).items()}
    except (BadInputError, MemoryError):
        raise
    except Exception as error:  # numpy, zipfile and zlib each raise their own
        raise BadInputError(
            f"Cannot read {file}: {brief(error)}.", "Save plain arrays with np.save or np.savez."
        ) from error


def _keys(file: Path, names: Sequence[str], keys: list[str]) -> dict[str, str]:
    if len(names) == 1 and keys == ["arr_0"]:
        return {names[0]: "arr_0"}
    for name in (name for name in names if name not in keys):
        raise BadInputError(
            f"{file} has no array for the input {name!r}; it has {', '.join(keys[:8]) or 'none'}.",
            f"{did_you_mean(name, keys)} Save an .npz file with the keys {', '.join(names)}.".strip(),
        )
    return {name: name for name in names}


def as_type(file: object, array: np.ndarray, spec: InputSpec) -> np.ndarray:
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
        if all(arrays[spec.name].shape[1:] == (1, *spec.shape[1:]) for spec in inputs):  # batches of one
            return _split(file, {name: array[:, 0] for name, array in arrays.items()}, inputs)
    found = ", ".join(f"{name}:{format_shape(array.shape)}" for name, array in arrays.items())
    raise BadInputError(
        f"{file} holds {found}, but the model takes {', '.join(map(str, inputs))}.",
        "Save arrays of the inputs' shapes, or stack several along a new first axis.",
    )
