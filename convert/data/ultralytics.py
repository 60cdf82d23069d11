"""What Ultralytics writes into an ONNX file's metadata: the classes, the task and the picture's size."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from convert.graph.input_spec import InputSpec, Port
from convert.recipe.tables import Preprocessing
from convert.results.serving import Head

_TASKS = {
    **dict.fromkeys(("detect", "segment", "pose", "obb"), "detection"),
    "classify": "classification",
    "semantic": "segmentation",
}
_GREY = (114.0,)


@dataclass(frozen=True)
class Ultralytics:
    labels: list[str]
    task: str | None
    head: Head
    mode: str
    shapes: dict[str, tuple[int, ...]]  # the input's height and width, for a file that leaves them open

    def steps(self, spec: InputSpec) -> Preprocessing:
        """It scales with OpenCV, except for a classifier."""
        side, antialias = min(spec.shape[2:]), self.mode == "crop"
        return Preprocessing(
            side, side, mean=(0.0,), std=(1.0,), mode=self.mode, antialias=antialias, fill=_GREY
        )


def ultralytics_of(metadata: Mapping[str, str], inputs: Sequence[Port]) -> Ultralytics | None:
    """None for any other file. YOLOv5's states only its names and its stride."""
    names, size, arguments = (_literal(metadata.get(key, "")) for key in ("names", "imgsz", "args"))
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or set(names) != set(range(len(names) or 1)) or "stride" not in metadata:
        return None
    if [len(port.shape or ()) for port in inputs] != [4]:
        return None
    task, head = metadata.get("task"), Head(boxes="packed")
    is_detr = "rtdetr" in (metadata.get("head", "") + metadata.get("description", "")).lower().replace(
        "-", ""
    )
    if task is None:
        head = Head(boxes="packed-objectness")
    elif _TASKS.get(task) != "detection":
        head = Head()
    elif task == "obb":
        head = Head(boxes="rotated")
    elif is_detr:
        head = Head(boxes="final-relative")
    elif metadata.get("end2end") == "True" or (isinstance(arguments, dict) and arguments.get("nms") is True):
        head = Head(boxes="final")
    has_size = isinstance(size, list) and len(size) == 2 and all(type(n) is int and n > 0 for n in size)
    return Ultralytics(
        [str(names[index]) for index in range(len(names))],
        _TASKS.get(task or ""),
        head,
        "crop" if task == "classify" else "stretch" if is_detr else "letterbox",
        {port.name: tuple(size) for port in inputs[:1] if has_size},
    )


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return None
