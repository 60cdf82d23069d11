"""Detections as sets of rows. After TopK or NMS a tie reorders rows, which is no fault.

A row spans all the outputs that describe it, so a box cannot be matched with another box's label.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from convert.parity.difference import scale_of
from convert.results.parity import DETECTIONS, RANKS
from convert.system.arrays import Arrays
from convert.tasks.detection import BOX, WIDEST_RECORD
from convert.tasks.task import ANY_LENGTH

_MATCHED_COLUMNS = 64


@dataclass(frozen=True)
class MatchedRows:
    """Both sides as tables of paired rows, with the scale of each column."""

    got: Arrays
    want: Arrays
    scales: Arrays
    share: float  # of the rows of the longer side, those with a partner within tolerance
    reordered: bool
    measure: str


def match_detections(
    got: Arrays, want: Arrays, ranked: Mapping[str, frozenset[int]], tolerance: float
) -> MatchedRows | None:
    """None when no output is a set of rows, or the two sides differ in more than their number of rows."""
    axis, names = _row_outputs(want, ranked)
    if not names or any(name not in got or not _same_but_for(axis, got[name], want[name]) for name in names):
        return None
    if len({got[name].shape[axis] for name in names}) > 1:
        return None
    got_rows, want_rows = ({name: _as_rows(side[name], axis) for name in names} for side in (got, want))
    scales = {name: _column_scales(got_rows[name], want_rows[name], tolerance) for name in names}
    widths = [rows.shape[2] for rows in want_rows.values() if rows.dtype.kind == "f"]
    has_boxes = any(width >= BOX for width in widths) or ANY_LENGTH in ranked[names[0]]
    if not has_boxes and not widths:
        return None  # a ranking without its scores: nothing here shows which ranks tie

    def keys(side: Arrays, image: int) -> np.ndarray:
        columns = [(side[name][image] / scales[name])[:, :_MATCHED_COLUMNS] for name in names]
        return np.nan_to_num(np.concatenate(columns, axis=1), nan=1e30, posinf=1e30, neginf=-1e30)

    pairs, matched = [], 0
    images, longer = len(want_rows[names[0]]), max(got[names[0]].shape[axis], want[names[0]].shape[axis])
    for image in range(images):
        partners, close = _pair(keys(got_rows, image), keys(want_rows, image), tolerance)
        pairs += [(image, partner, row) for row, partner in sorted(partners.items())]
        matched += close
    image_index, got_index, want_index = np.array(pairs, np.int64).reshape(-1, 3).T
    # A plain ranking's scores stay in place when a tie swaps its indices: there, order is the result.
    by_position = {
        name
        for name in names
        if not has_boxes and want[name].dtype.kind == "f" and got[name].shape == want[name].shape
    }
    return MatchedRows(
        {
            name: got_rows[name][image_index, want_index if name in by_position else got_index]
            for name in names
        },
        {name: want_rows[name][image_index, want_index] for name in names},
        scales,
        matched / (images * longer) if images * longer else 1.0,
        bool((got_index != want_index).any()),
        DETECTIONS if has_boxes else RANKS,
    )


def _row_outputs(outputs: Arrays, ranked: Mapping[str, frozenset[int]]) -> tuple[int, list[str]]:
    """The axis of the rows, 1 behind a batch, and the outputs that share it."""
    shapes = {
        name: array.shape
        for name, array in outputs.items()
        if name in ranked and array.ndim and array.dtype.kind in "fiub"
    }
    for name in sorted(shapes, key=lambda name: (len(shapes[name]) != 3, -len(shapes[name]))):
        shape, counts = shapes[name], ranked[name]
        if ANY_LENGTH in counts:
            axis = 1 if len(shape) == 3 else 0
        elif shape[1:2] and shape[1] in counts:
            axis = 1
        elif shape[0] in counts:
            axis = 0
        else:
            continue
        return axis, [other for other in shapes if shapes[other][: axis + 1] == shape[: axis + 1]]
    return 0, []


def _same_but_for(axis: int, a: np.ndarray, b: np.ndarray) -> bool:
    return a.ndim == b.ndim and (a.shape[:axis], a.shape[axis + 1 :]) == (b.shape[:axis], b.shape[axis + 1 :])


def _as_rows(array: np.ndarray, axis: int) -> np.ndarray:
    """As images x rows x columns."""
    batched = array if axis else array[None]
    return batched.reshape(*batched.shape[:2], int(np.prod(batched.shape[2:])))


def _column_scales(got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray:
    """In a row of box, score and class, the box's large numbers must not excuse a wrong score or class."""
    width = want.shape[2]
    exact = min(1.0, 0.5 / tolerance)
    if want.dtype.kind != "f":
        return np.full(width, exact)
    whole = scale_of(want) or 1.0
    if width > WIDEST_RECORD:
        return np.full(width, whole)
    scales = np.array([scale_of(want[..., column]) or whole for column in range(width)])
    is_label = np.array(
        [all((side[..., c] == side[..., c].round()).all() for side in (got, want)) for c in range(width)]
    )
    if width >= BOX:
        scales[:BOX], is_label[:BOX] = scales[:BOX].max(), False
    return np.where(is_label, exact, scales)


def _pair(got: np.ndarray, want: np.ndarray, tolerance: float) -> tuple[dict[int, int], int]:
    """For each row of `want` its partner in `got`, and how many pairs are within tolerance.

    Greedy pairing can only overstate the error, so it never passes what the best pairing would fail.
    """
    shared = min(len(got), len(want))
    in_place = np.abs(got[:shared] - want[:shared]).max(axis=1, initial=0) <= tolerance
    if in_place.all():
        return {row: row for row in range(shared)}, shared
    partners: dict[int, int] = {}
    taken = np.zeros(len(got), bool)
    close = 0
    for limit in (tolerance, np.inf):  # a row with no partner must not take another row's
        for row in range(len(want)):
            if row in partners or taken.all():
                continue
            distances = np.where(taken, np.inf, np.abs(got - want[row]).max(axis=1, initial=0))
            nearest = int(distances.argmin())
            if distances[nearest] <= limit:
                partners[row], taken[nearest] = nearest, True
                close += limit == tolerance
    return partners, close
