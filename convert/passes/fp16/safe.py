"""The safe conversion from the measured ranges on: plan, convert, check, and widen if the check fails."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx import TensorProto

from convert.graph.store import StoredModel, byte_size
from convert.graph.walk import all_nodes, all_tensors
from convert.passes.fp16.analysis import Analysis
from convert.passes.fp16.apply import convert_to_fp16
from convert.passes.fp16.plan import KeptNodes, joined, plan_by_rules
from convert.passes.fp16.search import (
    WORST_SAMPLES,
    SearchSpace,
    Stretch,
    for_margin,
    merged,
    samples_for,
    search_space,
    stretches_of,
    widened,
    wider_plans,
)
from convert.passes.fp16.trials import Trials
from convert.passes.keeping import Keep
from convert.passes.postconditions import PassResult, without_inferred_shapes
from convert.precision import FP16, USUAL_FP16_SHARE, Precision
from convert.results.stages import KeptNode, Peak
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays
from convert.targets.registry import Target

# For margin alone, keeping every node that it may must bring the error down to this share.
_WORTH_A_SEARCH = 0.75
# The largest error often falls much faster than the mean one, so the first round only halves the squared
# error. A model that is far off skips the rounds that cannot be enough.
_USUALLY_LEFT, _FAR = 0.5, 4
_NEAR_MISS = 3  # times the error aimed at, which is half the limit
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
    keep: Keep
    fp16_io: bool = False
    least_share: float = USUAL_FP16_SHARE  # of the weight bytes, which the search leaves in FP16
    shared: Sequence[KeptNode] = ()  # kept in the bundle's other graphs
    half: Precision = FP16
    is_worth_a_search: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class Miss:
    """A candidate fails parity, or passes it so narrowly that the next input might not."""

    fails: bool
    error: float
    excess: float  # how many times the error is that which the search aims at
    worst: Sequence[Arrays]  # the feeds on which it is worst
    # The mean squared error of a model, from its outputs for the first of these, or for all.
    squared_error_of: Callable[[StoredModel, Sequence[Arrays]], float]
    needs_whole_model: bool  # its outputs alone do not tell the error: it draws, or chooses among near-ties
    held_out: Sequence[int]
    judge: "Judge"  # for the search's candidates; of the held-out samples it asks only whether they pass


Judge = Callable[[StoredModel], Miss | None]
_Cut = tuple[list[list[ir.Node]], int]  # stretches, and the number of samples to try them on


@dataclass(frozen=True)
class _Candidate:
    plan: KeptNodes
    result: Fp16Result
    miss: Miss | None

    @property
    def fails(self) -> bool:
        return bool(self.miss and self.miss.fails)

    @property
    def error(self) -> float:
        return self.miss.error if self.miss else 0.0


def convert_safely(
    model: StoredModel, peaks: dict[str, float], judge: Judge, settings: Fp16Settings
) -> Fp16Result:
    """What the rules give, unless that misses and a search finds better."""
    source = with_types(model)
    analysis = Analysis(source, peaks, settings.half)
    float_nodes = {node.name for node in analysis.nodes}
    plan = plan_by_rules(analysis, settings.target, settings.keep)
    plan |= {
        each.node: each for each in settings.shared if each.node in float_nodes and each.node not in plan
    }

    def converted(plan: KeptNodes) -> Fp16Result:
        kept = joined(analysis, plan)
        halved = convert_to_fp16(source, kept, analysis.dtype, fp16_io=settings.fp16_io)
        measured = [
            (name, min(peaks[name], _LARGEST_FLOAT), node.name in kept)
            for node in analysis.nodes
            for value in node.outputs
            if (name := value.name or "") in peaks
        ]
        return Fp16Result(without_inferred_shapes(halved, model), kept=list(kept.values()), peaks=measured)

    by_rules = converted(plan)
    if (miss := judge(by_rules.model)) is None:
        return by_rules
    if not settings.is_worth_a_search():
        note = "No search was made for FP32 nodes, since the model does not load on the target anyway."
        return dataclasses.replace(by_rules, notes=[note] * miss.fails)
    trials = Trials(source, analysis, may_cut=not miss.needs_whole_model)
    return _Search(_Candidate(plan, by_rules, miss), analysis, trials, converted, settings).best()


@dataclass
class _Search:
    first: _Candidate
    analysis: Analysis
    trials: Trials
    converted: Callable[[KeptNodes], Fp16Result]
    settings: Fp16Settings
    rounds: int = 0
    least_error: float = math.inf
    _errors: dict[tuple[int, tuple[ir.Node, ...]], float] = dataclasses.field(default_factory=dict)

    def best(self) -> Fp16Result:
        first, least_share = self.first, self.settings.least_share
        space = search_space(self.analysis, first.plan, max(least_share, USUAL_FP16_SHARE), fails=first.fails)
        quick = merged(thorough := stretches_of(space), space, self.trials)
        few = samples_for(quick, self.trials)
        if not first.fails:
            if self._judged(widened(first.plan, space.nodes, "")).error > _WORTH_A_SEARCH * first.error:
                return first.result
            return self._with_margin(first, space, self._tried(quick, few))
        for each, samples in self._cuts(space, (quick, few), (thorough, WORST_SAMPLES)):
            if passing := self._first_passing(space, stretches := self._tried(each, samples)):
                return self._with_margin(passing, for_margin(space, passing.plan), stretches)
        note = (
            f"A search of {self.rounds} rounds, which leaves {least_share:.0%} of the weight bytes in "
            f"{self.settings.half}, found no wider FP32 region that passes; its least error was "
            f"{min(self.least_error, first.error):.1e}. The bundle has only what the rules keep."
        )
        # The same candidates whatever the least share is, so that asking for one's share gives that one.
        unbounded = search_space(self.analysis, first.plan, 0, fails=True)
        passing = self._first_passing(unbounded, self._tried(stretches_of(unbounded), WORST_SAMPLES))
        if passing and (fp16_weight_share(passing.result.model) or 0) >= least_share:
            return dataclasses.replace(passing.result, search_rounds=self.rounds)
        return dataclasses.replace(
            first.result,
            notes=[note],
            search_rounds=self.rounds,
            fails=True,
            passing=passing.result if passing else None,
        )

    @property
    def _miss(self) -> Miss:
        assert self.first.miss
        return self.first.miss

    def _cuts(self, space: SearchSpace, *usual: _Cut) -> Iterator[_Cut]:
        """Whole stretches fill the budget unevenly, so after a near miss, finer ones may well pass."""
        finer = stretches_of(dataclasses.replace(space, stretches=space.stretches * 3 // 2)), WORST_SAMPLES
        cuts = [*usual, finer]
        for at, each in enumerate(cuts):
            aim = self._miss.error / self._miss.excess
            if each not in cuts[:at] and (each is not finer or self.least_error < _NEAR_MISS * aim):
                yield each

    def _first_passing(self, space: SearchSpace, stretches: Sequence[Stretch]) -> _Candidate | None:
        left = _USUALLY_LEFT if self._miss.excess < _FAR else self._miss.excess**-2
        return next((it for it in self._wider(self.first, space, stretches, left) if not it.fails), None)

    def _with_margin(self, best: _Candidate, space: SearchSpace, stretches: Sequence[Stretch]) -> Fp16Result:
        """`best` passes. More FP32 nodes are taken only for a clearly smaller error."""
        for each in self._wider(best, space, stretches, _USUALLY_LEFT) if best.miss else ():
            best = each if not each.fails and each.error <= _WORTH_A_SEARCH * best.error else best
            if not best.miss:
                break
        return dataclasses.replace(best.result, search_rounds=self.rounds)

    def _wider(
        self, start: _Candidate, space: SearchSpace, stretches: Sequence[Stretch], left: float
    ) -> Iterator[_Candidate]:
        last = start.plan
        for plan in wider_plans(start.plan, space, stretches, left):
            if plan != last:
                candidate, last = self._judged(plan), plan
                self.rounds, self.least_error = self.rounds + 1, min(self.least_error, candidate.error)
                yield candidate

    def _judged(self, plan: KeptNodes) -> _Candidate:
        result = dataclasses.replace(self.converted(plan), held_out=self._miss.held_out)
        return _Candidate(plan, result, self._miss.judge(result.model))

    def _tried(self, stretches: list[list[ir.Node]], samples: int) -> list[Stretch]:
        new = [nodes for nodes in stretches if (samples, tuple(nodes)) not in self._errors]
        for at, piece, outputs in self.trials.outputs(new, self._miss.worst[:samples]) if new else ():
            self._errors[samples, tuple(new[at])] = self._miss.squared_error_of(piece, outputs)
        return [Stretch(nodes, self._errors[samples, tuple(nodes)]) for nodes in stretches]


def fp16_weight_share(model: StoredModel) -> float | None:
    """Of the bytes of float weights in the file, those in either half precision. None without any."""
    sizes = {TensorProto.FLOAT: 0, TensorProto.FLOAT16: 0, TensorProto.BFLOAT16: 0}
    for tensor in all_tensors(model.proto):
        if tensor.data_type in sizes:
            sizes[tensor.data_type] += byte_size(tensor)  # type: ignore[index]
    return (total - sizes[TensorProto.FLOAT]) / total if (total := sum(sizes.values())) else None


def count_casts(model: StoredModel) -> int:
    return sum(node.op_type == "Cast" for node in all_nodes(model.proto.graph))
