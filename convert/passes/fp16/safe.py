"""The safe conversion from the measured ranges on: plan, convert, check, and widen if the check fails."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx import TensorProto

from convert.graph.store import StoredModel, byte_size
from convert.graph.walk import all_nodes, all_tensors
from convert.passes.fp16.analysis import Analysis
from convert.passes.fp16.apply import convert_to_fp16
from convert.passes.fp16.plan import KeptNodes, joined, plan_by_rules
from convert.passes.fp16.search import SearchSpace, search_space, widened, wider_plans
from convert.passes.postconditions import PassResult, without_inferred_shapes
from convert.precision import FP16, USUAL_FP16_SHARE, Precision
from convert.results.stages import KeptNode, Peak
from convert.runtime.type_inference import with_types
from convert.targets.registry import Target

# For margin alone, keeping every node that it may must bring the error down to this share.
_WORTH_A_SEARCH = 0.75
_LARGEST_FLOAT = 3.4028235e38  # JSON has no infinity


@dataclass(frozen=True)
class Fp16Result(PassResult):
    kept: Sequence[KeptNode] = ()
    search_rounds: int = 0
    peaks: Sequence[Peak] = ()  # in the graph's order
    held_out: Sequence[int] = ()  # the samples that played no part in choosing the nodes
    fails: bool = False
    # When it fails: a result that passes, and has too few weights in FP16.
    passing: "Fp16Result | None" = None


@dataclass(frozen=True)
class Fp16Settings:
    target: Target
    keep: Sequence[str] = ()
    fp16_io: bool = False
    least_share: float = USUAL_FP16_SHARE  # of the weight bytes, which the search leaves in FP16
    shared: Sequence[KeptNode] = ()  # kept in the bundle's other graphs
    half: Precision = FP16


@dataclass(frozen=True)
class Miss:
    """A candidate fails parity, or passes it so narrowly that the next input might not."""

    fails: bool
    error: float
    # The mean squared error of any other model, on the samples where this one is worst.
    squared_error_of: Callable[[StoredModel], float]
    held_out: Sequence[int]
    judge: "Judge"  # for the search's candidates; of the held-out samples it asks only whether they pass


Judge = Callable[[StoredModel], Miss | None]


def convert_safely(
    model: StoredModel, peaks: dict[str, float], judge: Judge, settings: Fp16Settings
) -> Fp16Result:
    """The first candidate without a miss; else the best that passes; else the rules' own."""
    source = with_types(model)
    analysis = Analysis(source, peaks, settings.half)
    float_nodes = {node.name for node in analysis.nodes}
    plan = plan_by_rules(analysis, settings.target, settings.keep)
    plan |= {
        each.node: each for each in settings.shared if each.node in float_nodes and each.node not in plan
    }

    def converted(plan: KeptNodes) -> Fp16Result:
        kept = joined(analysis, plan)
        lean = without_inferred_shapes(
            convert_to_fp16(source, kept, analysis.dtype, fp16_io=settings.fp16_io), model
        )
        measured = [
            (name, min(peaks[name], _LARGEST_FLOAT), node.name in kept)
            for node in analysis.nodes
            for value in node.outputs
            if (name := value.name or "") in peaks
        ]
        return Fp16Result(lean, kept=list(kept.values()), peaks=measured)

    by_rules = converted(plan)
    if (first := judge(by_rules.model)) is None:
        return by_rules

    @functools.cache
    def squared_error_of(half: frozenset[ir.Node]) -> float:
        others = {node.name or "" for node in set(analysis.nodes).difference(half)}
        return first.squared_error_of(convert_to_fp16(source, others, analysis.dtype, fp16_io=False))

    def candidates(space: SearchSpace) -> Iterator[tuple[Miss | None, Fp16Result]]:
        for wider in wider_plans(plan, space, lambda nodes: squared_error_of(frozenset(nodes))):
            result = dataclasses.replace(converted(wider), held_out=first.held_out)
            yield first.judge(result.model), result

    space = search_space(analysis, plan, max(settings.least_share, USUAL_FP16_SHARE), fails=first.fails)
    if not first.fails:
        utmost = first.judge(converted(widened(plan, space.nodes, "")).model)
        if utmost and utmost.error > _WORTH_A_SEARCH * first.error:
            return by_rules
    tried = [(first, by_rules)]
    for miss, result in candidates(space):
        if miss is None:
            return dataclasses.replace(result, search_rounds=len(tried))
        tried.append((miss, result))
    rounds = len(tried) - 1
    best, result = min(tried, key=lambda pair: (pair[0].fails, pair[0].error))
    if not best.fails:
        return dataclasses.replace(result, search_rounds=rounds)
    # The same candidates whatever the least share is, so that asking for one's share gives that one.
    unbounded = candidates(search_space(analysis, plan, 0, fails=True))
    passing = next((result for miss, result in unbounded if not (miss and miss.fails)), None)
    if passing and (fp16_weight_share(passing.model) or 0) >= settings.least_share:
        return dataclasses.replace(passing, search_rounds=rounds + 1)
    note = (
        f"A search of {rounds} rounds, which leaves {settings.least_share:.0%} of the weight bytes in "
        f"{settings.half}, found no wider FP32 region that passes; its least error was {best.error:.1e}. "
        "The bundle has only what the rules keep."
    )
    return dataclasses.replace(by_rules, notes=[note], search_rounds=rounds, fails=True, passing=passing)


def fp16_weight_share(model: StoredModel) -> float | None:
    """Of the bytes of float weights in the file, those in either half precision. None without any."""
    sizes = {TensorProto.FLOAT: 0, TensorProto.FLOAT16: 0, TensorProto.BFLOAT16: 0}
    for tensor in all_tensors(model.proto):
        if tensor.data_type in sizes:
            sizes[tensor.data_type] += byte_size(tensor)  # type: ignore[index]
    return (total - sizes[TensorProto.FLOAT]) / total if (total := sum(sizes.values())) else None


def count_casts(model: StoredModel) -> int:
    return sum(node.op_type == "Cast" for node in all_nodes(model.proto.graph))
