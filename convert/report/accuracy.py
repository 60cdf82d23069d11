"""The sentences on accuracy that all reports share."""

from convert.checks.accuracy import points
from convert.report.section import BASES, Section
from convert.results.accuracy import Accuracy, Metric

_MOST_LISTED = 5


def accuracy_sections(found: Accuracy | None) -> list[Section]:
    if not found:
        return []
    against = f"against {found.against}, " if found.against else ""
    lines = [
        BASES[found.basis].format(provider=found.provider, precision=found.precision.upper())
        + ", not on an AMD GPU" * (found.provider == "cuda"),
        f"{against}on {found.examples:,} examples from {found.data}",
        *(_metric(each, None if at else found.max_drop) for at, each in enumerate(found.metrics)),
        *found.failures,
    ]
    classes = [
        f"{it.name}: {'' if it.reference is None else f'{it.reference:.1%} → '}{it.value:.1%}"
        for it in found.classes
    ]
    changes = [f"{it.example} ({it.truth}): {it.reference} → {it.answer}" for it in found.changes]
    skipped = [f"{it.example}: {it.reason}" for it in found.skipped_examples]
    return [
        Section("Accuracy", found.passed if found.against or not found.passed else None, lines),
        *_listed("Classes", "those that lost most" if found.against else "the worst", classes),
        *_listed("Changed", f"{found.changed:,} of the answers; those that lost most come first", changes),
        *_listed("Skipped", f"{found.skipped:,} of the examples could not be used", skipped),
        *(Section("Note", None, [note]) for note in found.notes),
    ]


def _metric(metric: Metric, limit: float | None) -> str:
    margin = f"± {100 * metric.margin:.2f}"
    if metric.drop is None:
        return f"{metric.name} {metric.value:.2%} {margin}"
    change = (
        f"{points(abs(metric.drop))} {'better' if metric.drop < 0 else 'worse'}"
        if metric.drop
        else "the same"
    )
    bound = "" if limit is None else f" (limit {100 * limit:g})"
    return f"{metric.name} {metric.value:.2%} against {metric.reference:.2%}: {change}, {margin}{bound}"


def _listed(title: str, opening: str, lines: list[str]) -> list[Section]:
    more = ["…; the JSON lists more"] * (len(lines) > _MOST_LISTED)
    return [Section(title, None, [opening, *lines[:_MOST_LISTED], *more])] if lines else []
