"""Texts, and pairs of texts, as model inputs."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert.data.samples import SampleKind
from convert.errors import BadInputError, require
from convert.graph.input_spec import InputSpec
from convert.results.serving import Pairs, TextSteps
from convert.system.arrays import Arrays
from convert.system.text_files import read_text

TOKENIZER = "tokenizer.json"
TEXT_SUFFIXES = (".txt", ".tsv")
MAX_CHARACTERS = 1 << 20
# The field of an encoding that each input takes.
TOKEN_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

Text = tuple[str, ...]  # one text, or a pair

_WATER = (
    "Water evaporates from oceans and lakes, rises with warm air, and condenses into clouds. It falls as "
    "rain or snow, seeps into the ground or runs off into rivers, and returns to the sea. "
)
_BRIDGES = "Which of the bridges over the river was built first, and who paid for it?"
_REVIEW = "The film is slow, overlong and badly lit. I left after an hour and regret nothing but the ticket."
_TRAIN = "The night train to Vienna leaves at 9:40 p.m. from platform 12."
# Of different lengths, so that padding is exercised; the last is repeated until it fills the input.
SINGLES: dict[str, Text] = {
    "question": (_BRIDGES,),
    "review": (_REVIEW,),
    "instruction": (f"Translate to German: {_TRAIN}",),
    "article": (_WATER * 64,),
}
PAIRS: dict[str, Text] = {
    "answered": ("When does the night train leave?", _TRAIN),
    "unrelated": (_BRIDGES, _REVIEW),
    "implied": (_REVIEW, "The film was a disappointment."),
    "long": ("Where does the water of the rain go?", _WATER * 64),
}


@dataclass(frozen=True)
class Texts:
    tokenize: Callable[[Text], Arrays]  # gives one row of each text input
    pairs: Pairs = "never"
    is_usually_paired: bool = False
    kind: SampleKind = "text"
    suffixes: tuple[str, ...] = TEXT_SUFFIXES
    described: str = ".txt or .tsv files with one text or one pair a line"

    def built_in(self, inputs: Sequence[InputSpec]) -> dict[str, Arrays]:
        texts = PAIRS if self.is_usually_paired else SINGLES
        return {name: self.tokenize(text) for name, text in texts.items()}

    def rows(self, file: Path, inputs: Sequence[InputSpec]) -> Iterator[Arrays]:
        return map(self.tokenize, texts_in(file, self.pairs))


def texts_in(file: Path, pairs: Pairs) -> list[Text]:
    """A file holds pairs if each of its lines has two texts with a tab between them."""
    lines = [(at, line.strip()) for at, line in enumerate(read_text(file, "text file").split("\n"), 1)]
    split = {at: tuple(filter(None, map(str.strip, line.split("\t")))) for at, line in lines if line}
    odd = [at for at, texts in split.items() if len(texts) != 2]
    if odd and pairs == "required":
        cause = f"{file}, line {odd[0]}, is not a pair of texts, and the model takes pairs."
        raise BadInputError(cause, "Write two texts on each line, with one tab between them.")
    if split and not odd and pairs == "never" and file.suffix.lower() == ".tsv":
        raise BadInputError(f"{file} holds pairs, and the model takes single texts.", "Give one text a line.")
    return [(line,) for _, line in lines if line] if odd or pairs == "never" else list(split.values())


@dataclass(frozen=True)
class Tokens:
    texts: Text
    encoding: Any  # of `tokenizers`: cut and padded to the input's length
    count: int  # before it was cut

    @property
    def kept(self) -> int:
        return sum(self.encoding.attention_mask)

    def places_of(self, number: int) -> list[int]:
        """Of the tokens of the first text, or of the second."""
        return [at for at, own in enumerate(self.encoding.sequence_ids) if own == number]

    def without_spaces(self, number: int, start: int, end: int) -> tuple[int, int]:
        """Some tokenizers count the space in front of a word as its own."""
        part = self.texts[number][start:end]
        return end - len(part.lstrip()), start + len(part.rstrip())

    def row(self, inputs: Sequence[InputSpec]) -> Arrays:
        return {it.name: np.array(getattr(self.encoding, TOKEN_FIELDS[it.name]), it.dtype) for it in inputs}


class Tokenizer:
    """A bundle's own. Its definition holds the padding and the truncation too."""

    def __init__(self, definition: str, steps: TextSteps) -> None:
        library = require("tokenizers", "text").Tokenizer
        self.steps, self._fitting = steps, library.from_str(definition)
        self._whole = library.from_str(
            json.dumps(json.loads(definition) | {"padding": None, "truncation": None})
        )

    def tokens(self, texts: Text) -> Tokens:
        prompted = self.steps.prompt + texts[0], *texts[1:]
        count = len(self._whole.encode(*prompted))
        is_cut = count > self._fitting.truncation["max_length"]
        return Tokens(texts, self._fitting.encode(*(self._trimmed(prompted) if is_cut else prompted)), count)

    def _trimmed(self, texts: Text) -> Text:
        """Of a long pair, `tokenizers` would encode every combination of the parts that it cuts off."""
        truncation = self._fitting.truncation
        spans = [self._whole.encode(text, add_special_tokens=False).offsets for text in texts]
        # The longer text stays the longer, since that decides which of them keeps an odd token.
        most = [truncation["max_length"] * (2 + (len(each) > min(map(len, spans)))) for each in spans]
        if truncation["direction"] == "left" or len(texts) == 1:
            return texts
        return tuple(
            text[: own[count][0]] if len(own) > count else text
            for text, own, count in zip(texts, spans, most, strict=True)
        )


def detokenizer(definition: str) -> Callable[[list[int]], str]:
    return require("tokenizers", "text").Tokenizer.from_str(definition).decode
