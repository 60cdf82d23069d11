"""The device on which PyTorch computes the reference."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from convert.errors import MissingRequirementError


def find_device(name: str) -> tuple[torch.device, str]:
    """Also returns what a report calls it."""
    device = torch.device(name)
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise MissingRequirementError(
            f"PyTorch {torch.__version__} sees {count or 'no'} GPU{'s' * (count > 1)}, so it has no {name}.",
            "Run convert doctor, which names the ROCm build of PyTorch, or leave out --reference-device.",
        )
    return device, f"{name} ({torch.cuda.get_device_name(device)})"


@contextmanager
def in_full_precision(device: torch.device) -> Iterator[None]:
    """A GPU may round FP32 products to TF32, which is ten times the limit on an FP32 model's error."""
    every: Any = torch.backends
    backends: tuple[Any, ...]
    full: object
    if hasattr(every.cudnn, "conv"):  # from PyTorch 2.9 on
        backends, setting, full = (
            (every.cuda.matmul, every.cudnn.conv, every.cudnn.rnn),
            "fp32_precision",
            "ieee",
        )
    else:
        backends, setting, full = (every.cuda.matmul, every.cudnn), "allow_tf32", False
    with ExitStack() as restored:
        for backend in backends if device.type != "cpu" else ():
            restored.callback(setattr, backend, setting, getattr(backend, setting))
            setattr(backend, setting, full)
        yield
