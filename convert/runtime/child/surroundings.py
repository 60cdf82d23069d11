"""What an interpreter has installed, and which GPU and libraries a started provider uses."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from importlib import metadata
from pathlib import Path
from typing import Any

_OF_INTEREST = re.compile(r"(onnxruntime|tensorflow|rocm_sdk_core|torch-|numpy-|migraphx)", re.IGNORECASE)
_DEVICE_PROPERTIES_BYTES = 4096  # hipDeviceProp_t has 1,472


def packages() -> list[dict[str, str]]:
    """From metadata alone. Two folders of one name both count."""
    found = []
    for package in metadata.distributions():
        folder = Path(str(getattr(package, "_path", "")))
        if _OF_INTEREST.match(folder.name) and package.metadata["Name"]:
            found.append(
                {
                    "name": package.metadata["Name"].lower().replace("_", "-"),
                    "version": package.version or "",
                    "home": (package.metadata.get_all("Home-page") or [""])[0],
                    "folder": str(folder.resolve().parent),
                }
            )
    return [dict(fields) for fields in dict.fromkeys(tuple(each.items()) for each in found)]


def loaded_libraries() -> dict[str, Any]:
    """The size and the time of each of ROCm's libraries in this process."""
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
        paths = set(re.findall(r" (/.*/lib(?:migraphx|amdhip64|onnxruntime_providers)[^/\n]*)\n", maps))
        return {path: [Path(path).stat().st_size, Path(path).stat().st_mtime_ns] for path in sorted(paths)}
    return {}


def migraphx_version() -> str | None:
    """Of the one that is loaded: 2.14 is in libmigraphx.so.2014000."""
    found = re.search(r"libmigraphx\.so\.(\d+)(\d{3})\d{3}", " ".join(loaded_libraries()))
    return found and f"{found[1]}.{int(found[2])}"


def gpu_of(device: int, libraries: dict[str, Any]) -> dict[str, str]:
    """As HIP sees it, so after HIP_VISIBLE_DEVICES and any override."""
    for path in (path for path in libraries if "libamdhip64" in path):
        with contextlib.suppress(OSError, AttributeError):
            properties = ctypes.create_string_buffer(_DEVICE_PROPERTIES_BYTES)
            if ctypes.CDLL(path, os.RTLD_NOLOAD).hipGetDevicePropertiesR0600(properties, device) == 0:
                target = re.search(rb"gfx[0-9a-f]+", properties.raw[256:])  # behind the name
                name = properties.value.decode(errors="replace")
                return {"gpu": name, "gfx": target[0].decode() if target else ""}
    return {}
