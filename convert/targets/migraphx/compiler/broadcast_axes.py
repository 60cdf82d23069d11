"""Operands that MIGraphX's GPU compiler combines before it broadcasts them, and then puts on the wrong axes.

That takes sizes which happen to be equal, as in a square picture with as many channels as rows.
"""

from itertools import combinations, product

from convert.graph.element_types import Shape
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY, COPY_INPUT, NEGATE_INPUT, fails, miscompiled
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    BROADCASTING,
    ELEMENTWISE,
    MOST_STEPS,
    adds_a_bias,
    before_expand,
    is_idle,
    upstream,
    with_rank,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_BY_CHANNEL = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
_MISPLACED = "combines two operands before it broadcasts them, and puts the result on the wrong axes"


def merged_terms(node: Node, view: ParserView) -> Finding | None:
    """In a run of sums and products it first combines the operands that are broadcast."""
    result = node.output.shape
    if not result or view.knows(node.output):
        return None
    sides = [terms_of(each) for each in node.reads() if before_expand(each).shape == result]
    own, earlier = _own_terms(node), [term for side in sides for term in side]
    groups = [(*pair, last) for pair in combinations([*earlier, *own], 2) for last in own or earlier]
    if earlier and view.version >= (2, 10) and any(_is_misplaced(group, result) for group in groups):
        before = [each.producer for each in node.reads() if each.producer and each.shape == result]
        is_direct = (
            [each.op for each in before] == ["Add"] and node.op == "Add" and len(earlier) == len(own) == 1
        )
        return miscompiled(_MISPLACED, NEGATE_INPUT, is_seen=is_direct and _are_stored(node, *before))
    # Two sums trade their terms, and it takes terms of the same sizes to lie on the same axes.
    is_crossed = any(
        one != other and _sizes(one) == _sizes(other)
        for left, right in combinations(sides, 2)
        for one, other in product(left, right)
    )
    is_a_sum = node.op in ("Add", "Mean", "Sum")
    return miscompiled(_MISPLACED, NEGATE_INPUT, is_seen=False) if is_crossed and is_a_sum else None


def misplaced_expansion(node: Node, view: ParserView) -> Finding | None:
    """The same, where no operand of an elementwise step has its full size."""
    if view.version < (2, 10):
        return None
    values = [node.output]
    for value in values:
        for step in (each for each in value.uses if each.op in ELEMENTWISE):
            result = step.output.shape or ()
            others = [before_expand(each).shape or () for each in step.reads() if each not in values]
            others = _own_terms(step) if step.op == "BatchNormalization" else others
            shapes = {before_expand(node.output).shape or (), *others}
            terms = tuple(with_rank(each, len(result)) for each in shapes if _sizes(each))
            if len(terms) > 1 and _is_misplaced(terms, result) and not view.knows(step.output):
                is_seen = value is node.output and step.op in (*BROADCASTING, "BatchNormalization")
                return miscompiled(_MISPLACED, COPY, is_seen=is_seen)
            if len(terms) == 1 and step.output not in values and len(values) < MOST_STEPS:
                values.append(step.output)
    return None


def scaled_batches(node: Node, view: ParserView) -> Finding | None:
    """It moves a factor along one of a product's batch axes into the weights, and takes it for the last."""
    variables = [each for each in node.reads()[:2] if not view.knows(each)]
    if view.version < (2, 10) or len(variables) != 1:
        return None
    for step in (each for each in upstream(variables[0]) if each.op in ("Div", "Mul", *_BY_CHANNEL)):
        shape = step.output.shape or ()
        sizes = [size for term in _own_terms(step) for size in _sizes(term) if len(_sizes(term)) == 1]
        if len(shape) > 3 and any(shape.count(size) > 1 for size in sizes):
            return miscompiled(
                "moves a factor into its weights, along the wrong axis", COPY_INPUT, is_seen=False
            )
    return None


def spread_weights(node: Node, view: ParserView) -> Finding | None:
    """It multiplies a neighbouring factor into the weights before it broadcasts them over the batches."""
    if view.version < (2, 10) or view.knows(node.output) or any((it.rank or 0) < 2 for it in node.reads()):
        return None
    batch = (node.output.shape or ())[:-2]
    if any(is_spread_wrongly(each.shape or (), batch) for each in node.reads() if view.knows(each)):
        return miscompiled(_MISPLACED, "Repeat the weights for every batch.", is_seen=False)
    return None


def is_spread_wrongly(weights: Shape, batch: Shape) -> bool:
    whole = (*batch, *weights[-2:])
    return _is_misplaced((with_rank(weights, len(whole)),), whole)


def joined_expansion(node: Node, view: ParserView) -> Finding | None:
    """It joins the tensors before their Expands, and miscounts the axis along which it has to."""
    small, whole = before_expand(node.output).shape, node.output.shape
    if small is None or not whole or len(small) == len(whole):
        return None
    grown = [old != new for old, new in zip(with_rank(small, len(whole)), whole, strict=True)]
    for concat in (each for each in node.output.uses if each.op == "Concat" and not view.knows(each.output)):
        axis, sources = concat.attribute("axis", 0) % len(whole), list(map(before_expand, concat.reads()))
        is_alike = all(it.rank == len(small) and it not in concat.reads() for it in sources)
        if is_alike and not grown[axis] and any(grown[len(whole) - len(small) : axis]):
            return fails("expanded tensors that are concatenated", COPY, is_seen=len(set(sources)) > 1)
    return None


def _is_misplaced(terms: tuple[Shape, ...], result: Shape) -> bool:
    """It aligns the combined axes with the result's last ones, if those have the same sizes."""
    axes = [axis for axis in range(len(result)) if any(each[axis] != 1 for each in terms)]
    start = len(result) - len(axes)
    return len(axes) > 1 and axes[0] != start and tuple(result[axis] for axis in axes) == result[start:]


def terms_of(value: Value) -> list[Shape]:
    """What is added to it or scales it on its last steps, with the rank of the result."""
    terms: list[Shape] = []
    pending = [(value, tuple(range(value.rank or 0)))]
    for each, order in pending:
        if not (step := each.producer) or len(pending) > MOST_STEPS:
            continue
        terms += [tuple(term[axis] for axis in order) for term in _own_terms(step)]
        if step.op == "Transpose":
            turned = step.attribute("perm") or range(len(order))[::-1]
            pending.append((step.operand(0), tuple(turned[axis] for axis in order)))
        elif step.op in (*ARITHMETIC, "BatchNormalization", "Identity") or is_idle(step):
            pending += [(it, order) for it in step.reads() if before_expand(it).shape == each.shape]
    return list(dict.fromkeys(terms))


def _own_terms(node: Node) -> list[Shape]:
    result, shapes = node.output.shape or (), []
    if node.op in _BY_CHANNEL or (adds_a_bias(node) and node.op != "Gemm"):
        shapes = [result[1:2] + (1,) * (len(result) - 2)]
    elif node.op in (*ARITHMETIC, "Gemm", "LayerNormalization"):
        operands = node.reads()[2 if node.op == "Gemm" else 0 :]
        shapes = [before_expand(each).shape or () for each in operands]
    terms = (with_rank(each, len(result)) for each in shapes if len(each) <= len(result))
    return [each for each in terms if each != result and _sizes(each)]


def _are_stored(*nodes: Node) -> bool:
    return all(any(each.constant for each in node.reads()) for node in nodes)


def _sizes(shape: Shape) -> list[object]:
    return [size for size in shape if size != 1]
