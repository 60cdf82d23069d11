"""Makes wav2vec2 and its relatives ignore padding, by operators that MIGraphX takes."""

from functools import partial
from typing import Any

import torch


def ignore_padding(model: Any) -> None:
    """Without a mask, the model computes as before."""
    for part in {model, model.base_model}:
        if hasattr(part, "_get_feature_vector_attention_mask"):
            part._get_feature_vector_attention_mask = partial(_frame_mask, part)
    _mask_first_norm(model)


def _frame_mask(model: Any, frames: int, mask: torch.Tensor, **options: Any) -> torch.Tensor:
    """The library scatters at a place that depends on the data, after a running sum over every sample."""
    lengths = model._get_feat_extract_output_lengths(mask.sum(-1, keepdim=True), **options)
    return torch.arange(frames, device=mask.device) < lengths.clamp(min=1)


def _mask_first_norm(model: Any) -> None:
    """It normalises each channel over the whole sound. With padding in its statistics, words change."""
    layers = getattr(getattr(model.base_model, "feature_extractor", None), "conv_layers", None)
    norm = getattr(layers[0], "layer_norm", None) if layers else None
    if not layers or not isinstance(norm, torch.nn.GroupNorm) or norm.num_groups != norm.num_channels:
        return
    (kernel,), (stride,) = layers[0].conv.kernel_size, layers[0].conv.stride
    masks: list[torch.Tensor | None] = []

    def remember(_model: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
        masks[:] = [keywords.get("attention_mask")]

    def normalise(_norm: Any, arguments: tuple[torch.Tensor], plain: torch.Tensor) -> torch.Tensor:
        if (mask := masks.pop()) is None:
            return plain
        real = mask[:, None, kernel - 1 :: stride].to(plain.dtype)  # the frames whose last sample is real
        # As products: a runtime's mean of so many terms is a running sum, which loses digits.
        weights = (real / real.sum(2, keepdim=True).clamp(min=1)).transpose(1, 2)
        centred = arguments[0] - arguments[0] @ weights
        variance = (centred * centred) @ weights
        return centred * (norm.weight[:, None] / (variance + norm.eps).sqrt()) + norm.bias[:, None]

    model.register_forward_pre_hook(remember, with_kwargs=True)
    norm.register_forward_hook(normalise)
