"""Named arrays, and `.npz` files of them. NumPy is imported late, since a cached export needs none."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

from convert.system.archives import check_inflation

Arrays = dict[str, "np.ndarray"]
Feed = Mapping[str, "np.ndarray"]


def save_arrays(path: Path, arrays: Feed, *, compress: bool = False) -> None:
    """Like `np.savez`, but any name is allowed (`file` too) and the bytes do not depend on the clock.

    It will `compress` only the arrays that are mostly zeros, such as a decoder's cache.
    """
    import numpy as np

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            if compress and 2 * np.count_nonzero(array) < array.size:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def load_arrays(path: Path) -> Arrays:
    check_inflation(path)
    import numpy as np

    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[name] for name in archive.files}


def stacked(samples: Sequence[Arrays]) -> Arrays:
    import numpy as np

    return {name: np.stack([each[name] for each in samples]) for name in samples[0]}


def save_numbered(path: Path, samples: Sequence[Arrays], *, compress: bool = False) -> None:
    save_arrays(
        path,
        {f"{at}/{name}": array for at, arrays in enumerate(samples) for name, array in arrays.items()},
        compress=compress,
    )


def load_numbered(path: Path, count: int) -> list[Arrays]:
    samples: list[Arrays] = [{} for _ in range(count)]
    for key, array in load_arrays(path).items():
        index, _, name = key.partition("/")
        samples[int(index)][name] = array
    return samples
