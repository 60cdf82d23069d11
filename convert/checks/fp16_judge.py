"""What the FP16 search is told about each of its candidates."""

import dataclasses
import functools
from collections.abc import Callable

from convert.checks.checker import Checker, Comparison
from convert.checks.parity import differences
from convert.graph.store import StoredModel
from convert.passes.fp16.safe import Miss
from convert.precision import FP16
from convert.results.parity import SampleParity

_MARGIN = 0.5  # the share of the tolerance that the search aims to stay within
_WORST_SAMPLES = 2
# In a model this small it costs nothing to make the reference's choices at a TopK's near-ties too.
_SMALL_MODEL = 1 << 20


def judge_for(model: StoredModel, checker: Checker) -> Callable[[StoredModel], Miss | None]:
    """`model` is the FP32 one."""
    checker = strict = dataclasses.replace(checker, precision=FP16)
    if model.size < _SMALL_MODEL and checker.reference.selections:
        strict = checker.against(selections=())

    @functools.cache
    def was_already_wrong() -> bool:
        """No FP32 region repairs what an earlier stage broke."""
        return bool(checker.compare(model).differences)

    def judge(candidate: StoredModel) -> Miss | None:
        comparison = strict.compare(candidate)
        narrow = differences(comparison.outputs, comparison.tolerance * _MARGIN, checker.tolerances.agreement)
        fails = bool((comparison if strict is checker else checker.compare(candidate)).differences)
        if not narrow or (fails and was_already_wrong()):
            return None
        errors = _errors_by_sample(comparison)
        names = [sample.name for sample in checker.reference.samples]
        blamed = names.index((comparison.differences or narrow)[0].sample or "")
        worst = sorted(range(len(names)), key=lambda index: (index != blamed, -errors[index]))
        on_worst = dataclasses.replace(strict, reference=strict.reference.only(worst[:_WORST_SAMPLES]))
        return Miss(fails, max(errors), lambda other: _squared_error(on_worst.compare(other)))

    return judge


def _errors_by_sample(comparison: Comparison) -> list[float]:
    by_sample = zip(*(output.samples for output in comparison.outputs), strict=True)
    return [
        max(1.0 if _is_broken(each) else each.relative_error for each in results) for results in by_sample
    ]


def _squared_error(comparison: Comparison) -> float:
    results = [sample for output in comparison.outputs for sample in output.samples]
    return sum(1.0 if _is_broken(each) else min(each.rms_error, 1.0) ** 2 for each in results) / len(results)


def _is_broken(result: SampleParity) -> bool:
    return bool(result.mismatch or result.non_finite)
