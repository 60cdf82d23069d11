"""Provider options, as each release of ONNX Runtime spells them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

CPU = "CPUExecutionProvider"
BUILT_IN = {
    "migraphx": "MIGraphXExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "cuda": "CUDAExecutionProvider",
}
_SWITCHES = ("_enable", "exhaustive_tune", "use_native_calibration_table")
FIRST_WITH_CACHE_FOLDER = (1, 21)  # AMD's wheel for ROCm 6.4
# Earlier releases keep one program in one file, and are told so by variables: their Python options
# `migraphx_save_compiled_model` and `migraphx_load_compiled_model` switch FP16 on instead.
_PROGRAM_PATH_VARIABLES = {(1, 18): "COMPILE_PATH", (1, 19): "COMPILED_PATH"}
SINGLE_PROGRAM = "single-program.mxr"


def providers_with_options(
    request: dict[str, Any], version: tuple[int, ...], plugin: bool, cached: dict[str, str]
) -> list[tuple[str, dict[str, str]]]:
    """The plugin needs `device_id` too: the device that it is added for only holds its buffers."""
    wanted = []
    for index, provider in enumerate(request["providers"]):
        given = {
            "device_id": request["device"],
            **(cached if provider == "migraphx" else {}),
            **(request["options"] if index == 0 else {}),
        }
        wanted.append((BUILT_IN[provider], spelled(provider, given, version, plugin)))
    return wanted


def spelled(provider: str, options: dict[str, Any], version: tuple[int, ...], plugin: bool) -> dict[str, str]:
    """An option may be given with or without its prefix, and a switch as 1, true or True."""
    return {_name(provider, key, version, plugin): _value(key, value) for key, value in options.items()}


def cache_options(folder: str, version: tuple[int, ...]) -> dict[str, str]:
    return {"cache_dir": folder} if version >= FIRST_WITH_CACHE_FOLDER else {}


def cache_variables(folder: str, version: tuple[int, ...]) -> dict[str, str]:
    if version not in _PROGRAM_PATH_VARIABLES:
        return {}
    program = Path(folder, SINGLE_PROGRAM)
    action = "LOAD" if program.exists() else "SAVE"
    return {
        f"ORT_MIGRAPHX_{action}_COMPILED_MODEL": "1",
        f"ORT_MIGRAPHX_{action}_{_PROGRAM_PATH_VARIABLES[version]}": str(program),
    }


def _name(provider: str, key: str, version: tuple[int, ...], plugin: bool) -> str:
    if provider != "migraphx":
        return "gpu_mem_limit" if key == "mem_limit" else key
    bare = key[len("migraphx_") :] if key.startswith("migraphx_") else key
    if bare in ("cache_dir", "model_cache_dir"):
        bare = "cache_dir" if plugin else "model_cache_dir"
    elif bare.endswith("use_native_calibration_table"):
        bare = ("int8_" if version >= (1, 21) else "") + "use_native_calibration_table"
    elif bare == "gpu_mem_limit":
        bare = "mem_limit"
    return bare if plugin or bare == "device_id" else f"migraphx_{bare}"


def _value(key: str, value: Any) -> str:
    """Up to ROCm 7.0, MIGraphX refuses the 1 and 0 that its documentation gives. All take true and false."""
    words = {"1": "true", "true": "true", "0": "false", "false": "false"}
    return words.get(str(value).lower(), str(value)) if key.endswith(_SWITCHES) else str(value)
