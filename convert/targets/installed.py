"""Which target the installed ONNX Runtime is, from package metadata alone."""

import re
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


def installed_target() -> str | None:
    """The nearest target's name, or None when no AMD runtime is installed."""
    if _distribution("onnxruntime-ep-migraphx") or _distribution("onnxruntime-ep-amdgpu"):
        return "plugin"
    if wheel := _distribution("onnxruntime-migraphx"):
        return _migraphx_wheel(wheel)
    if wheel := _distribution("onnxruntime-rocm"):
        return _rocm_wheel(wheel)
    return None


def _migraphx_wheel(wheel: metadata.Distribution) -> str:
    version = _numbers(wheel.version)
    if "+rocm" in wheel.version:
        return "rocm-7.2"
    if version[:2] > (1, 23):
        return "ort-1.27-migraphx"
    # AMD and PyPI both have a 1.23.2, and only AMD's takes the longer operator list. PyPI's names
    # its builder's repository as its home page, where AMD's source keeps ONNX Runtime's.
    if "onnxruntime.ai" not in wheel.metadata.get_all("Home-page", [""])[0]:
        return "ort-1.23-migraphx"
    return "rocm-7.2" if version >= (1, 23, 2) else "rocm-7.1"


def _rocm_wheel(wheel: metadata.Distribution) -> str:
    version = _numbers(wheel.version)
    if version >= (1, 22, 2):
        return "ort-1.22-rocm"
    for first, name in _AMD_ROCM_WHEELS:
        if version >= first:
            return name
    return "rocm-6.0" if _rocm_release() == (6, 0) else "rocm-6.1"  # both wheels call themselves 1.17.0


def _distribution(name: str) -> metadata.Distribution | None:
    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    return found if any(_numbers(found.version)) else None  # 0.0.0 only reserves a name


def _rocm_release() -> tuple[int, ...]:
    try:
        return _numbers(ROCM_VERSION_FILE.read_text(errors="replace"))[:2]
    except OSError:
        return ()


def _numbers(version: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]+", version or "")[:3])
