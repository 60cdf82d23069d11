"""An .npz file of inputs and their classes, read a row at a time."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from convert.data.array_files import array_shapes, header_of
from convert.data.labelled.examples import Example, LabelledData
from convert.data.labelled.tables import LABELS
from convert.errors import BadInputError, brief
from convert.system.archives import check_inflation

_FIX = "Save it with np.savez, with an array for each input and one named labels, all of one length."


def arrays(file: Path) -> LabelledData:
    try:
        with zipfile.ZipFile(file) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise BadInputError(f"Cannot read {file}: {brief(error)}.", _FIX) from error
    check_inflation(file)
    label, shapes = next((key for key in keys if key.lower() in LABELS), None), array_shapes(file, keys)
    if not label or not keys[1:] or not all(shapes.values()) or len({it[0] for it in shapes.values()}) > 1:
        raise BadInputError(f"{file} does not hold inputs and labels: it has {', '.join(keys[:8])}.", _FIX)

    def read() -> Iterator[Example]:
        with zipfile.ZipFile(file) as archive, ExitStack() as stack:
            streams = (_rows(stack.enter_context(archive.open(f"{key}.npy"))) for key in keys)
            for number, values in enumerate(zip(*streams, strict=True)):
                row = dict(zip(keys, values, strict=True))
                truth = row.pop(label)
                is_plain = truth.size == 1 and truth == truth
                name = truth.astype(str).item() if is_plain else str(truth.argmax())
                is_one_hot = np.count_nonzero(truth) == 1 < truth.size
                yield Example(
                    f"{file.name}[{number}]",
                    row,
                    name,
                    "" if is_plain or is_one_hot else "it has not one label",
                )

    return LabelledData("classes", read)


def _rows(stream: IO[bytes]) -> Iterator[np.ndarray]:
    shape, is_by_column, dtype = header_of(stream)
    if is_by_column:
        yield from map(np.asarray, np.frombuffer(stream.read(), dtype).reshape(shape, order="F"))
        return
    for _ in range(shape[0]):
        yield np.frombuffer(stream.read(math.prod(shape[1:]) * dtype.itemsize), dtype).reshape(shape[1:])
