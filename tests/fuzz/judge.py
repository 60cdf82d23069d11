"""Whatever `optimize` passes, MIGraphX must load, compile for the GPU, and compute as the original."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

import convert
from convert.graph.precision import halves_held
from tests.amd.oracle import error_of
from tests.amd.real_migraphx import TARGET
from tests.fuzz.rounding import with_noise, with_wide_sums, written_out
from tests.models import run_plainly

FALSE_PASS, FALSE_ALL_CLEAR, BROKEN_PROMISE, CRASH = (
    "false pass",
    "false all-clear",
    "broken promise",
    "crash",
)
SOUND, REFUSED, FALSE_ALARM, UNDECIDED = "sound", "refused", "false alarm", "undecided"
FAILURES = (FALSE_PASS, FALSE_ALL_CLEAR, BROKEN_PROMISE, CRASH)
# By whether the case is FP16: the limit on the error, and the rounding of one operator.
_LIMITS, _ROUNDING = {False: 1e-4, True: 2e-2}, {False: 2e-7, True: 2**-10}
_TRIALS = 12


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""


def judge_optimize(case, oracle):
    with tempfile.TemporaryDirectory() as folder:
        path, samples = Path(folder, "case.onnx"), Path(folder, "case.npz")
        onnx.save(case.model, path)
        np.savez(samples, **case.feed)
        try:
            result = convert.optimize(
                path, samples=samples, fp16=case.fp16, target=TARGET, cache=False, output=f"{folder}/out"
            )
        except convert.ConvertError as error:
            return Verdict(CRASH if str(error).startswith("Unexpected") else REFUSED, str(error))
        except Exception as error:
            return Verdict(CRASH, repr(error))
        if result.passed:
            # A quantized model is called INT8, and may hold FP16 too.
            fp16 = result.precision == "fp16" or (
                result.precision == "int8" and bool(halves_held(onnx.load(result.model)))
            )
            return _on_migraphx(case, result.model, oracle, FALSE_PASS, fp16=fp16)
        causes = [*result.manifest["notes"], *result.audit.failures]
        why = " ".join([*causes, *(each.detail for each in result.parity.failures)])
        promised = _promised(convert.audit(path, target=TARGET))
        # A node that lies in a partition with one that stays can be blamed for that one's fault.
        unmended = re.findall(r"× (\w+) could not be rewritten", why)
        is_broken = bool(unmended) and promised.issuperset(unmended)
        return Verdict(BROKEN_PROMISE if is_broken else REFUSED, why)


def judge_audit(case, oracle):
    """The audit sees no values, so a pass with a warning about them is no all-clear."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "case.onnx"))
        try:
            audit = convert.audit(path, target=TARGET)
        except Exception as error:
            return Verdict(CRASH, repr(error))
        seen = _on_migraphx(case, path, oracle, FALSE_ALL_CLEAR, fp16=False)
    if not audit.passed:
        return Verdict(FALSE_ALARM if seen.kind == SOUND else REFUSED, " ".join(audit.failures))
    doubt = (
        "gpu-compile-may-fail"
        if seen.detail.startswith(("blas: rocBLAS refuses", "compiler"))
        else "depends-on-values"
    )
    doubts = {doubt} if seen.detail.startswith("values") else {doubt, "may-be-miscompiled"}
    is_warned = seen.kind == FALSE_ALL_CLEAR and any(warning.code in doubts for warning in audit.warnings)
    return Verdict(REFUSED, seen.detail) if is_warned else seen


def _promised(audit):
    """A note names only the operator, so a node of it that got no promise explains that note."""
    promise = "convert optimize rewrites it."
    unpromised = {each.op for each in audit.causes if promise not in each.fix}
    return {each.op for each in (*audit.causes, *audit.warnings) if promise in each.fix} - unpromised


def _on_migraphx(case, model, oracle, failure, *, fp16):
    outputs, fault = oracle.run(model, [case.feed])
    if fault:
        return Verdict(failure, f"{fault.step}: {fault.detail}")
    case = replace(case, model=written_out(case))
    expected = run_plainly(case.model, case.feed)
    errors = {step: error_of(results[0], expected) for step, results in outputs.items()}
    if not (errors := {step: error for step, error in errors.items() if error > _LIMITS[fp16]}):
        return Verdict(SOUND)
    # Rounding alone can flip a comparison, or leave nothing of a difference. Such a case shows nothing.
    noisy = [run_plainly(with_noise(case, _ROUNDING[fp16], trial), case.feed) for trial in range(_TRIALS)]
    wrong = [step for step in errors if not is_rounding(outputs[step][0], expected, noisy, _LIMITS[fp16])]
    if fp16 and wrong and (widened := with_wide_sums(onnx.load(model))):
        outputs, fault = oracle.run(widened, [case.feed])
        wrong = [step for step in wrong if fault or error_of(outputs[step][0], expected) > _LIMITS[fp16]]
    step = next(iter(wrong or errors))
    return Verdict(failure if wrong else UNDECIDED, f"{step}: the error is {errors[step]:.2g}")


def is_rounding(outputs, expected, noisy, limit):
    """An infinity is put down to rounding only in an element of which the noise leaves no digit."""
    settled = []
    for got, want, *others in zip(outputs, expected, *noisy, strict=True):
        got, want = np.atleast_1d(got, want)
        if got.shape != want.shape:
            return False
        with np.errstate(invalid="ignore"):
            is_lost = ~np.all([np.isclose(each, want, rtol=0.5, atol=0) for each in others], axis=0)
        settled.append(np.where(is_lost & ~(np.isfinite(got) & np.isfinite(want)), want, got))
    error = error_of(settled, expected)
    return error <= limit or (error < np.inf and any(4 * error_of(each, expected) >= error for each in noisy))
