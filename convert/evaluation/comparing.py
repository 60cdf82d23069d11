"""From the scores of a model, and of its reference, to their figures."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convert.data.labelled.examples import LabelledData
from convert.errors import BadInputError
from convert.evaluation.running import Scores, scorer_for
from convert.evaluation.scoring import GROUPS, Tally
from convert.recipe.types import Recipe
from convert.results.accuracy import Accuracy, Change, ClassResult, Metric, Skipped
from convert.results.parity import Basis

_MOST_CLASSES, _MOST_CHANGES, _MOST_SKIPPED, _LONGEST = 10, 20, 1000, 200
_STUDENTS_T = 2.093  # for 95%, and one group less than there are
_RULE_OF_THREE = 3  # what has not shown in n examples may still happen in 3 of n
_NEAR_CHANCE = 1.5


@dataclass(frozen=True)
class Setting:
    """Where the model's scores come from."""

    provider: str
    basis: Basis
    precision: str
    against: str | None


def accuracy_of(data: LabelledData, sides: Sequence[Scores], recipe: Recipe, setting: Setting) -> Accuracy:
    """The model's scores come first. An example that either cannot score counts for neither."""
    tallies = [scorer_for(data).tally() for _ in sides]
    notes = dict.fromkeys(note for side in sides for note in side.notes)
    count = changed = skipped = cut = 0
    non_finite, changes, unused = [0, 0], list[tuple[float, int, Change]](), []
    for row in zip(*sides, strict=True):
        name, scores = _text(row[0].name), [each.score for each in row if each.score]
        if len(scores) < len(row):
            skipped += 1
            unused += [Skipped(name, _text(next(it.problem for it in row if it.problem)))] * (
                skipped <= _MOST_SKIPPED
            )
            continue
        for at, (tally, score) in enumerate(zip(tallies, scores, strict=True)):
            tally.add(score, count % GROUPS)
            non_finite[at] += not row[at].is_finite
            notes |= {score.note: None} if score.note else {}
        count, cut, own, other = count + 1, cut + row[0].is_cut, scores[0], scores[-1]
        if own.answer != other.answer:
            changed += 1
            change = Change(name, *(_text(it[:_LONGEST]) for it in (own.truth, other.answer, own.answer)))
            push = heapq.heappush if len(changes) < _MOST_CHANGES else heapq.heappushpop
            push(changes, (other.merit - own.merit, -count, change))
    if not count:
        first = f"{unused[0].example}: {unused[0].reason}"
        cause = f"None of the {skipped:,} examples of {recipe.data} can be used. {first}"
        raise BadInputError(cause, "Check that the data is for this model, and that its files are there.")
    metrics = _metrics(tallies, count)
    if non_finite[1]:
        raise BadInputError(
            f"The reference, {setting.against}, is not finite for {non_finite[1]:,} of the examples.",
            "Any model would seem better: compare with another one, or check the inputs.",
        )
    said = [*notes, *[f"{cut:,} of the examples are too long for the model, and were cut."] * bool(cut)]
    if data.kind == "classes" and metrics[0].value * len(data.classes) < _NEAR_CHANCE < len(data.classes):
        said.append("The model is hardly better than chance. Check the preprocessing, and the labels' order.")
    return Accuracy(
        passed=False,
        examples=count,
        metrics=metrics,
        data=_text(str(recipe.data)),
        max_drop=recipe.allowed_drop if sides[1:] else None,
        failures=[],
        non_finite=non_finite[0],
        classes=_classes(tallies),
        changed=changed,
        changes=[change for _, _, change in sorted(changes, reverse=True)],
        skipped=skipped,
        skipped_examples=unused,
        notes=said,
        **vars(setting),
    )


def _metrics(tallies: Sequence[Tally], count: int) -> list[Metric]:
    """The margin is a jackknife's, and both models lose the same examples in each of its rounds."""
    groups, places = min(count, GROUPS), np.arange(GROUPS)
    whole = [tally.figures(places >= 0) for tally in tallies]
    rounds = [[tally.figures(places != at) for tally in tallies] for at in range(groups) if groups > 1]
    metrics = []
    for name, value in whole[0].items():
        reference = whole[1].get(name) if whole[1:] else None
        spread = np.std([it[0][name] - (0 if reference is None else it[1][name]) for it in rounds] or [0])
        margin = max(_STUDENTS_T * spread * (groups - 1) ** 0.5, min(1, _RULE_OF_THREE / count))
        drop = None if reference is None else float(value - reference if name == "wer" else reference - value)
        metrics.append(
            Metric(name, float(value), None if reference is None else float(reference), drop, float(margin))
        )
    return metrics


def _classes(tallies: Sequence[Tally]) -> list[ClassResult]:
    own, *others = (tally.by_class() for tally in tallies)
    results = [
        ClassResult(_text(name), value, others[0].get(name, 0) if others else None)
        for name, value in own.items()
    ]

    def gain(result: ClassResult) -> float:
        return result.value - (1 if result.reference is None else result.reference)

    return sorted((each for each in results if gain(each) < 0), key=gain)[:_MOST_CLASSES]


def _text(text: str) -> str:
    """A file's name need not be UTF-8, and JSON must."""
    return text.encode(errors="backslashreplace").decode()
