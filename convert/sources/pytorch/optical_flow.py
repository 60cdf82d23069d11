"""torchvision's RAFT: two frames in, the last refinement of the flow out."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from convert.data.samples import Sample
from convert.recipe.tables import Preprocessing

FRAMES = ("image1", "image2")
FRAME_SIZE = (384, 512)
FRAME_STEPS = Preprocessing(FRAME_SIZE[0], FRAME_SIZE[0], mean=(0.5,), std=(0.5,), mode="stretch")
_MOTION = (3, 7)


class FinalFlow(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"flow": self.model(first, second)[-1]}


def in_motion(samples: Sequence[Sample]) -> list[Sample]:
    """Two equal frames have no flow, so the second is moved by a few pixels."""

    def moved(sample: Sample) -> Sample:
        name = list(sample.feed)[1]
        return dataclasses.replace(
            sample, feed=sample.feed | {name: np.roll(sample.feed[name], _MOTION, (2, 3))}
        )

    return [moved(sample) for sample in samples]
