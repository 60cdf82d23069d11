"""Interpreters that hold a real build of ONNX Runtime and numpy, and nothing else.

AMD's builds get stand-ins for ROCm's libraries. The provider's own code then starts, takes options and
places nodes. Nothing is computed, except what the ROCm provider does by copying memory.
"""

import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from convert.system.folders import locked
from tests.amd import stand_ins
from tests.needs import missing

HOME = Path(sys.prefix, "test-runtimes")
WHEELS = {"migraphx": "onnxruntime-migraphx==1.27.1", "rocm": "onnxruntime-rocm==1.22.2.post3"}


@dataclass(frozen=True)
class Runtime:
    provider: str
    folder: Path
    libraries: Path | None = None

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def packages(self):
        return next(self.folder.glob("lib/python*/site-packages"))


def amd_runtime(provider, wheel=None):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        missing("AMD's builds of ONNX Runtime exist only for Linux on x86-64")
    if not (shutil.which("gcc") and shutil.which("nm")):
        missing("the stand-in libraries need gcc and nm")
    runtime = Runtime(provider, _environment(sys.executable, wheel or WHEELS[provider], "numpy"))
    libraries = runtime.folder / f"stand-ins-{stand_ins.revision()}"
    with locked(HOME):
        if not (libraries / "ready").exists():
            user = runtime.packages / f"onnxruntime/capi/libonnxruntime_providers_{provider}.so"
            stand_ins.build(stand_ins.FOR_PROVIDERS, [user], libraries)
            (libraries / "ready").touch()
    return Runtime(provider, runtime.folder, libraries)


def oldest_runtime():
    """ONNX Runtime 1.17 in Python 3.8, as for ROCm 6.1; without that Python, in this one."""
    found = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8.*/bin/python")]
    works = (
        each for each in found if each and not subprocess.run([each, "-V"], capture_output=True).returncode
    )
    return Runtime("cpu", _environment(next(works, sys.executable), "onnxruntime==1.17.0", "numpy<2"))


def _environment(python, wheel, numpy):
    folder = HOME / wheel.replace("==", "-")
    HOME.mkdir(exist_ok=True)
    with locked(HOME):
        if not (folder / "ready").exists():
            subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile", wheel, numpy]
            if (done := subprocess.run(pip, capture_output=True, text=True)).returncode:
                missing(f"pip cannot get {wheel}: {done.stderr.strip().splitlines()[-1]}")
            (folder / "ready").touch()
    return folder
