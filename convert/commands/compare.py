"""`validate --against`: compare two ONNX files, or two bundles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from convert.bundle.layout import model_file
from convert.bundle.reading import Bundle, BundledGraph
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.diagnosis import diagnose_pair
from convert.checks.provider import ProviderCheck
from convert.checks.signature import check_same_inputs, with_signature_checked
from convert.commands.validate import samples_of, with_provider
from convert.data.samples import Sample, batch_from, distinct
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec, Port
from convert.graph.quantization import is_quantized
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel
from convert.parity.traits import traits_of
from convert.passes.pin import pin_inputs
from convert.pipeline.onnx_originals import OnnxFile
from convert.recipe.load import with_options
from convert.recipe.types import Recipe
from convert.results.conversion import ValidationResult
from convert.results.parity import Diagnosis, ParityFailure, ParityResult
from convert.runtime.as_compiled import as_compiled
from convert.runtime.cpu import RunError, cpu_beside
from convert.runtime.evaluate import Evaluator
from convert.runtime.providers import choose_backend
from convert.sources.onnx_file import has_random_weights, open_onnx
from convert.system.processes import scratch_folder
from convert.system.progress import Progress, Timeline

_SEVERAL_ROWS = 3
_ONE_ROW_ONLY = Diagnosis(
    None, None, "The model declares an open batch, but runs only with one row.", "Fix its batch at 1."
)


@dataclass(frozen=True)
class _Run:
    model: StoredModel  # with static shapes
    checker: Checker
    on_cpu: ParityResult


@dataclass(frozen=True)
class _Pair:
    model: StoredModel
    other: StoredModel
    other_path: Path
    evaluator: Evaluator

    def run(self, recipe: Recipe, samples: Sequence[Sample]) -> _Run:
        """Raises BadInputError when the reference does not run, and RunError when the model does not."""
        file = OnnxFile(self.other, self.other_path, recipe, self.evaluator)
        original, _ = file.original(*file.opened(samples))
        shapes = {port.name: port.as_spec() for port in inputs_of(original.model.proto)}
        model = pin_inputs(self.model, [shapes[port.name] for port in inputs_of(self.model.proto)]).model
        # Either file may be the one that draws.
        mine, theirs = traits_of(model), original.reference.traits
        traits = replace(theirs, random_nodes=mine.random_nodes or theirs.random_nodes)
        checker = Checker(replace(original.reference, traits=traits), recipe.tolerances, self.evaluator)
        if is_quantized(model.proto.graph) and not is_quantized(self.other.proto.graph):
            model, checker = as_compiled(model), checker.for_int8(recipe)
        found = check_on_cpu(model, checker, partial(diagnose_pair, model, original.model, checker))
        assumed = [note for check in original.provenance.checks for note in check.caveats]
        return _Run(model, checker, _with_notes(found, *original.notes, *(assumed if recipe.samples else [])))


def validate_pair(
    path: Path, against: Path, options: Mapping[str, Any], progress: Progress | None = None
) -> ValidationResult:
    bundles = list(filter(None, map(_intact_bundle, (against, path))))
    path, against = model_file(path), model_file(against)
    tasks = (each.bundle.recipe(["task"]).task for each in bundles)
    recipe = with_options(Recipe(path.stem, str(path), task=next(filter(None, tasks), None)), options)
    evaluator = Evaluator(cpu_beside(backend := choose_backend(recipe)))
    with scratch_folder() as scratch:
        (model, notes), (other, _) = (open_onnx(each, scratch, evaluator.cpu) for each in (path, against))
        ports, theirs = inputs_of(model.proto), inputs_of(other.proto)
        check_same_inputs(ports, [port for port in theirs if port.name not in recipe.set], path, against)
        has_own_inputs = recipe.samples or recipe.inputs or recipe.batch or recipe.set
        held = [] if has_own_inputs else _held_samples(bundles, ports)
        # The model's own static shapes serve where the reference's are dynamic.
        stated = {spec.name for spec in recipe.inputs}
        own = [replace(it.as_spec(), dtype=None) for it in ports if it.is_static and it.name not in stated]
        own = [InputSpec(name, array.shape) for name, array in held[0].feed.items()] if held else own
        pair = _Pair(model, other, against, evaluator)
        try:
            run = pair.run(replace(recipe, inputs=(*recipe.inputs, *own)), held)
        except RunError as error:
            raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
        if run.on_cpu.passed and not recipe.batch and not recipe.set:
            run = _with_several_rows(pair, recipe, run)
        on_cpu = with_signature_checked(run.on_cpu, model.proto, other.proto)
        timeline = Timeline(progress)
        parity = with_provider(
            on_cpu, ProviderCheck(run.model, path, run.checker, backend, timeline.waiting), timeline
        )
        if parity is not on_cpu:
            parity = replace(parity, notes=list(dict.fromkeys([*on_cpu.notes, *parity.notes])))
        return ValidationResult(parity.passed, path, has_random_weights(model), _with_notes(parity, *notes))


def _intact_bundle(path: Path) -> BundledGraph | None:
    """A model that has been edited in its bundle's folder is compared as any other file."""
    try:
        if not (bundle := Bundle.at(path)) or not bundle.files:
            return None
    except BadInputError:
        return None
    return bundle.graph_at(path)


