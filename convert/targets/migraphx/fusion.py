"""The operators that MIGraphX's GPU compiler fuses into one kernel, and the paths along which it does."""

from collections.abc import Container, Iterator

from convert.graph.element_types import Shape
from convert.graph.flow import Node, Value

BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min"),
    *("Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Xor"),
)
# The compiler reorders these, to combine their constants.
ARITHMETIC = ("Add", "Div", "Mean", "Mul", "Sub", "Sum")
SUMS = ("Add", "Sub", "Sum")
ENDS_ELEMENTWISE = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
REDUCING = (
    *("GlobalAveragePool", "GlobalMaxPool", "ReduceL1", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"),
    *("ReduceSum", "ReduceSumSquare", *ENDS_ELEMENTWISE),
)
_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Cast Ceil Celu Clip Cos Cosh
    DequantizeLinear Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg
    Not QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
    ThresholdedRelu Trilu"""
ELEMENTWISE = frozenset({*BROADCASTING, *_UNARY.split(), "Where"})
NORMALISING = (
    *("DynamicQuantizeLinear", "GroupNormalization", "InstanceNormalization", "LayerNormalization"),
    *("LogSoftmax", "LpNormalization", "MeanVarianceNormalization", "Softmax"),
)
RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
CUTS = ("Slice", "Split")
POOLS = ("AveragePool", "LpPool", "MaxPool")
LAYERS = ("Conv", "ConvTranspose", "Gemm")
LINEAR_LAYERS = ("Conv", "Gemm", "MatMul")
BLOCKS = ("DepthToSpace", "SpaceToDepth")
# Their result comes from a kernel of its own. Nearly every other operator ends in an elementwise step.
NOT_ELEMENTWISE = (
    *(*RESHAPING, "AveragePool", "Concat", "Expand", "Gather", "MatMul", "MaxPool", "Pad", "Slice", "Split"),
)
WITH_A_REDUCTION = (*REDUCING, *NORMALISING)
FUSED = frozenset({*ELEMENTWISE, *WITH_A_REDUCTION})
# The compiler drops these when they leave the shape as it is, or may.
_IDLE = ("AveragePool", "Concat", "MaxPool", "Pad", "Resize", "Slice", "Split", "Tile", "Upsample")
MAY_BE_DROPPED = frozenset(
    {*_IDLE, *RESHAPING, *REDUCING, "Cast", "Dropout", "Expand", "Max", "Mean", "Min", "Sum"}
)
ABSORB_PADDING = ("Conv", "GlobalMaxPool", "MaxPool")
# Equal steps on the parts of a Concat become one step on the whole.
MOVED_BEHIND_CONCAT = frozenset({*ELEMENTWISE, *RESHAPING, *_IDLE, "Expand"})
# Their result's type does not tell their operand's.
CONVERTING = (
    *(
        "Cast",
        "DequantizeLinear",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "IsInf",
        "IsNaN",
        "Less",
        "LessOrEqual",
    ),
)
MOST_STEPS = 32


def before_expand(value: Value) -> Value:
    while value.producer and value.producer.op == "Expand":
        value = value.producer.operand(0)
    return value


def before_views(value: Value, operators: Container[str] = ()) -> Value:
    """Back past those operators, and past the steps that change nothing."""
    for _ in range(MOST_STEPS):
        if not (step := value.producer) or not (step.op in operators or is_idle(step)):
            break
        value = step.operand(0)
    return value


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def past_reshapes(start: Value) -> Iterator[tuple[Value, Node, frozenset[str]]]:
    """Past elementwise steps too: each reader, the tensor that it reads, and the operators on the way."""
    pending: dict[Value, frozenset[str]] = {start: frozenset()}
    order = [start]
    for value in order:
        for reader, positions in value.uses.items():
            is_view = reader.op in (*RESHAPING, "Expand") and positions == [0]
            is_view |= is_idle(reader)
            if not is_view:
                yield value, reader, pending[value]
            is_step = reader.op in ELEMENTWISE and reader.output.shape in (
                before_expand(value).shape,
                start.shape,
            )
            if (is_view or is_step) and reader.output not in pending and len(order) < MOST_STEPS:
                pending[reader.output] = pending[value] | {reader.op}
                order.append(reader.output)


def is_idle(node: Node) -> bool:
    is_wide = set(node.attribute("kernel_shape", ())) - {1}
    return node.op in _IDLE and node.output.shape == node.operand(0).shape and not is_wide


def adds_a_bias(node: Node) -> bool:
    """The parser makes an elementwise step of it."""
    return node.op in LAYERS and node.input(2) is not None


def reduced_axes(node: Node, rank: int | None = None) -> set[int]:
    rank = rank or node.operand(0).rank or 0
    if node.op.startswith("Global") or node.op == "InstanceNormalization":
        return set(range(2, rank))
    if (axis := node.attribute("axis")) is not None and rank:
        return set(range(axis % rank, rank)) if node.op == "LayerNormalization" else {axis % rank}
    axes = node.attribute("axes") or (node.op in REDUCING and node.operand(1).numbers()) or range(rank)
    return {axis % rank for axis in axes if rank}


def is_pooled_head(pool: Node) -> bool:
    """A global pool whose channels are then normalised, as in ConvNeXt. All its forms have compiled."""
    shape, step = pool.operand(0).dims or (), pool.sole_consumer()
    if not pool.op.startswith("Global") or len(shape) != 4 or 1 in (shape[1], shape[2] * shape[3]):
        return False
    if step is None or step.op not in RESHAPING or (norm := step.sole_consumer()) is None:
        return False
    is_by_channel = step.output.shape in (shape[:2], (shape[0], 1, 1, shape[1]))
    return norm.op == "LayerNormalization" and norm.attribute("axis") == -1 and is_by_channel


def picks_one_number(node: Node) -> bool:
    return node.op == "GatherND" and node.operand(1).shape == (node.operand(0).rank,)


def upstream(start: Value, past: Container[str] = ()) -> Iterator[Node]:
    """The nodes that lead to it through elementwise steps, views and the operators in `past`."""
    order = [start]
    for value in order:
        if (node := value.producer) is None or value.constant:
            continue
        yield node
        goes_on = (
            node.op in ELEMENTWISE or node.op in (*RESHAPING, "Expand") or node.op in past or is_idle(node)
        )
        if goes_on and len(order) < MOST_STEPS:
            order += [each for each in node.reads() if each not in order]
