"""What a bundle records of a model's generation config, and the library's own greedy tokens."""

import dataclasses
from typing import Any

import numpy as np
import torch

from convert.errors import BadInputError
from convert.recipe.types import Recipe
from convert.results.generation import Generation
from convert.system.arrays import Arrays

USUAL_CACHE_LENGTH = 256
LEAST_CACHE_LENGTH = 8
_USUAL_NEW_TOKENS = 20  # the library's, where a config sets no limit
# With the value at which each does nothing.
_NOT_FOLLOWED = {
    **dict.fromkeys(("sequence_bias", "exponential_decay_length_penalty", "stop_strings")),
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "guidance_scale": 1,
    "return_timestamps": False,
}


def cache_length(config: Any, recipe: Recipe) -> int:
    own = config.get_text_config(decoder=True)
    whole = getattr(config, "max_target_positions", None)
    most = whole or getattr(own, "max_position_embeddings", None) or np.inf
    length = recipe.max_length or whole or min(USUAL_CACHE_LENGTH, most)
    if not LEAST_CACHE_LENGTH <= length <= most:
        span = f"{LEAST_CACHE_LENGTH} or more" if most == np.inf else f"{LEAST_CACHE_LENGTH} to {most:,}"
        raise BadInputError(
            f"{recipe.source} cannot have a cache of {length:,} tokens.", f"Give --max-length {span}."
        )
    return int(length)


def rules_of(model: Any, recipe: Recipe, prompt: Arrays) -> tuple[Generation, list[str]]:
    """Also returns the notes."""
    config, stated = model.generation_config, dict[str, Any]()
    for key in (key for key, idle in _NOT_FOLLOWED.items() if getattr(config, key, None) not in (None, idle)):
        raise BadInputError(
            f"The generation config of {recipe.source} sets {key}, which a bundle does not follow.",
            "Save the model with a generation_config.json that leaves it out.",
        )
    for field in dataclasses.fields(Generation):
        if (value := getattr(config, field.name, None)) is not None:
            stated[field.name] = (
                [value] if field.default_factory is list and isinstance(value, int) else value
            )
    if not stated.get("max_new_tokens") and stated.get("max_length") in (None, _USUAL_NEW_TOKENS):
        stated["max_new_tokens"] = _USUAL_NEW_TOKENS
    if ends := stated.get("eos_token_id"):  # the library never bans them
        stated["bad_words_ids"] = [
            it for it in stated.get("bad_words_ids", []) if it not in [[end] for end in ends]
        ]
    start = _start(model, prompt) if model.config.is_encoder_decoder else []
    wishes = {"sampling": config.do_sample, "beam search": (config.num_beams or 1) > 1}
    notes = [
        f"The model's generation config asks for {wish}, but a bundle decodes greedily."
        for wish, is_made in wishes.items()
        if is_made
    ]
    return Generation(cache_length(model.config, recipe), start, **stated), notes


def greedy_tokens(model: Any, prompt: Arrays, **limits: int) -> list[int]:
    """The whole sequence: with a decoder's prompt, or with what an encoder-decoder starts from."""
    given = {name: torch.tensor(each) for name, each in prompt.items()}
    if "input_ids" in given:
        given["attention_mask"] = torch.ones_like(given["input_ids"])
    # Whisper otherwise cuts its start off, and may go on with a second window.
    whole = {"force_unique_generate_call": True} if model.config.model_type == "whisper" else {}
    options = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
    return (
        model.generate(**given, **options, **whole, **limits, return_dict_in_generate=True)
        .sequences[0]
        .tolist()
    )


def _start(model: Any, prompt: Arrays) -> list[list[int]]:
    """Unless a Whisper is told the language, it takes the likeliest."""
    config = model.generation_config
    languages = sorted((getattr(config, "lang_to_id", None) or {}).values())
    forced = [token for _, token in getattr(config, "forced_decoder_ids", None) or ()]
    is_told = getattr(config, "language", None) or set(forced) & set(languages)
    tokens = greedy_tokens(model, prompt, max_new_tokens=1, min_new_tokens=0)[:-1]
    return [
        languages if at and token in languages and not is_told else [token] for at, token in enumerate(tokens)
    ]
