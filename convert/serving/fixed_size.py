"""Rows on a graph of one size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convert.serving.buckets import Compute
from convert.serving.card import ModelCard
from convert.system.arrays import Arrays


@dataclass(frozen=True)
class FixedSize:
    card: ModelCard
    compute: Compute

    def run(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        return self.compute(feeds)

    def run_rows(self, rows: Sequence[Arrays]) -> list[Arrays]:
        """A batch is filled with real rows, since a model may give NaN for a blank one."""
        batch = self.card.inputs[0].shape[0] if self.card.inputs[0].shape else 1
        # Rows can share a batch only if each output can be told apart by its row.
        share = batch if all((port.shape or ())[:1] == (batch,) for port in self.card.outputs) else 1
        groups = [rows[at : at + share] for at in range(0, len(rows), share)]
        filled = (list(itertools.islice(itertools.cycle(group), batch)) for group in groups)
        answers = self.compute(
            [{name: np.stack([row[name] for row in it]) for name in it[0]} for it in filled]
        )
        return [
            {name: each[at : at + 1] if each.shape[:1] == (batch,) else each for name, each in answer.items()}
            for group, answer in zip(groups, answers, strict=True)
            for at in range(len(group))
        ]
