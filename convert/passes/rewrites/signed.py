"""Quantized operands in the one form that MIGraphX multiplies as integers."""

import numpy as np
import onnx_ir as ir

from convert.graph.editable import constant_of, read_array
from convert.graph.quantization import VIEWS
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site

_SHIFT = 128


def signed_operands(site: Site) -> list[Expr]:
    """A product behind two DequantizeLinear → the same, with int8 and with both zero points stated"""
    operands = [_signed(site[0]), _signed(site[1])]
    if not site.nodes:
        raise NotRewritableError("it has that form already")
    return site.again([*operands, *(site[at] for at in (2,) if site.has_input(at))])


def _signed(operand: Expr) -> Expr:
    """Taking 128 from the integers and from their zero point changes no value."""
    node = operand.value.producer()
    if node is None or node.op_type not in ("DequantizeLinear", *VIEWS):
        raise NotRewritableError("one of its operands is not quantized")
    data, *rest = _inputs(operand, node)
    if node.op_type in VIEWS:
        return (
            operand
            if (inner := _signed(data)) is data
            else inner.apply(node.op_type, *rest, **node.attributes)
        )
    if data.dtype == np.int8 and rest[1:]:
        return operand
    zero = _zero_point(data, rest)
    return _as_int8(data).apply(node.op_type, rest[0], zero, **node.attributes)


def _as_int8(data: Expr) -> Expr:
    site, source = data.site, data.value.producer()
    assert isinstance(site, Site)
    if (tensor := constant_of(data.value)) is not None:
        return (
            data
            if data.dtype == np.int8
            else site.constant(_shifted(read_array(tensor, site.folder)), np.int8)
        )
    if source is not None and source.op_type == "QuantizeLinear":
        real, *rest = _inputs(data, source)
        stated = {"output_dtype": int(ir.DataType.INT8)} if site.opset >= 21 else {}
        return real.apply(source.op_type, rest[0], _zero_point(data, rest), **{**source.attributes, **stated})
    return data if data.dtype == np.int8 else (data.cast(np.int32) - _SHIFT).cast(np.int8)


def _zero_point(data: Expr, scale_and_zero: list[Expr]) -> Expr:
    known = [data.site.known(each) for each in scale_and_zero]
    if data.dtype not in (np.int8, np.uint8) or known[0] is None or known[-1] is None:
        raise NotRewritableError("only 8 bits with constant scales have such a form")
    zero = known[-1] if known[1:] else np.zeros(known[0].shape, data.dtype)
    return data.site.constant(_shifted(zero), np.int8)


def _shifted(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int16) - _SHIFT if values.dtype == np.uint8 else values


def _inputs(tensor: Expr, node: ir.Node) -> list[Expr]:
    return [Expr(tensor.site, value) for value in node.inputs if value is not None]
