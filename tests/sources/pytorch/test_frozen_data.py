import numpy as np
import pytest
import torch

import convert
from tests.models import run_plainly

NET = """import torch
class Net(torch.nn.Linear):
    def __init__(self): super().__init__(16, 10)
    def forward(self, x):
        {}
        return super().forward(x)
unit = torch.jit.CompilationUnit("def f(x): return x * 2" + chr(10))
"""
FREEZE = [
    "x = x / 255 if x.abs().max() > 20 else x",
    "x = x / max(x.abs().max().item(), 20)",
    "x = x / max(float(x.abs().max()), 20)",
    "x = x / max(20, *x.flatten().tolist())",
    "x = x / max(20, x.detach().numpy().max())",
    "x = x / 255 if len(x[x > 20]) else x",
    "x = x / 255 if torch.nonzero(x > 20).shape[0] else x",
    "x = x if torch.equal(x, x.clamp(max=20)) else x / 255",
    "x = x / 255 if unit.f(x).max() > 40 else x",
    "x = x * torch.as_tensor([x.max() < 20])",
    "x = x / x.data.abs().max().clamp(min=20)",
    "y = torch.zeros(1, 16); y[:, :8] = x[:, :8]; x = x / 255 if y.max() > 20 else x",
    "y = torch.zeros(1, 16); y[0].copy_(x[0]); x = x / 255 if y.max() > 20 else x",
    "y = super().forward(torch.ones(1, 2, 16)); y[0, 0] = x[0, :10]; x = x / 255 if y.max() > 20 else x",
]
HARMLESS = [
    "y = super().forward(x[None]); y[x[None, :, :10] > 1] = 0; x = x + y.sum()",
    "x = torch.as_tensor(x) * torch.as_tensor([x.shape[1] > 8]) * self.bias.data[0]",
    "x = x * 2 if x.shape[1] > 8 and len(x) == 1 and int(x.numel()) else x",
    "x = x * 2 if torch.ones_like(x).sum() > 3 and self.bias.abs().max().item() < 9 else x",
    "x = torch.where(x.abs().max() > 20, x / 255, x)",
    "assert x.abs().max() < 1e6",
    "if x.isnan().any(): raise ValueError('bad input')",
]


def exported(workdir, line, **options):
    (workdir / "net.py").write_text(NET.format(line))
    return convert.export("net.py:Net", inputs=["x:1x16"], simplify=False, placement_gate=False, **options)


@pytest.mark.parametrize("line", FREEZE)
def test_a_value_that_is_read_into_python_stops_the_trace(workdir, line):
    with pytest.raises(convert.ConversionError, match=r"net\.py, line 5.*--allow-warning frozen-data"):
        exported(workdir, line, exporter="torchscript")


@pytest.mark.parametrize("line", FREEZE[:2])
def test_the_other_exporter_is_faithful_or_stops_too(workdir, line):
    try:
        result = exported(workdir, line)
    except convert.ConversionError as error:
        assert "net.py, line 5" in str(error)
        return
    exec(NET.format(line), scope := {})
    torch.manual_seed(0)
    x = np.linspace(0, 255, 16, dtype=np.float32)[None]
    want = scope["Net"]()(torch.tensor(x)).detach()
    np.testing.assert_allclose(run_plainly(result.model, {"x": x})[0], want, atol=1e-4)


@pytest.mark.parametrize("line", HARMLESS)
def test_shapes_weights_and_checks_freeze_nothing(workdir, line):
    result = exported(workdir, line, exporter="torchscript")
    assert (result.passed, result.manifest["notes"]) == (True, [])


def test_it_can_be_allowed_and_is_then_noted(workdir):
    result = exported(workdir, FREEZE[0], allow_warnings=["frozen-data"])
    assert result.passed and "net.py, line 5" in result.manifest["notes"][0]
