"""Rows of elementwise steps that change their type, which MIGraphX's GPU compiler computes in other types."""

import contextlib

import numpy as np

from tests.fuzz.builder import Builder, UnfitError, require
from tests.fuzz.cases import pruned

_TYPES = (np.float32, np.float32, np.float16, np.int32, np.int32, np.int64, np.int8, np.uint8)
_LARGEST = 100  # no integer wraps round


def casting_case(seed):
    b = Builder(np.random.default_rng(seed), 18)
    first = b.pick(np.float32, np.float32, np.float32, np.int32, np.int64, np.uint8)
    x = b.input(np.abs(b.normal(*b.pick((4, 6), (2, 4, 6)), scale=6)).astype(first))
    for _ in range(b.between(4, 9)):
        with contextlib.suppress(UnfitError):
            result = b.pick(cast, cast, cast, arithmetic, arithmetic, unary, comparison, converting, other)(
                b, x
            )
            require(np.abs(result.value.astype(float)).max() < _LARGEST and len(np.unique(result.value)) > 1)
            x = result
    require(x.name not in b.feed)
    # A graph that holds FP16 is judged by the limit for FP16.
    is_exact = all(node.op_type != "Cast" or node.attribute[0].i != 10 for node in b.nodes)
    return pruned(b.model([x]), b.feed, b.chance(0.3) or not is_exact)


def cast(b, x):
    dtype = b.pick(*_TYPES)
    require(dtype != x.value.dtype and (dtype != np.uint8 or x.value.min() >= 0))
    return b.cast(x, dtype)


def arithmetic(b, x):
    is_float = x.value.dtype.kind == "f"
    require(x.value.dtype != bool)
    number = np.array(b.pick(0.5, 0.75, 1.5, 2.25) if is_float else b.pick(2, 3), x.value.dtype)
    operand = np.full(x.shape[-1], number) if b.chance(0.15) else number
    return b.op(b.pick("Add", "Div", "Mul", "Sub", "Max", *(() if is_float else ("Mod",))), x, operand)


def unary(b, x):
    if x.value.dtype == bool:
        return b.op("Not", x)
    return b.op(b.pick("Abs", "Floor", "Neg", "Relu", "Sign", "Sqrt", "Softsign", "LeakyRelu", "Erf"), x)


def comparison(b, x):
    require(x.value.dtype != bool)
    threshold = np.full(b.pick((), (), (), x.shape[-1:]), np.median(x.value) + 0.3).astype(x.value.dtype)
    return b.op(b.pick("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), x, threshold)


def converting(b, x):
    """The parser gives these conversions of their own."""
    kind = x.value.dtype.type
    if kind in (np.int8, np.uint8):
        return b.op("DequantizeLinear", x, 0.75, kind(3))
    if kind == np.float32 and b.chance(0.4):
        return b.op("QuantizeLinear", x, 0.77, b.pick(np.int8, np.uint8)(3))
    if b.chance(0.4):
        return b.op("LayerNormalization", x, np.full(x.shape[-1], 3, kind))
    return b.op("Pow", x, b.pick(kind, np.float32)(2)) if b.chance(0.5) else b.op("Clip", x, kind(1), kind(9))


def other(b, x):
    if x.value.dtype == bool:
        dtype = b.pick(np.float32, np.int32)
        return b.op("Where", x, dtype(2.5), dtype(7.25))
    if b.chance(0.5):
        return b.op(b.pick("ReduceMax", "ReduceMean", "ReduceSum"), x, [b.axis(x)])
    return b.op("Transpose", x) if b.chance(0.5) else b.op("Reshape", x, [2, -1])
