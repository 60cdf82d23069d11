import shutil
import sys

import pytest

from benchmarks.memory import peak_bytes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

WIDTH, LAYERS = 4096, 34
NET = f"""
import torch

def build():
    layers = [torch.nn.Linear({WIDTH}, {WIDTH}) for _ in range({LAYERS})]
    for layer in layers:
        torch.nn.init.normal_(layer.weight, std={WIDTH}**-0.5)
    return torch.nn.Sequential(*layers)
"""


@pytest.mark.parametrize("precision", ["--no-fp16", "--fp16"])
def test_a_module_over_2_gb_takes_at_most_four_times_its_size(workdir, precision):
    size = 4 * WIDTH * WIDTH * LAYERS
    assert size > 2**31
    (workdir / "net.py").write_text(NET)
    program = [sys.executable, "-m", "convert"]
    peaks = [
        peak_bytes([*program, "export", "net.py:build", "--input", f"1x{WIDTH}", precision, "-o", "out"]),
        peak_bytes([*program, "validate", "out"]),
    ]
    print(f"peaks, in times the model's size: {peaks[0] / size:.2f} and {peaks[1] / size:.2f}")
    assert max(peaks) <= 4 * size
    assert (workdir / "out/model.onnx.data").exists() == (precision == "--no-fp16")
    shutil.rmtree("out")
