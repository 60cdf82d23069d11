"""For a model whose task nobody has stated: each output is taken for what its name and shape suggest."""

import numpy as np

from convert.results.parity import PIXELS, TOP_1
from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import classification, segmentation
from convert.tasks.scores import says_features, says_scores
from convert.tasks.task import Classes, Decoding, Task


def classes(name: str, outputs: Arrays) -> Classes | None:
    values = outputs[name]
    if values.ndim == 4 and values.shape[axis := segmentation.class_axis(values)] > 1:
        is_mask = _is_mask(np.moveaxis(values[0], axis - 1, 0)) and not says_features(name)
        is_mask |= values.shape[axis] == 3 and says_scores(name, values, axis)
        return Classes(axis, PIXELS) if is_mask else None
    # An embedding and a waveform have the shape of logits too.
    is_scores = values.ndim == 2 and values.shape[1] > 1 and says_scores(name, values, -1)
    return Classes(-1, TOP_1) if is_scores else None


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    planes = segmentation.planes_of(outputs)
    return (segmentation if planes is not None and _is_mask(planes) else classification).decode(
        outputs, decoding
    )


def _is_mask(planes: np.ndarray) -> bool:
    """Three planes are more likely a picture, and many small ones features."""
    return 3 != len(planes) < min(planes.shape[1:])


_NEEDS = "they are not the usual form of classes, a mask or boxes. Name what they are with --task"
TASK = Task(classes, decode, lambda outputs, by_graph: by_graph, _NEEDS)
