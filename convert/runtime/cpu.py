"""Running a model on the CPU provider, node for node as the file states it."""

import dataclasses
import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convert.errors import ConversionError, require
from convert.graph.store import StoredModel
from convert.runtime.child.sessions import open_literally, run_session
from convert.runtime.child_process import Answer, ask_child, without_paths
from convert.runtime.providers import Backend
from convert.system.arrays import Arrays

_lender: ContextVar[Backend | None] = ContextVar("lender", default=None)


class RunError(ConversionError):
    """ONNX Runtime could not load or run a model."""


@contextmanager
def borrowing_from(backend: Backend) -> Iterator[None]:
    """An install that has no ONNX Runtime uses that of --runtime within this block."""
    is_needed = (
        backend.settings.runtime
        and "version" in backend.facts
        and not importlib.util.find_spec("onnxruntime")
    )
    token = _lender.set(backend if is_needed else None)
    try:
        yield
    finally:
        _lender.reset(token)


def runtime_version() -> str:
    lender = _lender.get()
    return str(lender.facts["version"] if lender else require("onnxruntime", "cpu").__version__)


def run_on_cpu(model: StoredModel, feeds: Iterable[Mapping[str, np.ndarray]]) -> Iterator[Arrays]:
    if lender := _lender.get():
        yield from _borrowed(lender, model.save(), list(feeds)).outputs
        return
    session = _session(model.save())
    for feed in feeds:
        try:
            outputs = run_session(session, feed)
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model: {without_paths(str(error))}") from error
        yield outputs


def check_loads(path: Path) -> None:
    """`onnx.checker` passes FP16 graphs that the runtime cannot load, so ask the runtime."""
    _output_types(path)


def runtime_types(model: StoredModel, names: list[str]) -> list[onnx.ValueInfoProto]:
    """The types and shapes of tensors that only the runtime can infer: those behind its own operators."""
    probe = model.copy()
    probe.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    ports = _output_types(probe.save())
    # The runtime gives an empty list for an unknown shape, as for a scalar.
    return [
        onnx.helper.make_tensor_value_info(
            name, onnx.TensorProto.DataType.Value(match[1].upper()), shape or None
        )
        for name, (kind, shape) in ((name, ports[name]) for name in names)
        if (match := re.fullmatch(r"tensor\((\w+)\)", kind))
    ]


def _output_types(path: Path) -> dict[str, tuple[str, list[Any]]]:
    if lender := _lender.get():
        return _borrowed(lender, path).facts["types"]
    return {port.name: (port.type, port.shape) for port in _session(path).get_outputs()}


def _session(path: Path) -> Any:
    ort = require("onnxruntime", "cpu")
    try:
        return open_literally(ort, str(path))
    except Exception as error:
        raise RunError(f"ONNX Runtime cannot load the model: {without_paths(str(error))}") from error


def _borrowed(lender: Backend, path: Path, feeds: Sequence[Mapping[str, np.ndarray]] = ()) -> Answer:
    on_cpu = Backend(dataclasses.replace(lender.settings, provider="cpu"))
    request = on_cpu.request("run", path) | {"literal": True}
    answer = ask_child(lender.python, request, feeds, seconds=lender.settings.provider_timeout)
    if answer.error:
        raise RunError(f"ONNX Runtime {runtime_version()} cannot run the model: {answer.error}")
    return answer
