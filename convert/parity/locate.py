"""The first tensor at which a model parts from its reference.

A tensor is compared with the reference's tensor of the same name or, where there is none, with all
of the same size. The search walks back from the failing outputs and stops at tensors that agree, so
a difference that heals, such as the inside of a decomposed operator, is never blamed.
"""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from convert.graph.editable import constant_of, reads_of, to_editable
from convert.graph.store import StoredModel
from convert.parity.difference import difference, ordinary, scale_of
from convert.parity.tensors import TensorDump
from convert.parity.traits import traits_of
from convert.results.parity import Divergence

_MASKED = -1e4  # converters clamp a mask to this, which changes nothing by itself
_HALVES = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}


def first_divergence(
    model: StoredModel, got: TensorDump, want: TensorDump, outputs: Iterable[str], tolerance: float
) -> Divergence | None:
    """`got` holds the tensors of the typed `model`, and `want` the reference's."""
    graph = to_editable(model).graph
    traits = traits_of(model)
    twins = _twins(graph, got, want)

    def differs(value: ir.Value) -> bool:
        name = value.name or ""
        if name not in got:
            return True  # a sequence: look further back
        array = got[name]
        others = (
            [twins[name]] if name in twins else [other for other in want if want.sizes[other] == array.size]
        )
        return not any(
            _agree(array, want[other], tolerance, any_order=name in traits.ranked) for other in others
        )

    failing = [
        value
        for value in graph.outputs
        if value.name in {name.partition("[")[0] for name in outputs} | set(outputs)
    ]
    suspects = _walk_back(failing, differs)
    # An overflow is the cause even where a residual connection hides it for a while.
    overflowed = {
        value
        for value in _walk_back(failing, lambda _: True)
        if value.name in twins and _overflows(got[value.name], want[twins[value.name]])
    }
    suspects |= overflowed
    in_order = [value for node in graph for value in node.outputs if value.name in got]
    named = [value for value in in_order if value in suspects and value.name in twins][:1]

    # The fault may lie in the tensors just before it, which the reference does not have by name.
    def is_unnamed_suspect(value: ir.Value) -> bool:
        return value in suspects and value.name not in twins and value.name not in traits.constant

    stretch = _walk_back(named or failing, is_unnamed_suspect)
    culprit = next(
        (v for v in in_order if v in stretch and (v in named or _is_activation(got[v.name or ""]))), None
    )
    if culprit is None or (node := culprit.producer()) is None:
        return None
    name = culprit.name or ""
    array, twin = got[name], want[twins[name]] if name in twins else None
    comparable = twin is not None and twin.size == array.size
    return Divergence(
        name,
        node.name or "",
        node.op_type,
        _symptom(array, twin),
        _range(array),
        None if twin is None else _range(twin),
        difference(array.ravel(), twin.ravel(), scale_of(twin)).relative
        if twin is not None and comparable
        else None,
    )


def _twins(graph: ir.Graph, got: TensorDump, want: TensorDump) -> dict[str, str]:
    """Tensors by name; and both sides of a precision Cast share a twin, since converters rename one."""
    twins = {name: name for name in got if name in want}
    casts = [
        (node.inputs[0].name or "", node.outputs[0].name or "")
        for node in graph
        if node.op_type == "Cast"
        and node.inputs[0] is not None
        and {node.inputs[0].dtype, node.outputs[0].dtype} - _HALVES == {ir.DataType.FLOAT}
    ]
    for known, other in (*casts, *((after, before) for before, after in reversed(casts))):
        if known in twins and other in got:
            twins.setdefault(other, twins[known])
    return twins


def _is_activation(array: np.ndarray) -> bool:
    """Not a mask or an index, which a framework's modules seldom output and so have no counterpart."""
    return (
        array.dtype.kind == "f" and not np.isin(array, [0, 1, -np.inf, float(np.finfo(np.float32).min)]).all()
    )


def _walk_back(outputs: Iterable[ir.Value], goes_on: Callable[[ir.Value], bool]) -> set[ir.Value]:
    """The outputs, and the computed tensors behind them for which `goes_on` holds all the way."""
    reached = set(outputs)
    pending, seen = list(reached), set(reached)
    while pending:
        producer = pending.pop().producer()
        for value in reads_of(producer) if producer else ():
            computed = value.producer() is not None and constant_of(value) is None
            if value not in seen and computed and goes_on(value):
                reached.add(value)
                pending.append(value)
            seen.add(value)
    return reached


def _agree(got: np.ndarray, want: np.ndarray, tolerance: float, *, any_order: bool) -> bool:
    if got.size != want.size:
        return False
    got, want = (np.sort(side, axis=None) if any_order else side.ravel() for side in (got, want))
    if want.dtype.kind != "f":
        return bool(np.array_equal(got, want))
    masked = ~ordinary(want.astype(np.float64)) & (want < 0) & (got <= _MASKED * 0.9)
    gap = difference(got[~masked], want[~masked], scale_of(want))
    return gap.relative <= tolerance and not gap.non_finite


def _overflows(got: np.ndarray, want: np.ndarray) -> bool:
    return got.size == want.size and bool(
        (np.isinf(got).ravel() & ordinary(want.astype(np.float64)).ravel()).any()
    )


def _symptom(got: np.ndarray, want: np.ndarray | None) -> str:
    if np.isinf(got).any() and (want is None or _overflows(got, want)):
        return "overflow"
    if np.isnan(got).any() and (want is None or not np.isnan(want).any()):
        return "nan"
    if want is not None and 0 < scale_of(want) < float(np.finfo(np.float16).smallest_normal):
        return "underflow"
    return "drift"


def _range(array: np.ndarray) -> tuple[float, float] | None:
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max())) if finite.size else None
