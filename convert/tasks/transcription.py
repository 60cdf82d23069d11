"""A score for each token in each frame of a sound, as a CTC model gives."""

import itertools

from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import classification
from convert.tasks.scores import first_scores
from convert.tasks.task import Decoding, Task


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    scores, head = first_scores(outputs), decoding.head
    if scores is None or head.blank is None or scores.shape[1:] != (len(decoding.labels),):
        return None
    # The frames behind these have heard only the padding.
    frames = max(0, (decoding.filled - head.frame_span) // head.frame_step + 1) if decoding.filled else None
    tokens = (token for token, _ in itertools.groupby(scores[:frames].argmax(1)) if token != head.blank)
    return Answer(text="".join(decoding.labels[token] for token in tokens).strip())


TASK = Task(classification.classes, decode, needs="a transcript needs a CTC model's scores and vocabulary")