def _held_samples(bundles: Sequence[BundledGraph], ports: Sequence[Port]) -> list[Sample]:
    """Those of both bundles. Where one has real ones, the other's synthetic ones would only add noise."""
    found = [
        sample
        for bundle in bundles
        for sample in samples_of(bundle)
        if all(not it.is_static or sample.feed[it.name].shape == it.shape for it in ports)
    ]
    is_real = any(sample.kind not in ("synthetic", "zeros") for sample in found)
    kept = distinct(each for each in found if not (is_real and each.kind == "synthetic"))
    names = [each.name for each in kept]
    return [replace(it, name=it.name + " (2)" * (it.name in names[:at])) for at, it in enumerate(kept)]


def _with_several_rows(pair: _Pair, recipe: Recipe, one: _Run) -> _Run:
    """One row cannot show that rows leak into each other. The result is the run that fails, if any."""
    samples = one.checker.reference.samples
    sides = [{port.name: port.shape for port in inputs_of(each.proto)} for each in (pair.model, pair.other)]
    feed = samples[0].feed
    batched = [
        name
        for name, array in feed.items()
        if array.shape[:1] == (1,) and not any(isinstance((side[name] or [None])[0], int) for side in sides)
    ]
    if not batched:
        return one
    inputs = [InputSpec(name, (_SEVERAL_ROWS, *feed[name].shape[1:])) for name in batched]
    telling = [each for each in samples if each.kind != "zeros"]
    rows = [{name: np.asarray(each.feed[name][0]) for name in batched} for each in telling]
    several = [
        Sample(f"{each.name} and the next rows", each.kind, each.feed | batch_from(rows, at, inputs))
        for at, each in list(enumerate(telling))[::_SEVERAL_ROWS]
    ]
    others = [InputSpec(name, array.shape) for name, array in feed.items() if name not in batched]
    try:
        run = pair.run(replace(recipe, inputs=(*inputs, *others), samples=None), several)
    except BadInputError:
        note = f"The reference does not run with {_SEVERAL_ROWS} rows, so the open batch was tried with one."
        return replace(one, on_cpu=_with_notes(one.on_cpu, note))
    except RunError as error:
        failure = ParityFailure("signature-mismatch", "", None, f"with {_SEVERAL_ROWS} rows: {error.cause}")
        return replace(
            one, on_cpu=replace(one.on_cpu, passed=False, failures=[failure], diagnosis=_ONE_ROW_ONLY)
        )
    chosen = run if any(each.code != "uninformative" for each in run.on_cpu.failures) else one
    note = f"The batch is open, so it was tried with 1 row and with {_SEVERAL_ROWS}."
    return replace(chosen, on_cpu=_with_notes(chosen.on_cpu, note))


def _with_notes(parity: ParityResult, *notes: str) -> ParityResult:
    return replace(parity, notes=[*notes, *parity.notes])
