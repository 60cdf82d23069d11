"""Time the export stage with each of PyTorch's exporters: python benchmarks/exporters.py

Exits 1 when TorchScript, which `--exporter auto` tries first, is the slower on some model.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import convert

MODELS = ("resnet50", "mobilenet_v3_large", "swin_t")
ROUNDS = 3


def export_seconds(name: str, exporter: str, folder: Path) -> float:
    result = convert.export(
        name, weights="random", exporter=exporter, simplify=False, cache=False, output=folder
    )
    if not result.parity.passed:
        sys.exit(f"{name} fails parity with the {exporter} exporter.")
    return next(stage["seconds"] for stage in result.manifest["stages"] if stage["name"] == "export")


def main(folder: Path) -> bool:
    ratios = []
    for name in MODELS:
        rounds = [
            [export_seconds(name, exporter, folder) for exporter in ("torchscript", "dynamo")]
            for _ in range(ROUNDS)
        ]
        torchscript, dynamo = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(dynamo / torchscript)
        print(f"{name:<20} torchscript {torchscript:4.1f} s, dynamo {dynamo:4.1f} s, ratio {ratios[-1]:.1f}")
    return min(ratios) > 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary, "bundle")))
