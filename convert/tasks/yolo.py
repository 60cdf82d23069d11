"""The heads of Ultralytics' detectors, which pack each box with its scores into one output."""

import numpy as np

from convert.results.manifest import Nms
from convert.tasks.nms import suppressed
from convert.tasks.task import Decoding

BOX = 4
Detections = tuple[np.ndarray, np.ndarray, np.ndarray]  # corners from 0 to 1, classes and scores

# As Ultralytics suppresses by default.
_NMS: Nms = {
    "box_format": "x1, y1, x2, y2 in the input's pixels",
    "background_class": None,
    "score_threshold": 0.0,
    "candidates": 30_000,
    "candidates_per": "level",
    "rows_per_level": [],
    "iou_threshold": 0.7,
    "max_detections": 300,
}
_YOLOV5_IOU = 0.45


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """From the centre, the width and the height."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:BOX] / 2, boxes[:, :2] + boxes[:, 2:BOX] / 2])


def detections(head: np.ndarray, layout: str, decoding: Decoding) -> Detections | None:
    """`head` is the output for one picture. The columns of masks and of keypoints are left out."""
    size, count = np.tile(decoding.input_size, 2), len(decoding.labels)
    rows = (head.T if layout == "packed" else head).astype(np.float32)
    first = BOX + (layout == "packed-objectness")
    if layout == "rotated" or rows.ndim != 2:
        return None
    if layout.startswith("final") and rows.shape[1] >= BOX + 2:
        corners = corners_of(rows) if layout == "final-relative" else rows[:, :BOX] / size
        return corners, rows[:, BOX + 1].astype(int), rows[:, BOX]
    if rows.shape[1] < first + max(1, count):
        return None
    scores = rows[:, first : first + count if count else None] * (rows[:, BOX:first] if first > BOX else 1)
    best = np.where(np.arange(scores.shape[1]) == scores.argmax(1)[:, None], scores, 0)
    nms = _NMS.copy()
    nms["score_threshold"] = float(np.nextafter(np.float32(decoding.threshold), 0))
    nms["iou_threshold"] = _YOLOV5_IOU if first > BOX else nms["iou_threshold"]
    kept, classes = suppressed(corners := corners_of(rows), best, nms)
    return corners[kept] / size, classes, scores[kept, classes]
