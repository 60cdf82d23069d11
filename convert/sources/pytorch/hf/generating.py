"""A model that generates, as a source of several graphs. See docs/generation.md."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from convert.data.dataset import Dataset
from convert.data.samples import Sample, distinct
from convert.data.text import TOKENIZER
from convert.errors import BadInputError, ConversionError, brief
from convert.graph.input_spec import InputSpec
from convert.recipe.types import FIELDS, Recipe
from convert.results.generation import ENCODER, PREFILL, STEP, TASK, Generation
from convert.results.manifest import Weights
from convert.runtime.child.generation import FORCED, MOST, generate
from convert.sources.picture_steps import refuse_steps
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.hf.decoder_graphs import Decoder, Encoder, empty_cache
from convert.sources.pytorch.hf.generation_config import cache_length, greedy_tokens, rules_of
from convert.sources.pytorch.hf.loading import Repository
from convert.sources.pytorch.hf.modality import Modality
from convert.sources.pytorch.hf.sounds import sounds_of
from convert.sources.pytorch.hf.texts import texts_of
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.source import Provenance, Source
from convert.system.arrays import Arrays

STEPS = 24  # that parity follows
MOST_SEQUENCES = 8
CHUNK = 64  # the tokens that the prefill graph takes at once
_SAMPLES_OF_A_GRAPH = 3  # each holds a whole cache
_COMPARED_TOKENS = 8
_MASK = "attention_mask"
_NOT_FOR_GENERATION = ("buckets", "dynamic_batch", "set", "outputs", "labels", "reference_device")


def is_to_generate(module: Any, recipe: Recipe) -> bool:
    is_whisper = module.config.model_type == "whisper" and module.can_generate()
    return recipe.task == TASK or (is_whisper and recipe.task in (None, "transcription"))


def open_generating(repository: Repository, module: Any, weights: Weights) -> Source:
    recipe, modality = repository.recipe, _modality(repository, module)
    given = Dataset(modality.inputs, recipe.samples, [modality.preprocessor]).for_parity()
    prompts = [each for each in given if each.kind != "zeros"]
    if weights.random:
        with seeded():
            condition(
                module, partial(_scores, module, prompts[0].feed | {FORCED: np.arange(4)}), bare_head=False
            )
    rules, notes = rules_of(module, recipe, _bare(prompts[0].feed))
    if prompts[MOST_SEQUENCES:]:
        notes.append(f"Generation is checked on the first {MOST_SEQUENCES} of the {len(prompts):,} samples.")
    sequences = distinct(_continued(module, rules, each) for each in prompts[:MOST_SEQUENCES])
    provenance = Provenance(weights, checks=[modality.check], text=modality.text, sound=modality.sound)
    provenance = replace(provenance, generation=rules, files=modality.files, fill=modality.fill)
    try:
        with torch.no_grad():
            graphs = _Graphs(
                module, rules, empty_cache(module, _tensors(prompts[0].feed), rules.cache_length)
            )
            samples = graphs.samples([*sequences[:-1][: _SAMPLES_OF_A_GRAPH - 1], sequences[-1]])
    except MemoryError:
        raise
    except Exception as error:  # a model's own code raises anything
        raise ConversionError(
            f"{recipe.source} does not run with transformers' static cache: {brief(error, 200)}",
            "Only attention layers that keep keys and values can generate. Leave out --task generation.",
        ) from error
    parts = {
        name: graphs.exportable(name, own[0].feed).as_source(
            own, provenance, task=TASK, origins=repository.origins, notes=notes
        )
        for name, own in samples.items()
    }
    _check_decoding(module, rules, parts, sequences[0].feed)
    framework = f"{parts[STEP].framework}, transformers {transformers.__version__}"
    parts = {name: replace(part, framework=framework) for name, part in parts.items()}
    return replace(
        parts[STEP], samples=sequences, run=lambda feeds: [_scores(module, it) for it in feeds], parts=parts
    )


def _modality(repository: Repository, module: Any) -> Modality:
    recipe, config = repository.recipe, module.config
    for key in (key for key in _NOT_FOR_GENERATION if getattr(recipe, key) != FIELDS[key].default):
        raise BadInputError(f"{FIELDS[key].flags[0]} does not apply to generation.", "Leave it out.")
    if (recipe.batch or 1) > 1 or any(spec.shape[:1] != (1,) for spec in recipe.inputs):
        raise BadInputError("A bundle generates one sequence at a time.", "Leave the batch at 1.")
    is_text = module.main_input_name == "input_ids" and not hasattr(config, "vision_config")
    if not module.can_generate() or not (is_text or config.model_type == "whisper"):
        raise BadInputError(
            f"{recipe.source} is a {type(module).__name__}. "
            "Only text decoders, text encoder-decoders and Whisper can generate.",
            "Leave out --task generation.",
        )
    if recipe.inputs and not (is_text and config.is_encoder_decoder):
        raise BadInputError(f"--input does not apply to {recipe.source}.", "Set its cache with --max-length.")
    if is_text:
        modality = texts_of(
            repository, module, TASK, None if config.is_encoder_decoder else cache_length(config, recipe)
        )
    else:
        modality, tokenizer = sounds_of(repository, module), repository.load(transformers.AutoTokenizer)
        modality = replace(modality, files=modality.files | {TOKENIZER: tokenizer.backend_tokenizer.to_str()})
    refuse_steps(recipe, modality.inputs)
    return modality


def _bare(feed: Arrays) -> Arrays:
    """As the library takes one input: without padding."""
    if "input_ids" not in feed:
        return {name: each for name, each in feed.items() if name != FORCED}
    return {"input_ids": feed["input_ids"][:, : int(feed[_MASK].sum()) if _MASK in feed else None]}


def _tensors(feed: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(each) for name, each in feed.items()}


def _continued(module: Any, rules: Generation, prompt: Sample) -> Sample:
    """With the tokens that the library generates. A long prompt is cut so that they just fill the cache."""
    steps, feed = min(STEPS, rules.cache_length // 2), _bare(prompt.feed)
    if not rules.start:
        feed = {"input_ids": feed["input_ids"][:, : rules.cache_length - steps]}
    tokens = greedy_tokens(module, feed, max_new_tokens=steps, min_new_tokens=steps)
    forced = np.array(tokens if rules.start else tokens[feed["input_ids"].size :], np.int64)
    return replace(prompt, feed=(prompt.feed if rules.start else feed) | {FORCED: forced})


@torch.no_grad()
def _scores(module: Any, feed: Arrays) -> Arrays:
    """Of each step, from one pass over the whole sequence: no cache and no padding play a part in it."""
    given, forced = _tensors(_bare(feed)), torch.tensor(feed[FORCED])[None]
    if module.config.is_encoder_decoder:
        return {"logits": module(**given, decoder_input_ids=forced).logits[0].numpy()}
    logits = module(input_ids=torch.cat([given["input_ids"], forced], 1)).logits
    return {"logits": logits[0, -forced.shape[1] - 1 :].numpy().copy()}


@dataclass(frozen=True)
class _Graphs:
    module: Any
    rules: Generation
    empty: dict[str, torch.Tensor]

    def exportable(self, name: str, feed: Arrays) -> Exportable:
        inputs = [InputSpec(key, each.shape, each.dtype.name) for key, each in feed.items()]
        return Exportable((Encoder if name == ENCODER else Decoder)(self.module), inputs, by_keyword=True)

    def samples(self, sequences: Sequence[Sample]) -> dict[str, list[Sample]]:
        """For each graph: from the first position, where activations can be largest, to the last."""
        first: list[Sample] = []
        steps: list[Sample] = []
        for each in sequences if sequences[1:] else [*sequences] * 2:
            prompt, tokens = {name: it for name, it in each.feed.items() if name != FORCED}, each.feed[FORCED]
            state: Arrays = {}
            if self.rules.start:
                first.append(replace(each, feed=prompt))
                state = self.exportable(ENCODER, prompt).run(prompt) | {
                    it: prompt[it] for it in prompt if it == _MASK
                }
                tokens = tokens if steps else tokens[:1]
            else:
                tokens = np.concatenate([prompt["input_ids"][0], tokens])
            if len(steps) == max(1, len(sequences) - 1):
                tokens, each = (
                    np.resize(tokens, self.rules.cache_length),
                    replace(each, name=f"{each.name}, to the end"),
                )
            if not self.rules.start:
                first.append(replace(each, feed=self._prefill(tokens)))
            steps.append(replace(each, feed=self._feed(tokens[-1:], tokens[:-1], state)))
        return {ENCODER if self.rules.start else PREFILL: distinct(first), STEP: distinct(steps)}

    def _prefill(self, tokens: np.ndarray) -> Arrays:
        chunk = min(CHUNK, self.rules.cache_length // 2)
        own, before = tokens[-chunk:], tokens[:-chunk]
        return self._feed(
            np.pad(own, (0, chunk - len(own)), "edge"), before, {"last": np.array([len(own) - 1])}
        )

    def _feed(self, tokens: np.ndarray, before: np.ndarray, more: Arrays) -> Arrays:
        cache = {name: each.numpy() for name, each in self.empty.items()}
        if before.size:
            feed = self._feed(before, before[:0], more | {"last": np.zeros(1, np.int64)})
            outputs = self.exportable(STEP, feed).run(feed)
            cache = {name: outputs[name.replace("past", "present")] for name in cache}
        return {
            "input_ids": tokens[None].astype(np.int64),
            "position": np.array([before.size]),
            **more,
            **cache,
        }


def _check_decoding(module: Any, rules: Generation, parts: dict[str, Source], feed: Arrays) -> None:
    """Parity forces the tokens, so it cannot see whether a bundle would choose the library's."""

    def advance(part: Source, feed: Arrays) -> Arrays:
        return part.run([feed])[0]

    graphs: dict[str, Any] = {name: partial(advance, part) for name, part in parts.items()}
    inputs = {name: {it.name: (it.shape, it.dtype) for it in part.inputs} for name, part in parts.items()}
    prompt, most = (
        {name: it for name, it in feed.items() if name != FORCED},
        min(_COMPARED_TOKENS, rules.cache_length // 2),
    )
    ours = generate(graphs, inputs, dataclasses.asdict(rules), prompt | {MOST: np.array(most)})["tokens"][
        0
    ].tolist()
    begun = len(rules.start) or prompt["input_ids"].size
    if ours != (theirs := greedy_tokens(module, _bare(prompt), max_new_tokens=most)[begun:]):
        raise ConversionError(
            f"With a static cache, greedy decoding gives the tokens {ours}, and the library gives {theirs}.",
            "This architecture or its generation config is not supported. Leave out --task generation.",
        )
