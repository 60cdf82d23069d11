"""One session for each of a model's graphs, on any provider. The CPU computes what the GPU would."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from convert.graph.store import StoredModel
from convert.results.generation import Generation
from convert.runtime.as_compiled import as_compiled
from convert.runtime.cpu import cpu_beside, generated, generation_request, opened
from convert.runtime.evaluate import runnable
from convert.runtime.execution import Waiting, check_answer, open_stream
from convert.runtime.providers import Backend
from convert.serving.buckets import Compute
from convert.serving.card import ModelCard
from convert.serving.loading import engine_of
from convert.serving.model import Engine
from convert.sources.onnx_file import open_onnx
from convert.system.arrays import Arrays
from convert.system.processes import scratch_folder


@contextmanager
def open_engine(card: ModelCard, backend: Backend, waiting: Waiting) -> Iterator[Engine]:
    """A graph is loaded when it is first needed."""
    with ExitStack() as stack:
        sessions = _Sessions(backend, stack, waiting)
        compute = cache(sessions.compute)
        yield engine_of(card, backend, lambda file, feeds: compute(file)(feeds), sessions.generator)


class _Sessions:
    def __init__(self, backend: Backend, stack: ExitStack, waiting: Waiting) -> None:
        self._backend, self._stack, self._waiting = backend, stack, waiting
        self._scratch = stack.enter_context(scratch_folder())

    def compute(self, file: Path) -> Compute:
        if self._backend.is_own_cpu:
            run = opened(self._emulated(file))
            return lambda feeds: list(map(run, feeds))
        return self._in_child(self._backend.request("run", self._for_child(file)), [file])

    def generator(self, files: Mapping[str, Path], rules: Generation) -> Compute:
        if self._backend.is_own_cpu:
            models = {name: self._emulated(file) for name, file in files.items()}
            return partial(generated, {name: (it.proto, opened(it)) for name, it in models.items()}, rules)
        own = {name: self._for_child(file) for name, file in files.items()}
        return self._in_child(generation_request(self._backend, own, rules), list(files.values()))

    def _emulated(self, file: Path) -> StoredModel:
        cpu = cpu_beside(self._backend)
        return runnable(as_compiled(open_onnx(file, self._scratch, cpu)[0]), cpu)

    def _for_child(self, file: Path) -> Path:
        return self._emulated(file).save() if self._backend.name == "cpu" else file

    def _in_child(self, request: dict[str, Any], files: Sequence[Path]) -> Compute:
        backend, is_first = self._backend, True
        request |= {"literal": backend.name == "cpu"}
        ask = self._stack.enter_context(open_stream(backend, request, files, self._waiting))

        def compute(feeds: Sequence[Arrays]) -> list[Arrays]:
            nonlocal is_first
            check_answer(backend, files[0], answer := ask(feeds), has_placement=is_first)
            is_first = False
            return answer.outputs

        return compute
