"""A class for each token, such as the tags of named entities."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from convert.data.text import Tokens
from convert.results.run import Answer, Entity
from convert.system.arrays import Arrays
from convert.tasks import classification
from convert.tasks.scores import first_scores, softmax
from convert.tasks.task import Decoding, Task

_OUTSIDE = "O"
_TAG = re.compile(r"(?:([BIESLU])-)?(.*)", re.DOTALL)
_OPENING = ("B", "S", "U")


def decode(outputs: Arrays, decoding: Decoding) -> Answer | None:
    """Neighbouring words of one class make one entity, unless a tag says that a new one begins."""
    scores, tokens = first_scores(outputs), decoding.tokens
    if (
        scores is None
        or tokens is None
        or scores.ndim != 2
        or len(scores) not in (len(tokens.encoding), tokens.kept)
    ):
        return None
    groups: list[tuple[str, list[tuple[int, int, float]]]] = []
    for start, end, shares in _words(softmax(scores), tokens):
        found = decoding.found(shares.argmax(), shares.max())
        place, label = _TAG.findall(found.label)[0]
        if not groups or groups[-1][0] != label or place in _OPENING:
            groups.append((label, []))
        groups[-1][1].append((start, end, found.score))
    text, entities = tokens.texts[0], []
    for label, words in (group for group in groups if group[0] != _OUTSIDE):
        start, end = tokens.without_spaces(0, words[0][0], words[-1][1])
        entities.append(
            Entity(label, float(np.mean([word[2] for word in words])), text[start:end], start, end)
        )
    return Answer(entities=entities)


def _words(shares: np.ndarray, tokens: Tokens) -> Iterator[tuple[int, int, np.ndarray]]:
    """A word has the class of its first token, which is the one that such models are trained on."""
    offsets, words = tokens.encoding.offsets, tokens.encoding.word_ids
    for _, members in itertools.groupby(tokens.places_of(0), words.__getitem__):
        places = list(members)
        yield offsets[places[0]][0], offsets[places[-1]][1], shares[places[0]]


TASK = Task(classification.classes, decode, needs="entities need a text, and class scores for each token")
