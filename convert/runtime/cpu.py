"""Running a model on the CPU provider, node for node as the file states it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convert.arrays import Arrays
from convert.errors import ConversionError, brief, require
from convert.graph.store import StoredModel
from convert.runtime.gpu_worker import run_session


class RunError(ConversionError):
    """ONNX Runtime could not load or run a model."""


def runtime_version() -> str:
    return str(require("onnxruntime", "cpu").__version__)


def run_on_cpu(model: StoredModel, feeds: Iterable[Mapping[str, np.ndarray]]) -> Iterator[Arrays]:
    session = _session(model.save())
    for feed in feeds:
        try:
            outputs = run_session(session, feed)
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model: {_without_paths(error)}") from error
        yield outputs


def check_loads(path: Path) -> None:
    """`onnx.checker` passes FP16 graphs that the runtime cannot load, so ask the runtime."""
    _session(path)


def runtime_types(model: StoredModel, names: list[str]) -> dict[str, int]:
    """The element types of tensors that only the runtime can infer: those behind its own operators."""
    probe = model.copy()
    probe.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    matches = {
        out.name: re.fullmatch(r"tensor\((\w+)\)", out.type) for out in _session(probe.save()).get_outputs()
    }
    return {
        name: onnx.TensorProto.DataType.Value(match[1].upper()) for name in names if (match := matches[name])
    }


def _session(path: Path) -> Any:
    ort = require("onnxruntime", "cpu")
    options = ort.SessionOptions()
    options.log_severity_level = 4
    # The CPU's fusions say nothing about a GPU, and some of them change results.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # File order: the default order may run the range scan's reductions last, with every tensor kept alive.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    # A few runs do not repay a second, repacked copy of the weights, nor idle threads that spin.
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(f"ONNX Runtime cannot load the model: {_without_paths(error)}") from error


def _without_paths(error: Exception) -> str:
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:", "", str(error))
    return brief(Exception(re.sub(r"/\S+\.(?:cc|h):\d+ (?:[^(\n]*\([^)]*\)(?: const)? )?", "", text)))
