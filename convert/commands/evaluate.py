"""`evaluate`: a model's accuracy on labelled data, beside another model's."""

from dataclasses import replace
from pathlib import Path

from convert.checks.accuracy import judged_accuracy
from convert.data.labelled.opening import open_data
from convert.data.sound_features import SPECTROGRAM
from convert.data.text import TOKENIZER
from convert.errors import BadInputError
from convert.evaluation.comparing import Setting, accuracy_of
from convert.evaluation.running import Run
from convert.evaluation.sessions import open_engine
from convert.graph.precision import named_precision
from convert.graph.skeleton import read_skeleton
from convert.precision import PRECISIONS
from convert.recipe.types import Recipe
from convert.results.accuracy import EvaluationResult
from convert.runtime.providers import choose_backend
from convert.serving.card import ModelCard
from convert.serving.loading import card_of_file
from convert.system.processes import scratch_folder
from convert.system.progress import Timeline


def evaluate_model(
    path: Path, against: Path | None, settings: Recipe, timeline: Timeline
) -> EvaluationResult:
    if not settings.data:
        raise BadInputError("There is no data to evaluate on.", "Give labelled data with --data PATH.")
    if settings.max_drop is not None and not against:
        raise BadInputError("--max-drop needs a model to compare with.", "Name it with --against OTHER.")
    paths = [path, *filter(None, [against])]
    cards = [card_of_file(each, settings) for each in paths]
    cards = [_completed(card, other) for card, other in zip(cards, reversed(cards), strict=True)]
    data, backend = open_data(settings.data, cards[0].task), choose_backend(settings)
    runs = [Run(str(name), card, data) for name, card in zip(paths, cards, strict=True)]
    bundle, scores = cards[0].bundle, []
    precision = (
        PRECISIONS[bundle.manifest.precision] if bundle else named_precision(read_skeleton(path).model)
    )
    setting = Setting(
        backend.name, backend.basis(precision), precision.name, str(against) if against else None
    )
    with scratch_folder() as scratch:
        for at, run in enumerate(runs):
            with (
                timeline.stage("evaluate") as changes,
                open_engine(run.card, backend, timeline.waiting) as engine,
            ):
                scores.append(run.scores(backend, engine, scratch / str(at), timeline.waiting))
                changes.append(f"{paths[at]}, on {backend.name}")
        found = judged_accuracy(accuracy_of(data, scores, settings, setting))
    return EvaluationResult(**vars(found), model=path)


def _completed(card: ModelCard, other: ModelCard) -> ModelCard:
    """A bare file takes what it lacks from the other model: fed in another way, it would only seem worse."""
    own, theirs = (
        sorted((it.shape[1:], it.dtype == "uint8") for it in side.inputs) for side in (card, other)
    )
    if card.bundle or own != theirs:
        return card
    card = replace(card, labels=card.labels or other.labels, task=card.task or other.task)
    if not other.bundle:
        return replace(card, steps=other.steps, caveats=other.caveats) if card.caveats else card
    borrowed = {name: getattr(other, name) for name in ("steps", "head", "nms", "text", "sound")}
    files = {name: other.text_of(name) for name in (TOKENIZER, SPECTROGRAM) if name in other.bundle.files}
    note = f"{card.file} is no bundle, so it was fed as {other.bundle.folder} is."
    has_own_steps = bool(card.head.boxes)
    return card if has_own_steps else replace(card, **borrowed, files=files, caveats=[note, *other.caveats])
