"""Time `convert export --fp16` and the stock pipeline in turns: python benchmarks/pipeline.py

Exits 1 when a ratio is past its limit. `--stock SCRIPT` takes another baseline with the same arguments.
"""

import argparse
import compileall
import os
import statistics
import sys
import tempfile
from pathlib import Path

from memory import Cost, cost_of

TIME_LIMITS = {"resnet50": 0.6, "convnext_small": 0.7, "vgg16": 0.45}
MEMORY_LIMIT, CACHED_LIMIT = 1.0, 0.04
STOCK = Path(__file__).with_name("stock.py")


def median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*(statistics.median(getattr(cost, field) for cost in costs) for field in vars(costs[0])))


def compare(name: str, stock_script: Path, rounds: int, folder: Path) -> bool:
    export = [sys.executable, "-m", "convert", "export", name, "--fp16", "--weights", "random"]
    export += ["--provider", "cpu", "-o", str(folder / "ours")]
    commands = ([sys.executable, stock_script, name, folder / "stock"], [*export, "--no-cache"], export)
    filling = cost_of(export)  # it also brings the libraries into the page cache, for both sides
    turns = [[cost_of(command) for command in commands] for _ in range(rounds)]
    stock, ours, cached = map(median, zip(*turns, strict=True))
    print(f"{name}: stock {stock.seconds:.1f} s, {stock.peak_bytes / 1e9:.2f} GB")
    rows = (
        ("time", f"{ours.seconds:.1f} s", ours.seconds / stock.seconds, TIME_LIMITS.get(name)),
        ("memory", f"{ours.peak_bytes / 1e9:.2f} GB", ours.peak_bytes / stock.peak_bytes, MEMORY_LIMIT),
        ("filling the cache", f"{filling.seconds:.1f} s", filling.seconds / stock.seconds, None),
        ("cached repeat", f"{cached.seconds:.2f} s", cached.seconds / stock.seconds, CACHED_LIMIT),
    )
    for title, figure, ratio, limit in rows:
        verdict = f"limit {limit}{', MISSED' * (ratio > limit)}" if limit else ""
        print(f"  {title:<18}{figure:>8}  ratio {ratio:.2f}  {verdict}".rstrip(), flush=True)
    return all(ratio <= limit for _, _, ratio, limit in rows if limit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(TIME_LIMITS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--stock", type=Path, default=STOCK)
    given = parser.parse_args()
    # As pip does on installing: under PYTHONDONTWRITEBYTECODE, a checkout is compiled anew in every run.
    compileall.compile_dir(STOCK.parent.with_name("convert"), quiet=1)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["CONVERT_CACHE_DIR"] = f"{temporary}/cache"
        verdicts = [compare(name, given.stock, given.rounds, Path(temporary)) for name in given.models]
    sys.exit(not all(verdicts))
