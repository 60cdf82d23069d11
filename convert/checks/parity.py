"""Whether measured parity passes."""

from collections.abc import Iterator, Sequence

from convert.results.parity import DETECTIONS, ELEMENTS, OutputParity, ParityFailure, SampleParity

VANISHING_SCALE = 1e-7
SAME_OUTPUTS = 1e-6  # a spread below this share of the scale is rounding noise
SPREAD_SHARE = 0.1


def differences(
    outputs: Sequence[OutputParity], tolerance: float, agreement: float | None
) -> list[ParityFailure]:
    """The first fault of each output, on the sample that shows it best."""
    faults = (next(_faults(output, tolerance, agreement), None) for output in outputs)
    return [fault for fault in faults if fault]


def uninformative(outputs: Sequence[OutputParity]) -> list[ParityFailure]:
    """Outputs on which a wrong model would pass too."""
    reasons = {output.name: _why_uninformative(output) for output in outputs}
    something_informs = not all(reasons.values())
    failures = []
    for output in outputs:
        # Beside an informative output, a count or a label may well be the same for all samples.
        may_repeat = output.constant_by_design or (not _is_float(output) and output.reference_size > 0)
        if (reason := reasons[output.name]) and not (something_informs and may_repeat):
            failures.append(ParityFailure("uninformative", output.name, None, reason))
    return failures


def _faults(output: OutputParity, tolerance: float, agreement: float | None) -> Iterator[ParityFailure]:
    def fault(code: str, sample: SampleParity, detail: str) -> ParityFailure:
        return ParityFailure(code, output.name, sample.name, f"{detail} on the sample {sample.name}")

    discrete = output.measure in (DETECTIONS, ELEMENTS)
    for sample in output.samples:
        if sample.mismatch and not (agreement and sample.measure == DETECTIONS):
            yield fault("shape-mismatch", sample, sample.mismatch)
        if sample.non_finite:
            yield fault(
                "non-finite", sample, f"{sample.non_finite:,} values are NaN or infinite on one side only"
            )
    if required := agreement or (1.0 if discrete else None):
        judged = (
            output.samples if discrete else [sample for sample in output.samples if sample.kind != "zeros"]
        )
        shares = [(sample.agreement, sample) for sample in judged if sample.agreement is not None]
        for share, sample in sorted(shares, key=lambda pair: pair[0])[:1]:
            if share < required:
                yield fault(
                    "disagreement",
                    sample,
                    f"{share:.2%} of {output.measure} agree, below the required {required:.2%},",
                )
    if discrete and (agreement or not _is_float(output)):
        return  # a stated share of differing rows or labels is allowed, and those differ by any amount
    worst = max(output.samples, key=lambda sample: sample.relative_error)
    if worst.relative_error > tolerance:
        yield fault(
            "over-tolerance",
            worst,
            f"the error is {worst.relative_error:.1e}, over the limit of {tolerance:g},",
        )
    worst = max(output.samples, key=lambda sample: sample.max_abs_error)
    spread = output.reference_spread
    if spread and not _why_uninformative(output) and worst.max_abs_error >= SPREAD_SHARE * spread:
        detail = (
            f"the samples' outputs differ by only {spread:.1e}, "
            f"less than ten times the error of {worst.max_abs_error:.1e}"
        )
        yield fault("error-hides-signal", worst, detail)


def _why_uninformative(output: OutputParity) -> str | None:
    if all(sample.kind == "zeros" for sample in output.samples):
        return "the only sample is all zero"
    if not output.reference_size:
        return (
            None
            if any(sample.mismatch for sample in output.samples)
            else "the reference is empty on every sample"
        )
    if output.reference_nan:
        return f"the reference itself holds {output.reference_nan:,} NaN values"
    zero_is_an_answer = not _is_float(output) and (output.reference_size == 1 or output.measure == DETECTIONS)
    if (
        output.reference_scale < VANISHING_SCALE
        and not zero_is_an_answer
        and not output.dtype.startswith("str")
    ):
        return f"the reference vanishes: its largest value is {output.reference_scale:.1e}"
    if (
        output.reference_spread is not None
        and output.reference_spread <= SAME_OUTPUTS * output.reference_scale
    ):
        return "the reference is the same for different samples"
    if output.constant_by_design:
        return "it does not depend on the inputs"
    return None


def _is_float(output: OutputParity) -> bool:
    return output.dtype.startswith("float")
