"""Whether a list of class names can be a model's."""

from collections.abc import Sequence

from convert.errors import BadInputError
from convert.system.arrays import Arrays
from convert.tasks.task import task_named


def check_labels(labels: Sequence[str], origin: object, outputs: Sequence[Arrays], task: str | None) -> None:
    """One name too many, such as a header, shifts every class."""
    if (counts := _class_counts(len(labels), outputs, task)) and len(labels) not in counts:
        raise BadInputError(
            f"{origin} has {len(labels):,} labels, but the model has {counts[0]:,} classes.",
            "Give one name for each class, in their order, and no header line.",
        )


def _class_counts(given: int, outputs: Sequence[Arrays], task: str | None) -> list[int]:
    """The numbers of classes that the model can have. Empty where its outputs do not rule `given` out."""
    first = outputs[0]
    floats = {name: each for name, each in first.items() if each.dtype.kind == "f" and each.size}
    if "logits" in floats and "pred_boxes" in floats:
        return [floats["logits"].shape[-1] - spare for spare in (1, 0)]  # DETR scores "no object" too
    found = {name: task_named(task).classes(name, first) for name in floats}
    if counts := [floats[name].shape[each.axis] for name, each in found.items() if each]:
        return counts
    if len(floats) < len(first):
        names = [
            it for it in first if first[it].dtype.kind in "iu" and (len(first) == 1 or "label" in it.lower())
        ]
        least = max((int(each[name].max(initial=0)) + 1 for each in outputs for name in names), default=0)
        return [least] * (least > given)
    if task != "detection" and all(each.ndim in (1, 2) for each in floats.values()):
        counts = [each.shape[-1] for each in floats.values()]
        return counts + [2] * (1 in counts)  # one score decides between two classes
    widest = max(max(each.shape, default=1) for each in floats.values())
    return [widest] * (task != "detection" and given > widest)
