"""A score for each token as the start, and as the end, of an answer that stands in a passage."""

import numpy as np

from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import classification
from convert.tasks.scores import softmax
from convert.tasks.task import Decoding, Task

LONGEST_ANSWER = 30  # tokens, as in the evaluation of SQuAD
_PASSAGE = 1


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    if (tokens := decoding.tokens) is None or not {"start_logits", "end_logits"} <= outputs.keys():
        return None
    if not (places := tokens.places_of(_PASSAGE)):
        return Answer(text="", score=0.0)
    starts, ends = (softmax(outputs[name][0][places]) for name in ("start_logits", "end_logits"))
    spans = np.tril(np.triu(np.outer(starts, ends)), LONGEST_ANSWER - 1)
    first, last = np.unravel_index(spans.argmax(), spans.shape)
    # An answer does not begin or end within a word.
    words, offsets = tokens.encoding.word_ids, tokens.encoding.offsets
    own = [at for at in places if words[places[first]] <= words[at] <= words[places[last]]]
    start, end = tokens.without_spaces(_PASSAGE, offsets[own[0]][0], offsets[own[-1]][1])
    return Answer(text=tokens.texts[_PASSAGE][start:end], score=float(spans.max()))


TASK = Task(classification.classes, decode, needs="an answer needs a pair, start_logits and end_logits")
