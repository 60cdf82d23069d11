"""The outputs with each stretch of a model alone in half precision, for far less than a run of each.

The model is cut into pieces at the stretches. What comes before a stretch is computed once for all trials,
and what comes behind it is one session for all.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from convert.graph.editable import subgraphs_of
from convert.graph.pieces import Cutter
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.passes.fp16.analysis import Analysis
from convert.passes.fp16.apply import convert_to_fp16
from convert.runtime.cpu import OWN_CPU, opened
from convert.runtime.evaluate import runnable
from convert.system.arrays import Arrays

Nodes = Sequence[ir.Node]
_WORK_OF_AN_ELEMENT = 30  # in multiplications: such a node waits for memory


class Trials:
    def __init__(self, model: StoredModel, analysis: Analysis, *, may_cut: bool) -> None:
        """`analysis` is that of the model, which must be typed."""
        nodes, self._half, self._may_cut = list(analysis.model.graph), analysis.dtype, may_cut
        self._cutter = Cutter(model, analysis.model.graph)
        self._places = {inner: at for at, node in enumerate(nodes) for inner in _with_inner(node)}
        self._work_from = list(itertools.accumulate(map(_work, reversed(nodes))))[::-1]

    @property
    def work_of_a_run(self) -> int:
        return self._work_from[0]

    def work(self, stretches: Sequence[Nodes]) -> int:
        """For one sample, in multiplications."""
        return sum(
            self._work_from[start] * len(members) for start, members in self._starts(stretches).items()
        )

    def outputs(
        self, stretches: Sequence[Nodes], feeds: Sequence[Arrays]
    ) -> Iterator[tuple[int, StoredModel, list[Arrays]]]:
        """For each stretch: its number, the last piece that was run for it, and the outputs for each feed."""
        plain, tried, starts = list(feeds), dict[int, list[Arrays]](), self._starts(stretches)
        ends = [*list(starts)[1:], len(self._work_from)]
        for piece, own, end in zip(self._cutter.pieces(list(starts)), starts.values(), ends, strict=True):
            alive, is_last = self._cutter.alive(end), end == ends[-1]
            run = _runner(piece, alive, is_fused=True) if ends[1:] else list
            for number in list(tried):
                tried[number] = run(tried[number])
                if is_last:
                    yield number, piece, tried.pop(number)
            for number in own:
                others = {node.name for node in all_nodes(piece.proto.graph)} - {
                    it.name for it in stretches[number]
                }
                model = convert_to_fp16(piece, others, self._half, fp16_io=False)
                tried[number] = _runner(model, alive, is_fused=False)(plain)
                if is_last:
                    yield number, model, tried.pop(number)
            if not is_last:
                plain = run(plain)

    def _starts(self, stretches: Sequence[Nodes]) -> dict[int, list[int]]:
        """For the first node of each piece, its stretches."""
        starts, start, end = {0: list[int]()}, 0, -1
        for number, stretch in enumerate(stretches):
            if (first := self._places[stretch[0]]) > end and self._may_cut and self._cutter.can_cut(first):
                start = first
            starts.setdefault(start, []).append(number)
            end = self._places[stretch[-1]]
        return starts


def _runner(
    model: StoredModel, alive: frozenset[str], *, is_fused: bool
) -> Callable[[Sequence[Arrays]], list[Arrays]]:
    """From the tensors that are alive before a piece to those that are behind it."""
    run = opened(runnable(model, OWN_CPU), is_fused=is_fused) if model.proto.graph.output else lambda _: {}
    return lambda states: [
        {name: it for name, it in each.items() if name in alive} | run(each) for each in states
    ]


def _with_inner(node: ir.Node) -> list[ir.Node]:
    return [node, *(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())]


def _work(node: ir.Node) -> int:
    def sides(value: ir.Value | None) -> list[int]:
        return [side if isinstance(side, int) else 1 for side in (value and value.shape) or ()]

    terms = _WORK_OF_AN_ELEMENT
    if node.op_type == "Conv":
        terms += math.prod(sides(node.inputs[1])[1:])
    elif node.op_type in ("Gemm", "MatMul"):
        terms += math.prod(sides(node.inputs[0])[-1:])
    return terms * math.prod(sides(node.outputs[0]))
