"""Opening a model: in this process for a server, or in a child process that a GPU fault cannot escape."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convert.bundle.reading import Bundle
from convert.errors import ConversionError, MissingRequirementError
from convert.recipe.types import REFERENCE_PROVIDER, Recipe
from convert.runtime.own_session import OwnSession, own_backend
from convert.runtime.providers import choose_backend, idle_gpu_notes, took_no_work
from convert.serving.card import ModelCard, Signature, card_of
from convert.serving.model import Model
from convert.system.arrays import Arrays
from convert.system.progress import Timeline

_ON_THE_CPU = 'convert audit --live says why. To serve it on the CPU, give provider="cpu".'


def load_model(path: Path, settings: Recipe) -> Model:
    if settings.runtime or settings.provider == REFERENCE_PROVIDER:
        card = card_of_file(path, settings)
        model = model_in_child(card, settings, Timeline(), is_strict=True)
    else:
        file, bundle = _located(path)
        if idle := idle_gpu_notes(backend := own_backend(settings)):
            raise MissingRequirementError(idle[0], 'To serve the model on the CPU, give provider="cpu".')
        session = OwnSession(backend, file)
        card = card_of(file, bundle, Signature(session.inputs, session.outputs, session.metadata), settings)
        if backend.providers:
            _refuse_fallback(card, settings, session.placement(_first_feed(card)))
        model = Model(card, backend, lambda feeds: list(map(session.run, feeds)))
    if failed := card.failed_checks:
        warnings.warn(f"The bundle {path} has failed its {' and '.join(failed)} check.", stacklevel=4)
    return model


def card_of_file(path: Path, settings: Recipe) -> ModelCard:
    from convert.graph.signature import inputs_of, outputs_of
    from convert.graph.skeleton import read_skeleton

    file, bundle = _located(path)
    proto = read_skeleton(file).model
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return card_of(file, bundle, Signature(inputs_of(proto), outputs_of(proto), metadata), settings)


def model_in_child(
    card: ModelCard, settings: Recipe, timeline: Timeline, *, is_strict: bool = False
) -> Model:
    """Each call loads the model again. Unless it `is_strict`, some of its nodes may fall back to the CPU."""
    from convert.runtime.execution import execute

    backend = choose_backend(settings, described=True)

    def compute(feeds: Sequence[Arrays]) -> list[Arrays]:
        with timeline.stage("run") as changes:
            answer = execute(backend, card.file, feeds, waiting=timeline.waiting)
            changes.append(f"on {backend.name}")
        if answer.error:
            cause = f"The {backend.name} provider cannot run {card.file}: {answer.error}"
            raise ConversionError(cause, "convert audit may say more.")
        if idle := took_no_work(backend, answer):
            fix = "convert audit --live says why; or use --provider cpu."
            raise MissingRequirementError(f"{card.file} did not run on the GPU: {idle}.", fix)
        if is_strict and backend.providers and answer.placement and answer.placement.nodes:
            _refuse_fallback(card, settings, [(node.provider, node.op) for node in answer.placement.nodes])
        return answer.outputs

    if is_strict and backend.providers:
        compute([_first_feed(card)])
    return Model(card, backend, compute)


def _located(path: Path) -> tuple[Path, Bundle | None]:
    return (bundle.model, bundle) if (bundle := Bundle.at(path)) else (path, None)


def _first_feed(card: ModelCard) -> Arrays:
    return (
        card.bundle.feeds[0] if card.bundle else {it.name: np.ones(it.shape, it.dtype) for it in card.inputs}
    )


def _refuse_fallback(card: ModelCard, settings: Recipe, placed: Sequence[tuple[str, str]]) -> None:
    """`placed` has the provider and the operator of each node. What the bundle has passed with is allowed."""
    allowed, is_gated = set(settings.allow_cpu), settings.placement_gate
    if card.bundle:
        manifest = card.bundle.manifest
        allowed |= {*card.bundle.recipe(["allow_cpu"]).allow_cpu}
        allowed |= {it.op for it in manifest.graph.audit.nodes if it.placement == "cpu" and not it.real_work}
        is_gated &= manifest.is_placement_gated
    on_cpu = [op for provider, op in placed if provider == "cpu"]
    if len(on_cpu) == len(placed):
        raise MissingRequirementError(
            f"The provider has left every node of {card.file} to the CPU.", _ON_THE_CPU
        )
    if is_gated and (fallen := sorted(set(on_cpu) - allowed)):
        raise MissingRequirementError(
            f"Some nodes of {card.file} fall back to the CPU: {', '.join(fallen)}.",
            f"convert audit --live says why. To accept that, give allow_cpu={fallen}.",
        )
