"""Takes the large weights past the TorchScript exporter, which would copy them five times over.

This reaches into the exporter's private module. Where that has changed, the export runs as usual.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.onnx.utils

from convert.graph.store import is_large, move_to_file

_EXPORTERS = (
    "torch.onnx._internal.torchscript_exporter.utils",
    "torch.onnx.utils",
)  # from 2.9 on, and before
_TO_GRAPH, _INFER_SHAPES = "_model_to_graph", "_jit_pass_onnx_graph_shape_type_inference"
_TELLING_VALUES = 64
_PATCHED = threading.Lock()  # the patches hold for the whole process


@contextmanager
def weights_set_aside(path: Path) -> Iterator[None]:
    """Within it, the exporter writes `path` with those weights as inputs. They then become external data."""
    exporter = next(filter(None, map(sys.modules.get, _EXPORTERS)), None)
    aside: dict[str, np.ndarray] = {}

    def to_lean_graph(*arguments: Any, **options: Any) -> Any:
        match result := to_graph(*arguments, **options):
            case (graph, dict(weights), outputs) if threading.current_thread() is owner:
                aside.update(_large_and_distinct(weights))
                return graph, {name: each for name, each in weights.items() if name not in aside}, outputs
        return result

    def infer_from_types(*arguments: Any, **options: Any) -> Any:
        """No shape depends on the values of large float weights."""
        lean = (
            {k: v for k, v in it.items() if not _is_large(v)} if isinstance(it, dict) else it
            for it in arguments
        )
        return infer_shapes(*lean, **options)

    with _PATCHED, ExitStack() as restored:
        owner = threading.current_thread()
        to_graph: Any = getattr(exporter, _TO_GRAPH, None)
        infer_shapes: Any = getattr(torch._C, _INFER_SHAPES, None)
        for holder, name, patch in (
            (exporter, _TO_GRAPH, to_lean_graph),
            (torch._C, _INFER_SHAPES, infer_from_types),
        ):
            if hasattr(holder, name):
                restored.callback(setattr, holder, name, getattr(holder, name))
                setattr(holder, name, patch)
        yield
    if aside:
        _put_back(aside, path)


def _is_large(weight: Any) -> bool:
    return (
        torch.is_tensor(weight)
        and (weight.dtype, weight.layout) == (torch.float32, torch.strided)
        and is_large(weight.nbytes, onnx.TensorProto.FLOAT)
    )


def _large_and_distinct(weights: dict[str, Any]) -> dict[str, np.ndarray]:
    """Weights that may be equal stay with the exporter, which stores them once."""
    large = {name: tensor.numpy(force=True) for name, tensor in weights.items() if _is_large(tensor)}
    marks = {
        name: (array.shape, array.flat[:: array.size // _TELLING_VALUES].tobytes())
        for name, array in large.items()
    }
    counts = Counter(marks.values())
    return {name: array for name, array in large.items() if counts[marks[name]] == 1}


def _put_back(aside: dict[str, np.ndarray], path: Path) -> None:
    model = onnx.load(path, load_external_data=False)
    ports = list(model.graph.input)
    del model.graph.input[:]
    with path.with_name("weights.data").open("wb") as file:
        for port in ports:
            if (array := aside.get(port.name)) is None:
                model.graph.input.append(port)
            else:
                tensor = model.graph.initializer.add(
                    name=port.name, dims=array.shape, data_type=onnx.TensorProto.FLOAT
                )
                move_to_file(tensor, np.ascontiguousarray(array), file)
    path.write_bytes(model.SerializeToString())
