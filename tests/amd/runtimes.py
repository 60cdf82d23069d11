"""Interpreters that hold a real build of ONNX Runtime and numpy, and nothing else.

AMD's builds get stand-ins for ROCm's libraries. The provider's own code then starts, takes options and
places nodes. Nothing is computed, except what the ROCm provider does by copying memory.
"""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from convert.folders import locked

HERE = Path(__file__).parent
HOME = Path(sys.prefix, "test-runtimes")
WHEELS = {"migraphx": "onnxruntime-migraphx==1.27.1", "rocm": "onnxruntime-rocm==1.22.2.post3"}
# Each library's symbols, and the file with those that must do more than succeed.
LIBRARIES = {
    "libmigraphx_c.so.3": ("migraphx", "migraphx.c"),
    "libhipblas.so.3": ("hipblas|rocblas", None),
    "libhipfft.so.0": ("hipfft", None),
    "libMIOpen.so.1": ("miopen", None),
    "librocm_smi64.so.1": ("rsmi", None),
    "libroctracer64.so.4": ("roctracer", None),
    "libamdhip64.so.7": ("_*hip", "hip.c"),
}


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


def amd_runtime(provider):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("AMD's builds of ONNX Runtime exist only for Linux on x86-64")
    if not (shutil.which("gcc") and shutil.which("nm")):
        pytest.skip("the stand-in libraries need gcc and nm")
    runtime = Runtime(provider, _environment(sys.executable, WHEELS[provider], "numpy"))
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.*")))
    libraries = runtime.folder / f"stand-ins-{hashlib.sha256(sources).hexdigest()[:8]}"
    with locked(HOME):
        if not (libraries / "ready").exists():
            _build(runtime.packages / f"onnxruntime/capi/libonnxruntime_providers_{provider}.so", libraries)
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
                pytest.skip(f"pip cannot get {wheel}: {done.stderr.strip().splitlines()[-1]}")
            (folder / "ready").touch()
    return folder


def _build(provider_library, folder):
    folder.mkdir(exist_ok=True)
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider_library], text=True)
    wanted = dict(re.findall(r"^ +\w (\w+)@?(\S*)$", listing, re.MULTILINE))
    for library, (prefix, file) in LIBRARIES.items():
        own = {name: wanted.pop(name) for name in list(wanted) if re.match(prefix, name)}
        source = (HERE / file).read_text() if file else ""
        for name in (name for name in own if not re.search(rf"\b{name}\(", source)):
            makes_handle = re.search(r"^(hipblas|miopen)Create$|^migraphx_\w+_create$", name)
            body = "static char handle[64]; *out = handle;" if makes_handle else ""
            source += f"int {name}(void **out) {{ {body} return 0; }}\n"
        command = [
            "gcc",
            "-w",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            folder / library,
            f"-Wl,-soname,{library}",
        ]
        if versions := set(own.values()) - {""}:
            blocks = (
                f"{v} {{ {' '.join(f'{name};' for name in own if own[name] == v)} }};" for v in versions
            )
            (folder / "versions").write_text("\n".join(blocks))
            command.append(f"-Wl,--version-script,{folder / 'versions'}")
        subprocess.run(command, input=source, text=True, check=True)
    (folder / "ready").touch()
