"""The mean intersection over union of the classes' pixels."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from convert.errors import brief
from convert.evaluation.scoring import Case, Figures, Score, Scorer, Sums, UnusableError, check_index
from convert.tasks.segmentation import planes_of

_UNLABELLED = 255
_CUT = (
    "The model's preprocessing cuts off a part of the pictures, and only the pixels that it sees are scored."
)


def _score(case: Case) -> Score | None:
    result, planes = case.result, planes_of(case.result.outputs)
    if planes is None or (result.mask is None and not result.non_finite):
        return None
    count, whole = max(len(planes), 2), _read(case.truth)
    if count == 2 and not (whole == 1).any():
        whole = np.where(whole == _UNLABELLED, 1, whole)  # white on black
    (height, width), scale = whole.shape, whole.shape[1] / case.size[0]
    if not math.isclose(height, case.size[1] * scale, abs_tol=max(1, scale)):
        raise UnusableError(f"its mask is {width}x{height}, and the picture {case.size[0]}x{case.size[1]}")
    left, top, right, bottom = (round(side * scale) for side in result.mask_box or (0, 0, *case.size))
    truth = whole[top:bottom, left:right]
    answer = np.full_like(truth, -1) if result.mask is None else _resized(result.mask, truth.shape)
    names = list(case.indices) if case.indices else [str(index) for index in range(count)]
    indices = [case.indices.get(name, at) for at, name in enumerate(names)]
    is_labelled = (truth != _UNLABELLED) | (len(names) > _UNLABELLED)
    if not is_labelled.any():
        raise UnusableError("its mask has no labelled pixel")
    truth, answer = truth[is_labelled], answer[is_labelled]
    check_index(str(truth.max()), int(truth.max()), len(names))
    # In the data's numbers. The last is for a class that the data lacks.
    places = np.full(max(count, *indices) + 2, len(names))
    places[indices] = range(len(names))
    answer = places[answer]
    true, said, both = (
        np.bincount(it, minlength=len(names) + 1) for it in (truth, answer, truth[truth == answer])
    )
    parts = {
        name: (true[at] + said[at] - both[at], both[at])
        for at, name in enumerate(names)
        if true[at] + said[at]
    }
    right_share, is_cut = both.sum() / truth.size, (bottom - top) * (right - left) < 0.98 * whole.size
    return Score(parts, right_share, case.truth.name, f"{right_share:.1%} of the pixels right", _CUT * is_cut)


def _read(file: Path) -> np.ndarray:
    """Each pixel's value, or its place in the palette, is its class."""
    try:
        with Image.open(file) as mask:
            values, is_lossy = (
                np.asarray(ImageOps.exif_transpose(mask)).astype(np.int64),
                mask.format == "JPEG",
            )
    except Exception as error:  # Pillow's decoders raise many types
        raise UnusableError(f"its mask cannot be read: {brief(error)}") from error
    if values.ndim == 3 and values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
        raise UnusableError(
            "its mask is in colours; save it with a palette, or with each class's number as a grey"
        )
    values = values[..., 0] if values.ndim == 3 else values
    values = np.where(values < 0, _UNLABELLED, values)
    return np.where(values > _UNLABELLED // 2, _UNLABELLED, 0) if is_lossy else values


def _resized(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, shape, strict=True)
    )
    return mask[rows[:, None], columns]


def _figures(sums: np.ndarray) -> Figures:
    union, intersection = sums[sums[:, 0] > 0].T
    return {"miou": float(np.mean(intersection / union))}


SCORER = Scorer("segmentation", _score, lambda: Sums(_figures))
