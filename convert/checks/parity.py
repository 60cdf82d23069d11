"""Whether measured parity passes."""

from collections.abc import Iterator, Sequence

from convert.results.parity import DETECTIONS, ELEMENTS, RANKS, OutputParity, ParityFailure, SampleParity

VANISHING_SCALE = 1e-7
SAME_OUTPUTS = 1e-6  # a spread below this share of the scale is rounding noise
SPREAD_SHARE = 0.1
CHANNEL_OVER_TOLERANCE = "channel-over-tolerance"


def differences(
    outputs: Sequence[OutputParity], agreement: float | None, margin: float = 1.0
) -> list[ParityFailure]:
    """The first fault of each output, on the sample that shows it best. `margin` narrows the limit."""
    faults = (next(_faults(output, agreement, margin), None) for output in outputs)
    return [fault for fault in faults if fault]


def uninformative(outputs: Sequence[OutputParity]) -> list[ParityFailure]:
    """Outputs on which a wrong model would pass too."""
    reasons = {output.name: _why_uninformative(output) for output in outputs}
    something_informs = not all(reasons.values())
    return [
        ParityFailure("uninformative", output.name, None, reason)
        for output in outputs
        if (reason := reasons[output.name]) and not (something_informs and _may_repeat(output))
    ]


def repeating(outputs: Sequence[OutputParity]) -> list[str]:
    """The float outputs that pass only because another one is informative."""
    idle = (each for each in outputs if _is_float(each) and not each.constant_by_design)
    return [each.name for each in idle if _why_uninformative(each) and _may_repeat(each)]


def _may_repeat(output: OutputParity) -> bool:
    """Beside an informative output, a count, a label or a total may well be the same for all samples."""
    is_alive = output.reference_scale >= VANISHING_SCALE or not _is_float(output)
    is_a_number = output.reference_size == 1 and not output.reference_nan
    return output.constant_by_design or is_a_number or (is_alive and output.reference_size > 0)


def is_informative(output: OutputParity) -> bool:
    return not _why_uninformative(output)


def broken_samples(output: OutputParity, *, may_differ_in_rows: bool) -> Iterator[ParityFailure]:
    for sample in output.samples:
        where = f"on the sample {sample.name}"
        if sample.mismatch and not (may_differ_in_rows and sample.measure == DETECTIONS):
            yield ParityFailure("shape-mismatch", output.name, sample.name, f"{sample.mismatch} {where}")
        if sample.non_finite:
            detail = f"{sample.non_finite:,} values are NaN, infinite or masked on one side only {where}"
            yield ParityFailure("non-finite", output.name, sample.name, detail)


def _faults(output: OutputParity, agreement: float | None, margin: float) -> Iterator[ParityFailure]:
    def fault(code: str, sample: SampleParity, detail: str) -> ParityFailure:
        return ParityFailure(code, output.name, sample.name, f"{detail} on the sample {sample.name}")

    assert output.tolerance is not None
    discrete = output.measure in (DETECTIONS, RANKS, ELEMENTS)
    yield from broken_samples(output, may_differ_in_rows=bool(agreement))
    disagreements = [fault("disagreement", *found) for found in _disagreement(output, agreement, discrete)]
    yield from disagreements if discrete or agreement else ()
    if discrete and (agreement or not _is_float(output)):
        return  # a stated share of differing rows or labels is allowed, and those differ by any amount
    worst, limit = max(output.samples, key=lambda sample: sample.relative_error), output.tolerance * margin
    if worst.relative_error > limit:
        detail = f"the error is {worst.relative_error:.1e}, over the limit of {limit:g},"
        yield fault("over-tolerance", worst, detail)
    worst = max(output.samples, key=lambda sample: sample.max_abs_error)
    spread = output.reference_spread
    if spread and is_informative(output) and worst.max_abs_error >= SPREAD_SHARE * spread:
        detail = (
            f"the samples' outputs differ by only {spread:.1e}, "
            f"less than ten times the error of {worst.max_abs_error:.1e}"
        )
        yield fault("error-hides-signal", worst, detail)
    if (channel := output.worst_channel) and channel.error > output.tolerance:
        detail = (
            f"channel {channel.index} of axis {channel.axis} has an error of {channel.error:.1e} on its own "
            f"scale of {channel.scale:.2g}, over the limit of {output.tolerance:g}"
        )
        worst = max(output.samples, key=lambda sample: (sample.kind != "zeros", sample.relative_error))
        yield ParityFailure(CHANNEL_OVER_TOLERANCE, output.name, worst.name, detail)
    yield from disagreements


def _disagreement(
    output: OutputParity, required: float | None, discrete: bool
) -> Iterator[tuple[SampleParity, str]]:
    """A stated share replaces the rule that only near-ties may differ."""
    judged = [it for it in output.samples if it.agreement is not None and (discrete or it.kind != "zeros")]
    for worst in sorted(judged, key=lambda it: (it.agreement or 0) if required else -it.beyond_ties)[:1]:
        agree = f"{worst.agreement:.2%} of {output.measure} agree"
        if required and (worst.agreement or 0) < required:
            yield worst, f"{agree}, below the required {required:.2%},"
        elif not required and worst.beyond_ties:
            yield worst, f"{agree}, and they differ where the reference does not nearly tie,"


def _why_uninformative(output: OutputParity) -> str | None:
    if all(sample.kind == "zeros" for sample in output.samples):
        return "the only sample is all zero"
    if not output.reference_size:
        return (
            None
            if any(sample.mismatch for sample in output.samples)
            else "the reference is empty on every sample"
        )
    if output.reference_nan and output.reference_scale < VANISHING_SCALE:
        return f"the reference holds {output.reference_nan:,} NaN values, and no other number"
    zero_is_an_answer = not _is_float(output) and (
        output.reference_size == 1 or output.measure in (DETECTIONS, RANKS)
    )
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
