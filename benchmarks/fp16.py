"""Time the FP16 stage on VGG16 against onnxconverter-common: python benchmarks/fp16.py

The stage includes the range scan, the conversion, a parity check and a load. The other side is the
conversion call alone, on a model that is already in memory. Exits 1 when the stage is the slower.
"""

import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import onnx
from onnxconverter_common import float16

import convert

ROUNDS = 3


def stage_seconds(source: convert.ConversionResult, folder: Path) -> float:
    samples = source.bundle / "inputs.npz"
    result = convert.optimize(
        source.model, fp16=True, simplify=False, samples=samples, cache=False, output=folder
    )
    if not result.passed:
        sys.exit("The FP16 model fails its checks.")
    return next(stage["seconds"] for stage in result.manifest["stages"] if stage["name"] == "fp16")


def converter_seconds(path: Path) -> float:
    model = onnx.load(path)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        float16.convert_float_to_float16(model, keep_io_types=True)
    return time.perf_counter() - start


def main(folder: Path) -> bool:
    source = convert.export("vgg16", weights="random", cache=False, output=folder / "fp32")
    rounds = [
        (stage_seconds(source, folder / "fp16"), converter_seconds(source.model)) for _ in range(ROUNDS)
    ]
    stage, converter = map(statistics.median, zip(*rounds, strict=True))
    print(f"FP16 stage {stage:.1f} s, onnxconverter-common {converter:.1f} s")
    print(f"stage / converter {stage / converter:.2f}  (limit 1)")
    return stage < converter


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
