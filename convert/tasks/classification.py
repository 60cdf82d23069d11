"""A score for each class, along the last axis."""

import numpy as np

from convert.results.parity import TOP_1
from convert.system.arrays import Arrays
from convert.tasks import detection
from convert.tasks.scores import first_scores, probability, softmax
from convert.tasks.task import Agreement, Decoded, Decoding, Task


def compare(got: np.ndarray, want: np.ndarray) -> Agreement:
    if not want.ndim or want.shape[-1] < 2:
        return Agreement()
    k = min(5, want.shape[-1])
    got_top, want_top = (np.argpartition(side, -k)[..., -k:] for side in (got, want))
    top5 = float(np.mean((got_top[..., None] == want_top[..., None, :]).any(-1)))
    return Agreement(TOP_1, float(np.mean(got.argmax(-1) == want.argmax(-1))), top5)


def decode(outputs: Arrays, decoding: Decoding) -> Decoded | None:
    values = first_scores(outputs)
    if (boxes := detection.decode(outputs, decoding)) or values is None or values.size not in values.shape:
        return boxes
    values = values.ravel()
    is_normalised = values.min() >= 0 and abs(values.sum(dtype=float) - 1) < 1e-2
    scores = probability(values) if len(values) == 1 else values if is_normalised else softmax(values)
    best = np.argsort(-scores, kind="stable")[: decoding.top]
    return Decoded(classes=[decoding.found(index, scores[index]) for index in best])


TASK = Task(compare, decode)
