"""Fusions of a node with its neighbour. Each rule says whether it fired."""

import math
import operator

import onnx

from convert.graph.element_types import Shape
from convert.graph.flow import Node, Value
from convert.placement.optimise.edits import (
    absorb,
    bypass,
    create,
    equals,
    fused_into,
    int_constant,
    is_constant,
    local_producer,
    matches,
    other_operand,
    remove_all,
)
from convert.placement.session import NodeHazard, Session
from convert.targets.migraphx.provenance import is_never_negative
from convert.targets.reasons import Finding, Hazard

_RESHAPES_AROUND_GEMM_FROM = (1, 22)
_MOST_NORM_READERS = 32  # four, and a few Shape nodes
_TAKEN_FOR_A_SWAP = Finding(
    Hazard.COMPUTED_DIFFERENTLY,
    "it moves no axis, but ONNX Runtime merges it into the Gemm beside it as if it swapped them",
    "Remove it.",
)
_PADS_TOO_WIDE = Finding(
    Hazard.COMPUTED_DIFFERENTLY,
    "the runtime merges it into the pool behind it, whose own kernels refuse pads as wide as the window",
    "Concatenate the padding instead.",
)
_ZEROS_LOST = Finding(
    Hazard.COMPUTED_DIFFERENTLY,
    "the runtime merges it into the MaxPool behind it, whose own padding never wins over a negative value",
    "Concatenate the padding instead.",
)


def reciprocal_times(session: Session, div: Node) -> bool:
    """(1 / x) * y becomes y / x."""
    mul = div.sole_consumer()
    if mul is None or not mul.is_op("Mul") or not equals(div.input(0), 1):
        return False
    div.set_inputs([other_operand(mul, div.output), div.input(1)])
    absorb(session, div, mul)
    return True


def relu_before_clip(session: Session, relu: Node) -> bool:
    clip = relu.sole_consumer()
    if clip is None or not clip.is_op("Clip") or (clip.input(1) and not is_constant(clip.input(1))):
        return False
    return bypass(session, relu, fused_into(clip))


def not_before_where(session: Session, where: Node) -> bool:
    negation = local_producer(where, 0)
    if not matches(session, where, "Where", newest=9) or negation is None or not negation.is_op("Not"):
        return False
    readers = list(negation.output.uses)
    if negation.gives_graph_output() or not all(reader.is_op("Where") for reader in readers):
        return False
    for reader in readers:
        reader.set_inputs([negation.input(0), reader.input(2), reader.input(1)])
    session.drop(negation, fused_into(where))
    return True


def conv_absorbs(session: Session, conv: Node) -> bool:
    """A per-channel Add, Mul or BatchNormalization goes into the weights."""
    follower = conv.sole_consumer()
    if follower is None or not matches(session, conv, "Conv") or follower.input(0) is not conv.output:
        return False
    weights = conv.operand(1).dims
    if not weights or not all(map(is_constant, [*conv.inputs[1:], *follower.inputs[1:]])):
        return False
    operand = follower.operand(1)
    if follower.is_op("BatchNormalization"):
        fuses = not any(follower.outputs[1:]) and all(
            v and v.type == conv.output.type for v in follower.inputs
        )
    elif follower.is_op("Add", "Mul"):
        channels = (weights[0], *[1] * (len(weights) - 2))
        fuses = operand.dims in (channels, (1, *channels)) or (follower.op == "Mul" and operand.dims == ())
    else:
        return False
    if not fuses:
        return False
    # The new weights are this Conv's own, so it no longer duplicates another.
    inputs = [conv.input(0), _new_weights(conv, weights)]
    if follower.op != "Mul" or conv.input(2):
        inputs.append(_new_weights(conv, weights[:1]))
    conv.set_inputs(inputs)
    absorb(session, conv, follower)
    return True


def pad_before_window(session: Session, pad: Node) -> bool:
    """Zero padding goes into the pads of a Conv or a pool."""
    window = pad.sole_consumer()
    if window is None or not matches(session, window, "Conv", "MaxPool", "AveragePool"):
        return False
    if not matches(session, pad, "Pad") or pad.attribute("mode") != "constant" or len(pad.inputs) > 3:
        return False
    if (
        not all(map(is_constant, pad.inputs[1:]))
        or pad.attribute("value")
        or any(pad.operand(2).numbers() or ())
    ):
        return False
    pads = pad.attribute("pads") or pad.operand(1).numbers() or []
    rank = len(pads) // 2
    if rank < 3 or min(pads) < 0 or any(pads[:2] + pads[rank : rank + 2]):
        return False
    own = window.attribute("pads") or [0] * (2 * rank - 4)
    if (
        len(window.outputs) > 1
        or window.attribute("auto_pad") != "NOTSET"
        or window.input(0) is not pad.output
    ):
        return False
    if window.op == "AveragePool" and any(own) and not window.attribute("count_include_pad"):
        return False
    if window.op == "MaxPool" and any(pads) and not is_never_negative(pad.operand(0)):
        session.hazards.append(NodeHazard(pad, pad.origins, _ZEROS_LOST))
    elif window.op == "AveragePool":
        window.attributes["count_include_pad"] = onnx.helper.make_attribute("count_include_pad", 1)
    total = [a + b for a, b in zip(own, pads[2:rank] + pads[rank + 2 :], strict=False)]
    if window.op != "Conv" and any(map(operator.ge, total, [*window.attribute("kernel_shape", ())] * 2)):
        session.hazards.append(NodeHazard(pad, pad.origins, _PADS_TOO_WIDE))
    window.attributes["pads"] = onnx.helper.make_attribute("pads", total)
    window.set_inputs([pad.input(0), *window.inputs[1:]])
    session.drop(pad, fused_into(window))
    return True


