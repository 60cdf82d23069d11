"""Takes the large weights past the TorchScript exporter, which would copy them five times over.

This reaches into the exporter's private module. Where that has changed, the export runs as usual.
"""

import importlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from convert.graph.store import is_large, move_to_file

_EXPORTER = "torch.onnx._internal.torchscript_exporter.utils"
_TO_GRAPH, _INFER_SHAPES = "_model_to_graph", "_jit_pass_onnx_graph_shape_type_inference"
_TELLING_VALUES = 64


@contextmanager
def weights_set_aside(path: Path) -> Iterator[None]:
    """Within it, the exporter writes `path` with those weights as inputs. They then become external data."""
    try:
        exporter = importlib.import_module(_EXPORTER)
        to_graph, infer_shapes = getattr(exporter, _TO_GRAPH), getattr(torch._C, _INFER_SHAPES)
    except (ImportError, AttributeError):
        yield
        return
    aside: dict[str, np.ndarray] = {}

    def to_lean_graph(*arguments: Any, **options: Any) -> Any:
        graph, weights, *rest = to_graph(*arguments, **options)
        aside.update(_large_and_distinct(weights))
        return graph, {name: tensor for name, tensor in weights.items() if name not in aside}, *rest

    def infer_from_types(graph: Any, weights: dict[str, Any], *rest: Any) -> Any:
        """No shape depends on the values of large float weights."""
        return infer_shapes(
            graph, {name: each for name, each in weights.items() if not _is_large(each)}, *rest
        )

    setattr(exporter, _TO_GRAPH, to_lean_graph)
    setattr(torch._C, _INFER_SHAPES, infer_from_types)
    try:
        yield
    finally:
        setattr(exporter, _TO_GRAPH, to_graph)
        setattr(torch._C, _INFER_SHAPES, infer_shapes)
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
