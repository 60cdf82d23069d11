"""Whether an INT8 model's measured parity passes."""

import statistics
from collections.abc import Iterator, Sequence

from convert.checks.parity import CHANNEL_OVER_TOLERANCE, broken_samples, is_informative
from convert.results.parity import DETECTIONS, RANKS, OutputParity, ParityFailure

NEAR = 0.5  # of the limit on the noise: that on a channel's error, and on the gap between two scores that tie
_SPREAD_SHARE = 0.5  # a model that always gives one output has at least this error
_OVER_EMULATED, _LEAST_NOISE = 2, 0.01


def int8_differences(
    outputs: Sequence[OutputParity], agreement: float | None, max_drop: float | None
) -> list[ParityFailure]:
    """The first fault of each output. Without a `max_drop`, labelled data judges the model's choices."""
    faults = (next(_faults(output, agreement, max_drop), None) for output in outputs)
    return [fault for fault in faults if fault]


def beyond_emulation(there: Sequence[OutputParity], emulated: Sequence[OutputParity]) -> list[ParityFailure]:
    """The limit is wide, so a provider must also keep near the noise that the emulation has."""
    expected = {each.name: each.noise for each in emulated}
    return [
        ParityFailure(
            "over-tolerance", it.name, None, f"the noise is {it.noise:.2g}, where the emulation has {own:.2g}"
        )
        for it in there
        if it.noise
        and (own := expected.get(it.name)) is not None
        and it.noise > _OVER_EMULATED * own + _LEAST_NOISE
    ]


def _faults(output: OutputParity, agreement: float | None, max_drop: float | None) -> Iterator[ParityFailure]:
    assert output.tolerance is not None
    yield from broken_samples(output, may_differ_in_rows=True)
    worst, limit = (
        max(output.samples, key=lambda each: (each.kind != "zeros", each.rms_error)),
        output.tolerance,
    )

    def fault(code: str, detail: str) -> ParityFailure:
        return ParityFailure(code, output.name, worst.name, detail)

    if output.noise and output.noise > limit:
        yield fault("over-tolerance", f"the noise is {output.noise:.2g}, over the limit of {limit:g}")
    is_dense = output.noise is not None and output.measure not in (DETECTIONS, RANKS)
    spread = output.reference_spread
    if is_dense and spread and is_informative(output) and output.max_abs_error >= _SPREAD_SHARE * spread:
        detail = (
            f"the samples' outputs differ by only {spread:.1e}, and the error is {output.max_abs_error:.1e}"
        )
        yield fault("error-hides-signal", detail)
    if (channel := output.worst_channel) and channel.error > NEAR * limit:
        yield fault(
            CHANNEL_OVER_TOLERANCE,
            f"channel {channel.index} of axis {channel.axis} has an error of {channel.error:.1e} on its own "
            f"scale of {channel.scale:.2g}, over the limit of {NEAR * limit:g}",
        )
    if output.agreement is None:
        return
    agree = f"{output.agreement:.2%} of {output.measure} agree"
    differ = statistics.fmean(each.beyond_ties for each in output.samples if each.kind != "zeros")
    if agreement and output.agreement < agreement:
        yield fault("disagreement", f"{agree}, below the required {agreement:.2%}")
    elif not agreement and max_drop is not None and differ > max_drop:
        detail = (
            f"{differ:.2%} differ where the reference does not nearly tie, over the limit of {max_drop:.2%}"
        )
        yield fault("disagreement", f"{agree}, and {detail}")
