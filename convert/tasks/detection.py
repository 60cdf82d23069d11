"""Rows of boxes, classes and scores, in any order."""

import numpy as np

from convert.system.arrays import Arrays
from convert.tasks.nms import suppressed
from convert.tasks.scores import sigmoid, softmax
from convert.tasks.task import ANY_LENGTH, Decoded, Decoding, Ranked, Task

BOX = 4
WIDEST_RECORD = 16  # wider rows are features or masks, not a box, a score and a class


def decode(outputs: Arrays, decoding: Decoding) -> Decoded | None:
    """The boxes are in the picture's own pixels."""
    if (detections := _detections(outputs, decoding)) is None:
        return None
    (corners, classes, scores), window = detections, decoding.window
    origin, extent = np.array(window[:2]), np.subtract(window[2:], window[:2])
    boxes = (corners.clip(0, 1) * np.tile(extent, 2) + np.tile(origin, 2)).round(1)
    rows = [row for row in np.argsort(-scores, kind="stable") if scores[row] >= decoding.threshold]
    return Decoded(
        boxes=[decoding.found(classes[row], scores[row], tuple(boxes[row].tolist())) for row in rows]
    )


def _detections(outputs: Arrays, decoding: Decoding) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Corners from 0 to 1, classes and scores."""
    size = np.tile(decoding.input_size, 2)
    if decoding.nms and {"boxes", "scores"} <= outputs.keys():
        boxes, scores = (outputs[name][0].astype(np.float32) for name in ("boxes", "scores"))
        rows, classes = suppressed(boxes, scores, decoding.nms)
        return boxes[rows] / size, classes, scores[rows, classes]
    if {"boxes", "labels", "scores"} <= outputs.keys():
        return (
            outputs["boxes"].reshape(-1, 4) / size,
            outputs["labels"].ravel(),
            outputs["scores"].ravel(),
        )
    if {"logits", "pred_boxes"} <= outputs.keys():
        logits, (centres, sizes) = outputs["logits"][0], np.split(outputs["pred_boxes"][0], 2, axis=1)
        # DETR has one more class, for no object. Its successors score each class by itself.
        has_no_object = logits.shape[1] == len(decoding.labels) + 1
        scores = softmax(logits)[:, :-1] if has_no_object else sigmoid(logits)
        return np.hstack([centres - sizes / 2, centres + sizes / 2]), scores.argmax(1), scores.max(1)
    return None


def ranked(outputs: Arrays, by_graph: Ranked) -> Ranked:
    """A dense head has a fixed place for each value. Only a list of detections may come in any order."""
    is_list = any(name in by_graph or _holds_records(each) for name, each in outputs.items())
    return dict.fromkeys(outputs, frozenset({ANY_LENGTH})) if is_list else {}


def _holds_records(values: np.ndarray) -> bool:
    if values.ndim not in (2, 3) or values.dtype.kind != "f" or not BOX <= values.shape[-1] <= WIDEST_RECORD:
        return False
    sizes = np.abs(values).max(-1).reshape(-1, values.shape[-2] or 1).max(0, initial=0)
    # Four rows that dwarf the others are the coordinates of a head that has its channels first.
    return not 0 < 8 * sizes[BOX:].max(initial=0) < sizes[:BOX].min()


TASK = Task(decode=decode, ranked=ranked)
