"""Random weights on which a parity check means something.

As initialised, many models give outputs near zero or ignore their input, and whole blocks hide
behind a zero or a tiny layer scale: a model with every activation swapped still passes.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from convert.sources.source import SEED

_STEPS_PER_OCTAVE = 8


@contextmanager
def seeded() -> Iterator[None]:
    """The same numbers every time, and the caller's own generator left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(SEED)
        yield


@torch.no_grad()
def condition(
    module: nn.Module, run_on_calibration_batch: Callable[[], Any], *, bare_head: bool = False
) -> None:
    """`bare_head`: many layers without a normalisation follow the backbone, as in a detector."""
    module.eval()
    # Layers that move boxes or pixels, or start at zero, make small corrections: large ones are chaotic.
    deviations = {
        layer: 0.1 if "bbox" in name or "flow_head" in name or _is_zero(layer.weight) else 1.0
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    }
    for name, parameter in module.named_parameters():
        if "layer_scale" in name:
            parameter.uniform_(0.2, 0.4)
        elif _is_zero(parameter):
            parameter.normal_(0, 0.05)
    norms = batch_norms_of(module)
    for norm in norms:
        if norm.affine:
            # Mostly positive outputs keep deep ReLU networks from amplifying rounding errors.
            norm.weight.uniform_(0.4, 0.6)
            norm.bias.uniform_(0.65, 0.85)
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    rescaled = list(deviations) if bare_head or not norms else []
    hooks = [layer.register_forward_hook(partial(_rescale, deviations)) for layer in rescaled]
    # Sums depend on the number of threads, and BatchNorm's statistics become weights as they are.
    with _on_one_thread() if norms else nullcontext():
        run_on_calibration_batch()
    for hook in hooks:
        hook.remove()
    module.eval()


def batch_norms_of(module: nn.Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]


def _is_zero(weight: torch.Tensor) -> bool:
    """The first element nearly always spares reading the rest."""
    return not (weight.flatten()[:1].any() or weight.any())


@contextmanager
def _on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _rescale(
    deviations: dict[Any, float], layer: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor
) -> torch.Tensor:
    """Without BatchNorm the signal shrinks at every layer, until the biases are all that is left."""
    if (wanted := deviations.pop(layer, None)) is None:
        return output  # a head that several levels share is set by the first and largest
    if type(layer) not in (nn.Conv2d, nn.Linear):  # a subclass may do anything with its weights
        bias = layer.forward(torch.zeros_like(inputs[0]))
        layer.weight *= _factor(output - bias, wanted)
        return layer.forward(*inputs)
    bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * (layer.weight.ndim - 2))
    layer.weight *= (factor := _factor(output.sub_(bias), wanted))
    return output.mul_(factor).add_(bias)


def _factor(signal: torch.Tensor, wanted: float) -> float:
    """In coarse steps, which a machine's own rounding does not move."""
    if not 0 < (deviation := float(signal.std())) < math.inf:
        return 1.0
    return 2 ** (round(_STEPS_PER_OCTAVE * math.log2(wanted / deviation)) / _STEPS_PER_OCTAVE)
