"""The memory of `convert evaluate` on 50,000 pictures, against 500: python benchmarks/evaluation.py"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from PIL import Image

LIMIT = 1.1
MODEL = """<ir_version: 8, opset_import: ["": 17]>
    g (float[1,3,32,32] x) => (float[1,3] logits) { means = GlobalAveragePool(x)  logits = Flatten(means) }"""


def peak_bytes(count: int, folder: Path) -> int:
    for index, colour in enumerate(("red", "lime")):
        (own := folder / str(count) / str(index)).mkdir(parents=True)
        Image.new("RGB", (40, 40), colour).save(own / "0.png")
        for number in range(1, count // 2):
            (own / f"{number}.png").hardlink_to(own / "0.png")
    command = [
        sys.executable,
        "-m",
        "convert",
        "evaluate",
        folder / "net.onnx",
        "--data",
        folder / str(count),
    ]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The evaluation has failed.")
    return usage.ru_maxrss * 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        onnx.save(onnx.parser.parse_model(MODEL), Path(temporary, "net.onnx"))
        few, many = (peak_bytes(count, Path(temporary)) for count in (500, 50_000))
    print(f"500: {few / 1e6:.0f} MB, 50,000: {many / 1e6:.0f} MB, ratio {many / few:.2f} (limit {LIMIT})")
    sys.exit(many / few > LIMIT)
