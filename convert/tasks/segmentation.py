"""A plane of scores for each class."""

import numpy as np

from convert.results.parity import PIXELS
from convert.system.arrays import Arrays
from convert.tasks import detection
from convert.tasks.scores import first_scores, probability
from convert.tasks.task import Agreement, Decoded, Decoding, Task


def compare(got: np.ndarray, want: np.ndarray) -> Agreement:
    if want.ndim != 4 or want.shape[1] < 2:
        return Agreement()
    return Agreement(PIXELS, float(np.mean(got.argmax(1) == want.argmax(1))))


def planes_of(outputs: Arrays, decoding: Decoding) -> np.ndarray | None:
    if (planes := first_scores(outputs)) is None or planes.ndim != 3:
        return None
    return planes.transpose(2, 0, 1) if decoding.channels_last else planes


def decode(outputs: Arrays, decoding: Decoding) -> Decoded | None:
    if (boxes := detection.decode(outputs, decoding)) or (planes := planes_of(outputs, decoding)) is None:
        return boxes
    mask = planes.argmax(0) if len(planes) > 1 else (probability(planes[0]) >= decoding.threshold).astype(int)
    shares = np.bincount(mask.ravel()) / mask.size
    regions = [decoding.found(index, shares[index]) for index in np.argsort(-shares) if shares[index]]
    return Decoded(regions=regions, mask=mask)


TASK = Task(compare, decode)
