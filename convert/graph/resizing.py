"""Where each output of a Resize reads along one axis. The audit and the rewrite must agree on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ResizedAxis:
    index: int
    size: int
    new_size: int
    scale: np.float32
    region: tuple[Any, Any] = (0, 1)

    def centres(self, transform: str, real: Any = np.float32) -> np.ndarray | None:
        """None for an unknown transformation. ONNX Runtime computes in float32, which decides its ties."""
        steps, last, new_last = (
            np.arange(self.new_size, dtype=real),
            real(self.size - 1),
            real(self.new_size - 1),
        )
        scale, (start, end) = real(self.scale), map(real, self.region)
        half_pixel = (steps + real(0.5)) / scale - real(0.5)
        match transform:
            case "half_pixel":
                return half_pixel
            case "pytorch_half_pixel":
                return half_pixel if new_last else steps
            case "half_pixel_symmetric":
                offset = real(self.size / 2) * (1 - real(self.new_size) / (scale * real(self.size)))
                return (offset + (steps.astype(float) + 0.5) / scale - 0.5).astype(real)
            case "align_corners":
                return steps * last / new_last if new_last else steps
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return (steps + real(0.5)) / scale
            case "tf_crop_and_resize" if new_last:
                return start * last + steps * (end - start) * last / new_last
            case "tf_crop_and_resize":
                return steps + (start + end) / 2 * last
        return None

    def nearest(self, centres: np.ndarray, mode: str | None, tie: float = 1e-6) -> np.ndarray:
        exact = centres.astype(float)
        # ONNX Runtime takes what is this near to a half for a tie.
        tied = np.where(np.abs(exact % 1 - 0.5) <= tie, np.floor(exact) + 0.5, exact)
        match mode or ("ceil" if self.scale < 1 else "floor"):
            case "round_prefer_floor":
                rounded = np.ceil(tied - 0.5)
            case "round_prefer_ceil":
                rounded = np.floor(tied + 0.5)
            case "ceil":
                rounded = np.ceil(exact)
            case _:
                rounded = np.floor(exact)
        return np.clip(rounded, 0, self.size - 1).astype(int)
