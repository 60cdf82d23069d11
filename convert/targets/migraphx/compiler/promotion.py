"""Steps that MIGraphX's GPU compiler computes in the wrong type, because a Cast stands in their row.

To gain precision, it gives the wider of a Cast's two types to the row of elementwise steps on the narrow
side. It does not stop where that row changes between integers and floats.
"""

from collections.abc import Iterator

from convert.graph.element_types import element_bits
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import miscompiled
from convert.targets.migraphx.fusion import (
    ELEMENTWISE,
    MOST_STEPS,
    NORMALISING,
    POOLS,
    REDUCING,
    RESHAPING,
    is_idle,
)
from convert.targets.migraphx.hazards_numbers import computes_in_float32, converts
from convert.targets.migraphx.provenance import is_float, is_whole
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, gravest

_STEPS = frozenset({*ELEMENTWISE, *REDUCING, "BitwiseAnd"})
# The parser ends these with a conversion from their operands' type.
_CONVERSIONS = ("Cast", "Equal", "Greater", "IsInf", "IsNaN", "Less")
# The parser starts these with a step that joins a row.
_LAST_STEPS = ("Einsum", "Gemm", *NORMALISING, *POOLS)
_QUANTIZING = ("DequantizeLinear", "QuantizeLinear")
_WRAPPING = ("Add", "Mul", "Neg", "Sub")
_TRUNCATING = ("BitwiseAnd", "Div", "Mean", "ReduceMean")
_FIX = "Copy its input and its result with a Gather."


def promoted_row(node: Node, view: ParserView) -> Finding | None:
    if not (2, 13) <= view.version < (2, 16) or view.knows(node.output):
        return None
    if not node.output.is_output and all(each.op == "Cast" for each in node.output.uses):
        return None
    sources = list(_sources(node))
    ends = (sources[0].type, node.output.type) if len(sources) == 1 else ()
    is_sure = not any(computes_in_float32(view.version, each) for each in ends)
    # A reader's own conversion joins this one too.
    results = [
        node.output,
        *(each.operand(1) for each in node.output.uses if converts(each) and each.input(1)),
    ]
    return gravest(
        _promotion(node, view, old, new, is_seen=is_sure and (old, new) == ends)
        for source in sources
        for old in _types(source, view)
        for result in results
        for new in _types(result, view)
    )


def _sources(cast: Node) -> Iterator[Value]:
    """It makes one conversion of several in a row, and may do so across a view."""
    value, is_new = cast.operand(0), True
    for _ in range(MOST_STEPS):
        step = value.producer
        is_converted = step is not None and step.op in _CONVERSIONS
        if is_new and not is_converted:
            yield value
        if step is not None and step.op == "QuantizeLinear":
            yield step.operand(0)
        if step is None or not (is_converted or _is_view(step)):
            return
        value, is_new = step.operand(0), is_converted


def _promotion(node: Node, view: ParserView, old: str, new: str, *, is_seen: bool) -> Finding | None:
    if new == "bool" or _is_float(old) != _is_float(new) or _width(old) == _width(new):
        return None
    if _width(old) < _width(new):
        wide, side, row = new, "before", list(_row_before(node, view))
    else:
        wide, side, row = old, "behind", list(_row_behind(node, view))
    harmed = [step for step in row if _is_harmed(step, wide, [node, *row])]
    if not harmed:
        return None
    # Fractions are lost for nearly all values; a sign or a wrap matters only for some.
    lose_fractions = [step for step in harmed if not all(map(is_whole, (*step.reads(), step.output)))]
    is_seen &= not any(_is_view(each) or each.op in _QUANTIZING for each in (*row, *node.output.uses))
    detail = f"computes the {(lose_fractions or harmed)[0].op} {side} it in {wide}"
    return miscompiled(detail, _FIX, is_seen=is_seen and bool(lose_fractions))


def _is_harmed(step: Node, wide: str, row: list[Node]) -> bool:
    values = [*step.reads(), step.output]
    if _is_view(step):
        return False
    if step.op in _WRAPPING and step.output.type in ("int8", "uint8") and element_bits(wide) > 8:
        return True  # the compiler also writes x - 3 as x + 253, which needs the wrap
    if not _is_float(wide):
        is_narrower = wide == "uint8" and any(each.type not in ("bool", "uint8") for each in values)
        is_narrower |= wide == "int8" and any(each.type not in ("bool", "int8") for each in values)
        return step.op != "Cast" and (is_narrower or any(map(is_float, values)))
    # At the row's end, the result gets its own type back.
    if "int" not in (step.output.type or "") or not any(each in row for each in step.output.uses):
        return False
    return step.op in _TRUNCATING or (step.op == "Cast" and not is_whole(step.operand(0)))


def _row_before(node: Node, view: ParserView) -> Iterator[Node]:
    step = node.operand(0).producer
    for _ in range(MOST_STEPS):
        if step is None or (source := _variable(step, view)) is None:
            return
        yield step
        step = source.producer


def _row_behind(node: Node, view: ParserView) -> Iterator[Node]:
    values = [node.output]
    for value in values:
        for step in value.uses:
            if _variable(step, view) is value:
                yield step
                values += [step.output] * (len(values) < MOST_STEPS)
            elif step.op in _LAST_STEPS and (step.op != "Gemm" or step.attribute("alpha") != 1):
                yield step


def _variable(step: Node, view: ParserView) -> Value | None:
    """The input along which the row goes on: the only one that is no constant number."""
    if _is_view(step):
        return step.operand(0)
    inputs = step.reads()[:1] if step.op in REDUCING else step.reads()
    variables = {each for each in inputs if each.size != 1 or not view.knows(each)}
    return variables.pop() if step.op in _STEPS and len(variables) == 1 else None


def _is_view(step: Node) -> bool:
    """The compiler often moves these out of the row."""
    return step.op in (*RESHAPING, "Expand") or is_idle(step)


def _types(value: Value, view: ParserView) -> list[str]:
    own = [value.type] if value.type else []
    return [*own, "float"] if computes_in_float32(view.version, value.type) else own


def _is_float(kind: str) -> bool:
    return "float" in kind or kind == "double"


def _width(kind: str) -> tuple[int, bool]:
    return element_bits(kind), kind.startswith("uint")
