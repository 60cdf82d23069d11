"""A plane of scores for each class."""

import numpy as np

from convert.results.parity import PIXELS
from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import detection
from convert.tasks.scores import first_scores, may_be_scores, probability
from convert.tasks.task import Classes, Decoding, Task


def class_axis(planes: np.ndarray) -> int:
    """1 or 3: the one beside two equal sides, and else the shorter."""
    first, middle, last = planes.shape[-3:]
    return 1 if middle == last or (first != middle and first <= last) else 3


def classes(name: str, outputs: Arrays) -> Classes | None:
    if outputs[name].ndim != 4 or not may_be_scores(name, outputs, axis := class_axis(outputs[name])):
        return None
    return Classes(axis, PIXELS)


def planes_of(outputs: Arrays) -> np.ndarray | None:
    if (planes := first_scores(outputs)) is None or planes.ndim != 3:
        return None
    return np.moveaxis(planes, class_axis(planes) - 1, 0)


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    if (boxes := detection.decode(outputs, decoding)) or (planes := planes_of(outputs)) is None:
        return boxes
    mask = planes.argmax(0) if len(planes) > 1 else (probability(planes[0]) >= decoding.threshold).astype(int)
    mask = _without_padding(mask, decoding)
    shares = np.bincount(mask.ravel()) / mask.size
    regions = [decoding.found(index, shares[index]) for index in np.argsort(-shares) if shares[index]]
    return Answer(regions=regions, mask=mask, mask_box=decoding.seen)


def _without_padding(mask: np.ndarray, decoding: Decoding) -> np.ndarray:
    origin, end = np.reshape(decoding.window, (2, 2))
    places = (np.reshape(decoding.seen, (2, 2)) - origin) / (end - origin) * mask.shape[::-1]
    left, top = np.minimum(places[0].round().astype(int), np.subtract(mask.shape[::-1], 1))
    right, bottom = places[1].round().astype(int)
    return mask[top : max(bottom, top + 1), left : max(right, left + 1)]


TASK = Task(classes, decode, needs="a mask needs a plane of scores for each class as the first output")
