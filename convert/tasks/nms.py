"""The suppression that a one-stage detector's graph leaves to the host. docs/detection.md has the steps."""

import numpy as np

from convert.results.manifest import Nms


def suppressed(boxes: np.ndarray, scores: np.ndarray, nms: Nms) -> tuple[np.ndarray, np.ndarray]:
    """The row and the class of each detection in one image, the best first."""
    rows, classes = np.nonzero(scores > nms["score_threshold"])
    order = np.argsort(-scores[rows, classes], kind="stable")
    if nms["background_class"] is not None:
        order = order[classes[order] != nms["background_class"]]
    rows, classes = rows[order], classes[order]
    levels = np.searchsorted(np.cumsum(nms["rows_per_level"]), rows, side="right")
    groups = classes if nms["candidates_per"] == "class" else levels
    alive = np.zeros(len(rows), bool)
    for group in np.unique(groups):
        alive[np.flatnonzero(groups == group)[: nms["candidates"]]] = True
    rows, classes = rows[alive], classes[alive]
    kept: list[int] = []
    waiting = np.arange(len(rows))
    while len(waiting) and len(kept) < nms["max_detections"]:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlaps = _overlap(boxes[rows[best]], boxes[rows[waiting]]) > nms["iou_threshold"]
        waiting = waiting[~(overlaps & (classes[waiting] == classes[best]))]
    return rows[kept], classes[kept]


def _overlap(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
