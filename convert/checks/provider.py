"""The parity check on a provider: on a GPU, or on the CPU of another interpreter."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.checks.checker import Checker, Comparison, parity_result
from convert.checks.further import Further, only_differences
from convert.checks.int8_parity import beyond_emulation
from convert.checks.live_audit import placement_of_run
from convert.checks.placement import off_gpu_failures
from convert.data.samples import Sample
from convert.graph.precision import precision_of
from convert.graph.quantization import is_quantized
from convert.graph.stamp import stamped
from convert.graph.store import StoredModel
from convert.precision import FP32, INT8, PRECISIONS, coarsest
from convert.recipe.tables import Tolerances
from convert.results.parity import Diagnosis, ParityFailure, ParityResult
from convert.results.placement import AuditResult
from convert.runtime.child_process import ChildResult
from convert.runtime.compile_cache import shares_a_folder
from convert.runtime.cpu import RunError
from convert.runtime.execution import Waiting, execute
from convert.runtime.providers import Backend, with_idle_gpu_notes
from convert.system.arrays import Arrays

_ONLY_THERE = (
    "The same file passes on the CPU. Try another --provider or ROCm release, and see the audit's warnings."
)
_ONLY_THAT_RELEASE = "Export it with the --target of that release, or upgrade ONNX Runtime there."
_COARSER = 10
_COARSE = (
    "MIGraphX's reference kernels round to 16 bits by cutting bits off, which a GPU does not. "
    f"Their limit is therefore the usual one or {_COARSER} times the emulated error, whichever is larger."
)
_NOT_THERE = Diagnosis(
    "provider",
    None,
    "What ran on the CPU has not been validated on the GPU.",
    "Run convert audit --live on the model for each cause and its fix.",
)


@dataclass(frozen=True)
class ProviderCheck:
    model: StoredModel
    file: Path  # holds that model
    checker: Checker
    backend: Backend
    waiting: Waiting
    further: Further | None = None

    @property
    def described(self) -> str:
        return f"{self.backend.name}, in {self.backend.software}"

    def beside(self, on_cpu: ParityResult) -> ParityResult:
        feeds = [each.feed for each in self.checker.reference.samples]
        there = _on_provider(self, on_cpu, execute(self.backend, self.file, feeds, waiting=self.waiting))
        if self.further and on_cpu.further and there.passed:
            answer = self.further.execute(self.backend, self.file, self.waiting)
            check = dataclasses.replace(self, checker=self.further.checker(self.checker))
            there = there.and_further(only_differences(_compared(check, on_cpu.further, answer)))
        there = with_idle_gpu_notes(dataclasses.replace(there, on_cpu=on_cpu), self.backend)
        # A provider may leave nodes to the CPU, which hides FP16 overflow: its pass alone is not enough.
        return (
            there if on_cpu.passed else dataclasses.replace(there, passed=False, diagnosis=on_cpu.diagnosis)
        )


def _compared(check: ProviderCheck, on_cpu: ParityResult, answer: ChildResult) -> ParityResult:
    model, checker, backend = check.model, check.checker, check.backend
    if "migraphx" in backend.providers and checker.precision is not INT8 and is_quantized(model.proto.graph):
        checker = checker.for_int8(backend.settings)  # MIGraphX rounds in fewer places than the reference did

    def run_variant(variant: StoredModel, samples: Sequence[Sample]) -> list[Arrays]:
        answer = execute(
            backend,
            (stamped(variant) if shares_a_folder(backend) else variant).save(),
            [each.feed for each in samples],
            waiting=check.waiting,
        )
        if answer.error:
            raise RunError(answer.error)
        return answer.outputs

    is_coarse = backend.is_reference and on_cpu.fp16_emulated
    if answer.error:
        detail = f"The {backend.name} provider failed: {answer.error}"
        comparison = Comparison([], [ParityFailure("provider-failed", "", None, detail)], on_cpu.tolerance)
    elif is_coarse:
        comparison = _with_coarse_rounding(
            on_cpu, checker, lambda it: it.compare(model, answer.outputs, run_variant)
        )
    else:
        comparison = checker.compare(model, answer.outputs, run_variant)
    if not comparison.differences and (faults := beyond_emulation(comparison.outputs, on_cpu.outputs)):
        comparison = dataclasses.replace(comparison, differences=faults)
    where = f"the {backend.name} provider of {backend.software}"
    fix = _ONLY_THERE if backend.name != "cpu" else _ONLY_THAT_RELEASE
    blamed = Diagnosis("provider", None, f"The fault appears only on {where}.", fix)
    basis = backend.basis(FP32)  # the file is run as it is
    result = parity_result(
        checker, comparison, backend.name, basis, blamed if comparison.differences else None
    )
    facts = {key: answer.facts.get(key) for key in ("options", "load_seconds", "compiled_before")}
    return dataclasses.replace(
        result,
        runtime=backend.to_json() | facts,
        notes=[*result.notes, *[_COARSE] * is_coarse],
        precision=coarsest(checker.precision, precision_of(model.proto)).name,
    )


def _on_provider(check: ProviderCheck, on_cpu: ParityResult, answer: ChildResult) -> ParityResult:
    file, backend, result = check.file, check.backend, _compared(check, on_cpu, answer)
    if not backend.providers or (answer.error and not answer.placement):
        return result
    audit = placement_of_run(file, backend, dataclasses.replace(answer, error=None), check.waiting)
    stranded = off_gpu_failures(audit, backend.settings.allow_cpu, gated=backend.settings.placement_gate)
    # What MIGraphX leaves goes to the ROCm provider, which may be all of it.
    used = next(
        (name for name in backend.providers if answer.placement and name in answer.placement.providers), None
    )
    return dataclasses.replace(
        result,
        passed=result.passed and not stranded,
        provider=used or backend.name,
        failures=[*result.failures, *(ParityFailure("not-on-gpu", "", None, line) for line in stranded)],
        diagnosis=result.diagnosis or (_NOT_THERE if stranded else None),
        placement=_in_brief(audit),
    )


def _with_coarse_rounding(
    emulated: ParityResult, checker: Checker, compare: Callable[[Checker], Comparison]
) -> Comparison:
    """An error within `_COARSER` times the emulated one is put down to the reference kernels' rounding."""
    errors = (each.relative_error for each in emulated.outputs if each.dtype.startswith("float"))
    limit = max(emulated.tolerance, _COARSER * min(max(errors, default=0), emulated.tolerance))
    limits = Tolerances({**checker.tolerances.stated, **dict.fromkeys(PRECISIONS, limit)})
    found = compare(dataclasses.replace(checker, tolerances=limits))
    allowed = {each.name: _COARSER * each.max_abs_error for each in emulated.outputs}
    rounded = {each.name for each in found.outputs if each.max_abs_error <= allowed.get(each.name, 0)}
    faults = [
        each for each in found.differences if each.code != "error-hides-signal" or each.output not in rounded
    ]
    return dataclasses.replace(found, differences=faults)


def _in_brief(audit: AuditResult) -> dict[str, Any]:
    return {key: getattr(audit, key) for key in ("basis", "target", "outcome", "partitions")} | {
        "causes": list(map(dataclasses.asdict, audit.causes)),
        "on_cpu": [{"name": node.name, "op": node.op} for node in audit.nodes if node.placement == "cpu"],
        "agrees": bool(audit.live and audit.live.agrees),
    }
