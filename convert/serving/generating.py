"""Prompts on the graphs of a model that generates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convert.errors import BadInputError
from convert.runtime.child.generation import MOST
from convert.serving.buckets import Compute
from convert.serving.card import ModelCard
from convert.system.arrays import Arrays


@dataclass(frozen=True)
class Generating:
    card: ModelCard
    generate: Compute
    max_new_tokens: int | None

    def run(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        return self.generate(
            [self._fitted(feed) | {MOST: np.array(self.max_new_tokens or 0)} for feed in feeds]
        )

    def run_rows(self, rows: Sequence[Arrays]) -> list[Arrays]:
        return self.run([{name: each[None] for name, each in row.items()} for row in rows])

    def _fitted(self, feed: Arrays) -> Arrays:
        """An encoder's text is padded behind its mask. A decoder's prompt stays as long as it is."""
        if "input_ids" not in feed:
            return feed
        length, most = feed["input_ids"].shape[1], self.card.inputs[0].shape[1]
        if length > most:
            fix = "Shorten it, or export the model again for a longer one."
            raise BadInputError(
                f"The prompt has {length:,} tokens, and the bundle takes up to {most:,}.", fix
            )
        lacking = most - length if "attention_mask" in feed else 0
        return {name: np.pad(each, ((0, 0), (0, lacking))) for name, each in feed.items()}
