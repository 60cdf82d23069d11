"""A score for each class, along the last axis."""

import numpy as np

from convert.results.parity import TOP_1
from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import detection
from convert.tasks.scores import first_scores, may_be_scores, probability, sigmoid, softmax
from convert.tasks.task import Classes, Decoding, Task


def classes(name: str, outputs: Arrays) -> Classes | None:
    return Classes(-1, TOP_1) if outputs[name].ndim and may_be_scores(name, outputs, -1) else None


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    values = first_scores(outputs)
    if (
        (boxes := detection.decode(outputs, decoding))
        or values is None
        or values.size not in (1, *values.shape)
    ):
        return boxes
    values, stated = values.ravel(), decoding.head.scores
    if stated:
        scores = values if stated == "raw" else softmax(values) if stated == "softmax" else sigmoid(values)
    else:
        is_normalised = values.min() >= 0 and abs(values.sum(dtype=float) - 1) < 1e-2
        scores = probability(values) if len(values) == 1 else values if is_normalised else softmax(values)
    best = np.argsort(-scores, kind="stable")[: decoding.top]
    return Answer(classes=[decoding.found(index, scores[index]) for index in best])


TASK = Task(classes, decode, needs="classes need one score for each class as the first output")
