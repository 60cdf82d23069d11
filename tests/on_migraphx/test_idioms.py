"""Lines that people write behind a layer in PyTorch, and that random graphs seldom hold."""

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as f

from tests.amd.oracle import Oracle
from tests.fuzz.cases import Case
from tests.fuzz.judge import SOUND, judge_optimize
from tests.models import normal

# The exporter warns that it is the older one, and that it takes a size for a constant.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PICTURE, SEQUENCE = (8, 6, 6), (6, 8)
T, GAIN = torch.tensor([1.5]), torch.from_numpy(normal(8, seed=1))
POSITIONS = torch.from_numpy(normal(1, *SEQUENCE, seed=2))


def heads(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def groups(x):
    return x.unflatten(1, (2, 4))


OF_PICTURES = {
    "a mean of the pixels": lambda x: x.flatten(2).mean(-1),
    "a mean of the tokens": lambda x: x.flatten(2).transpose(1, 2).mean(1),
    "a mean of everything": lambda x: x.flatten(1).mean() * T,
    "a pool of the pixels": lambda x: f.adaptive_avg_pool1d(x.flatten(2), 1).squeeze(-1),
    "statistics of the pixels": lambda x: x.flatten(2).std(-1) + x.flatten(2).mean(-1),
    "a generalised mean": lambda x: x.clamp(min=1e-6).pow(T).flatten(2).mean(-1).pow(1 / T),
    "a learned scale": lambda x: x.flatten(1) * T,
    "a learned scale and offset": lambda x: x.flatten(2) * T + T,
    "a learned temperature": lambda x: x.flatten(2) / T.exp(),
    "a heat map": lambda x: (x.flatten(2) * T).softmax(-1).view_as(x),
    "a unit vector": lambda x: f.normalize(x.flatten(1)) * T,
    "a Gram matrix": lambda x: x.flatten(2) @ x.flatten(2).transpose(1, 2) / 36,
    "a gate for each channel": lambda x: x * x.flatten(2).mean(-1).sigmoid()[..., None, None],
    "a gate for each pixel": lambda x: x * (x.mean(1, True) + x.amax(1, True)).sigmoid(),
    "a channel shuffle": lambda x: groups(x).transpose(1, 2).flatten(1, 2) * T,
    "a mean of groups": lambda x: groups(x).mean(2).flatten(1),
    "a pixel shuffle": lambda x: f.pixel_shuffle(x, 2) * T + T,
    "rows of boxes": lambda x: x.permute(0, 2, 3, 1).reshape(len(x), -1, 4) * T,
    "two joined levels": lambda x: torch.cat([x.flatten(2), x[:, :, ::2, ::2].flatten(2)], 2) * T,
    "a mean of an enlargement": lambda x: f.interpolate(x, scale_factor=2).flatten(2).mean(-1),
}
OF_SEQUENCES = {
    "a mean of a sequence": lambda x: x.flatten(1).mean(1),
    "a mean of pairs": lambda x: x.unflatten(1, (3, 2)).mean(2),
    "a mean of the heads": lambda x: heads(x).mean(1),
    "scaled rows": lambda x: x.flatten(0, 1) * T,
    "attention": lambda x: f.scaled_dot_product_attention(*[heads(x)] * 3).transpose(1, 2).flatten(2) * T,
    "attention pooling": lambda x: ((x @ GAIN).softmax(1)[..., None] * x).sum(1),
    "rotated halves": lambda x: x * POSITIONS + torch.cat([-x[..., 4:], x[..., :4]], -1) * POSITIONS.sin(),
    "positions, then channels first": lambda x: (x + POSITIONS).transpose(1, 2) * GAIN[:, None],
    "a standardised series": lambda x: (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-5) * GAIN,
    "a gated half": lambda x: f.silu(x[..., :4]) * x[..., 4:] * T,
}
LAYERS = {
    "convolution": (lambda: nn.Conv2d(8, 8, 3, padding=1), PICTURE, OF_PICTURES),
    "batch normalisation": (lambda: nn.BatchNorm2d(8), PICTURE, OF_PICTURES),
    "linear": (lambda: nn.Linear(8, 8), SEQUENCE, OF_SEQUENCES),
    "layer normalisation": (lambda: nn.LayerNorm(8), SEQUENCE, OF_SEQUENCES),
}


class Network(nn.Module):
    def __init__(self, layer, idiom):
        super().__init__()
        self.layer, self.idiom = layer, idiom
        for seed, weights in enumerate(layer.parameters()):  # a bias of zero would be removed
            weights.data = torch.from_numpy(normal(*weights.shape, seed=seed, scale=0.3))

    def forward(self, x):
        return self.idiom(self.layer(x))


@pytest.fixture(scope="module")
def oracle():
    yield (oracle := Oracle())
    oracle.close()


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("layer", "idiom"), [(name, it) for name in LAYERS for it in LAYERS[name][2]])
def test_an_idiom_passes_and_is_right_on_migraphx(tmp_path, oracle, layer, idiom, batch):
    make, shape, idioms = LAYERS[layer]
    x, path = normal(batch, *shape), tmp_path / "model.onnx"
    network = Network(make(), idioms[idiom]).eval()
    torch.onnx.export(
        network, (torch.from_numpy(x),), path, input_names=["x"], opset_version=17, dynamo=False
    )
    verdict = judge_optimize(Case(onnx.load(path), {"x": x}), oracle)
    assert verdict.kind == SOUND, verdict.detail
