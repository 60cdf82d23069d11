"""The same node in another type, between Casts."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np
import onnx_ir as ir

from convert.graph.editable import is_tensor_of, present, subgraphs_of
from convert.graph.precision import TYPE_ATTRIBUTES
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def reads_float64(node: ir.Node) -> bool:
    plain = not subgraphs_of(node) and not any(name in node.attributes for name in TYPE_ATTRIBUTES)
    return plain and bool(_doubles(node.inputs))


def in_float32(site: Site) -> list[Expr]:
    """A float64 node, as a NumPy constant makes by accident → the same node in float32"""
    if _digits_are_needed(site.node):
        raise NotRewritableError("its float64 result reaches an output or becomes an integer")
    inputs = [_narrowed(Expr(site, value)) if value else None for value in site.node.inputs]
    results = site.again(inputs)
    return [
        result.cast(np.float64) if _doubles([old]) else result
        for old, result in zip(site.node.outputs, results, strict=True)
    ]


def widened(site: Site) -> list[Expr]:
    """An FP16 or BF16 node → the same node in float32"""
    return _retyped(site, [np.float16, ml_dtypes.bfloat16], np.float32)


def in_int32(site: Site) -> list[Expr]:
    """A node on integers that MIGraphX would turn into floats → the same node in int32"""
    return _retyped(site, [np.int16, np.int64, np.uint16, np.uint32, np.uint64], np.int32)


def _retyped(site: Site, old: list[type], new: type) -> list[Expr]:
    """An input whose type is fixed, such as a shape, stays as it is."""
    wanted, formals = f"tensor({ir.DataType.from_numpy(np.dtype(new)).name.lower()})", site.schema.inputs
    given = [Expr(site, value) if value else None for value in site.node.inputs]
    inputs = [
        each.cast(new)
        if each and each.dtype in old and wanted in formals[min(at, len(formals) - 1)].types
        else each
        for at, each in enumerate(given)
    ]
    if inputs == given:
        raise NotRewritableError(f"it cannot be computed in {np.dtype(new).name}")
    results = zip(site.node.outputs, site.again(inputs), strict=True)
    return [result.cast(Expr(site, value).dtype) if value.name else result for value, result in results]


def _narrowed(tensor: Expr) -> Expr:
    if not _doubles([tensor.value]):
        return tensor
    producer = tensor.value.producer()
    if producer is not None and producer.op_type == "Cast":
        tensor = Expr(tensor.site, present(producer.inputs)[0])
    return tensor.cast(np.float32)


def _digits_are_needed(node: ir.Node) -> bool:
    pending, seen = _doubles(node.outputs), {node}
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            return True
        for reader in set(value.consumers()) - seen:
            result = reader.outputs[0].dtype
            if reader.op_type == "Cast" and result is not None and result.is_integer():
                return True
            seen.add(reader)
            pending += _doubles(reader.outputs)
    return False


def _doubles(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    return [value for value in present(values) if is_tensor_of(value, ir.DataType.DOUBLE)]
