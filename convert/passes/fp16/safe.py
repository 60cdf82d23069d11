"""The safe conversion from end to end: scan, plan, convert, check, and widen if the check fails."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from convert.graph.store import StoredModel, byte_size
from convert.graph.walk import all_nodes, all_tensors
from convert.parity.typed import typed
from convert.passes.fp16.apply import convert_to_fp16
from convert.passes.fp16.facts import Facts
from convert.passes.fp16.plan import KeptNode, joined, plan_by_rules
from convert.passes.fp16.ranges import measure_peaks
from convert.passes.fp16.search import MAX_WEIGHT_SHARE, ROUNDS, tensor_errors, widened
from convert.passes.runner import PassResult, without_inferred_shapes
from convert.sources.types import Sample
from convert.targets.registry import Target


@dataclass(frozen=True)
class Fp16Result(PassResult):
    kept: Sequence[KeptNode] = ()
    search_rounds: int = 0


@dataclass(frozen=True)
class Shortfall:
    """A candidate fails parity, or passes it so narrowly that the next input might not."""

    worst_sample: Sample
    fails: bool


def convert_safely(
    model: StoredModel,
    samples: Sequence[Sample],
    judge: Callable[[StoredModel], Shortfall | None],
    *,
    target: Target,
    keep: Sequence[str] = (),
    fp16_io: bool = False,
) -> Fp16Result:
    """The first candidate without a shortfall; else the first that passes; else the rules' own."""
    source = typed(model)
    facts = Facts(source, measure_peaks(source, samples))
    plan = plan_by_rules(facts, target, keep)
    tried: list[tuple[Fp16Result, Shortfall]] = []
    for round_ in range(ROUNDS + 1):
        kept = joined(facts, plan)
        candidate = convert_to_fp16(source, kept, fp16_io=fp16_io)
        lean = without_inferred_shapes(candidate, model)
        result = Fp16Result(lean, kept=list(kept.values()), search_rounds=round_)
        if (shortfall := judge(lean)) is None:
            return result
        tried.append((result, shortfall))
        if round_ == ROUNDS:
            break
        # A wider margin alone is not worth the size and the speed of a weight.
        share = MAX_WEIGHT_SHARE if all(earlier.fails for _, earlier in tried) else 0
        errors = tensor_errors(source, candidate, shortfall.worst_sample.feed)
        if (wider := widened(facts, plan, errors, round_, share)) == plan:
            break
        plan = wider
    if passing := [result for result, shortfall in tried if not shortfall.fails]:
        return dataclasses.replace(passing[0], search_rounds=round_)
    note = (
        f"A search of {round_} rounds, which may keep {MAX_WEIGHT_SHARE:.0%} of the weights in FP32, "
        "found no wider FP32 region that passes. The bundle holds the rules' own choice."
    )
    return dataclasses.replace(tried[0][0], notes=[note], search_rounds=round_)


def fp16_weight_share(model: StoredModel) -> float | None:
    """Of the bytes of float weights in the file; None for a model without any."""
    sizes = {TensorProto.FLOAT: 0, TensorProto.FLOAT16: 0}
    for tensor in all_tensors(model.proto):
        if tensor.data_type in sizes:
            sizes[tensor.data_type] += byte_size(tensor)  # type: ignore[index]
    return sizes[TensorProto.FLOAT16] / total if (total := sum(sizes.values())) else None


def count_casts(model: StoredModel) -> int:
    return sum(node.op_type == "Cast" for node in all_nodes(model.proto.graph))
