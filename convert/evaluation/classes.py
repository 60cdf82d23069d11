"""Top-1 and top-5 accuracy."""

import numpy as np

from convert.evaluation.scoring import Case, Figures, Score, Scorer, Sums, check_index

TOP = 5


def _score(case: Case) -> Score | None:
    result, index = case.result, case.indices[case.truth]
    first = next(iter(result.outputs.values()))
    ranked, answer = (
        [each.index for each in result.classes],
        result.classes[0].label if result.classes else "NaN",
    )
    if first.dtype.kind in "iu" and first.size == 1:  # the graph itself has chosen
        ranked = [int(first.item())]
    elif not ranked and not result.non_finite:
        return None
    else:
        check_index(case.truth, index, max(first.size, 2))
        if len(ranked) == 1:  # one score decides between two classes
            ranked = [int(result.classes[0].score >= 0.5)]
    if len(ranked) == 1:
        answer = f"class {ranked[0]}"
    # The data's own names, so that two models with other labels can be seen to agree.
    answer = next((name for name, own in case.indices.items() if [own] == ranked[:1]), answer)
    is_right, has_more = ranked[:1] == [index], first.size > TOP
    return Score({case.truth: (1, is_right, index in ranked, has_more)}, float(is_right), case.truth, answer)


def _figures(sums: np.ndarray) -> Figures:
    count, first, among_five, has_more = sums.sum(0)
    return {"top1": first / count} | ({"top5": among_five / count} if has_more else {})


SCORER = Scorer("classification", _score, lambda: Sums(_figures))
