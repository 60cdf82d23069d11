"""A case for each seed: a graph of one to six operators, its input, and the precision to ask for."""

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from convert.graph.walk import all_nodes
from tests.fuzz import layer_operators, tensor_operators
from tests.fuzz.builder import Builder, UnfitError, port
from tests.fuzz.rounding import values_of
from tests.models import run_plainly

OPERATORS = [*tensor_operators.OPERATORS, *layer_operators.OPERATORS]
BY_NAME = {each.__name__.rstrip("_"): each for each in OPERATORS}
_MOST_CHAINS = 200  # some operators never fit behind each other


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feed: dict
    fp16: bool = False

    @property
    def operators(self):
        return [node.op_type for node in all_nodes(self.model.graph)]


def random_case(seed, hard=None):
    """`hard` asks for a long graph with joins and many axes of size 1, of these operators, or else of any."""
    random = np.random.default_rng(seed)
    while True:
        with contextlib.suppress(UnfitError):
            return _grown(_builder(random), hard)


def chained_case(seed, chain):
    """One operator from each list of names, in that order."""
    random = np.random.default_rng(seed)
    for _ in range(_MOST_CHAINS):
        with contextlib.suppress(UnfitError):
            return _chained(_builder(random), chain)
    raise UnfitError


def pruned(model, feed, fp16):
    """Without what no output needs. Raises UnfitError if that is every input, or the CPU cannot run it."""
    editable = ir.from_proto(model)
    RemoveUnusedNodesPass()(editable)
    for value in [value for value in editable.graph.inputs if not value.uses()]:
        editable.graph.inputs.remove(value)
    kept = {node.name: list(node.input) for node in all_nodes(model.graph)}
    model = ir.to_proto(editable)
    for node in all_nodes(model.graph):
        node.input[:] = kept.get(node.name, node.input)  # the pass drops empty inputs, which matter here
    feed = {value.name: feed[value.name] for value in model.graph.input}
    try:
        outputs, values = run_plainly(model, feed), values_of(Case(model, feed))
    except Exception as error:
        raise UnfitError from error
    if not feed or any(np.isnan(each).any() for each in values.values()):  # the standard says little of NaN
        raise UnfitError
    for value, output in zip(model.graph.output, outputs, strict=True):
        value.CopyFrom(port(value.name, output))
    return Case(model, feed, fp16)


def _builder(random):
    return Builder(random, int(random.choice([11, 13, 17, 17, 17, 17, 18, 19, 21])))


def _chained(b, chain):
    """Only the first axis may have size 1: `hard` covers thin tensors, and most of them are rewritten."""
    x = b.input(b.normal(b.between(1, 3), *b.several(b.between(1, 3), 2, 6)))
    for names in chain:
        x = BY_NAME[b.pick(*names)](b, x)
    return pruned(b.model([x]), b.feed, b.chance(0.3))


def _grown(b, hard):
    is_hard, operators = hard is not None, [BY_NAME[name] for name in hard or ()] or OPERATORS
    tensors = [b.input(_values(b, is_thin=is_hard and b.chance(0.6)))]
    for _ in range(b.between(4, 6) if is_hard else b.pick(1, 2, 2, 2, 3, 3, 4, 5, 6)):
        is_view = len(tensors) == 1 and b.chance(0.35)
        source = tensors[-1] if b.chance(0.9) else b.pick(*tensors)
        for _ in range(8):
            operator = b.pick(*(tensor_operators.VIEWS if is_view else operators))
            if result := _attempt(b, operator, source):
                tensors.append(result)
                break
        if is_hard and b.chance(0.4) and (joined := _attempt(b, tensor_operators.join, tensors)):
            tensors.append(joined)
    if len(tensors) == 1:
        raise UnfitError
    outputs = dict.fromkeys([tensors[-1], *([b.pick(*tensors[1:])] if b.chance(0.15) else [])])
    return pruned(b.model(outputs), b.feed, b.chance(0.3))


def _attempt(b, operator, x):
    for _ in range(3):
        with contextlib.suppress(UnfitError):
            return operator(b, x)
    return None


def _values(b, *, is_thin):
    shape = [b.pick(1, 2, 3, 4, 4, 5, 6, 8) for _ in range(b.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5))]
    shape[:1] = [b.pick(1, 2, size) for size in shape[:1]]
    values = b.normal(*(b.pick(1, size) if is_thin else size for size in shape))
    kind = b.pick("plain", "plain", "plain", "plain", "large", "huge", "halves", "sparse", "offset")
    edges = {
        "large": values * 10,
        "huge": values * 100,
        "halves": np.round(values * 4) / 2,
        "sparse": np.maximum(values, 0),
        "offset": values + 8,
    }
    return np.asarray(edges.get(kind, values), np.float32)
