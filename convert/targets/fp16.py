"""Which operators would leave the GPU if they were converted to FP16 or BF16."""

from functools import cache

import onnx

from convert.precision import BF16, Precision
from convert.targets.registry import Target
from convert.targets.tables import listed_operators, qualified, rocm_kernels

_NOT_PARSED_IN_BF16 = ("Pow",)


@cache
def lacks_half(target: Target, half: Precision, op_type: str, domain: str, opset: int) -> bool:
    """Whether the target's GPU providers take this operator in FP32 but not in half precision."""
    if half is BF16 and op_type in _NOT_PARSED_IN_BF16:
        return True
    # MIGraphX takes the others alike in all types, so only a ROCm kernel can lack one.
    if not target.rocm_kernels:
        return False
    version = _schema_version(op_type, domain, opset)
    kernels = [k for k in rocm_kernels(target, qualified(domain, op_type)) if version in k.versions]
    in_fp32 = {name for kernel in kernels for name, types in kernel.types.items() if "float" in types}
    wanted = half.element_type.lower()
    in_half = {name for kernel in kernels for name, types in kernel.types.items() if wanted in types}
    return bool(in_fp32) and not in_half and op_type not in listed_operators(target)


def _schema_version(op_type: str, domain: str, opset: int) -> int:
    try:
        return onnx.defs.get_schema(op_type, opset, "" if domain == "ai.onnx" else domain).since_version
    except onnx.defs.SchemaError:
        return 1  # ONNX Runtime's own operators have one version
