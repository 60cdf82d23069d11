"""Sessions that run on the providers that were asked for, or raise."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import re
from typing import Any, Callable

import numpy as np

from .options import BUILT_IN, CPU, cache_options, cache_variables, providers_with_options

PLUGIN_MODULES = ("onnxruntime_ep_migraphx", "onnxruntime_ep_amdgpu")
_NUMPY_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(string)": object}


class ProviderSession:
    """A model in ONNX Runtime, as a job uses it."""

    def __init__(self, request: dict[str, Any]) -> None:
        import onnxruntime as ort

        literal = request.get("literal")
        self._session = open_literally(ort, request["model"]) if literal else open_session(ort, request)
        self._device = request["device"] if request["providers"] and not literal else None
        self._quiet = ort.RunOptions()
        self._quiet.log_severity_level = 3
        self.facts = {
            "options": self._session.get_provider_options(),
            "types": {port.name: (port.type, port.shape) for port in self._session.get_outputs()},
        }

    def outputs(self, feed: Any) -> dict[str, np.ndarray]:
        return run_session(self._session, feed, self._quiet)

    def advancing(self) -> Callable[[Any], Any]:
        return advancing(self._session, self._device, self._quiet)

    def prepared(self, feed: Any) -> Callable[[], Any]:
        """A call that does nothing but run the model, to be timed."""
        typed = typed_feed(self._session, feed)
        return lambda: self._session.run(None, typed, self._quiet)


def run_session(session: Any, feed: Any, options: Any = None) -> dict[str, np.ndarray]:
    """Outputs by name. The members of a sequence become `NAME[0]`, `NAME[1]`, …"""
    outputs = {}
    values = session.run(None, typed_feed(session, feed), options)
    for port, value in zip(session.get_outputs(), values):
        members = {f"{port.name}[{i}]": v for i, v in enumerate(value)} if isinstance(value, list) else {}
        for name, member in (members or {port.name: [] if value is None else value}).items():
            array = np.asarray(
                [member[key] for key in sorted(member)] if isinstance(member, dict) else member
            )
            outputs[name] = array.astype(str) if array.dtype == object else array
    return outputs


def advancing(session: Any, device: int | None = None, options: Any = None) -> Callable[[Any], Any]:
    """For generation. With a `device`, every output but the logits stays on that GPU, where the build can."""
    names = [port.name for port in session.get_outputs()]
    types = {port.name: _NUMPY_TYPES.get(port.type) for port in session.get_inputs()}
    place = ["cuda" if device is not None else "cpu"]  # AMD's providers go by that name too

    def bound(feed: Any) -> dict[str, Any]:
        binding = session.io_binding()
        for name, dtype in types.items():
            if isinstance(feed[name], np.ndarray):
                binding.bind_cpu_input(name, np.ascontiguousarray(feed[name], dtype))
            else:
                binding.bind_ortvalue_input(name, feed[name])
        for name in names:
            binding.bind_output(
                name, *(("cpu", 0) if "cpu" in place or name == "logits" else ("cuda", device))
            )
        session.run_with_iobinding(binding, options)
        binding.synchronize_outputs()
        return {
            name: it.numpy() if name == "logits" else it for name, it in zip(names, binding.get_outputs())
        }

    def advance(feed: Any) -> dict[str, Any]:
        try:
            return bound(feed)
        except Exception:  # a build without an allocator for the device; any other fault comes again
            if place[0] == "cpu":
                raise
            place[0] = "cpu"
            return bound(feed)

    return advance


def typed_feed(session: Any, feed: Any) -> dict[str, np.ndarray]:
    with np.errstate(over="ignore"):
        return {
            port.name: np.asarray(feed[port.name], _NUMPY_TYPES.get(port.type))
            for port in session.get_inputs()
        }


def open_literally(ort: Any, model: str, is_fused: bool = False) -> Any:
    """On the CPU and, unless it `is_fused`, node for node as the file states it."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    # The CPU's fusions say nothing about a GPU, and some of them change results.
    if not is_fused:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # File order: the default order may run the range scan's reductions last, with every tensor kept alive.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    # A few runs do not repay a second, repacked copy of the weights, nor idle threads that spin.
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    threads = os.environ.get("OMP_NUM_THREADS", "")  # the share of a job in a batch
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    return ort.InferenceSession(model, options, providers=[CPU])


def installed_providers(ort: Any) -> list[str]:
    """What was compiled in or can be plugged in. That says nothing about whether it loads."""
    found = {name for name, full in BUILT_IN.items() if full in ort.get_available_providers()}
    return [name for name in BUILT_IN if name in found or (name == "migraphx" and plugin_module())]


def plugin_module() -> str | None:
    # The packages of these names on PyPI only reserve them.
    modules = (importlib.import_module(name) for name in PLUGIN_MODULES if importlib.util.find_spec(name))
    return next((module.__name__ for module in modules if hasattr(module, "get_library_paths")), None)


def open_session(ort: Any, request: dict[str, Any]) -> Any:
    """With the optimisations of a server, unless `basic` asks for only those that precede placement."""
    options = ort.SessionOptions()
    options.log_severity_level = 0 if "log_id" in request else 3  # the verbose log names every node's place
    options.logid = request.get("log_id", "")
    if request.get("profile"):
        options.enable_profiling, options.profile_file_prefix = True, request["profile"]
    if request.get("basic"):
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    version = tuple(int(part) for part in re.findall(r"\d+", ort.__version__)[:2])
    folder = request.get("compiled")
    cached = cache_options(folder, version) if folder else {}
    os.environ.update(cache_variables(folder, version) if folder else {})
    try:
        return _open(ort, request, options, version, cached)
    except RuntimeError as error:
        if "option: migraphx_model_cache_dir" not in str(error):
            raise
        return _open(ort, request, options, version, {})  # the first wheels for ROCm 6.4 may predate it


def _open(
    ort: Any, request: dict[str, Any], options: Any, version: tuple[int, ...], cached: dict[str, str]
) -> Any:
    plugin = plugin_module() if request["providers"][:1] == ["migraphx"] else None
    wanted = providers_with_options(request, version, bool(plugin), cached)
    if plugin:
        name, devices = _plugged_in(ort, plugin)
        if request["device"] >= len(devices):
            raise RuntimeError(f"{plugin} finds {len(devices)} GPUs, so no device {request['device']}")
        options.add_provider_for_devices([devices[request["device"]]], wanted[0][1])
        names, providers = [name], None
    else:
        names, providers = [name for name, _ in wanted], [*wanted, CPU]
    session = _strict(ort)(request["model"], options, providers=providers)
    # A provider whose libraries are missing is dropped without an exception.
    if dropped := [name for name in names if name not in session.get_providers()]:
        raise RuntimeError(f"{dropped[0]} was dropped, and the session fell back to the CPU")
    return session


def _strict(ort: Any) -> Any:
    """The constructor retries on the CPU after any error. Before 1.23, no argument stops that."""

    class Session(ort.InferenceSession):
        _enable_fallback = property(lambda _: False, lambda _, value: None)

    return Session


@functools.lru_cache(maxsize=None)
def _plugged_in(ort: Any, module_name: str) -> tuple[str, list[Any]]:
    with contextlib.suppress(ImportError):
        importlib.import_module("migraphx")  # ROCm 10.0's plugin finds its libraries only through this
    module = importlib.import_module(module_name)
    for name, path in zip(module.get_ep_names(), module.get_library_paths()):
        ort.register_execution_provider_library(name, path)
    name = module.get_ep_names()[0]
    return name, [device for device in ort.get_ep_devices() if device.ep_name == name]
