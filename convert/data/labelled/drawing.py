"""Samples for parity and calibration, drawn from labelled data."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np

from convert.data.images import is_image, open_image
from convert.data.labelled.examples import LabelledData
from convert.data.sound import read_sound
from convert.errors import BadInputError
from convert.results.serving import SoundSteps
from convert.system.arrays import Arrays, save_arrays

_LONGEST_TEXT = 100_000


def draw_samples(data: LabelledData, count: int, folder: Path) -> Path:
    """Fills the folder as --samples takes it. What cannot be read is left for the evaluation to name."""
    chosen, rows = set(random.Random(0).sample(range(data.count), min(count, data.count))), list[Arrays]()
    folder.mkdir()
    for number, given in ((at, it.given) for at, it in enumerate(data) if at in chosen and not it.problem):
        with suppress(BadInputError, UnicodeError):
            if isinstance(given, dict):
                rows.append(given)
            elif isinstance(given, Path):
                open_image(given) if is_image(given) else read_sound(given, SoundSteps(16_000, 1))
                (folder / f"{number + 1}-{given.name[-100:]}").symlink_to(given.absolute())
            else:
                line = "\t".join(" ".join(text[:_LONGEST_TEXT].split()) for text in given).encode()
                (folder / f"{number + 1}.txt").write_bytes(line)
    if rows:
        stacks = {
            name if len(rows[0]) > 1 else "arr_0": np.stack([it[name] for it in rows]) for name in rows[0]
        }
        save_arrays(folder / "data.npz", stacks)
    if not any(folder.iterdir()):
        raise BadInputError(
            "None of the examples that were drawn from --data can be read.", "convert evaluate names them."
        )
    return folder
