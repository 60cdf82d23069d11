"""Nodes that stay in FP32 whatever their values: their operator, the target or the user says so.

A rule yields nodes, each with a detail for the manifest.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from convert.graph.editable import constant_of, present, subgraphs_of
from convert.graph.precision import TYPE_ATTRIBUTES
from convert.graph.walk import RANDOM_OPERATORS
from convert.parity.choices import THRESHOLDS, choices_in
from convert.passes.fp16.analysis import Analysis, allows, floats, is_float, is_heavy, light_feeders, upstream
from convert.passes.rewrites.site import COORDINATES_MARK
from convert.targets.fp16 import lacks_half
from convert.targets.migraphx.compiler.narrow_floats import LOSES_FACTORS_FROM, factors_of, how_lost
from convert.targets.migraphx.fusion import LINEAR_LAYERS
from convert.targets.migraphx.hazards_numbers import MEANS, takes_variance_in_one_pass
from convert.targets.registry import Target

Kept = Iterator[tuple[ir.Node, str]]

# For each operator, the inputs whose exact values choose a position, an order or a size.
_DECIDING_INPUTS = {
    **dict.fromkeys(
        ("ArgMax", "ArgMin", "Ceil", "Floor", "Hardmax", "NonZero", "Round", "TopK", "Unique"), (0,)
    ),
    **dict.fromkeys(("GridSample", "MaxRoiPool", "RoiAlign"), (1,)),
    **dict.fromkeys(("Mod", "NonMaxSuppression", "OneHot"), (0, 1)),
    "AffineGrid": (0,),
    "DeformConv": (2,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Upsample": (1,),
}
_JUMPS = (*THRESHOLDS, "Equal", "Shrink", "Sign", "ThresholdedRelu")
_STEPS_IN_A_RADIAN = 64  # with fewer, a sine has an error of 1.5%


def without_fp16_on_target(analysis: Analysis, target: Target) -> Kept:
    for node in analysis.nodes:
        if lacks_half(target, analysis.half, node.op_type, node.domain, analysis.opset):
            yield node, f"{target.name} runs {node.op_type} on the GPU in FP32 only"


def one_pass_variance(analysis: Analysis, target: Target) -> Kept:
    """The emulation takes two passes, so it would not show what the mean of the squares loses in FP16."""
    if not (target.migraphx and takes_variance_in_one_pass(target.migraphx)):
        return
    detail = f"MIGraphX takes a variance in one pass, which cancels in {analysis.half}"
    for node in analysis.nodes:
        is_narrow = node.op_type == "LayerNormalization" and node.attributes.get_int("stash_type", 1) != 1
        if is_narrow or node.op_type == "GroupNormalization":
            yield node, detail
        elif node.op_type in MEANS:
            yield from ((member, detail) for member in variance_ending_in(node))


def variance_ending_in(last: ir.Node) -> list[ir.Node]:
    """The nodes of mean((x - mean(x))²), if that is what it computes."""
    nodes = [last]
    for position, operators in ((0, ("Mul", "Pow")), (0, ("Sub",)), (1, MEANS)):
        source = present(nodes[-1].inputs)[position].producer()
        if source is None or source.op_type not in operators:
            return []
        nodes.append(source)
    return nodes


def factor_near_one(analysis: Analysis, target: Target) -> Kept:
    if not target.migraphx or target.migraphx < LOSES_FACTORS_FROM:
        return
    for node in analysis.nodes:
        for factors in _factors(analysis, node):
            with np.errstate(over="ignore"):
                narrow = factors.astype(analysis.dtype.numpy())
            if how := how_lost(node.op_type, narrow):
                yield node, f"MIGraphX {how}"


def _factors(analysis: Analysis, node: ir.Node) -> list[np.ndarray]:
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return factors_of(node.op_type, lambda at: analysis.constant(node.inputs[at]), epsilon)


def unknown_operator(analysis: Analysis) -> Kept:
    for node in analysis.nodes:
        if analysis.schema(node) is None:
            yield node, f"not a standard operator, so its {analysis.half} support is unknown"
        elif any(value.type is None for value in present([*node.inputs, *node.outputs])):
            yield node, "the type of one of its tensors cannot be inferred"


def container_border(analysis: Analysis) -> Kept:
    """Loop-carried sums stay exact, both branches of an If agree, and sequences keep one type."""
    for node in analysis.nodes:
        if subgraphs_of(node):
            yield node, "values enter and leave a subgraph in FP32; the nodes inside are judged one by one"
        elif any(
            not isinstance(value.type, ir.TensorType | None)
            for value in present([*node.inputs, *node.outputs])
        ):
            yield node, "sequences and optionals hold FP32"


def fixed_by_schema(analysis: Analysis) -> Kept:
    for node in analysis.nodes:
        if (schema := analysis.schema(node)) is None:
            continue
        inputs = [
            (value, allows(analysis.dtype, schema, i))
            for i, value in enumerate(node.inputs)
            if value is not None and is_float(value)
        ]
        outputs = [
            allows(analysis.dtype, schema, i, output=True)
            for i, value in enumerate(node.outputs)
            if is_float(value)
        ]
        sets_own_type = node.op_type != "Cast" and any(name in schema.attributes for name in TYPE_ATTRIBUTES)
        if not all(outputs) or (inputs and not outputs and not any(allowed for _, allowed in inputs)):
            yield node, f"{node.op_type} has no {analysis.half} form at opset {analysis.opset}"
        elif sets_own_type or node.op_type in (
            *RANDOM_OPERATORS,
            "Constant",
            "QuantizeLinear",
            "DequantizeLinear",
            "QLinearMatMul",
            "BitCast",
        ):
            yield node, f"{node.op_type} draws, scales or makes values in the type that the model chose"
        for value in (value for value, allowed in inputs if not allowed):
            for feeder in light_feeders([value]):
                yield feeder, f"computes an input of {node.name} that must be FP32"


def becomes_index(analysis: Analysis) -> Kept:
    """FP16 has no odd integers above 2048, and is a quarter of a pixel off in a 1920-wide image."""
    for node in analysis.model.graph.all_nodes():
        deciding = floats(
            node.inputs[index] for index in _deciding_inputs(analysis, node) if index < len(node.inputs)
        )
        # A Resize's constant scales are FP32 by schema, whatever the type of the image.
        if node.op_type in ("Resize", "Upsample"):
            deciding = [
                value
                for index, value in enumerate(node.inputs)
                if value in deciding and _may_narrow(analysis, node, index)
            ]
        if deciding:
            yield node, f"{node.op_type} turns floats into indices, coordinates or sizes"
            for feeder in light_feeders(deciding):
                yield feeder, f"feeds {node.name} ({node.op_type})"


def decides_an_output(analysis: Analysis) -> Kept:
    """Parity allows for near-ties at such a threshold, so it would not show the tiny scores that become 0."""
    for node in (each for each in choices_in(analysis.model.graph) if each.op_type in THRESHOLDS):
        for member in (node, *light_feeders(floats(node.inputs))):
            yield member, f"the comparison {node.name} decides an output"


def thresholds_an_input(analysis: Analysis) -> Kept:
    """Few samples hold a value that rounding moves across. Behind a heavy node it is rounded anyway."""
    for node in (each for each in analysis.nodes if each.op_type in _JUMPS):
        if not any(map(is_heavy, upstream(floats(node.inputs), lambda _: True))):
            detail = f"the result of {node.name} jumps at a threshold on the model's input"
        elif node.op_type == "Equal":
            detail = f"rounding would make different values equal for {node.name}"
        else:
            continue
        for member in (node, *light_feeders(floats(node.inputs))):
            yield member, detail


def coordinates_of_rewrite(analysis: Analysis) -> Kept:
    marked = [node for node in analysis.nodes if COORDINATES_MARK in (node.name or "")]
    feeders = light_feeders(value for node in marked for value in floats(node.inputs))
    for node in (*marked, *feeders):
        yield node, "it computes or feeds the coordinates of a rewritten operator"


def integer_sums(analysis: Analysis) -> Kept:
    """Two products of 8-bit integers are already too many for FP16 to hold exactly."""
    for node in analysis.nodes:
        if node.op_type in LINEAR_LAYERS and all(
            _is_integral(analysis, it) for it in present(node.inputs)[:2]
        ):
            for member in (node, *light_feeders(floats(node.inputs))):
                yield member, f"{node.name} adds up the integers of a quantized layer"


def _is_integral(analysis: Analysis, value: ir.Value) -> bool:
    """Whether it holds centred 8-bit integers, as the rewrites of quantized layers write them."""
    if (node := value.producer()) is None or node.op_type == "Constant":
        numbers = analysis.constant(value)
        return numbers is not None and bool((numbers == np.rint(numbers)).all())
    inputs = present(node.inputs)
    if node.op_type == "DequantizeLinear":
        return (scale := analysis.constant(inputs[1])) is not None and bool((scale == 1).all())
    if node.op_type in ("Reshape", "Sub"):
        return all(_is_integral(analysis, each) for each in floats(inputs))
    return node.op_type == "Cast" and inputs[0].dtype in (ir.DataType.INT8, ir.DataType.UINT8)


def _may_narrow(analysis: Analysis, node: ir.Node, index: int) -> bool:
    value, schema = node.inputs[index], analysis.schema(node)
    tensor = constant_of(value) if value is not None else None
    return (
        schema is not None and allows(analysis.dtype, schema, index) and (tensor is None or tensor.size > 0)
    )


def _deciding_inputs(analysis: Analysis, node: ir.Node) -> tuple[int, ...]:
    if node.op_type in ("Cast", "CastLike"):
        result = node.outputs[0].dtype
        return (0,) if result is not None and result.is_integer() else ()
    if node.op_type in ("Sin", "Cos", "Tan"):
        largest = analysis.exact_integers / _STEPS_IN_A_RADIAN
        return (0,) if any((analysis.peak(value) or 0) > largest for value in floats(node.inputs)) else ()
    return _DECIDING_INPUTS.get(node.op_type, ())
