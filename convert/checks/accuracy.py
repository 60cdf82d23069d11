"""Whether measured accuracy passes."""

from dataclasses import replace

from convert.results.accuracy import Accuracy

_ROUNDING = 1e-9
_CHECK_STEPS = "Check the preprocessing, and that the labels are the model's."


def judged_accuracy(measured: Accuracy) -> Accuracy:
    first, limit, failures, notes = measured.metrics[0], measured.max_drop, [], list(measured.notes)
    if measured.non_finite:
        failures.append(f"The model gives NaN or an infinity for {measured.non_finite:,} of the examples.")
    if measured.skipped > measured.examples:
        failures.append("Most of the examples were skipped, so the figures are not those of the data.")
    if limit is not None and first.drop is not None and first.reference is not None:
        to_lose = 1 - first.reference if first.name == "wer" else first.reference
        if first.drop > limit + _ROUNDING:
            failures.append(f"{first.name} is {points(first.drop)} worse, over the limit of {points(limit)}.")
        elif limit < 1 and to_lose - min(first.drop, 0) <= min(limit, 0.01):
            failures.append(f"Neither model gets the answers right, so no drop could show. {_CHECK_STEPS}")
        elif first.drop + first.margin > limit:
            notes.append(
                f"The drop may be as much as {points(first.drop + first.margin)}, which is over the limit. "
                "More examples would narrow that."
            )
    return replace(measured, passed=not failures, failures=failures, notes=notes)


def points(share: float) -> str:
    return f"{100 * share:.2f} points"
