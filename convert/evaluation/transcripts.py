"""The word error rate, by jiwer."""

import numpy as np

from convert.errors import require
from convert.evaluation.scoring import Case, Figures, Score, Scorer, Sums, UnusableError


def _score(case: Case) -> Score | None:
    if case.result.text is None and not case.result.non_finite:
        return None
    jiwer = require("jiwer", "accuracy")
    truth, answer = (
        " ".join(jiwer.RemovePunctuation()(it.lower()).split()) for it in (case.truth, case.result.text or "")
    )
    if not truth:
        raise UnusableError("its transcript has no word")
    found, words = jiwer.process_words(truth, answer), len(truth.split())
    errors = found.substitutions + found.deletions + found.insertions
    return Score({"": (words, errors)}, -errors, truth, answer)


def _figures(sums: np.ndarray) -> Figures:
    return {"wer": sums[0, 1] / sums[0, 0]}


SCORER = Scorer("transcription", _score, lambda: Sums(_figures))
