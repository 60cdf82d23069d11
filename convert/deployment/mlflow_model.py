"""An MLflow model, written by MLflow's own library."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convert.bundle.layout import MODEL
from convert.bundle.writing import staging_folder
from convert.checks.serving import serving_of
from convert.checks.verdict import current_validations, failed_checks, has_run_on_a_gpu, parity_runs
from convert.deployment.request import PackageRequest, shipped_model
from convert.errors import BadInputError, require
from convert.graph.input_spec import DTYPES, Port
from convert.graph.write import SINGLE_FILE_LIMIT
from convert.results.deployment import PackagedModel
from convert.results.manifest import Manifest
from convert.runtime.child.options import cache_options, spelled
from convert.system.folders import locked, swap_in
from convert.system.processes import scratch_folder
from convert.targets.registry import get_target

_LISTING = "convert-files.txt"  # what a later package may replace
_NOTES = (
    "MLflow only logs a warning when a provider does not start, and then serves on the CPU. Watch for that.",
    "Serve it with --env-manager local: its requirements leave out ONNX Runtime, of which you need AMD's.",
)


def package(request: PackageRequest) -> tuple[list[PackagedModel], list[str]]:
    """Also returns the notes."""
    manifest, graph = request.bundle.manifest, request.bundle.graph_at(request.path)
    if (target := get_target(manifest.target)).is_plugin:
        raise BadInputError(
            "MLflow does not register AMD's plugin provider, so it would serve this bundle on the CPU.",
            "Serve it with convert.load or Triton, or export it for a --target up to rocm-7.14.",
        )
    if request.max_batch or request.name:
        raise BadInputError("--max-batch and --name apply only to --format triton.", "Leave them out.")
    _check_replaceable(folder := request.output.resolve())
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow, serving = require("mlflow", "mlflow"), serving_of(manifest)
    cached = (
        cache_options(request.compile_cache, target.runtime)
        if request.compile_cache and target.migraphx
        else {}
    )
    if request.compile_cache and not cached:
        raise BadInputError(
            f"{target.name} has no folder for compiled programs.", "Leave out --compile-cache."
        )
    options = [
        serving.provider_options[0] | spelled("migraphx", cached, target.runtime, False),
        *serving.provider_options[1:],
    ]
    schemas = (
        mlflow.types.Schema([_spec(mlflow, it) for it in ports])
        for ports in (graph.record.inputs, graph.record.outputs)
    )
    with staging_folder(folder) as staged, scratch_folder() as scratch:
        model = shipped_model(graph, scratch)
        is_large = model.size >= SINGLE_FILE_LIMIT
        require("mlflow.onnx", "mlflow").save_model(
            onnx.load(model.save()),
            staged,
            signature=mlflow.models.ModelSignature(*schemas),
            pip_requirements=["numpy", "onnx"],
            onnx_execution_providers=[
                [name, each] if each else name for name, each in zip(serving.providers, options, strict=True)
            ],
            metadata={"convert": _results(manifest)},
            extra_files=list(map(str, request.companions)),
            save_as_external_data=is_large,
            **{"location": f"{MODEL}.data"} if is_large else {},
        )
        (staged / _LISTING).write_text("\n".join([_LISTING, *_names_in(staged)]))
        with locked(folder.parent):
            _check_replaceable(folder)
            swap_in(staged, folder)
    return [PackagedModel(manifest.name, request.output)], list(_NOTES)


def _spec(mlflow: Any, port: Port) -> Any:
    if port.dtype not in (*DTYPES, "object") or port.shape is None:
        cause = f"An MLflow signature cannot describe {port}: it takes only tensors of a known rank."
        raise BadInputError(cause, "Export the model without it.")
    shape = [size if isinstance(size, int) else -1 for size in port.shape]
    return mlflow.types.TensorSpec(np.dtype(str if port.dtype == "object" else port.dtype), shape, port.name)


def _results(manifest: Manifest) -> dict[str, Any]:
    errors = {each.name: each.relative_error for each in manifest.parity.outputs}
    return {
        **{key: getattr(manifest, key) for key in ("name", "target", "precision")},
        "passed": manifest.passed and not failed_checks(manifest),
        "weights": vars(manifest.weights),
        "placement": {key: getattr(manifest.audit, key) for key in ("passed", "basis", "outcome")},
        "parity": {"passed": manifest.parity.passed, "basis": manifest.parity.basis, "errors": errors},
        "has_run_on_a_gpu": has_run_on_a_gpu(parity_runs(manifest)),
        "validations": [
            {"time": it.time, "provider": it.parity.provider, "passed": it.passed}
            for it in current_validations(manifest)
        ],
    }


def _names_in(folder: Path) -> list[str]:
    return [
        os.path.relpath(Path(parent, name), folder) for parent, _, names in os.walk(folder) for name in names
    ]


def _check_replaceable(folder: Path) -> None:
    own = (
        (folder / _LISTING).read_text(errors="replace").splitlines() if (folder / _LISTING).is_file() else []
    )
    is_special = folder.is_file() or folder.is_mount() or folder == Path.cwd()
    if is_special or set(_names_in(folder)) - set(own):
        raise BadInputError(
            f"{folder} is not an earlier package and nothing else, so it is not replaced.",
            "Name a new folder with -o.",
        )
