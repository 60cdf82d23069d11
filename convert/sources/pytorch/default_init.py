"""Puts off PyTorch's default initialisation, which most models overwrite at once.

Only for torchvision's models, none of which keeps anything that it computes from a default weight.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

# What Linear and the convolutions give kaiming_uniform_, and no model chooses for itself.
_DEFAULT_SLOPE = math.sqrt(5)


class DefaultsPutOff(TorchFunctionMode):
    """Within it, new layers get NaN for weights: a mark that survives copying."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.init.kaiming_uniform_ and kwargs.get("a") == _DEFAULT_SLOPE and "tensor" in kwargs:
            return nn.init.constant_(kwargs["tensor"], math.nan)
        return func(*args, **kwargs)


def draw_remaining_defaults(module: nn.Module) -> None:
    for weight in module.parameters():
        if weight.flatten()[:1].isnan().any():
            nn.init.kaiming_uniform_(weight, a=_DEFAULT_SLOPE)
