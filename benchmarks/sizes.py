"""What several graphs cost, and what a cache saves: python benchmarks/sizes.py

Exits 1 when four buckets take over twice the time of one export or 60 MB, or when a generated token takes
over a quarter of the time of a full pass.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import convert

ROUNDS = 3
EMBEDDER, DECODER = "hf:sentence-transformers/all-MiniLM-L6-v2", "hf:distilbert/distilgpt2"
LENGTH, NEW_TOKENS = 256, 64


def side_by_side(*calls: Callable[[], object]) -> list[float]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    rounds = [list(map(seconds, calls)) for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def buckets(folder: Path) -> bool:
    def export(*options: str) -> None:
        line = [sys.executable, "-m", "convert", "export", EMBEDDER, "--fp16", "--no-cache", "-o", folder]
        subprocess.run([*line, *options], check=True, capture_output=True)

    one, four = side_by_side(export, lambda: export("--buckets", "batch=1,8", "--buckets", "length=32,128"))
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"one export {one:.1f} s, four buckets {four:.1f} s: {four / one:.2f}  (limit 2)")
    print(f"the whole bundle {size / 1e6:.1f} MB  (limit 60)")
    return four <= 2 * one and size < 60e6


def generation(folder: Path) -> bool:
    whole = convert.load(convert.export(DECODER, inputs=[1, LENGTH], output=folder / "whole").bundle)
    made = convert.export(DECODER, task="generation", max_length=LENGTH, output=folder / "cached")
    cached, feed = convert.load(made.bundle), {it.name: np.ones(it.shape, it.dtype) for it in whole.inputs}

    def generate() -> int:
        return len(cached.predict("The history of the bridge", max_new_tokens=NEW_TOKENS)[0].tokens)

    count, (full, sequence) = generate(), side_by_side(lambda: whole.run(feed), generate)
    token = sequence / count  # with its share of the prefill
    print(f"a full pass {1e3 * full:.0f} ms, a token {1e3 * token:.0f} ms: {token / full:.2f}  (limit 0.25)")
    return token <= full / 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not all([buckets(Path(temporary, "embedder")), generation(Path(temporary))]))
