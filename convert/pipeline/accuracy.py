"""The accuracy of a conversion's graphs, against that of their source."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from convert.checks.accuracy import judged_accuracy
from convert.data.dataset import MOST_DEALT
from convert.data.labelled.drawing import draw_samples
from convert.data.labelled.opening import open_data
from convert.evaluation.comparing import Setting, accuracy_of
from convert.evaluation.running import Run, Scores
from convert.graph.input_spec import BATCH
from convert.graph.precision import named_precision
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.pipeline.original import Original
from convert.pipeline.plan import Plan
from convert.precision import coarsest
from convert.recipe.types import Recipe
from convert.results.accuracy import Accuracy
from convert.results.stages import ENOUGH_TO_HOLD_OUT
from convert.runtime.as_compiled import as_compiled
from convert.runtime.cpu import OWN_CPU, generated, opened
from convert.runtime.evaluate import runnable
from convert.runtime.execution import Waiting
from convert.runtime.providers import Backend
from convert.serving.buckets import Compute, buckets_for
from convert.serving.card import ModelCard, Signature, card_of, with_axes
from convert.serving.fixed_size import FixedSize
from convert.serving.generating import Generating
from convert.serving.model import Engine
from convert.system.arrays import Arrays

_SOURCES_GREED = 32  # TensorFlow, for one, loads its model again at each call
_SEEN = "Some of these examples also calibrated the model. To keep the two apart, give --samples too."


def with_samples_from_data(recipe: Recipe, scratch: Path) -> Recipe:
    """Real inputs are better than the built-in ones."""
    if not recipe.data or recipe.samples:
        return recipe
    rows = max(
        [
            recipe.batch or 1,
            *recipe.varying.get(BATCH, ()),
            *(it.shape[0] for it in recipe.inputs if it.shape),
        ]
    )
    count = MOST_DEALT * max(rows, 2) if recipe.is_calibrated else ENOUGH_TO_HOLD_OUT * rows
    return replace(recipe, samples=draw_samples(open_data(recipe.data, recipe.task), count, scratch / "data"))


class AccuracyJudge:
    """The source is run once, and so is each model, on the CPU."""

    def __init__(self, originals: Sequence[Original], plan: Plan, scratch: Path, waiting: Waiting) -> None:
        assert plan.recipe.data
        self._originals, self._recipe, self._scratch, self._waiting = originals, plan.recipe, scratch, waiting
        card, self._backend = _card(originals[0], plan), Backend(Recipe(provider="cpu"))
        self._data = open_data(plan.recipe.data, card.task)
        self._run = Run(plan.recipe.name, card, self._data)
        self._known: dict[str, Accuracy] = {}

    def of(self, models: Sequence[StoredModel]) -> Accuracy:
        """One for each of the originals."""
        key = hashlib.sha256(
            b"".join(it.proto.SerializeToString(deterministic=True) for it in models)
        ).hexdigest()
        if key not in self._known:
            precision = coarsest(*(named_precision(each.proto) for each in models))
            setting = Setting(
                "cpu", self._backend.basis(precision), precision.name, self._originals[0].reference.name
            )
            reference, runs = (
                self._reference,
                [opened(runnable(as_compiled(each), OWN_CPU)) for each in models],
            )
            own = self._scores([partial(_each, run) for run in runs], key)
            found = judged_accuracy(accuracy_of(self._data, [own, reference], self._recipe, setting))
            is_seen = self._recipe.is_calibrated and not self._recipe.samples
            self._known[key] = replace(found, notes=[*found.notes, *[_SEEN] * is_seen])
        return self._known[key]

    @cached_property
    def _reference(self) -> Scores:
        return self._scores([each.run for each in self._originals if each.run], "source", _SOURCES_GREED)

    def _scores(self, computes: Sequence[Compute], name: str, greed: int = 1) -> Scores:
        card, graphs = self._run.card, list(zip(self._originals, computes, strict=True))
        engine: Engine = FixedSize(card, computes[0])
        if card.generation:
            steps = {it.name: (it.model.proto, partial(_one, compute)) for it, compute in graphs}
            engine = Generating(card, partial(generated, steps, card.generation), None)
        elif card.sizes:
            engine = buckets_for(card.sizes, [(inputs_of(it.model.proto), compute) for it, compute in graphs])
        return self._run.scores(
            self._backend, engine, self._scratch / f"{name}.scores", self._waiting, greed=greed
        )


def _each(run: Callable[[Arrays], Arrays], feeds: Sequence[Arrays]) -> list[Arrays]:
    return list(map(run, feeds))


def _one(compute: Compute, feed: Arrays) -> Arrays:
    return compute([feed])[0]


def _card(original: Original, plan: Plan) -> ModelCard:
    """What its bundle will say."""
    proto, source = original.model.proto, original.provenance
    settings = Recipe(task=original.reference.task, preprocessing=source.preprocessing)
    card = card_of(Path(plan.recipe.name), None, Signature(inputs_of(proto), outputs_of(proto), {}), settings)
    stated = {
        name: getattr(source, name)
        for name in ("head", "nms", "text", "sound", "sizes", "generation", "files")
    }
    return with_axes(replace(card, labels=plan.labels or source.labels or [], **stated))
