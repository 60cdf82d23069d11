"""From a transformers model and its processors to a source."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from convert.data.axes import with_axes
from convert.data.dataset import Dataset, dataset_of
from convert.data.samples import Sample
from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import SOLE_INPUT, InputSpec
from convert.recipe.types import Recipe
from convert.results.serving import Head
from convert.sources.picture_steps import refuse_steps
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.hf.generating import is_to_generate, open_generating
from convert.sources.pytorch.hf.loading import Repository, load_model
from convert.sources.pytorch.hf.modality import Modality, with_padding_measured
from convert.sources.pytorch.hf.pictures import pictures_of
from convert.sources.pytorch.hf.sentences import EMBEDDING, SentenceModel, with_sentence_modules
from convert.sources.pytorch.hf.sounds import ctc_of, sounds_of
from convert.sources.pytorch.hf.texts import texts_of
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.source import Provenance, Source
from convert.system.arrays import Arrays

# By the end of the architecture's name; the first that fits.
_TASKS = {
    "ForObjectDetection": None,  # its rows are matched as sets only where its graph sorts them
    "ForSemanticSegmentation": "segmentation",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForCTC": "transcription",
    **dict.fromkeys(
        ("Classification", "ClassificationWithTeacher", "ForMaskedLM", "ForCausalLM", "LMHeadModel"),
        "classification",
    ),
}
# These score "no object" as one more class. Their successors score each class by itself.
_SOFTMAX_DETECTORS = ("detr", "table-transformer", "yolos")


def open_transformers(recipe: Recipe) -> Source:
    repository, notes = Repository(recipe), []
    module, weights, missing = load_model(repository)
    absent = [tensor for name, tensor in module.state_dict().items() if name in missing]
    architecture = type(module).__name__
    if is_to_generate(module, recipe):
        if missing:
            raise _lacking(recipe, architecture, missing)
        return open_generating(repository, module.eval(), weights)
    if module.config.is_encoder_decoder and module.can_generate():
        notes.append(
            f"Only the encoder of {architecture} is exported. For its decoder too, add --task generation."
        )
        module = module.get_encoder()
    task, accepted = _task_of(module), inspect.signature(module.forward).parameters
    if task == "features" and "input_ids" in accepted:
        module = with_sentence_modules(repository, module)
        task = "embedding" if isinstance(module, SentenceModel) else task
    modalities = _modalities(repository, module, accepted, recipe.task or task)
    inputs = with_axes(recipe, _with_stated_shapes([it for each in modalities for it in each.inputs], recipe))
    # The first of them reads the samples' files.
    preprocessors = [each.preprocessor for each in reversed(modalities)]
    samples = (dataset := dataset_of(recipe, inputs, preprocessors)).for_parity()

    # A detector also returns the state of every layer, for training.
    outputs = recipe.outputs or (() if task else ("logits", "pred_boxes"))
    model = Exportable(module, inputs, by_keyword=True, outputs=outputs)
    if missing and not _does_without(model, absent, samples[0]):
        raise _lacking(recipe, architecture, missing)
    if weights.random:
        wider = [replace(spec, shape=(4, *spec.shape[1:])) for spec in inputs]
        calibration = next(iter(Dataset(wider, None, preprocessors)))
        with seeded():
            condition(module, lambda: model.run(calibration.feed), bare_head=task is None)
    labels, head = ctc_of(repository, module) if task == "transcription" else _head_of(module.config, task)
    provenance = Provenance(weights, labels=labels or None, head=head)
    for each in modalities:
        padded = each.padded if len(modalities) == 1 else None
        check = (
            with_padding_measured(each.check, padded, partial(_run_on_these, model)) if padded else each.check
        )
        provenance = replace(
            provenance,
            preprocessing=each.pictures or provenance.preprocessing,
            text=each.text or provenance.text,
            sound=each.sound or provenance.sound,
            checks=[*provenance.checks, check],
            files=provenance.files | each.files,
            fill=provenance.fill | each.fill,
        )
    source = model.as_source(
        samples, provenance, task=task, origins=repository.origins, notes=notes, dataset=dataset
    )
    return replace(source, framework=f"{source.framework}, transformers {transformers.__version__}")


def _lacking(recipe: Recipe, architecture: str, missing: Sequence[str]) -> BadInputError:
    return BadInputError(
        f"{recipe.source} lacks {len(missing)} weights of {architecture}, "
        f"such as {missing[0]}; they would be random.",
        "Name the right architecture in its config.json.",
    )


def _task_of(module: Any) -> str | None:
    name = type(module).__name__
    if name.endswith("ForSequenceClassification") and module.config.num_labels == 1:
        return "reranking" if module.main_input_name == "input_ids" else "classification"
    return next((task for ending, task in _TASKS.items() if name.endswith(ending)), "features")


def _modalities(repository: Repository, module: Any, accepted: Any, task: str | None) -> list[Modality]:
    modalities = []
    if "input_ids" in accepted:
        modalities.append(texts_of(repository, module, task))
    if "pixel_values" in accepted:
        return [*modalities, pictures_of(repository, module.config)]
    if not modalities and module.main_input_name in ("input_values", "input_features"):
        modalities.append(sounds_of(repository, module))
    if not modalities:
        raise BadInputError(
            f"{repository.recipe.source} takes neither text, pictures nor sound.",
            "Export it yourself, then run: convert optimize MODEL.onnx",
        )
    refuse_steps(repository.recipe, modalities[0].inputs)
    return modalities


def _does_without(model: Exportable, absent: Sequence[torch.Tensor], sample: Sample) -> bool:
    """Whether no output reads these weights, as when only training does. NaN in them shows that."""
    if not all(tensor.is_floating_point() for tensor in absent):
        return False
    for tensor in absent:
        tensor.fill_(torch.nan)
    outputs = model.run(sample.feed)
    for tensor in absent:
        tensor.zero_()
    sound = [name for name, values in outputs.items() if not np.isnan(values).any()]
    if EMBEDDING in sound and not model.outputs:  # such a model is often saved without its unused pooler
        model.outputs = model.output_names = sound
    return sound == model.output_names


def _run_on_these(model: Exportable, feed: Arrays) -> Arrays:
    """The feed may lack an optional input."""
    inputs = [spec for spec in model.inputs if spec.name in feed]
    return Exportable(model.model, inputs, by_keyword=True, outputs=model.outputs).run(feed)


def _head_of(config: Any, task: str | None) -> tuple[list[str], Head]:
    names = {} if task in ("features", "embedding") else config.id2label or {}
    labels = [str(names.get(index, index)) for index in range(max(names, default=-1) + 1)]
    if task is None:
        return labels, Head("softmax" if config.model_type in _SOFTMAX_DETECTORS else "sigmoid")
    problem = getattr(config, "problem_type", None)
    is_independent = problem == "multi_label_classification" or len(labels) == 1
    return labels, Head("raw" if problem == "regression" else "sigmoid" if is_independent else "softmax")


def _with_stated_shapes(inputs: list[InputSpec], recipe: Recipe) -> list[InputSpec]:
    by_name = {spec.name: spec for spec in inputs}
    for stated in recipe.inputs:
        is_sole = (
            stated.name == SOLE_INPUT and len(by_name.keys() - {"attention_mask", "token_type_ids"}) == 1
        )
        own = inputs[0] if is_sole else by_name.get(stated.name)
        if own is None:
            fix = did_you_mean(stated.name, by_name) or f"Its inputs are {', '.join(by_name)}."
            raise BadInputError(f"{recipe.source} has no input {stated.name!r}.", fix)
        if recipe.varying:  # a bucket's size replaces the stated one
            stated = replace(
                stated, shape=(*stated.shape[:1], *(stated if own.name == "pixel_values" else own).shape[1:])
            )
        fixed = 2 if own.name == "pixel_values" else None  # any other has been made with the stated length
        if (
            len(stated.shape) != len(own.shape)
            or stated.shape[:fixed] != own.shape[:fixed]
            or stated.dtype not in (None, own.dtype)
        ):
            raise BadInputError(f"The input {stated} does not fit {recipe.source}.", f"Write it like {own}.")
        by_name[own.name] = replace(own, shape=stated.shape)
    return list(by_name.values())
