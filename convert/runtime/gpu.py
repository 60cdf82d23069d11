"""Running a model on an AMD GPU, where there is one."""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convert.arrays import Arrays, load_arrays, save_arrays
from convert.errors import BadInputError, ConversionError, MissingRequirementError
from convert.processes import run_worker
from convert.runtime import gpu_worker
from convert.runtime.cpu import RunError

_PROVIDERS = {"migraphx": "MIGraphXExecutionProvider", "rocm": "ROCMExecutionProvider"}
_DRIVER = Path("/dev/kfd")


@dataclass(frozen=True)
class GpuRun:
    provider: str
    runtime_version: str
    outputs: list[Arrays]


def providers_to_try(provider: str, runtime: str | None) -> list[str]:
    """The AMD providers that `--provider` and `--runtime` ask for; none means the CPU alone."""
    if runtime and not shutil.which(runtime):
        raise BadInputError(
            f"--runtime {runtime} is not a program.", "Give the path of a Python interpreter."
        )
    if provider == "auto":
        return list(_PROVIDERS) if runtime or _DRIVER.exists() else []
    return [] if provider == "cpu" else [provider]


def run_on_gpu(
    model: Path, feeds: Sequence[Arrays], providers: Sequence[str], runtime: str | None, scratch: Path
) -> GpuRun:
    """Raises MissingRequirementError when no provider loads, and RunError when one loads and fails."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for index, feed in enumerate(feeds):
        save_arrays(folder / f"in-{index}.npz", feed)
    fix = "Install AMD's ONNX Runtime, name a Python that has it with --runtime, or use --provider cpu."
    wanted = " or ".join(providers)
    try:
        run_worker(
            [
                runtime or sys.executable,
                gpu_worker.__file__,
                model,
                folder,
                *map(_PROVIDERS.__getitem__, providers),
            ]
        )
    except ConversionError as error:
        if error.cause.startswith(("ModuleNotFoundError", "ImportError")):
            raise MissingRequirementError(f"The {wanted} provider is not available: {error}.", fix) from error
        raise RunError(f"The {wanted} provider failed: {error}.") from error
    if not (folder / "result.json").exists():
        raise BadInputError(f"--runtime {runtime} is not a Python interpreter.", "Give the path of one.")
    result = json.loads((folder / "result.json").read_text())
    if "unavailable" in result:
        raise MissingRequirementError(
            f"The {wanted} provider is not available: {result['unavailable']}.", fix
        )
    if "error" in result:
        raise RunError(f"The {wanted} provider failed: {result['error']}")
    outputs = [
        dict(zip(names, load_arrays(folder / f"out-{index}.npz").values(), strict=True))
        for index, names in enumerate(result["names"])
    ]
    first = next(short for short, full in _PROVIDERS.items() if full in result["providers"])
    return GpuRun(first, result["version"], outputs)
