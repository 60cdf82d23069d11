"""tf2onnx, without its silent failures."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf2onnx import optimizer, tf_loader, tfonnx
from tf2onnx.graph import Node

from convert.errors import ConversionError, brief
from convert.graph.walk import all_nodes
from convert.sources.tensorflow import handlers  # noqa: F401  (they register themselves)

_NEWEST_OPSET = 18
# Keras marks grouped convolutions with these, which keeps their calls from being inlined.
_BARS_INLINING = ("_XlaMustCompile", "_noinline")
_OTHER_WAY = "Replace it in the model, or end the graph before it with --output-name."


def _update_without_leak(node: Any, *arguments: Any, **options: Any) -> None:
    """Each pass copies a node's weights into its proto anew, and protobuf frees only whole protos."""
    if node.is_const():
        node._op = onnx.NodeProto(name=node.name, op_type=node.type, domain=node.domain)
    _update_proto(node, *arguments, **options)


# pyproject.toml caps tf2onnx for this.
_update_proto, Node.update_proto = Node.update_proto, _update_without_leak


def function_to_onnx(
    concrete: Any, inputs: Sequence[str], outputs: Sequence[str], opset: int, nchw: Sequence[str]
) -> onnx.ModelProto:
    try:
        frozen = convert_variables_to_constants_v2(
            concrete, lower_control_flow=False, aggressive_inlining=True
        )
        input_names = {tensor.name: name for tensor, name in zip(frozen.inputs, inputs, strict=False)}
        by_key = dict(zip(sorted(outputs), frozen.outputs, strict=True))
        output_names = {by_key[name].name: name for name in outputs}
        graph_def = _inlinable(frozen.graph.as_graph_def(add_shapes=True))
        del frozen, by_key
        graph_def = tf_loader.fix_freezing_errors_part2(graph_def)
        with tf.Graph().as_default():
            graph_def = tf_loader.tf_optimize(list(input_names), list(output_names), graph_def)
    except (tf.errors.OpError, ValueError) as error:
        raise ConversionError(
            f"TensorFlow cannot freeze the model: {brief(error, 200)}",
            "It must be under 2 GB, and keep no state between calls.",
        ) from error
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        del graph_def
        return _translated(graph, input_names, output_names, opset, nchw)


def lite_to_onnx(
    file: Path, inputs: dict[str, str], outputs: dict[str, str], opset: int, nchw: Sequence[str]
) -> onnx.ModelProto:
    with tf.Graph().as_default() as graph:
        return _translated(graph, inputs, outputs, opset, nchw, tflite_path=str(file))


def _translated(
    graph: Any,
    inputs: dict[str, str],
    outputs: dict[str, str],
    opset: int,
    nchw: Sequence[str],
    **options: str,
) -> onnx.ModelProto:
    """`inputs` and `outputs` map TensorFlow's names to the user's."""

    def unoptimised() -> Any:
        return tfonnx.process_tf_graph(
            graph,
            continue_on_error=True,
            opset=min(opset, _NEWEST_OPSET),
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
            inputs_as_nchw=[tensor for tensor, name in inputs.items() if name in nchw],
            **options,
        )

    try:
        plain = unoptimised()
        try:
            # To catch errors, tf2onnx copies every weight before each of its passes, and frees none.
            result = optimizer.optimize_graph(plain, catch_errors=False)
        except Exception:
            result = unoptimised()
        model = result.make_model("")
    except MemoryError:
        raise
    except Exception as error:  # tf2onnx raises anything
        raise ConversionError(f"tf2onnx failed: {brief(error, 200)}", "--verbose shows its log.") from error
    _refuse_leftovers(model)
    return model


def _refuse_leftovers(model: onnx.ModelProto) -> None:
    """tf2onnx copies an operator that it cannot translate into the graph, and reports success."""

    def is_onnx(node: onnx.NodeProto) -> bool:
        opset = next((entry.version for entry in model.opset_import if entry.domain == node.domain), 0)
        return onnx.defs.has(node.op_type, opset, node.domain)

    if left := Counter(node.op_type for node in all_nodes(model.graph) if not is_onnx(node)):
        listed = ", ".join(f"{count} × {op}" for op, count in left.most_common())
        raise ConversionError(
            f"TensorFlow operators with no ONNX form are left in the graph: {listed}.", _OTHER_WAY
        )


def _inlinable(graph_def: Any) -> Any:
    functions = graph_def.library.function
    for holder in (*graph_def.node, *functions, *(node for each in functions for node in each.node_def)):
        for name in _BARS_INLINING:
            if name in holder.attr:
                del holder.attr[name]
    return graph_def
