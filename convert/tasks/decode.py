"""From the outputs for one picture to classes, boxes or a mask, in that picture's own pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convert.system.arrays import Arrays
from convert.tasks.nms import suppressed

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Found:
    """`score` is a probability or, for a region of a mask, its share of the pixels."""

    index: int
    label: str
    score: float
    box: Box | None = None


@dataclass(frozen=True)
class Prediction:
    classes: list[Found] = field(default_factory=list)
    boxes: list[Found] | None = None
    regions: list[Found] = field(default_factory=list)
    mask: np.ndarray | None = None  # a class for each point of the window


@dataclass(frozen=True)
class Decoder:
    task: str | None
    nms: Mapping[str, Any] | None
    labels: Sequence[str]
    input_size: tuple[int, int]  # width and height
    channels_last: bool
    top: int
    threshold: float

    def decode(self, outputs: Arrays, window: Box) -> Prediction | None:
        """`window` is the part of the picture that the model saw. None when the outputs are just arrays."""
        first = next(iter(outputs.values()))
        if self.task == "features":
            return None
        if (detections := self._detections(outputs)) is not None:
            return Prediction(boxes=self._in_picture(*detections, window))
        if first.dtype.kind != "f" or first.shape[:1] != (1,):
            return None
        if first.ndim > 1 and first.size in first.shape[1:] and self.task in ("classification", None):
            return Prediction(classes=self._classes(first.ravel()))
        if first.ndim == 4:
            planes = first[0].transpose(2, 0, 1) if self.channels_last else first[0]
            # Unstated, three planes are more likely a picture, and many small ones features.
            is_likely = 3 != len(planes) < min(planes.shape[1:]) and self.task is None
            return self._mask(planes) if self.task == "segmentation" or is_likely else None
        return None

    def _classes(self, values: np.ndarray) -> list[Found]:
        is_normalised = values.min() >= 0 and abs(values.sum(dtype=float) - 1) < 1e-2
        scores = _probability(values) if len(values) == 1 else values if is_normalised else _softmax(values)
        return [self._found(index, scores[index]) for index in np.argsort(-scores, kind="stable")[: self.top]]

    def _detections(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Corners from 0 to 1, classes and scores."""
        size = np.tile(self.input_size, 2)
        if self.nms and {"boxes", "scores"} <= outputs.keys():
            boxes, scores = (outputs[name][0].astype(np.float32) for name in ("boxes", "scores"))
            rows, classes = suppressed(boxes, scores, self.nms)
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
            has_no_object = logits.shape[1] == len(self.labels) + 1
            scores = _softmax(logits)[:, :-1] if has_no_object else _sigmoid(logits)
            return np.hstack([centres - sizes / 2, centres + sizes / 2]), scores.argmax(1), scores.max(1)
        return None

    def _in_picture(
        self, corners: np.ndarray, classes: np.ndarray, scores: np.ndarray, window: Box
    ) -> list[Found]:
        origin, extent = np.array(window[:2]), np.subtract(window[2:], window[:2])
        boxes = corners.clip(0, 1) * np.tile(extent, 2) + np.tile(origin, 2)
        order = [row for row in np.argsort(-scores, kind="stable") if scores[row] >= self.threshold]
        return [self._found(classes[row], scores[row], tuple(boxes[row].round(1).tolist())) for row in order]

    def _mask(self, planes: np.ndarray) -> Prediction:
        mask = (
            planes.argmax(0) if len(planes) > 1 else (_probability(planes[0]) >= self.threshold).astype(int)
        )
        shares = np.bincount(mask.ravel()) / mask.size
        regions = [self._found(index, shares[index]) for index in np.argsort(-shares) if shares[index]]
        return Prediction(regions=regions, mask=mask)

    def _found(self, index: Any, score: Any, box: Any = None) -> Found:
        label = self.labels[int(index)] if 0 <= index < len(self.labels) else f"class {int(index)}"
        return Found(int(index), label, float(score), box)


def _softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values.astype(float) - values.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values.astype(float) / 2)) / 2


def _probability(values: np.ndarray) -> np.ndarray:
    return values if values.min() >= 0 and values.max() <= 1 else _sigmoid(values)
