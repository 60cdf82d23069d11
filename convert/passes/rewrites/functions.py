"""Rules that fit any operator. ONNX defines Gelu, Mish and many more by a body of simpler ones."""

import onnx
import onnx.inliner
import onnx_ir as ir

from convert.graph.editable import present
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def function_body(site: Site) -> list[Expr | None]:
    """The operator → its body, with what depends only on shapes and types folded away"""
    from onnxscript import optimizer

    inputs = {value.name: value for value in present(site.node.inputs)}
    alone = onnx.helper.make_graph(
        [ir.serde.serialize_node(site.node)],
        "alone",
        [ir.serde.serialize_value(value) for value in inputs.values()],
        [ir.serde.serialize_value(value) for value in present(site.node.outputs)],
    )
    for value in inputs.values():
        if (
            value.dtype == ir.DataType.INT64
            and _is_list(value)
            and (array := site.known(Expr(site, value))) is not None
        ):
            alone.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            alone.value_info.append(port := ir.serde.serialize_value(value))
            alone.input.remove(port)
    model = onnx.helper.make_model(alone, opset_imports=[onnx.helper.make_opsetid("", site.opset)])
    try:
        body = ir.from_proto(
            onnx.inliner.inline_selected_functions(
                model, [("", site.node.op_type)], inline_schema_functions=True
            )
        )
        for _ in range(2):  # the second pass folds what the first one's inlined branches reveal
            optimizer.fold_constants(body, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(body)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, ir.passes.PassError) as error:
        raise NotRewritableError("ONNX cannot expand it") from error
    if any(node.op_type == site.node.op_type for node in body.graph):
        raise NotRewritableError(f"ONNX has no body for it at opset {site.opset}")
    results = iter(site.copy(body.graph, {port: inputs[port.name] for port in body.graph.inputs}))
    return [next(results) if value.name else None for value in site.node.outputs]


def without_empty_inputs(site: Site) -> list[Expr]:
    """A node whose last optional inputs are named as empty → the same without them"""
    inputs = [Expr(site, value) if value else None for value in site.node.inputs]
    while not inputs[-1]:
        inputs.pop()
    return site.again(inputs)


def _is_list(value: ir.Value) -> bool:
    """Such as a shape or axes, on which the body's own shapes depend."""
    return value.shape is not None and len(value.shape) <= 1
