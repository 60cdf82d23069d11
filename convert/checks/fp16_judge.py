"""What the FP16 search is told about each of its candidates."""

import dataclasses
import functools
from collections.abc import Sequence

from convert.checks.checker import Checker, Comparison
from convert.checks.parity import CHANNEL_OVER_TOLERANCE, differences
from convert.data.samples import Sample
from convert.graph.store import StoredModel
from convert.parity.selections import RANKING, without_rankings
from convert.passes.fp16.safe import Judge, Miss
from convert.passes.fp16.search import WORST_SAMPLES
from convert.precision import Precision
from convert.results.parity import SampleParity
from convert.results.stages import ENOUGH_TO_HOLD_OUT
from convert.system.arrays import Arrays

_MARGIN = 0.5  # the share of the tolerance that the search aims to stay within
# In a model this small it costs nothing to make the reference's choices at a TopK's near-ties too.
_SMALL_MODEL = 1 << 20


def judge_for(model: StoredModel, checker: Checker, half: Precision) -> Judge:
    """`model` is the FP32 one."""
    checker = strict = dataclasses.replace(checker, precision=half)
    samples, selections = checker.reference.samples, checker.reference.selections
    if model.size < _SMALL_MODEL and any(key.startswith(RANKING) for each in selections for key in each):
        strict = checker.against(selections=without_rankings(selections))

    @functools.cache
    def was_already_wrong() -> bool:
        """No FP32 region repairs what an earlier stage broke."""
        return bool(checker.compare(model).differences)

    def judge(candidate: StoredModel, held_out: Sequence[int] | None = None) -> Miss | None:
        comparison = strict.compare(candidate)
        fitted = [at for at in range(len(samples)) if at not in (held_out or ())]
        seen = [
            dataclasses.replace(it, samples=[it.samples[at] for at in fitted]) for it in comparison.outputs
        ]
        faults = comparison.differences or differences(seen, checker.tolerances.agreement, _MARGIN)
        fails = bool((comparison if strict is checker else checker.compare(candidate)).differences)
        if not faults or (fails and was_already_wrong()):
            return None
        errors = _errors_by_sample(comparison)
        worst = sorted(fitted, key=lambda at: (samples[at].name != faults[0].sample, -errors[at]))
        worst = worst[:WORST_SAMPLES]
        by_channel = faults[0].code == CHANNEL_OVER_TOLERANCE
        held_out = _held_out(samples, worst) if held_out is None else held_out
        error = max([*(errors[at] for at in fitted), *_channel_errors(comparison) * by_channel])

        def squared_error_of(other: StoredModel, outputs: Sequence[Arrays]) -> float:
            on_worst = dataclasses.replace(strict, reference=strict.reference.only(worst[: len(outputs)]))
            return _squared_error(on_worst.compare(other, outputs), by_channel)

        # An error that is no number says nothing of how much must go.
        excess = error / (_MARGIN * comparison.tolerance) if error < 1 else 1
        return Miss(
            fails,
            error,
            max(excess, 1),
            [samples[at].feed for at in worst],
            squared_error_of,
            bool(selections or checker.reference.traits.random_nodes),
            held_out,
            functools.partial(judge, held_out=held_out),
        )

    return judge


def _held_out(samples: Sequence[Sample], worst: Sequence[int]) -> list[int]:
    """Every fourth, beginning so that the search keeps the samples that show it the fault."""
    telling = [at for at, sample in enumerate(samples) if sample.kind != "zeros"]
    quarters = (telling[start::4] for start in reversed(range(4)) if len(telling) >= ENOUGH_TO_HOLD_OUT)
    return next((each for each in quarters if not set(each).intersection(worst)), [])


def _channel_errors(comparison: Comparison) -> list[float]:
    return [min(each.worst_channel.error, 1.0) for each in comparison.outputs if each.worst_channel]


def _errors_by_sample(comparison: Comparison) -> list[float]:
    by_sample = zip(*(output.samples for output in comparison.outputs), strict=True)
    return [
        max(1.0 if _is_broken(each) else each.relative_error for each in results) for results in by_sample
    ]


def _squared_error(comparison: Comparison, by_channel: bool) -> float:
    results = [sample for output in comparison.outputs for sample in output.samples]
    whole = sum(1.0 if _is_broken(each) else min(each.rms_error, 1.0) ** 2 for each in results) / len(results)
    return whole + by_channel * sum(each**2 for each in _channel_errors(comparison))


def _is_broken(result: SampleParity) -> bool:
    return bool(result.mismatch or result.non_finite)
