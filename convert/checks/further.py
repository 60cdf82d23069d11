"""What a graph is checked on beyond its own samples: other batch sizes, or many steps of generation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from convert.checks.checker import Checker, Comparison, parity_result
from convert.graph.precision import precision_of
from convert.graph.store import StoredModel
from convert.parity.measure import Reference
from convert.precision import coarsest
from convert.results.generation import Generation
from convert.results.parity import Diagnosis, ParityFailure, ParityResult
from convert.runtime.child_process import ChildResult
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import evaluate, runnable
from convert.runtime.execution import Waiting, execute, execute_generation
from convert.runtime.providers import Backend

Graphs = Mapping[str, tuple[StoredModel, Path]]  # by name: each model, and the file that holds it

_ONE_BATCH_ONLY = Diagnosis(
    None,
    None,
    "The graph is wrong for other batch sizes than the one that it was exported with.",
    "Take the batch from x.shape[0], and not from len(x) or a constant; or use --buckets batch=N,N.",
)
_DRIFTS = Diagnosis(
    None,
    None,
    "Over many steps, the graphs and their cache do not give the source's scores.",
    "In FP16, keep more in FP32 with --keep-fp32, or leave out --fp16. Otherwise, try another --exporter.",
)


@dataclass(frozen=True)
class Further:
    reference: Reference
    generation: Generation | None
    graphs: Graphs

    def checker(self, own: Checker) -> Checker:
        """The logits of a step carry the rounding of every graph before it."""
        precisions = (precision_of(model.proto) for model, _ in self.graphs.values() if self.generation)
        return replace(own, reference=self.reference, precision=coarsest(own.precision, *precisions))

    def on_cpu(self, model: StoredModel, own: Checker) -> ParityResult:
        checker, cpu, samples = self.checker(own), own.evaluator.cpu, self.reference.samples
        try:
            if self.generation:
                models = {name: runnable(each, cpu) for name, (each, _) in self.graphs.items()}
                outputs = cpu.generate(models, self.generation, [each.feed for each in samples])
            else:
                outputs = evaluate(model, samples, cpu)
            comparison = checker.compare(model, outputs)
        except RunError as error:
            failure = ParityFailure("signature-mismatch", "", None, error.cause)
            comparison = Comparison([], [failure], checker.tolerances.of(checker.precision))
        checker = replace(checker, precision=coarsest(checker.precision, precision_of(model.proto)))
        is_emulated = checker.precision.is_emulated
        diagnosis = _DRIFTS if self.generation else _ONE_BATCH_ONLY
        found = parity_result(checker, comparison, "cpu", "emulated" if is_emulated else "cpu", diagnosis)
        return only_differences(found)

    def execute(self, backend: Backend, file: Path, waiting: Waiting) -> ChildResult:
        feeds = [each.feed for each in self.reference.samples]
        if not self.generation:
            return execute(backend, file, feeds, waiting=waiting)
        files = {name: path for name, (_, path) in self.graphs.items()}
        return execute_generation(backend, files, self.generation, feeds, waiting)


def only_differences(result: ParityResult) -> ParityResult:
    """Whether the outputs tell anything is for the graph's own samples to show."""
    failures = [each for each in result.failures if each.code != "uninformative"]
    diagnosis = result.diagnosis if failures else None
    return replace(result, passed=not failures, failures=failures, diagnosis=diagnosis, notes=[])
