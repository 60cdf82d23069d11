"""Which operators would leave the GPU if they were converted to FP16."""

from functools import cache

import onnx

from convert.targets.registry import Target
from convert.targets.tables import listed_operators, qualified, rocm_kernels


@cache
def lacks_fp16(target: Target, op_type: str, domain: str, opset: int) -> bool:
    """Whether the target's GPU providers take this operator in FP32 but not in FP16."""
    # MIGraphX takes both types alike, so only a ROCm kernel can lack one.
    if not target.rocm_kernels:
        return False
    version = _schema_version(op_type, domain, opset)
    kernels = [k for k in rocm_kernels(target, qualified(domain, op_type)) if version in k.versions]
    in_fp32 = {name for kernel in kernels for name, types in kernel.types.items() if "float" in types}
    in_fp16 = {name for kernel in kernels for name, types in kernel.types.items() if "float16" in types}
    return bool(in_fp32) and not in_fp16 and op_type not in listed_operators(target)


def _schema_version(op_type: str, domain: str, opset: int) -> int:
    try:
        return onnx.defs.get_schema(op_type, opset, "" if domain == "ai.onnx" else domain).since_version
    except onnx.defs.SchemaError:
        return 1  # ONNX Runtime's own operators have one version
