"""Quantized operators. Each rule does the arithmetic of the CPU's kernel, so that it rounds the same way."""

from typing import Any

import numpy as np

from convert.passes.rewrites.biases import shielded_bias
from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site

_WINDOW = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


def matmul_integer(site: Site) -> list[Expr]:
    """MatMulInteger → the same on int8 without zero points, less their share in int32"""
    zeros = [site[side + 2] if site.has_input(side + 2) else site[side].like(0) for side in (0, 1)]
    return [_integer_product(site[0], zeros[0], site[1], zeros[1])]


def _integer_product(left: Expr, left_zero: Expr, right: Expr, right_zero: Expr) -> Expr:
    (a, a_zero), (b, b_zero) = _signed(left, left_zero), _signed(right, right_zero)
    result, is_matrix = a.apply("MatMulInteger", b), b.rank > 1
    if b_zero:
        result -= a.cast(np.int32).reduce("ReduceSum", -1, keepdims=int(is_matrix)) * b_zero
    if a_zero:
        if a_zero.size > 1:
            raise NotRewritableError("it has a zero point for each row")
        columns = b.cast(np.int32) - b_zero if b_zero else b.cast(np.int32)
        keeps_rows = b.rank > 2 and a.rank > 1
        result -= columns.reduce("ReduceSum", max(b.rank - 2, 0), keepdims=int(keeps_rows)) * a_zero
    return result


def _signed(data: Expr, zero: Expr) -> tuple[Expr, Expr | None]:
    """An operand as int8, and its zero point as int32 unless that is 0."""
    shift, known = 128 if data.dtype == np.uint8 else 0, data.site.known(zero)
    signed = (data.cast(np.int32) - shift).cast(np.int8) if shift else data
    if known is not None and (known == shift).all():
        return signed, None
    return signed, (zero if zero.size > 1 else zero.reshape()).cast(np.int32) - shift


def conv_integer(site: Site) -> list[Expr]:
    """ConvInteger → the same with both zero points stated"""
    zeros = [site[side + 2] if site.has_input(side + 2) else site[side].like(0) for side in (0, 1)]
    return site.again([site[0], site[1], *zeros])


def qlinear_conv(site: Site) -> list[Expr]:
    """QLinearConv → a Conv of the centred integers, rescaled and rounded"""
    bias = [_centred(site[8], site[8].like(0))] if site.has_input(8) else []
    weights, factor = _centred(site[3], site[5]), site[1] * site[4] / site[6]
    total = _centred(site[0], site[2]).apply("Conv", weights, *bias, **_stated(site, *_WINDOW))
    if divisor := _exact_divisor(site.known(factor)):
        return [_quantized(total, total.like(divisor), site[7].reshape())]
    return [_rounded(total * factor.reshape(-1, *[1] * (weights.rank - 2)), site[7])]


def _exact_divisor(factor: np.ndarray | None) -> np.float32 | None:
    """A scale that, as a divisor, rounds every integer as multiplying by `factor` does."""
    if factor is None or factor.size > 1 or not 2**-16 < factor.item() < 1:
        return None
    # Both are step functions, so it is enough that they agree around each step.
    steps = (np.arange(-256, 256) + 0.5) / factor.item()
    totals = (np.rint(steps)[:, None] + np.arange(-1, 2)).astype(np.float32)
    near = (np.float32(1 / factor.item()).view(np.int32) + np.array([0, 1, -1, 2, -2], np.int32)).view(
        np.float32
    )
    return next(
        (each for each in near if (np.rint(totals / each) == np.rint(totals * factor.flat[0])).all()), None
    )


def qlinear_matmul(site: Site) -> list[Expr]:
    """QLinearMatMul → an int8 product, rescaled and rounded"""
    if site[1].size > 1:
        raise NotRewritableError("it has a scale for each row")
    total = _integer_product(site[0], site[2], site[3], site[5]).cast(np.float32)
    factor = site[1].widened() * site[4].widened() / site[6].widened()
    return [_rounded(total * (factor if factor.size > 1 else factor.reshape()), site[7])]


