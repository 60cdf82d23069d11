"""Time `convert audit` as whole processes, side by side: python benchmarks/audit.py

Prints each ratio with its limit, and exits 1 when one is past it. Needs the `torch` extra.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7


def measure(arguments: list[str], expected_exit: int) -> tuple[float, float]:
    """Seconds and peak megabytes. A child's peak starts from its parent's, so this process stays small."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != expected_exit:
        sys.exit(f"{' '.join(arguments)} exited {child.returncode}, not {expected_exit}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main(folder: Path) -> bool:
    subprocess.run([sys.executable, Path(__file__).with_name("audit_models.py"), folder], check=True)
    commands = {"import onnx": (["-c", "import onnx"], 0)}
    for name in ("resnet50", "vgg16", "chain5000", "chain50000", "chain300000"):
        commands[name] = (
            ["-m", "convert", "audit", str(folder / f"{name}.onnx")],
            2 if name == "chain300000" else 0,
        )
    rounds = [{name: measure(*command) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
    megabytes = {name: max(each[name][1] for each in rounds) for name in commands}
    for name in commands:
        print(f"{name:<14}{seconds[name]:6.2f} s {megabytes[name]:6.0f} MB")
    vgg16_size = (folder / "vgg16.onnx").stat().st_size / 1e6
    figures = [
        ("ResNet50 / import onnx", seconds["resnet50"] / seconds["import onnx"], 2.5),
        (f"VGG16 ({vgg16_size:.0f} MB) / ResNet50", seconds["vgg16"] / seconds["resnet50"], 1.5),
        ("VGG16's peak memory, MB", megabytes["vgg16"], 200),
        ("50,000 nodes / 5,000 nodes", seconds["chain50000"] / seconds["chain5000"], 12),
        ("Refusing 300,000 nodes / 50,000 nodes", seconds["chain300000"] / seconds["chain50000"], 1),
    ]
    print()
    for label, figure, limit in figures:
        print(f"{label:<40}{figure:7.2f}  (limit {limit})")
    return all(figure <= limit for _, figure, limit in figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
