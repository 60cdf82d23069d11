"""COCO's mean average precision, by pycocotools.

It matches one picture at a time, and nine bytes are kept of each detection.
"""

import contextlib
import io
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from convert.errors import require
from convert.evaluation.scoring import GROUPS, Case, Figures, Score, Scorer

_LEAST_SCORE, _SHOWN_SCORE, _MOST_DETECTIONS = 0.001, 0.5, 100
# A bit for each of the ten thresholds on the overlap.
_DETECTION = np.dtype([("score", "f4"), ("matched", "u2"), ("ignored", "u2"), ("group", "u1")])
_BITS = 1 << np.arange(10)[:, None]


def _score(case: Case) -> Score | None:
    if case.result.boxes is None and not case.result.non_finite:
        return None
    names, size = {index: name for name, index in case.indices.items()}, np.tile(case.size, 2)
    truths = [
        {
            "category_id": case.indices[it.label],
            "bbox": np.multiply(it.box, size if it.is_relative else 1),
            "iscrowd": int(it.is_crowd),
        }
        for it in case.truth
    ]
    found = [
        {
            "category_id": it.index,
            "bbox": [*it.box[:2], *np.subtract(it.box[2:], it.box[:2])],
            "score": it.score,
        }
        for it in case.result.boxes or ()
        if it.box and it.index in names
    ]
    parts, hits, extras = {}, 0, 0
    for each in filter(None, _evaluated(truths, found, _MOST_DETECTIONS).evalImgs):
        detections = np.zeros(len(each["dtScores"]), _DETECTION)
        detections["score"] = each["dtScores"]
        for field, key in (("matched", "dtMatches"), ("ignored", "dtIgnore")):
            detections[field] = ((each[key] > 0) * _BITS).sum(0)
        parts[names[each["category_id"]]] = int(np.sum(each["gtIgnore"] == 0)), detections
        shown = (
            detections[(detections["score"] >= _SHOWN_SCORE) & (detections["ignored"] & 1 == 0)]["matched"]
            & 1
        )
        hits, extras = hits + int(shown.sum()), extras + int((shown == 0).sum())
    count = sum(each for each, _ in parts.values())
    return Score(
        parts,
        hits - extras,
        f"{count} {'box' if count == 1 else 'boxes'}",
        f"{hits} found and {extras} false",
    )


class _Precisions:
    def __init__(self) -> None:
        self._truths: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(GROUPS, int))
        self._detections: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, score: Score, group: int) -> None:
        for name, (count, detections) in score.parts.items():
            self._truths[name][group] += count
            detections["group"] = group
            self._detections[name] += detections.tobytes()

    def figures(self, kept: np.ndarray) -> Figures:
        averages = np.array(list(self._averages(kept).values()) or [np.zeros(1)])
        return {"map": float(averages.mean()), "map50": float(averages[:, 0].mean())}

    def by_class(self) -> Figures:
        return {name: float(each.mean()) for name, each in self._averages(np.ones(GROUPS, bool)).items()}

    def _averages(self, kept: np.ndarray) -> dict[str, np.ndarray]:
        """For each class that occurs, at each threshold. All pictures are handed over as one."""
        if not (names := [name for name, counts in self._truths.items() if counts[kept].any()]):
            return {}
        evaluation = _evaluated(
            [{"category_id": at, "bbox": [0] * 4} for at in range(len(names))], [], sys.maxsize
        )
        for name, entry in zip(names, evaluation.evalImgs, strict=True):
            found = np.frombuffer(self._detections[name], _DETECTION)
            found = found[kept[found["group"]]]
            entry["dtScores"], entry["gtIgnore"] = found["score"], np.zeros(self._truths[name][kept].sum())
            entry["dtMatches"], entry["dtIgnore"] = (
                found[field] & _BITS > 0 for field in ("matched", "ignored")
            )
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        return dict(zip(names, evaluation.eval["precision"][..., 0, 0].mean(1).T, strict=True))


def _evaluated(truths: Sequence[dict[str, Any]], found: Sequence[dict[str, Any]], most: int) -> Any:
    """For one picture, and boxes of all sizes."""
    coco, cocoeval = (require(f"pycocotools.{name}", "accuracy") for name in ("coco", "cocoeval"))
    categories, sides = [{"id": at} for at in {each["category_id"] for each in (*truths, *found)}], []
    with contextlib.redirect_stdout(io.StringIO()):  # it reports each step
        for boxes in (truths, found):
            annotations = [
                {"iscrowd": 0, **it, "id": at, "image_id": 1, "area": 1, "bbox": list(map(float, it["bbox"]))}
                for at, it in enumerate(boxes, 1)
            ]
            sides.append(coco.COCO())
            sides[-1].dataset = {"images": [{"id": 1}], "categories": categories, "annotations": annotations}
            sides[-1].createIndex()
        evaluation = cocoeval.COCOeval(*sides, "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [most]
        evaluation.evaluate()
    return evaluation


SCORER = Scorer("detection", _score, _Precisions, _LEAST_SCORE)
