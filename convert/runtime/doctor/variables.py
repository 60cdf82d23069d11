"""Variables that do nothing, or that change results."""

import shlex
from collections.abc import Iterator, Mapping

from convert.errors import did_you_mean
from convert.runtime.compile_cache import VARIABLES
from convert.runtime.doctor.findings import DoctorFinding

_FIRST, _LAST = (0, 0), (99, 0)
_PRECISIONS = {"FP16_ENABLE": _FIRST, "INT8_ENABLE": _FIRST, "FP8_ENABLE": (1, 19), "BF16_ENABLE": (1, 22)}
# The first and the last release of ONNX Runtime that reads each. AMD's own builds added some of the last row.
_MIGRAPHX = {
    **{name: (first, _LAST) for name, first in _PRECISIONS.items()},
    **dict.fromkeys(
        ("INT8_CALIBRATION_TABLE_NAME", "INT8_USE_NATIVE_CALIBRATION_TABLE", "CACHE_PATH", "DUMP_MODEL_OPS"),
        (_FIRST, _LAST),
    ),
    "EXHAUSTIVE_TUNE": ((1, 18), _LAST),
    **dict.fromkeys(("SAVE_COMPILED_MODEL", "LOAD_COMPILED_MODEL"), ((1, 18), (1, 20))),
    **dict.fromkeys(("SAVE_COMPILE_PATH", "LOAD_COMPILE_PATH"), ((1, 18), (1, 18))),
    **dict.fromkeys(("SAVE_COMPILED_PATH", "LOAD_COMPILED_PATH"), ((1, 19), (1, 20))),
    "MODEL_CACHE_PATH": ((1, 21), _LAST),
    **dict.fromkeys(
        ("MAX_DYNAMIC_BATCH", "COMPILE_BATCHES", "HIP_GRAPH_ENABLE", "COALESCE_IO"), ((1, 23), _LAST)
    ),
}
_READ = {
    **{f"ORT_MIGRAPHX_{name}": releases for name, releases in _MIGRAPHX.items()},
    **dict.fromkeys(("ORT_ROCM_TUNABLE_OP_ENABLE", "ORT_ROCM_TUNABLE_OP_TUNING_ENABLE"), (_FIRST, (1, 22))),
}
_MEANT = {
    "ORT_ROCM_VERBOSE_LEVEL": "the session's log_severity_level does that, and --verbose here",
    "ORT_ROCM_MEM_LIMIT": "the provider's option gpu_mem_limit does that",
}


def check_variables(
    environment: Mapping[str, str], runtime: tuple[int, ...], *, is_plugin: bool
) -> Iterator[DoctorFinding]:
    for name in sorted(name for name in environment if name.startswith(("ORT_ROCM_", "ORT_MIGRAPHX_"))):
        unset, short = f"unset {shlex.quote(name)}", name.removeprefix("ORT_MIGRAPHX_")
        first, last = _READ.get(name, (_FIRST, _LAST))
        if name in VARIABLES and is_plugin != (short == "CACHE_DIR"):
            reader = "the plugin provider does not read" if is_plugin else "only the plugin provider reads"
            detail = f"{name} does nothing: {reader} it."
            yield DoctorFinding("warning", "variable-ignored", detail, unset)
        elif name in VARIABLES and environment[name] and (not runtime or runtime[:2] >= first):
            detail = (
                f"{name} gives all models one folder of compiled programs, which are found by names and "
                "shapes alone. A model without convert's stamp can get another model's weights from there."
            )
            fix = (
                f"{unset}  # or serve only stamped models, as convert export, optimize and package write them"
            )
            yield DoctorFinding("warning", "variable-shares-cache", detail, fix)
        elif name not in _READ:
            # The plugin is young, and adds variables with each release.
            if not (is_plugin and short != name):
                advice = _MEANT.get(name) or did_you_mean(name, _READ)
                detail = f"{name} does nothing: no release reads it."
                yield DoctorFinding(
                    "warning", "variable-ignored", detail, f"{unset}  # {advice}" if advice else unset
                )
        elif runtime and not first <= runtime[:2] <= last:
            detail = f"{name} does nothing: ONNX Runtime {runtime[0]}.{runtime[1]} does not read it."
            yield DoctorFinding("warning", "variable-ignored", detail, unset)
        elif short in _PRECISIONS and environment[name] not in ("", "0"):
            detail = (
                f"{name} makes MIGraphX lower the precision of every model, of the nodes kept in FP32 too."
            )
            yield DoctorFinding("warning", "variable-changes-results", detail, unset)
