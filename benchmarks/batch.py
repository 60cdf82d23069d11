"""Time `convert batch` on the sixteen classifiers against sixteen stock runs: python benchmarks/batch.py

Exits 1 when a job fails or the ratio is past its limit. `--stock SCRIPT` takes another baseline.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from memory import cost_of
from pipeline import STOCK

CLASSIFIERS = (
    "alexnet", "convnext_small", "densenet161", "efficientnet_b0", "efficientnet_b4", "inception_v3",
    "mnasnet1_0", "mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small", "regnet_y_400mf", "resnet18",
    "resnet50", "resnext50_32x4d", "vgg16", "wide_resnet50_2",
)  # fmt: skip
LIMIT = 0.6


def stock_seconds(names: tuple[str, ...], script: Path, folder: Path) -> float:
    return sum(cost_of([sys.executable, script, name, folder / "stock"]).seconds for name in names)


def main(script: Path, folder: Path) -> bool:
    os.environ["CONVERT_CACHE_DIR"] = str(folder / "cache")
    batch = [sys.executable, "-m", "convert", "batch", *CLASSIFIERS, "--fp16", "--weights", "random"]
    batch += ["--provider", "cpu", "-o", str(folder / "ours")]
    # Half of the stock runs before and half after, so that a machine's drift falls on both sides.
    stock = stock_seconds(CLASSIFIERS[::2], script, folder)
    ours, again = cost_of(batch), cost_of(batch)
    stock += stock_seconds(CLASSIFIERS[1::2], script, folder)
    print(f"sixteen stock runs {stock:.0f} s")
    print(
        f"batch {ours.seconds:.0f} s, {ours.peak_bytes / 1e9:.1f} GB"
        f"  ratio {ours.seconds / stock:.2f}  limit {LIMIT}"
    )
    print(f"second run {again.seconds:.1f} s  ratio {again.seconds / stock:.3f}")
    return ours.seconds <= LIMIT * stock


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", type=Path, default=STOCK)
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(parser.parse_args().stock, Path(temporary)))
