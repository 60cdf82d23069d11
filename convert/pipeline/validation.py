"""`validate`: replay a bundle, or compare two ONNX files."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from convert import bundle
from convert.errors import BadInputError, brief
from convert.graph.signature import Port, inputs_of
from convert.graph.store import load_model
from convert.parity.measure import Reference
from convert.parity.traits import traits_of
from convert.passes.pin import pin_inputs
from convert.pipeline.checking import Checker, check_parity
from convert.pipeline.diagnosis import diagnose_pair
from convert.pipeline.results import Diagnosis, ValidationResult
from convert.pipeline.run import Run
from convert.pipeline.starts import check_file_loads, has_random_weights, open_onnx, start_from_file
from convert.processes import scratch_folder
from convert.recipe.load import with_options
from convert.recipe.types import Recipe
from convert.runtime.cpu import RunError
from convert.sources.types import Sample
from convert.targets.registry import get_target

_REPLAY = Diagnosis(
    None,
    None,
    "The model does not give the outputs that the bundle stores.",
    "Its report.html says whether it did at export; if so, this machine's ONNX Runtime computes differently.",
)


def validate_bundle(folder: Path, options: Mapping[str, Any]) -> ValidationResult:
    if options.get("samples") or options.get("inputs") or options.get("batch"):
        raise BadInputError(
            "A bundle is replayed on its own inputs.", "To use others, compare two files with --against."
        )
    stored = bundle.read_bundle(folder)
    manifest, file = stored.manifest, folder / bundle.MODEL
    try:
        settings = {key: manifest["recipe"][key] for key in ("tolerances", "task")}
        settings["tolerances"] = {
            key: value for key, value in settings["tolerances"].items() if value is not None
        }
        described = zip(manifest["parity"]["samples"], stored.feeds, strict=True)
        samples = [
            Sample(sample["name"], sample["kind"], feed, sample.get("nan_only", False))
            for sample, feed in described
        ]
        name, random = manifest["parity"]["reference"], manifest["weights"]["random"]
    except (LookupError, TypeError, AttributeError) as error:
        raise BadInputError(
            f"The manifest of {folder} is damaged: {brief(error)}.", "Export the bundle anew."
        ) from error
    recipe = with_options(with_options(Recipe(folder.name, str(file)), settings), options)
    with scratch_folder() as scratch:
        model = load_model(file, scratch)
        reference = Reference(samples, stored.reference, traits_of(model), recipe.task, stored.selections)
        checker = Checker(reference, f"{name}, as stored", recipe.tolerances)
        check_file_loads(model, file)
        parity = check_parity(model, file, checker, recipe, lambda _: _REPLAY)
    return ValidationResult(parity.passed, file, random, parity)


def validate_pair(path: Path, against: Path, options: Mapping[str, Any]) -> ValidationResult:
    path, against = (
        side / bundle.MODEL if (side / bundle.MODEL).is_file() else side for side in (path, against)
    )
    recipe = with_options(Recipe(path.stem, str(path)), options)
    with scratch_folder() as scratch:
        run = Run(recipe, get_target(None), scratch, None)
        model = open_onnx(path, scratch, run.notes)
        # The model's own static shapes serve where the reference's are dynamic.
        stated = {spec.name for spec in recipe.inputs}
        own = [
            port.as_spec() for port in inputs_of(model.proto) if port.is_static and port.name not in stated
        ]
        other = open_onnx(against, scratch, [])
        _check_same_inputs(inputs_of(model.proto), inputs_of(other.proto), path, against)
        run.recipe = dataclasses.replace(
            recipe, inputs=(*recipe.inputs, *(dataclasses.replace(spec, dtype=None) for spec in own))
        )
        start = start_from_file(run, against, other)
        shapes = {port.name: port.as_spec() for port in inputs_of(start.model.proto)}
        model = pin_inputs(model, [shapes[port.name] for port in inputs_of(model.proto)]).model
        # Either file may be the one that draws.
        mine, theirs = traits_of(model), start.checker.reference.traits
        traits = dataclasses.replace(theirs, random_nodes=mine.random_nodes or theirs.random_nodes)
        checker = dataclasses.replace(
            start.checker, reference=dataclasses.replace(start.checker.reference, traits=traits)
        )
        try:
            parity = check_parity(
                model, path, checker, recipe, partial(diagnose_pair, model, start.model, checker)
            )
        except RunError as error:
            raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
        parity = dataclasses.replace(parity, notes=[*run.notes, *parity.notes])
        return ValidationResult(parity.passed, path, has_random_weights(model), parity)


def _check_same_inputs(mine: list[Port], theirs: list[Port], path: Path, against: Path) -> None:
    def kinds(ports: list[Port]) -> dict[str, str]:
        return {port.name: "float" if port.dtype in ("float16", "float32") else port.dtype for port in ports}

    if kinds(mine) != kinds(theirs):
        raise BadInputError(
            f"{path} takes {', '.join(map(str, mine))}, but {against} takes {', '.join(map(str, theirs))}.",
            "Two files can be compared when their inputs have the same names and types.",
        )
