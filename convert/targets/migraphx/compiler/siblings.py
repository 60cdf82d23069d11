"""Layers that stand side by side, which MIGraphX's GPU compiler merges without checking enough."""

import itertools
from collections.abc import Hashable

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, NEGATE_INPUT, miscompiled
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    MOST_STEPS,
    RESHAPING,
    adds_a_bias,
    before_expand,
    is_idle,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

PRODUCTS = ("Gemm", "MatMul")
_MOST_ANCESTORS = 256


def summed_convolutions(node: Node, view: ParserView) -> Finding | None:
    """It makes one convolution of both inputs' channels, whatever the groups and the inputs' sizes."""
    steps = (*ARITHMETIC, *RESHAPING, "BatchNormalization")
    makers = [before_steps(each, steps, view).producer for each in node.reads()]
    # A sum that reads one convolution twice is still its only reader.
    alone = [it for it in makers if it and len(it.output.uses) == 1 and not it.output.is_output]
    layers = [it for it in alone if it.op == "Conv" and has_weights(it, view)]
    for one, other in itertools.combinations(layers, 2):
        if _clash(one, other):
            is_direct = node.reads() == [one.output, other.output] and node.op in ("Add", "Sum")
            detail = "merges the two convolutions before it into one that has other groups or sizes"
            return miscompiled(
                detail, NEGATE_INPUT, is_seen=is_direct and adds_a_bias(one) == adds_a_bias(other)
            )
    return None


def _clash(one: Node, other: Node) -> bool:
    weights, other_weights = (each.operand(1).shape or () for each in (one, other))
    if weights[:1] + weights[2:] != other_weights[:1] + other_weights[2:] or _window(one) != _window(other):
        return False
    sizes = [(each.operand(0).dims or ())[2:] for each in (one, other)]
    strides = [each.attribute("strides") or [1] * len(weights[2:]) for each in (one, other)]
    if strides[0] != strides[1]:  # it steps over the pixels of the input with the larger stride
        (small, (least, *_)), (large, (most, *_)) = sorted(
            zip(sizes, strides, strict=True), key=lambda it: it[1]
        )
        if weights[2:4] != (1, 1) or most % least or any(each[0] != each[1] for each in strides):
            return False
        sizes = [small, (*(-(-size * least // most) for size in large[:2]), *large[2:])]
    return one.attribute("group") != 1 or sizes[0] != sizes[1]


def _window(conv: Node) -> Hashable:
    """But for its strides. Padding counts by its effect, since there are two ways to state it."""
    kernel = (conv.operand(1).dims or ())[2:]
    ones = [1] * len(kernel)
    strides, dilations = (conv.attribute(name) or ones for name in ("strides", "dilations"))
    pads = conv.attribute("pads") or [0] * 2 * len(kernel)
    totals = [before + after for before, after in zip(pads, pads[len(kernel) :], strict=False)]
    if "SAME" in conv.attribute("auto_pad", ""):
        axes = zip((conv.operand(0).dims or ())[2:], kernel, strides, dilations, strict=False)
        totals = [max(0, (width - 1) * gap - (size - 1) % stride) for size, width, stride, gap in axes]
    return conv.attribute("group"), tuple(dilations), tuple(totals)


def product_beside_layers(node: Node, view: ParserView) -> Finding | None:
    """To merge the layers that read one tensor, it takes along every other product that reads it."""
    kind = PRODUCTS if node.op in PRODUCTS else (node.op,)
    first, second = (before_expand(node.operand(at)) for at in (0, 1))

    def has_layers(value: Value) -> bool:
        return (
            sum(it.op in kind and it.operand(0) is value and has_weights(it, view) for it in value.uses) > 1
        )

    if view.knows(second):
        return None
    detail = "merges it with the layers that read the same tensor"
    if has_layers(first) and (follows := _follows(second, first)) is not False:
        return miscompiled(detail, COPY_INPUT, is_seen=bool(follows) and node.op == "MatMul")
    alike = [each for each in second.uses if each.op in kind and each.operand(1) is second]
    if has_layers(second) and (alike[1:] or len(set((second.shape or ())[-2:])) == 1):
        return miscompiled(detail, COPY_INPUT, is_seen=node.op == "MatMul" and second.rank == first.rank)
    return None


def _follows(value: Value, source: Value) -> bool | None:
    """Whether it is computed from the source. None if the way is too long to tell."""
    values = [value]
    for each in values:
        if each is source:
            return True
        if len(values) > _MOST_ANCESTORS:
            return None
        values += [it for it in (each.producer.reads() if each.producer else ()) if it not in values]
    return False


def has_weights(layer: Node, view: ParserView) -> bool:
    return view.knows(layer.operand(1)) and not view.knows(layer.operand(0))


def before_steps(value: Value, steps: tuple[str, ...], view: ParserView) -> Value:
    """Back past those steps, as long as each has one reader and reads only constants besides."""
    for _ in range(MOST_STEPS):
        if (
            not (step := value.producer)
            or not (step.op in steps or is_idle(step))
            or not step.sole_consumer()
        ):
            break
        if len(computed := [each for each in step.reads() if not view.knows(each)]) != 1:
            break
        value = computed[0]
    return value
