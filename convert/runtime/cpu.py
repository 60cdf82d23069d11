"""Running a model on the CPU provider, node for node as the file states it."""

import dataclasses
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from convert.errors import ConversionError, require
from convert.graph.signature import inputs_of
from convert.graph.skeleton import read_skeleton
from convert.graph.store import StoredModel
from convert.results.generation import STEP, Generation
from convert.runtime.child.generation import generate
from convert.runtime.child.sessions import open_literally, run_session
from convert.runtime.child_process import ChildResult, ask_child, without_paths
from convert.runtime.providers import Backend
from convert.system.arrays import Arrays, Feed

Watch = Callable[[Arrays], None]


class RunError(ConversionError):
    """ONNX Runtime could not load or run a model."""


class Cpu:
    """The CPU provider of this process."""

    @property
    def version(self) -> str:
        return str(require("onnxruntime", "cpu").__version__)

    def run(self, model: StoredModel, feeds: Iterable[Feed]) -> Iterator[Arrays]:
        yield from map(opened(model), feeds)

    def generate(
        self,
        graphs: Mapping[str, StoredModel],
        rules: Generation,
        feeds: Sequence[Feed],
        watch: Watch | None = None,
    ) -> list[Arrays]:
        """`watch` is shown the outputs of each run of a graph."""

        def advance(run: Callable[[Feed], Arrays], feed: Feed) -> Arrays:
            outputs = run(feed)
            if watch:
                watch(outputs)
            return outputs

        steps = {name: (each.proto, partial(advance, opened(each))) for name, each in graphs.items()}
        return generated(steps, rules, feeds)

    def output_types(self, model: StoredModel) -> dict[str, tuple[str, list[Any]]]:
        return {port.name: (port.type, port.shape) for port in _session(model.save()).get_outputs()}


class ChildCpu(Cpu):
    """The CPU provider of the interpreter that --runtime names."""

    def __init__(self, backend: Backend) -> None:
        self._backend = Backend(dataclasses.replace(backend.settings, provider="cpu"), (), backend.facts)

    @property
    def version(self) -> str:
        return str(self._backend.facts["version"])

    def run(self, model: StoredModel, feeds: Iterable[Feed]) -> Iterator[Arrays]:
        return iter(self._ask(self._backend.request("run", model.save()), list(feeds)).outputs)

    def generate(
        self,
        graphs: Mapping[str, StoredModel],
        rules: Generation,
        feeds: Sequence[Feed],
        watch: Watch | None = None,
    ) -> list[Arrays]:
        assert watch is None  # only a conversion watches, and it has an ONNX Runtime of its own
        files = {name: each.save() for name, each in graphs.items()}
        return self._ask(generation_request(self._backend, files, rules), feeds).outputs

    def output_types(self, model: StoredModel) -> dict[str, tuple[str, list[Any]]]:
        return self._ask(self._backend.request("run", model.save()), []).facts["types"]

    def _ask(self, request: dict[str, Any], feeds: Sequence[Feed]) -> ChildResult:
        result = ask_child(
            self._backend.python,
            request | {"literal": True},
            feeds,
            seconds=self._backend.settings.provider_timeout,
        )
        if result.error:
            raise RunError(f"ONNX Runtime {self.version} cannot run the model: {result.error}")
        return result


OWN_CPU = Cpu()


def opened(model: StoredModel, *, is_fused: bool = False) -> Callable[[Feed], Arrays]:
    """One session on this process's CPU provider, for any number of runs.

    With the provider's own fusions it is faster, which is good enough for a ranking, but not for a verdict.
    """
    session = _session(model.save(), is_fused)

    def run(feed: Feed) -> Arrays:
        try:
            return run_session(session, feed)
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model: {without_paths(str(error))}") from error

    return run


def generated(
    graphs: Mapping[str, tuple[onnx.ModelProto, Callable[[Any], Arrays]]],
    rules: Generation,
    feeds: Sequence[Feed],
) -> list[Arrays]:
    """Each graph is given with what runs it."""
    steps, inputs = (
        {name: it[1] for name, it in graphs.items()},
        {name: _inputs(it[0]) for name, it in graphs.items()},
    )
    return [generate(steps, inputs, vars(rules), feed) for feed in feeds]


def cpu_beside(backend: Backend) -> Cpu:
    """An install that has no ONNX Runtime uses that of --runtime."""
    is_there = backend.settings.runtime and "version" in backend.facts
    return ChildCpu(backend) if is_there and not importlib.util.find_spec("onnxruntime") else OWN_CPU


def generation_request(backend: Backend, files: Mapping[str, Path], rules: Generation) -> dict[str, Any]:
    return backend.request("generate", files[STEP]) | {
        "graphs": {name: backend.request("generate", file) for name, file in files.items()},
        "inputs": {name: _inputs(read_skeleton(file).model) for name, file in files.items()},
        "rules": dataclasses.asdict(rules),
    }


def _inputs(model: onnx.ModelProto) -> dict[str, Any]:
    return {port.name: (port.shape, port.dtype) for port in inputs_of(model)}


def _session(path: Path, is_fused: bool = False) -> Any:
    ort = require("onnxruntime", "cpu")
    try:
        return open_literally(ort, str(path), is_fused)
    except Exception as error:
        raise RunError(f"ONNX Runtime cannot load the model: {without_paths(str(error))}") from error
