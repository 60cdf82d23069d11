"""For a model whose task nobody has stated: each output is taken for what its shape suggests."""

import numpy as np

from convert.system.arrays import Arrays
from convert.tasks import classification, segmentation
from convert.tasks.task import Agreement, Decoded, Decoding, Task


def compare(got: np.ndarray, want: np.ndarray) -> Agreement:
    if want.ndim == 4 and want.shape[1] < min(want.shape[2:]):
        return segmentation.compare(got, want)
    return classification.compare(got, want) if want.ndim == 2 else Agreement()


def decode(outputs: Arrays, decoding: Decoding) -> Decoded | None:
    planes = segmentation.planes_of(outputs, decoding)
    # Three planes are more likely a picture, and many small ones features.
    is_mask = planes is not None and 3 != len(planes) < min(planes.shape[1:])
    return (segmentation if is_mask else classification).decode(outputs, decoding)


TASK = Task(compare, decode, ranked=lambda names, by_graph: by_graph)