def qgemm(site: Site) -> list[Expr]:
    """QGemm → a Gemm of the centred integers, rescaled and rounded"""
    weights = _centred(site[3], site[5], 0 if site.attribute("transB") else 1)
    bias = [site[6].cast(np.float32)] if site.has_input(6) else []
    total = _centred(site[0], site[2]).apply("Gemm", weights, *bias, **_stated(site, "transA", "transB"))
    factor = site[1] * site.attribute("alpha", 1.0) * site[4]
    return [_rounded(total * (factor / site[7]), site[8]) if site.has_input(7) else total * factor]


def dequantized(site: Site) -> list[Expr]:
    """ONNX Runtime's own QLinear operators → the float operator, rescaled and rounded"""
    op, inputs = site.node.op_type.removeprefix("QLinear"), len(site.node.inputs)
    if site.attribute("channels_last"):
        raise NotRewritableError("its channels come last")
    count = 2 if op in ("Add", "Mul") else 1
    firsts, scale = (range(2, inputs, 3), 0) if op == "Concat" else (range(0, 3 * count, 3), 3 * count)
    zero = [site[at + 2] if site.has_input(at + 2) else site[at].like(0) for at in firsts]
    reals = [_centred(site[at], own) * site[at + 1] for at, own in zip(firsts, zero, strict=True)]
    attributes = _stated(site, "alpha", "axis", "ceil_mode", "count_include_pad", *_WINDOW)
    result_zero = site[scale + 1] if site.has_input(scale + 1) else zero[0].like(0)
    return [_rounded(site.op(op, *reals, **attributes) / site[scale], result_zero)]


def clamped_quantize(site: Site) -> list[Expr]:
    """QuantizeLinear → the same behind a Max and a Min, which saturate even if it is removed"""
    x, scale = site[0], site[1]
    zero = site[2] if site.has_input(2) else site.constant(np.zeros(scale.shape), np.uint8)
    if scale.size > 1 or zero.dtype not in (np.int8, np.uint8):
        raise NotRewritableError("only 8 bits with one scale have another form")
    if (known := site.known(scale)) is not None and not np.isfinite(known).all():
        raise NotRewritableError("its scale is not a finite number")
    steps, limits = zero.cast(x.dtype).reshape(), np.iinfo(zero.dtype)
    low, high = ((limit - steps) * scale.reshape() for limit in (limits.min, limits.max))
    return [_quantized(x.apply("Max", low).apply("Min", high), scale, zero)]


def float_weights(site: Site) -> list[Expr]:
    """A layer between quantized tensors → the same and two Negs, which hide the QuantizeLinear from it"""
    return shielded_bias(site)


def _quantized(real: Expr, scale: Expr, zero: Expr) -> Expr:
    """MIGraphX refuses the default that opset 21 brought for output_dtype."""
    stated = {"output_dtype": int(zero.value.dtype or 0)} if real.site.opset >= 21 else {}
    return real.apply("QuantizeLinear", scale, zero, **stated)


def _centred(data: Expr, zero: Expr, axis: int = 0) -> Expr:
    """As floats. Behind a DequantizeLinear, the GPU compiler still finds an int8 product."""
    known = data.site.known(zero)
    if known is not None and len(set(known.flat)) == 1:
        return data.apply("DequantizeLinear", data.site.constant(1, np.float32), known.flat[0])
    shape = along(axis % data.rank, data.rank, np.empty(zero.size)).shape if zero.size > 1 else ()
    return data.cast(np.float32) - zero.cast(np.float32).reshape(*shape)


def _rounded(real: Expr, zero: Expr) -> Expr:
    limits = np.iinfo(zero.dtype)
    shifted = real.apply("Round") + zero.cast(np.float32).reshape()
    return shifted.apply("Max", limits.min).apply("Min", limits.max).cast(zero.dtype)


def _stated(site: Site, *names: str) -> dict[str, Any]:
    return {name: site.attribute(name) for name in names if name in site.node.attributes}
