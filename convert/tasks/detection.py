"""Rows of boxes, classes and scores, in any order."""

from dataclasses import replace

import numpy as np

from convert.results.run import Answer
from convert.results.serving import Head
from convert.system.arrays import Arrays
from convert.tasks import yolo
from convert.tasks.nms import suppressed
from convert.tasks.scores import first_scores, sigmoid, softmax
from convert.tasks.task import ANY_LENGTH, Decoding, Ranked, Task
from convert.tasks.yolo import BOX

WIDEST_RECORD = 16  # wider rows are features or masks, not a box, a score and a class
_FINAL_COLUMNS = BOX + 2
_ONLY_BOXES = (
    "Only the boxes were decoded. The masks or keypoints are in the outputs, which -o FILE.npz writes."
)
_NEEDS = (
    "upright boxes need the outputs boxes, labels and scores; or logits and pred_boxes; "
    "or the packed head of a YOLO, with a label for each of its classes"
)


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    """The boxes are in the picture's own pixels."""
    if (detections := _detections(outputs, decoding)) is None:
        return None
    (corners, classes, scores), window, seen = detections, decoding.window, decoding.seen
    origin, extent = np.array(window[:2]), np.subtract(window[2:], window[:2])
    boxes = corners * np.tile(extent, 2) + np.tile(origin, 2)
    boxes = boxes.clip(np.tile(seen[:2], 2), np.tile(seen[2:], 2)).round(1)
    rows = [row for row in np.argsort(-scores, kind="stable") if scores[row] >= decoding.threshold]
    found = [decoding.found(classes[row], scores[row], tuple(boxes[row].tolist())) for row in rows]
    return Answer(boxes=found, notes=[_ONLY_BOXES] * _has_more_than_boxes(outputs, decoding))


def decode_stated(outputs: Arrays, decoding: Decoding) -> Answer | None:
    """For a model that is said to detect, a sole output with many more rows than columns is a packed head."""
    head = first_scores(outputs)
    if not decoding.head.boxes and len(outputs) == 1 and head is not None and head.ndim == 2:
        columns, count = min(head.shape), len(decoding.labels)
        if head.shape[0] == columns and columns == BOX + (count or columns - BOX):
            decoding = replace(decoding, head=Head(boxes="packed"))
        elif count and head.shape[1] == BOX + 1 + count != _FINAL_COLUMNS:
            decoding = replace(decoding, head=Head(boxes="packed-objectness"))
    return decode(outputs, decoding)


def _has_more_than_boxes(outputs: Arrays, decoding: Decoding) -> bool:
    first, layout = next(iter(outputs.values())), decoding.head.boxes
    if layout == "packed":
        return first.shape[1] > BOX + len(decoding.labels) > BOX
    is_wide = layout == "final" and first.shape[2] > _FINAL_COLUMNS
    return is_wide or not {"masks", "keypoints"}.isdisjoint(outputs)


def _detections(outputs: Arrays, decoding: Decoding) -> yolo.Detections | None:
    if decoding.head.boxes and (head := first_scores(outputs)) is not None:
        return yolo.detections(head, decoding.head.boxes, decoding)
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
        logits = outputs["logits"][0]
        scores = softmax(logits)[:, :-1] if _has_no_object(logits, decoding) else sigmoid(logits)
        return yolo.corners_of(outputs["pred_boxes"][0]), scores.argmax(1), scores.max(1)
    return None


def _has_no_object(logits: np.ndarray, decoding: Decoding) -> bool:
    """DETR has one more class, for no object. Its successors score each class by itself."""
    if decoding.head.scores or decoding.labels:
        return decoding.head.scores == "softmax" or logits.shape[1] == len(decoding.labels) + 1
    # Most queries find nothing. DETR then favours its last class, and a successor's logits are all negative.
    is_idle = logits.max(1) < 0
    is_last = logits.argmax(1) == logits.shape[1] - 1
    return bool(logits.shape[1] > 1 and (is_last & ~is_idle).sum() > is_idle.sum())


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


TASK = Task(decode=decode_stated, ranked=ranked, needs=_NEEDS)