def transposes_around_gemm(session: Session, gemm: Node) -> bool:
    if len(gemm.output.uses) > 1:
        return False
    inputs, flips, absorbed = list(gemm.inputs), [gemm.attribute("transA"), gemm.attribute("transB")], []
    for position in (0, 1):
        source = local_producer(gemm, position)
        if source is None or not matches(session, source, "Transpose") or source.gives_graph_output():
            continue
        if all(use.is_op("Gemm") for use in source.output.uses) and _swaps_axes(session, source):
            inputs[position], flips[position] = source.input(0), not flips[position]
            absorbed.append(source)
    output, follower = gemm.output, gemm.sole_consumer()
    if (
        follower
        and len(inputs) == 2
        and matches(session, follower, "Transpose")
        and _swaps_axes(session, follower)
    ):
        inputs, flips, output = inputs[::-1], [not flips[1], not flips[0]], follower.output
        session.drop(follower, fused_into(gemm))
    elif not absorbed:
        return False
    remove_all([gemm])
    turns = {"transA": int(flips[0]), "transB": int(flips[1])}
    create(session, [gemm], "Gemm", inputs, output, alpha=gemm.attribute("alpha"), **turns)
    for source in dict.fromkeys(absorbed):
        if not source.output.uses:
            session.drop(source, fused_into(gemm))
    return True


def _swaps_axes(session: Session, transpose: Node) -> bool:
    """The runtime takes that for granted. One that does not is reported, and kept so that shapes fit."""
    if list(transpose.attribute("perm", ())) != [0, 1]:
        return True
    if (hazard := NodeHazard(transpose, transpose.origins, _TAKEN_FOR_A_SWAP)) not in session.hazards:
        session.hazards.append(hazard)
    return False


def gemm_then_sum(session: Session, gemm: Node) -> bool:
    total = gemm.sole_consumer()
    if total is None or not total.is_op("Sum") or len(gemm.inputs) != 2 or len(total.inputs) != 2:
        return False
    bias = other_operand(total, gemm.output)
    if gemm.version < 11 or not _is_gemm_bias(bias.shape, gemm.output.shape):
        return False
    inputs, kept = [*gemm.inputs, bias], {it: gemm.attribute(it) for it in ("alpha", "transA", "transB")}
    remove_all([gemm, total])
    create(session, [gemm, total], "Gemm", inputs, total.output, **kept)
    return True


def matmul_then_add(session: Session, matmul: Node) -> bool:
    """Becomes a Gemm, between two Reshapes when the left side is not a matrix."""
    add = matmul.sole_consumer()
    left, right = matmul.operand(0), matmul.operand(1)
    if add is None or not add.is_op("Add") or left.type not in ("float", "float16", "bfloat16"):
        return False
    if not left.shape or right.shape is None or right.rank != 2:
        return False
    bias, pair = other_operand(add, matmul.output), [matmul, add]
    if left.rank == 2:
        if not _is_gemm_bias(bias.shape, (left.shape[0], right.shape[1])):
            return False
        remove_all(pair)
        create(session, pair, "Gemm", [left, right, bias], add.output)
        return True
    if session.target.runtime < _RESHAPES_AROUND_GEMM_FROM or not left.dims or not right.dims:
        return False
    if bias.shape != right.shape[1:] or _is_attention_projection(matmul, add):
        return False
    remove_all(pair)
    graph, rows = matmul.graph, math.prod(left.dims[:-1])
    if rows >= 2**63:
        rows = -1
    product = Value("", graph, left.type, (rows, right.dims[1]))
    flat = create(session, pair, "Reshape", [left, int_constant(graph, [rows, right.dims[0]])])
    create(
        session, pair, "Reshape", [product, int_constant(graph, [*left.dims[:-1], right.dims[1]])], add.output
    )
    create(session, pair, "Gemm", [flat.output, right, bias], product)
    return True


def _is_attention_projection(matmul: Node, add: Node) -> bool:
    """The runtime keeps the four projections of a BERT-like block for its attention fusion."""
    if _residual_add(local_producer(matmul, 0)):
        return True
    residuals = [use for use in add.output.uses if use.is_op("Add")]
    return any(_residual_add(other_operand(use, add.output).producer) is use for use in residuals)


def _residual_add(norm: Node | None) -> Node | None:
    if norm is None or not norm.is_op("LayerNormalization") or len(norm.output.uses) > _MOST_NORM_READERS:
        return None
    readers = sorted((use for use in norm.output.uses if use.op != "Shape"), key=lambda use: use.op)
    if [use.op for use in readers] != ["Add", "MatMul", "MatMul", "MatMul"]:
        return None
    projected = other_operand(readers[0], norm.output).producer
    return readers[0] if projected and projected.is_op("Add") else None


def _is_gemm_bias(bias: Shape | None, product: Shape | None) -> bool:
    if bias is None or product is None or len(product) != 2 or None in bias:
        return False
    rows, columns = product
    return bias in ((columns,), (1, columns), (rows, 1), (rows, columns))


def _new_weights(conv: Node, shape: Shape) -> Value:
    return Value("", conv.graph, conv.operand(1).type, shape, stored=True, constant=True)
