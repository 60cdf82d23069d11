"""Which target the installed ONNX Runtime is, from package metadata alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROCM_VERSION_FILE = Path("/opt/rocm/.info/version")

# The first ONNX Runtime release of each of AMD's onnxruntime-rocm wheels, newest first.
_AMD_ROCM_WHEELS = (
    ((1, 22), "rocm-7.0"),
    ((1, 21), "rocm-6.4"),
    ((1, 19), "rocm-6.3"),
    ((1, 18), "rocm-6.2"),
)
_PLUGINS = ("onnxruntime-ep-migraphx", "onnxruntime-ep-amdgpu")
_MIGRAPHX_WHEEL, _ROCM_WHEEL = "onnxruntime-migraphx", "onnxruntime-rocm"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    home: str = ""
    folder: str = ""


def installed_target(packages: Sequence[Package] | None = None) -> str | None:
    """The nearest target's name, or None without an AMD runtime. By default, among this interpreter's."""
    if packages is None:
        packages = [each for name in (*_PLUGINS, _MIGRAPHX_WHEEL, _ROCM_WHEEL) for each in _own(name)]
    # Version 0.0.0 only reserves a name.
    real = {each.name: each for each in reversed(packages) if any(version_numbers(each.version))}
    if real.keys() & _PLUGINS:
        return "plugin"
    if wheel := real.get(_MIGRAPHX_WHEEL):
        return _migraphx_wheel(wheel)
    if wheel := real.get(_ROCM_WHEEL):
        return _rocm_wheel(wheel)
    return None


def _migraphx_wheel(wheel: Package) -> str:
    version = version_numbers(wheel.version)
    if "+rocm" in wheel.version:
        return "rocm-7.14" if version_numbers(wheel.version.partition("+rocm")[2]) >= (7, 13) else "rocm-7.2"
    if version[:2] > (1, 23):
        return "ort-1.27-migraphx"
    # AMD and PyPI both have a 1.23.2, and only AMD's takes the longer operator list. PyPI's names
    # its builder's repository as its home page, where AMD's source keeps ONNX Runtime's.
    if "onnxruntime.ai" not in wheel.home:
        return "ort-1.23-migraphx"
    return "rocm-7.2" if version >= (1, 23, 2) else "rocm-7.1"


def _rocm_wheel(wheel: Package) -> str:
    version = version_numbers(wheel.version)
    if version >= (1, 22, 2):
        return "ort-1.22-rocm"
    for first, name in _AMD_ROCM_WHEELS:
        if version >= first:
            return name
    return "rocm-6.0" if _rocm_release() == (6, 0) else "rocm-6.1"  # both wheels call themselves 1.17.0


def _own(name: str) -> list[Package]:
    return [
        Package(name, found.version, found.metadata.get_all("Home-page", [""])[0])
        for found in metadata.distributions(name=name)
    ]


def _rocm_release() -> tuple[int, ...]:
    try:
        return version_numbers(ROCM_VERSION_FILE.read_text(errors="replace"))[:2]
    except OSError:
        return ()


def version_numbers(version: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]+", version or "")[:3])
