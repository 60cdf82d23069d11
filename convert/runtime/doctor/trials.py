"""Checks that use the providers: whether their libraries load, and whether they compute."""

import contextlib
import dataclasses
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from convert.errors import MissingRequirementError
from convert.recipe.types import Recipe
from convert.runtime.doctor import releases
from convert.runtime.doctor.findings import DoctorFinding
from convert.runtime.doctor.machine import Machine
from convert.runtime.doctor.software import Software
from convert.runtime.execution import Waiting, execute
from convert.runtime.providers import Backend, start_providers, took_no_work
from convert.system.processes import scratch_folder

_PACKAGES = {
    "libamdhip64": "hip-runtime-amd",
    "libMIOpen": "miopen-hip",
    "libmigraphx": "migraphx",
    "librocm_smi64": "rocm-smi-lib",
    "libroctracer64": "roctracer",
    "libroctx64": "roctracer",
}
# A convolution and a matrix product, since each has a library of its own.
_TRIAL = """<ir_version: 8, opset_import: ["": 17]>
    trial (float[1,4,8,8] x) => (float[1,4,8,8] y) {
        c = Conv(x, kernel)  r = Relu(c)  y = MatMul(r, matrix) }"""
_TOLERANCE = 1e-2  # it looks for a GPU that computes nonsense, not for rounding


def check_libraries(
    provider: str, facts: dict[str, Any], machine: Machine, software: Software
) -> Iterator[DoctorFinding]:
    """The loader's own error names only the first that is missing."""
    libraries = [Path(facts["folder"], "capi", f"libonnxruntime_providers_{provider}.so")]
    libraries = (provider == "migraphx" and facts.get("plugin_libraries")) or libraries
    listing = ""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["ldd", *libraries], capture_output=True, text=True, timeout=60).stdout
    if missing := list(dict.fromkeys(re.findall(r"(\S+) => not found", listing))):
        detail = f"The {provider} provider cannot load {', '.join(missing)}."
        yield DoctorFinding("error", "library-missing", detail, _library_fix(missing, machine, software))


def try_provider(provider: str, settings: Recipe, fix: str, waiting: Waiting | None) -> DoctorFinding:
    def failed(why: str) -> DoctorFinding:
        return DoctorFinding(
            "error", "inference-failed", f"A small model fails on {provider}: {why.rstrip('.')}.", fix
        )

    settings = dataclasses.replace(settings, cache=False)
    try:
        backend = Backend(settings) if provider == "cpu" else start_providers(settings, (provider,))
    except MissingRequirementError as error:
        return failed(error.cause.partition(": ")[2])
    generator = np.random.default_rng(0)
    x, kernel, matrix = (
        generator.standard_normal(shape, np.float32) for shape in ((1, 4, 8, 8), (4, 4, 1, 1), (8, 8))
    )
    model = onnx.parser.parse_model(_TRIAL)
    model.graph.initializer.extend(map(numpy_helper.from_array, (kernel, matrix), ("kernel", "matrix")))
    with scratch_folder() as folder:
        onnx.save(model, folder / "trial.onnx")
        answer = execute(backend, folder / "trial.onnx", [{"x": x}], waiting=waiting)
    if error_text := answer.error or took_no_work(backend, answer):
        return failed(error_text)
    want = np.einsum("oi,nihw->nohw", kernel[..., 0, 0], x).clip(0) @ matrix
    got = answer.outputs[0]["y"]
    if got.shape != want.shape or not np.abs(got - want).max() <= _TOLERANCE * np.abs(want).max():
        return failed("its result is wrong")
    where = f" ({backend.facts['gpu']})" if backend.facts.get("gpu") else ""
    return DoctorFinding("ok", "inference", f"A small model gives the right result on {provider}{where}.")


def _library_fix(missing: list[str], machine: Machine, software: Software) -> str:
    python = shlex.quote(software.python)
    if software.rocm[:2] == (10, 0) and software.named("migraphx"):
        return releases.linking_command(python)
    folders = [
        folder for rocm in machine.rocm_folders() for folder in (rocm / "lib", rocm / "lib/migraphx/lib")
    ]
    homes = {name: next((each for each in folders if (each / name).exists()), None) for name in missing}
    absent = [name for name, home in homes.items() if not home]
    stems = [name.partition(".so")[0] for name in absent]
    if not absent:
        paths = ":".join(dict.fromkeys(machine.shown(home) for home in homes.values() if home))
        return f'export LD_LIBRARY_PATH={shlex.quote(paths)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
    if any(any(folder.glob(f"{stem}.so.*")) for folder in folders for stem in stems):
        return software.runtime_fix  # ROCm has them, in another release
    if not software.rocm:
        return software.rocm_fix
    if software.rocm >= releases.FIRST_BY_PIP:
        is_only_migraphx = all("migraphx" in stem for stem in stems) and software.rocm[:2] != (10, 0)
        advice = "  # or amdrocm-migraphx, from its own package repository"
        return (
            releases.migraphx_command(software.rocm, python) + advice
            if is_only_migraphx
            else software.runtime_fix
        )
    names = (
        next((name for lib, name in _PACKAGES.items() if stem.startswith(lib)), stem[3:].lower())
        for stem in stems
    )
    return f"sudo {machine.installer} install {' '.join(map(shlex.quote, dict.fromkeys(names)))}"
