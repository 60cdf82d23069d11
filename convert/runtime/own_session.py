"""A session in this process, for a server. Any other use of a GPU provider is in a child process."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from convert.errors import BadInputError, ConversionError, MissingRequirementError, require
from convert.graph.input_spec import Port
from convert.recipe.types import Recipe
from convert.results.generation import Generation
from convert.runtime.child.generation import Advance, generate
from convert.runtime.child.sessions import advancing, installed_providers, open_session, run_session
from convert.runtime.child_process import without_paths
from convert.runtime.compile_cache import refuse_collisions, shares_a_folder, stated_folder
from convert.runtime.placement_log import SHORT_NAMES
from convert.runtime.providers import Backend, choose_backend
from convert.system.arrays import Arrays

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


def own_backend(settings: Recipe) -> Backend:
    def installed(settings: Recipe, wanted: tuple[str, ...]) -> Backend:
        ort = require("onnxruntime", "cpu")
        providers = tuple(name for name in wanted if name in installed_providers(ort))
        return Backend(settings, providers, {"version": ort.__version__})

    return choose_backend(settings, described=True, start=installed)


class OwnSession:
    """It runs on the backend's providers, or raises."""

    def __init__(self, backend: Backend, file: Path) -> None:
        if not file.is_file():
            raise BadInputError(f"{file} is neither a bundle nor an ONNX file.", "Check the path.")
        self._backend, self._file, self._scratch = backend, file, tempfile.TemporaryDirectory()
        # A profile names each node's provider, in every release, and without a flood on standard error.
        profile = str(Path(self._scratch.name, "profile")) if backend.providers else None
        request = backend.request("serve", file) | {"profile": profile} | stated_folder(backend)
        needs_folder = request["in_model_folder"] and any(file.parent.glob("*[._]data"))
        try:
            with chdir(file.parent) if needs_folder else nullcontext():
                self._session = _opened(request, on_cpu=not backend.providers)
        except Exception as error:  # ONNX Runtime's errors share no base
            kind = MissingRequirementError if backend.providers else BadInputError
            cause = f"The {backend.name} provider cannot load {file}: {without_paths(str(error))}"
            raise kind(cause, "convert audit and convert doctor may say more.") from error
        self.inputs = list(map(_port, self._session.get_inputs()))
        self.outputs = list(map(_port, self._session.get_outputs()))
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)
        if shares_a_folder(backend, in_this_process=True):
            refuse_collisions(file, self.metadata, self.inputs, backend)
        if not profile:
            self._scratch.cleanup()

    def run(self, feed: Arrays) -> Arrays:
        return self._guarded(partial(run_session, self._session), feed)

    def advancing(self) -> Advance:
        device = self._backend.settings.device if self._backend.providers else None
        return partial(self._guarded, advancing(self._session, device))

    def _guarded(self, run: Advance, feed: Arrays) -> Arrays:
        try:
            return run(feed)
        except Exception as error:
            cause = f"The {self._backend.name} provider cannot run {self._file}: {without_paths(str(error))}"
            raise ConversionError(cause, "Check the values of the inputs.") from error

    def placement(self, feed: Arrays) -> list[tuple[str, str]]:
        """The provider and the operator of each node that this first run uses. It ends the profile."""
        with self._scratch:
            self.run(feed)
            events = json.loads(Path(self._session.end_profiling()).read_text(errors="replace"), strict=False)
        nodes = (each["args"] for each in events if "provider" in each.get("args", ()))
        placed = [(SHORT_NAMES.get(it["provider"], it["provider"]), it["op_name"]) for it in nodes]
        return [(provider, op) for provider, op in placed if not op.startswith("Memcpy")]


def _opened(request: dict[str, Any], *, on_cpu: bool) -> Any:
    ort = require("onnxruntime", "cpu")
    try:
        return open_session(ort, request)
    except Exception:
        if not on_cpu:
            raise
        from convert.runtime.loadable import loadable  # a server seldom needs onnx

        with loadable(Path(request["model"])) as file:
            return open_session(ort, request | {"model": str(file)})


def generator(
    sessions: Mapping[str, OwnSession], rules: Generation
) -> Callable[[Sequence[Arrays]], list[Arrays]]:
    graphs = {name: each.advancing() for name, each in sessions.items()}
    inputs = {name: {it.name: (it.shape, it.dtype) for it in each.inputs} for name, each in sessions.items()}
    return lambda feeds: [generate(graphs, inputs, vars(rules), feed) for feed in feeds]


def _port(value: Any) -> Port:
    dtype = value.type.removeprefix("tensor(").removesuffix(")")
    return Port(value.name, _DTYPES.get(dtype, dtype), tuple(value.shape))
