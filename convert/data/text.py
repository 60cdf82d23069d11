"""Texts as model inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convert.data.samples import SampleKind
from convert.graph.input_spec import InputSpec
from convert.system.arrays import Arrays
from convert.system.text_files import read_text

# Of different lengths, so that padding is exercised; the last is repeated until it fills the input.
_TEXTS = {
    "question": "Which of the bridges over the river was built first, and who paid for it?",
    "review": "The film is slow, overlong and badly lit. "
    "I left after an hour and regret nothing but the ticket.",
    "instruction": "Translate to German: The night train to Vienna leaves at 9:40 p.m. from platform 12.",
    "article": (
        "Water evaporates from oceans and lakes, rises with warm air, and condenses into clouds. It falls as "
        "rain or snow, seeps into the ground or runs off into rivers, and returns to the sea. "
    )
    * 64,
}


@dataclass(frozen=True)
class Texts:
    tokenize: Callable[[str], Arrays]  # gives one row of each text input
    kind: SampleKind = "text"
    suffixes: tuple[str, ...] = (".txt",)
    described: str = ".txt files with one text a line"

    def built_in(self, inputs: Sequence[InputSpec]) -> dict[str, Arrays]:
        return {name: self.tokenize(text) for name, text in _TEXTS.items()}

    def rows(self, file: Path, inputs: Sequence[InputSpec]) -> Iterator[Arrays]:
        lines = map(str.strip, read_text(file, "text file").split("\n"))
        return map(self.tokenize, filter(None, lines))
