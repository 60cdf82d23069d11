"""A model that generates, as modules whose cache goes in and out as plain tensors."""

import copy
import inspect
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache, StaticLayer

Tensors = dict[str, torch.Tensor]


class Encoder(torch.nn.Module):
    """Gives what each layer of the decoder attends to, so that no step has to compute it again."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        first = torch.zeros((1, 1), dtype=torch.int64)
        self.model(**inputs, decoder_input_ids=first, **_with_cache(self.model, cache))
        return _named("cross", cache.cross_attention_cache)


class Decoder(torch.nn.Module):
    """Takes any number of tokens from `position` on, and scores what follows the `last` of them."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = _with_flat_head(model)

    def forward(self, **inputs: torch.Tensor) -> Tensors:
        ids, position, config = inputs["input_ids"], inputs["position"][0], self.model.config
        own = cache = _static_cache("past", inputs, position)
        positions, last = position + torch.arange(int(ids.shape[1])), inputs.get("last")
        given: dict[str, Any] = {"input_ids": ids}
        optional = {"cache_position": positions, "position_ids": positions[None], "logits_to_keep": last}
        if config.is_encoder_decoder:
            frames = int(inputs["cross.0.key"].shape[2])
            cache = EncoderDecoderCache(own, _static_cache("cross", inputs, torch.tensor(frames)))
            # With its cache filled, the decoder reads only the shape of the encoder's output.
            given = {
                "decoder_input_ids": ids,
                "encoder_outputs": (torch.zeros(1, frames, config.hidden_size),),
            }
            optional = {"cache_position": positions, "attention_mask": inputs.get("attention_mask")}
            # Without one, BART makes a mask whose size depends on the position.
            optional["decoder_attention_mask"] = torch.ones(
                1, int(inputs["past.0.key"].shape[2]), dtype=torch.int64
            )
        accepted = inspect.signature(self.model.forward).parameters
        given |= {name: each for name, each in optional.items() if name in accepted and each is not None}
        logits = self.model(**given, **_with_cache(self.model, cache)).logits[0]
        is_chosen = last is None or "logits_to_keep" in given
        return {"logits": logits if is_chosen else logits[last], **_named("present", own)}


def empty_cache(model: Any, prompt: Tensors, length: int) -> Tensors:
    """Its sizes are those that the library's own cache takes."""
    growing = cache = DynamicCache()
    given = {"input_ids": torch.zeros((1, 1), dtype=torch.int64)}
    if model.config.is_encoder_decoder:
        given, cache = (
            prompt | {"decoder_input_ids": given["input_ids"]},
            EncoderDecoderCache(growing, DynamicCache()),
        )
    model(**given, **_with_cache(model, cache))
    return {
        name: torch.zeros(1, it.shape[1], length, it.shape[3]) for name, it in _named("past", growing).items()
    }


def _static_cache(prefix: str, inputs: Tensors, filled: torch.Tensor) -> Any:
    """A sliding window keeps the whole length too, and the library's mask hides what lies before it."""
    layers: list[Any] = []
    while f"{prefix}.{len(layers)}.key" in inputs:
        keys, values = (inputs[f"{prefix}.{len(layers)}.{part}"] for part in ("key", "value"))
        layers.append(StaticLayer(max_cache_len=int(keys.shape[2])))
        vars(layers[-1]).update(
            keys=keys.clone(),
            values=values.clone(),
            cumulative_length=filled.clone(),
            is_initialized=True,
            device=keys.device,
            dtype=keys.dtype,
            batch_size=1,
            max_batch_size=1,
        )
    return Cache(layers=layers)


def _named(prefix: str, cache: Any) -> Tensors:
    return {
        f"{prefix}.{at}.{part}": tensor
        for at, layer in enumerate(cache.layers)
        for part, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _with_cache(model: Any, cache: Any) -> dict[str, Any]:
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return {keyword: cache, "use_cache": True}


class _FlatHead(torch.nn.Module):
    """It exports as a Gemm that reads the weight as it is, so a tied embedding is stored once."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias if linear.bias is not None else torch.zeros(linear.out_features)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(hidden[0], self.weight, self.bias)[None]


def _with_flat_head(model: Any) -> Any:
    """A copy that shares every other part, since the model itself is the reference."""
    head, twin = model.get_output_embeddings(), copy.copy(model)
    twin._modules = {
        name: _FlatHead(part) if part is head and type(part) is torch.nn.Linear else part
        for name, part in model._modules.items()
    }
    return twin
