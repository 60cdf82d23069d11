"""One score for a query and a passage."""

from dataclasses import replace

from convert.results.run import Answer
from convert.system.arrays import Arrays
from convert.tasks import classification
from convert.tasks.scores import first_scores
from convert.tasks.task import Decoding, Task


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    if (scores := first_scores(outputs)) is None or scores.size != 1:
        return None
    return replace(classification.decode(outputs, decoding) or Answer(), score=float(scores.item()))


TASK = Task(decode=decode, needs="reranking needs one score for each pair")
