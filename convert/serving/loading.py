"""Opening a model: in this process for a server, or in a child process that a GPU fault cannot escape."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from convert.bundle.reading import Bundle
from convert.errors import MissingRequirementError
from convert.graph.input_spec import BATCH
from convert.recipe.types import REFERENCE_PROVIDER, Recipe
from convert.results.deployment import WarmUp
from convert.results.generation import Generation
from convert.runtime.child_process import ChildResult
from convert.runtime.compile_cache import programs_in, stated_folder
from convert.runtime.own_session import OwnSession, generator, own_backend
from convert.runtime.providers import Backend, choose_backend, idle_gpu_notes
from convert.serving.buckets import Compute, buckets_for
from convert.serving.card import ModelCard, Signature, card_of
from convert.serving.fixed_size import FixedSize
from convert.serving.generating import Generating
from convert.serving.model import Engine, Model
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
        files = [each.model for each in bundle.graphs] if bundle else [file]
        sessions, warm_up = _opened(backend, files)
        first = sessions[file]
        card = card_of(file, bundle, Signature(first.inputs, first.outputs, first.metadata), settings)
        for each, feed in _first_feeds(card).items() if backend.providers else ():
            _refuse_fallback(card, settings, sessions[each].placement(feed))
        engine = engine_of(
            card,
            backend,
            lambda file, feeds: list(map(sessions[file].run, feeds)),
            lambda files, rules: generator({name: sessions[each] for name, each in files.items()}, rules),
        )
        model = Model(card, backend, engine, warm_up)
    if failed := card.failed_checks:
        warnings.warn(f"The bundle {path} has failed its {' and '.join(failed)} check.", stacklevel=4)
    return model


def _opened(backend: Backend, files: Sequence[Path]) -> tuple[dict[Path, OwnSession], WarmUp | None]:
    """What has been compiled into a cache folder is loaded again, so this start proves the next one."""
    folder, seconds = backend.settings.compile_cache, list[float]()
    before, sessions = programs_in(folder) if folder else set(), dict[Path, OwnSession]()
    while not seconds or (folder and not seconds[1:] and programs_in(folder) - before):
        sessions.clear()
        began = time.perf_counter()
        sessions |= {each: OwnSession(backend, each) for each in files}
        seconds.append(time.perf_counter() - began)
    if not folder:
        return sessions, None
    return sessions, WarmUp.of(folder, len(programs_in(folder) - before), seconds[0], seconds[-1])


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
    from convert.runtime.execution import check_answer, execute, execute_generation

    backend = choose_backend(settings, described=True)
    stated_folder(backend)

    def outputs(file: Path, ask: Callable[[], ChildResult]) -> list[Arrays]:
        with timeline.stage("run") as changes:
            answer = ask()
            changes.append(f"on {backend.name}")
        check_answer(backend, file, answer)
        if is_strict and backend.providers and answer.placement and answer.placement.nodes:
            _refuse_fallback(card, settings, [(node.provider, node.op) for node in answer.placement.nodes])
        return answer.outputs

    def compute(file: Path, feeds: Sequence[Arrays]) -> list[Arrays]:
        return outputs(file, lambda: execute(backend, file, feeds, waiting=timeline.waiting))

    def generate(files: Mapping[str, Path], rules: Generation, feeds: Sequence[Arrays]) -> list[Arrays]:
        return outputs(card.file, lambda: execute_generation(backend, files, rules, feeds, timeline.waiting))

    for file, feed in _first_feeds(card).items() if is_strict and backend.providers else ():
        compute(file, [feed])
    return Model(card, backend, engine_of(card, backend, compute, lambda *given: partial(generate, *given)))


def engine_of(
    card: ModelCard,
    backend: Backend,
    compute: Callable[[Path, Sequence[Arrays]], list[Arrays]],
    generator_of: Callable[[Mapping[str, Path], Generation], Compute],
) -> Engine:
    graphs = card.bundle.graphs if card.bundle else []
    if card.generation:
        generate = generator_of({it.record.name: it.model for it in graphs}, card.generation)
        return Generating(card, generate, backend.settings.max_new_tokens)
    if not card.sizes:
        return FixedSize(card, partial(compute, card.file))
    rounds_up = backend.name == "migraphx" and not any(
        it.changes for it in card.sizes.checks if it.axis == BATCH
    )
    return buckets_for(
        card.sizes, [(it.record.inputs, partial(compute, it.model)) for it in graphs], rounds_up
    )


def _located(path: Path) -> tuple[Path, Bundle | None]:
    return (bundle.graphs[0].model, bundle) if (bundle := Bundle.at(path)) else (path, None)


def _first_feeds(card: ModelCard) -> dict[Path, Arrays]:
    if card.bundle:
        return {each.model: each.feeds[0] for each in card.bundle.graphs}
    return {card.file: {it.name: np.ones(it.shape, it.dtype) for it in card.inputs}}


def _refuse_fallback(card: ModelCard, settings: Recipe, placed: Sequence[tuple[str, str]]) -> None:
    """`placed` has the provider and the operator of each node. What the bundle has passed with is allowed."""
    allowed, is_gated = set(settings.allow_cpu), settings.placement_gate
    if card.bundle:
        manifest = card.bundle.manifest
        allowed |= {*card.bundle.recipe(["allow_cpu"]).allow_cpu}
        nodes = (node for graph in manifest.graphs for node in graph.audit.nodes)
        allowed |= {it.op for it in nodes if it.placement == "cpu" and not it.real_work}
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
