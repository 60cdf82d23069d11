"""Whether the outputs depend on the sign of a zero, which a division gives to an infinity."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from convert.data.samples import Sample
from convert.graph.editable import (
    MOVES_VALUES,
    Names,
    constant_of,
    from_editable,
    present,
    read_array,
    to_editable,
)
from convert.graph.store import StoredModel
from convert.runtime.evaluate import evaluate

# For each operator, the input by which it divides.
DIVISORS = {"Div": 1, "Pow": 0, "Reciprocal": 0}
_NO_NEGATIVE_ZERO = (
    *("Abs", "Exp", "HardSigmoid", "ReduceL1", "ReduceL2", "ReduceSumSquare"),
    *("Sigmoid", "Softmax", "Softplus"),
)
# They give a negative zero only if they read one.
_PASS_ON_THE_SIGN = MOVES_VALUES | {"Clip", "Max", "Relu", "Split", "Sqrt"}


def divisor_of(node: ir.Node, folder: Path) -> ir.Value | None:
    """The computed tensor whose zeros the node would turn into infinities of their own sign."""
    if node.op_type not in DIVISORS or node.domain:
        return None
    inputs = present(node.inputs)
    exponents = _constant(inputs[1], folder) if node.op_type == "Pow" else None
    if exponents is not None and not (exponents[np.isfinite(exponents) & (exponents < 0)] % 2 == 1).any():
        return None
    divisor = inputs[DIVISORS[node.op_type]]
    return divisor if _is_float(divisor) and divisor.producer() and constant_of(divisor) is None else None


def sources_of_zeros(divisor: ir.Value, folder: Path) -> Iterator[ir.Value]:
    """The tensors from which it could get a zero of either sign. Most divisors have none."""
    pending, seen = [divisor], {divisor}
    while pending:
        node = (value := pending.pop()).producer()
        if constant_of(value) is not None or (node and _has_no_negative_zero(node, folder)):
            continue
        if node is None or node.op_type not in _PASS_ON_THE_SIGN:
            yield value
        else:
            pending += (fresh := [it for it in present(node.inputs) if _is_float(it) and it not in seen])
            seen.update(fresh)


def sign_matters(model: StoredModel, result: str, sample: Sample) -> bool:
    """Whether the outputs change if the division that gives `result` reads its zeros with the other sign."""
    editable = to_editable(model)
    node = next(each for each in editable.graph if result in (value.name for value in each.outputs))
    divisor, names = present(node.inputs)[position := DIVISORS[node.op_type]], Names(editable)
    assert divisor.dtype is not None
    dtype = divisor.dtype.numpy()

    def added(op: str, *inputs: ir.Value, **attributes: ir.TensorProtocol) -> ir.Value:
        output = ir.Value(name=names.fresh("other_sign"))
        editable.graph.insert_before(node, ir.node(op, inputs, attributes, outputs=[output]))
        return output

    minus, zero, plus = (added("Constant", value=ir.Tensor(np.array(each, dtype))) for each in (-1, 0, 1))
    signs = added("Where", added("Equal", divisor, zero), minus, plus)
    node.replace_input_with(position, added("Mul", divisor, signs))
    (plain,), (flipped,) = (evaluate(it, [sample]) for it in (model, from_editable(editable, model.folder)))
    return any(
        not np.array_equal(array, flipped[name], equal_nan=array.dtype.kind == "f")
        for name, array in plain.items()
    )


def _has_no_negative_zero(node: ir.Node, folder: Path) -> bool:
    constants = (each for value in present(node.inputs) if (each := _constant(value, folder)) is not None)
    if node.op_type in ("Add", "Sub"):  # terms that cancel give +0
        return any(each.all() for each in constants)
    if node.op_type == "Max":
        return any((each > 0).all() for each in constants)
    if node.op_type == "Clip" and (floor := present(node.inputs[1:2])):
        return (lowest := _constant(floor[0], folder)) is not None and bool((lowest > 0).all())
    return node.op_type in _NO_NEGATIVE_ZERO


def _constant(value: ir.Value, folder: Path) -> np.ndarray | None:
    tensor = constant_of(value)
    return None if tensor is None else read_array(tensor, folder)


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()
