"""A tokenizer as a file that `tokenizers` alone can run, checked against the library's own tokens."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import transformers

from convert.data.dataset import sample_files
from convert.data.text import (
    PAIRS,
    SINGLES,
    TEXT_SUFFIXES,
    TOKEN_FIELDS,
    TOKENIZER,
    Text,
    Texts,
    Tokenizer,
    texts_in,
)
from convert.errors import BadInputError, require
from convert.graph.input_spec import InputSpec
from convert.recipe.buckets import LENGTH
from convert.recipe.types import Recipe
from convert.results.generation import TASK
from convert.results.serving import Pairs, PreprocessingCheck, TextSteps
from convert.sources.pytorch.hf.loading import Repository
from convert.sources.pytorch.hf.modality import Modality, Padded, batch_of, stated_length
from convert.sources.pytorch.hf.sentences import SentenceModel
from convert.system.arrays import Arrays

DEFAULT_TOKENS = 128
_AWKWARD = "Zoë's CAFÉ isn't in İzmir:  it costs 1,234.50 € (ﬁne!)\n東京 Москва 🙂"
_SHORT = ("Rain fell.", "It was wet.")


def texts_of(repository: Repository, module: Any, task: str | None, length: int | None = None) -> Modality:
    recipe, sentences = repository.recipe, module if isinstance(module, SentenceModel) else None
    tokenizer = sentences.tokenizer if sentences else repository.load(transformers.AutoTokenizer)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise BadInputError(
            f"{recipe.source} has no tokenizer files.", "Save the tokenizer beside the model."
        )
    accepted = inspect.signature((sentences.model if sentences else module).forward).parameters
    names = [name for name in tokenizer.model_input_names if name in accepted]
    names = ["input_ids", "attention_mask"] if task == TASK else names
    positions = (own_positions := getattr(module.config, "max_position_embeddings", None)) or DEFAULT_TOKENS
    length = (
        length or stated_length(recipe, names) or min(tokenizer.model_max_length, positions, DEFAULT_TOKENS)
    )
    most = min(length, tokenizer.model_max_length) if sentences else length  # that library always cuts there
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if recipe.varying or task == TASK:  # a bucket is padded at its end, and a check shows whether it may be
        tokenizer.padding_side = "right"
    dtypes = {spec.name: spec.dtype for spec in recipe.inputs}
    inputs = [InputSpec(name, (batch_of(recipe), length), dtypes.get(name) or "int64") for name in names]
    steps = TextSteps(_pairs(recipe, module.config, names, task), sentences.prompt if sentences else "")
    steps = replace(steps, is_cut_by_library=most >= min(tokenizer.model_max_length, own_positions or np.inf))

    def tokenize(text: Text, *, padded: bool = True) -> Arrays:
        tokens = tokenizer(steps.prompt + text[0], *text[1:], truncation=True, max_length=most)
        tokens = tokenizer.pad(tokens, padding="max_length", max_length=length) if padded else tokens
        return {spec.name: np.array(tokens[spec.name][:length], spec.dtype) for spec in inputs}

    short = _SHORT[: 1 + (steps.pairs == "required")]
    what = f"a short text padded to {length} tokens"
    padded = Padded(what, tokenize(short), tokenize(short, padded=False), tokenizer.padding_side == "left")
    pairs = {"never": "", "optional": "a text or a pair; ", "required": "a pair; "}[steps.pairs]
    words = f"{pairs}cut to {most} tokens, and padded on the {tokenizer.padding_side}"
    if LENGTH in recipe.buckets:
        words = f"{pairs}of up to {most} tokens, padded on the right to the next bucket"
    elif task == TASK and not module.config.is_encoder_decoder:
        words = f"a prompt of up to {most} tokens, as it is given"
    words += f"; after the prompt {steps.prompt!r}" if steps.prompt else ""
    check = PreprocessingCheck("text", words, "library", type(tokenizer).__name__)
    is_paired = steps.pairs == "required" or task == "reranking" or _is_inference(module.config)
    texts = Texts(tokenize, steps.pairs, is_paired and steps.pairs != "never")
    fill = {"input_ids": tokenizer.pad_token_id or 0, "token_type_ids": tokenizer.pad_token_type_id}
    modality = Modality(inputs, texts, check, padded=padded, fill={n: it for n, it in fill.items() if it})
    if not hasattr(tokenizer, "backend_tokenizer") or not TOKEN_FIELDS.keys() >= set(names):
        note = "The package `tokenizers` cannot run this tokenizer, so the bundle takes only arrays."
        return replace(modality, check=replace(check, passed=False, notes=[note]))
    definition = _definition(tokenizer, length, most)
    error = _differing_share(Tokenizer(definition, steps), tokenize, inputs)
    check = replace(check, error=error, limit=0.0, passed=not error)
    return replace(modality, check=check, text=steps, files={TOKENIZER: definition})


def _definition(tokenizer: Any, length: int, most: int) -> str:
    own = require("tokenizers", "text").Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    own.enable_truncation(most, direction=tokenizer.truncation_side)
    own.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
        length=length,
    )
    return own.to_str()


def _differing_share(ours: Tokenizer, theirs: Callable[[Text], Arrays], inputs: list[InputSpec]) -> float:
    singles, pairs = [*SINGLES.values(), (_AWKWARD,)], [*PAIRS.values(), (_AWKWARD * 30, _AWKWARD * 31)]
    probes = {"never": singles, "optional": singles + pairs, "required": pairs}[ours.steps.pairs]
    rows = [(ours.tokens(text).row(inputs), theirs(text)) for text in probes]
    return float(np.mean([any(not np.array_equal(a[name], b[name]) for name in b) for a, b in rows]))


def _pairs(recipe: Recipe, config: Any, names: list[str], task: str | None) -> Pairs:
    """A config does not say whether a classifier was trained on pairs. Its labels and its samples can."""
    if task not in ("reranking", "classification") or "SequenceClassification" not in str(
        config.architectures
    ):
        return "required" if task == "question-answering" else "never"
    files = sample_files(recipe.samples, Texts(lambda _: {})) if recipe.samples else []
    given = {
        len(it) for file in files if file.suffix.lower() in TEXT_SUFFIXES for it in texts_in(file, "optional")
    }
    is_cross_encoder = re.search(
        "rerank|cross.?encoder|sbert_ce|sentence_transformers", f"{recipe.source}{config}", re.I
    )
    if task == "reranking":
        return "required" if is_cross_encoder or recipe.task or given == {2} else "optional"
    return "optional" if _is_inference(config) or 2 in given or "token_type_ids" in names else "never"


def _is_inference(config: Any) -> bool:
    return any("entail" in str(label).lower() for label in (config.id2label or {}).values())
