"""The reason and warning codes. Pipelines match on them: add to them, never rename one."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """Why a node is not on the GPU."""

    CONSTANT_FOLDED = "constant-folded"
    REMOVED = "removed"
    FUSED = "fused"

    OP_NOT_LISTED = "op-not-listed"
    TYPE_NOT_SUPPORTED = "type-not-supported"
    MODE_NOT_SUPPORTED = "mode-not-supported"
    INPUT_NOT_CONSTANT = "input-not-constant"
    NO_KERNEL = "no-kernel"
    NO_KERNEL_FOR_OPSET = "no-kernel-for-opset"
    NO_KERNEL_FOR_TYPE = "no-kernel-for-type"
    FOLLOWS_SHAPE = "follows-shape"
    SHAPE_ARITHMETIC = "shape-arithmetic"

    TOO_MANY_DECLINED = "too-many-declined"
    RUN_DROPPED = "run-dropped"

    IR_TOO_NEW = "ir-too-new"
    OPSET_TOO_NEW = "opset-too-new"
    OP_UNKNOWN = "op-unknown"
    INVALID_GRAPH = "invalid-graph"
    RUNTIME_FAULT = "runtime-fault"
    NO_PROVIDER = "no-provider"
    PARSER_REJECTS = "parser-rejects"
    KERNEL_REJECTS = "kernel-rejects"
    CONTROL_FLOW_REJECTED = "control-flow-rejected"

    NOT_PREDICTED = "not-predicted"
    PROVIDER_FAILED = "provider-failed"


class Hazard(StrEnum):
    """What a warning is about."""

    NMS_PADDED_OUTPUT = "nms-padded-output"
    NONZERO_PADDED_OUTPUT = "nonzero-padded-output"
    RESIZE_ANTIALIAS_IGNORED = "resize-antialias-ignored"
    POOL_CEIL_MODE_WINDOW = "pool-ceil-mode-window"
    ATTRIBUTE_IGNORED = "attribute-ignored"
    COMPUTED_DIFFERENTLY = "computed-differently"
    NON_STANDARD_LAYOUT = "non-standard-layout"
    GPU_COMPILE_FAILS = "gpu-compile-fails"
    MISCOMPILED = "miscompiled"
    VALUE_OUT_OF_RANGE = "value-out-of-range"
    EXTERNAL_DATA_NOT_FOUND = "external-data-not-found"
    FROZEN_DATA = "frozen-data"  # only a conversion can see this and the next three
    PREPROCESSING_DIFFERS = "preprocessing-differs"
    PADDING_CHANGES_RESULTS = "padding-changes-results"
    ROWS_LEAK = "rows-leak"

    DEPENDS_ON_VALUES = "depends-on-values"
    GPU_COMPILE_MAY_FAIL = "gpu-compile-may-fail"
    MAY_BE_MISCOMPILED = "may-be-miscompiled"
    QUANTIZATION_DROPPED = "quantization-dropped"
    SLOW_ON_GPU = "slow-on-gpu"
    SCALAR_OUTPUT_RESHAPED = "scalar-output-reshaped"
    DYNAMIC_DIMENSIONS = "dynamic-dimensions"
    SHAPES_ASSUMED = "shapes-assumed"
    EXTERNAL_DATA_MISSING = "external-data-missing"


DRAGGED = frozenset({Reason.TOO_MANY_DECLINED, Reason.RUN_DROPPED})
_SILENT_DOUBTS = frozenset({Hazard.DEPENDS_ON_VALUES, Hazard.MAY_BE_MISCOMPILED})
# These pass, since the model may well be right. A rewrite still replaces the node with a form that always is.
DOUBTS = frozenset({*_SILENT_DOUBTS, Hazard.GPU_COMPILE_MAY_FAIL})
# These pass too: they cost only time or memory. A rewrite mends some of them.
WASTE = frozenset({Hazard.QUANTIZATION_DROPPED, Hazard.SLOW_ON_GPU})
ADVISORY = frozenset(
    {
        *DOUBTS,
        *WASTE,
        Hazard.SCALAR_OUTPUT_RESHAPED,
        Hazard.DYNAMIC_DIMENSIONS,
        Hazard.SHAPES_ASSUMED,
        Hazard.EXTERNAL_DATA_MISSING,
    }
)


@dataclass(frozen=True)
class Finding:
    """A rule's answer. `detail` is a clause that follows the operator's name; `fix` is a sentence."""

    code: Reason | Hazard
    detail: str
    fix: str = ""


def gravest(findings: Iterable[Finding | None]) -> Finding | None:
    """A warning must not hide a failure, nor a doubt about compiling hide one about wrong values."""
    return min(
        filter(None, findings),
        key=lambda each: (each.code in ADVISORY, each.code not in _SILENT_DOUBTS),
        default=None,
    )
