"""A model to serve, as `convert.load` returns it."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from convert.checks.labels import check_labels
from convert.data.text import TOKENIZER, detokenizer
from convert.errors import BadInputError, as_convert_errors
from convert.graph.input_spec import InputSpec
from convert.recipe.load import with_options
from convert.results.deployment import WarmUp
from convert.results.run import Answer, FileResult, RunResult
from convert.runtime.providers import Backend, idle_gpu_notes
from convert.serving.buckets import Buckets
from convert.serving.card import ModelCard
from convert.serving.feeds import checked_feed
from convert.serving.fixed_size import FixedSize
from convert.serving.generating import Generating
from convert.serving.items import Intake, Item, is_pair, is_wave_and_rate
from convert.system.arrays import Arrays
from convert.tasks.task import Decoding, task_named

Engine = FixedSize | Buckets | Generating


@dataclass(frozen=True)
class _Wanted:
    top: int
    threshold: float

    def __post_init__(self) -> None:
        are_numbers = isinstance(self.top, Integral) and isinstance(self.threshold, Real)
        if not are_numbers or self.top < 1 or not 0 <= self.threshold <= 1:
            raise BadInputError("--top must be 1 or more, and --threshold between 0 and 1.", "Correct them.")


class Model:
    """Several threads may call it at once."""

    def __init__(
        self, card: ModelCard, backend: Backend, engine: Engine, warm_up: WarmUp | None = None
    ) -> None:
        self.warm_up = warm_up
        self._card, self._backend, self._engine, self._intake = card, backend, engine, Intake(card)

    @property
    def provider(self) -> str:
        return self._backend.name

    @property
    def inputs(self) -> list[InputSpec]:
        return list(self._card.inputs)

    @property
    def labels(self) -> list[str]:
        return list(self._card.labels)

    @as_convert_errors()
    def run(self, feed: Mapping[str, Any]) -> Arrays:
        """From arrays by the inputs' names to arrays by the outputs' names."""
        return self._engine.run([checked_feed(self._card, feed)])[0]

    @as_convert_errors()
    def predict(
        self, items: Any, *, top: int = 5, threshold: float = 0.5, max_new_tokens: int | None = None
    ) -> RunResult:
        """Takes any number of pictures, texts, pairs or sounds, or a single one. See docs/serving.md."""
        wanted, card = _Wanted(top, threshold), self._card
        given = enumerate(self._listed(items), 1)
        prepared = [item for number, each in given for item in self._intake.items(each, number)]
        outputs = self._outputs(
            prepared, with_options(self._backend.settings, {"max_new_tokens": max_new_tokens}).max_new_tokens
        )
        if (labels := self._backend.settings.labels) and outputs:
            check_labels(card.labels, labels, [each for runs in outputs for each in runs], card.task)
        results = [self._result(*each, wanted) for each in zip(prepared, outputs, strict=True)]
        notes = [
            *(card.caveats if any(item.row for item in prepared) else []),
            *idle_gpu_notes(self._backend),
        ]
        if failed := card.failed_checks:
            notes.append(f"This bundle has failed its {' and '.join(failed)} check: see its report.html.")
        if not card.labels and any(it.classes or it.boxes or it.regions or it.entities for it in results):
            notes.append("No class names are recorded: give them with --labels FILE.")
        is_random = bool(card.bundle and card.bundle.manifest.weights.random)
        return RunResult(card.file, self.provider, is_random, results, notes)

    @cached_property
    def _text_of(self) -> Callable[[list[int]], str] | None:
        return detokenizer(self._card.text_of(TOKENIZER)) if self._card.generation else None

    def _listed(self, items: Any) -> Iterable[Any]:
        """A tuple of two strings is one pair only for a model that takes pairs."""
        takes_pairs = self._card.text and self._card.text.pairs != "never"
        is_one = isinstance(items, tuple) and (is_wave_and_rate(items) or (takes_pairs and is_pair(items)))
        is_stack = isinstance(items, np.ndarray) and (items.ndim == 4 or items.dtype.kind in "UO")
        is_whole = isinstance(items, str | bytes | np.ndarray | Mapping) or not isinstance(items, Iterable)
        return [items] if is_one or (is_whole and not is_stack) else items

    def _outputs(self, items: Sequence[Item], max_new_tokens: int | None) -> list[list[Arrays]]:
        """For each item, those of each of its feeds, or those of its row."""
        engine = self._engine
        if max_new_tokens and not isinstance(engine, Generating):
            raise BadInputError(f"This {self._card.noun} does not generate.", "Leave out --max-new-tokens.")
        if max_new_tokens and isinstance(engine, Generating):
            engine = replace(engine, max_new_tokens=max_new_tokens)
        rows, feeds = [it.row for it in items if it.row], [feed for it in items for feed in it.feeds]
        of_rows, of_feeds = (
            iter(engine.run_rows(rows) if rows else ()),
            iter(engine.run(feeds) if feeds else ()),
        )
        return [
            [next(of_rows)] if it.row else list(itertools.islice(of_feeds, len(it.feeds))) for it in items
        ]

    def _result(self, item: Item, runs: list[Arrays], wanted: _Wanted) -> FileResult:
        outputs = _joined(runs)
        # An infinity can be a mask's honest value in an array, but no answer follows from one.
        floats = (each for each in outputs.values() if each.dtype.kind == "f")
        bad = sum(int((~np.isfinite(each) if item.row else np.isnan(each)).sum()) for each in floats)
        answer = self._decoded(item, outputs, wanted) if item.row and not bad else Answer()
        cut = [f"It is too long for this {self._card.noun}, and was {item.cut}."] if item.cut else []
        pair = item.tokens.texts[1] if item.tokens and item.tokens.texts[1:] else None
        fields: dict[str, Any] = vars(answer) | {"notes": [*cut, *answer.notes]}
        return FileResult(item.name, outputs, bad, pair=pair, cut=bool(cut), **fields)

    def _decoded(self, item: Item, outputs: Arrays, wanted: _Wanted) -> Answer:
        card, task, fit = self._card, task_named(self._card.task), item.fit
        decoding = Decoding(
            card.nms,
            card.labels,
            fit.size if fit else (1, 1),
            wanted.top,
            wanted.threshold,
            fit.window if fit else (0, 0, 1, 1),
            fit.picture if fit else None,
            card.head,
            item.tokens,
            item.filled,
            self._text_of,
        )
        return task.decode(outputs, decoding) or Answer(
            notes=[f"The outputs were not decoded: {task.needs}."]
        )


def _joined(runs: list[Arrays]) -> Arrays:
    if len(runs) == 1:
        return runs[0]
    if len({tuple((name, each.shape) for name, each in run.items()) for run in runs}) == 1:
        return {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    return {f"{at}/{name}": each for at, run in enumerate(runs) for name, each in run.items()}
