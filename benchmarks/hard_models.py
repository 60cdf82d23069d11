"""The time of `export --fp16` against that of the FP32 export: python benchmarks/hard_models.py [NAME...]

These models need a search for the nodes that stay in FP32. Needs the hub.
"""

import json
import sys
import tempfile
from pathlib import Path

from memory import cost_of

LIMIT = 2
# The source with its options, and the least share of the weight bytes in FP16.
MODELS = {
    "DINOv2-small": (["hf:facebook/dinov2-small"], 0.82),
    "DETR": (["hf:facebook/detr-resnet-50"], 0.5),
    "Whisper-tiny": (["hf:openai/whisper-tiny", "--task", "features"], 0.51),
    "wav2vec2-base": (["hf:facebook/wav2vec2-base-960h"], 0.99),
}


def measure(name: str, folder: Path) -> bool:
    source, least_share = MODELS[name]
    export = [sys.executable, "-m", "convert", "export", *source, "--no-cache", "-o", folder]
    cost_of(export)  # not timed: a download would count against FP32 alone, and flatter the ratio
    plain, halved = (cost_of([*export, *flags]).seconds for flags in ([], ["--fp16"]))
    manifest = json.loads((folder / "manifest.json").read_text())
    share, error = (
        manifest["fp16"]["weight_share"],
        max(it["relative_error"] for it in manifest["parity"]["outputs"]),
    )
    print(
        f"| {name} | {plain:.0f} s | {halved:.0f} s | {halved / plain:.2f} | {share:.1%} | {error:.1e} |",
        flush=True,
    )
    return halved <= LIMIT * plain and share >= least_share


if __name__ == "__main__":
    print("| Model | FP32 | FP16 | Ratio | Weight bytes in FP16 | Error |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        passed = [measure(name, Path(temporary, "bundle")) for name in sys.argv[1:] or MODELS]
    sys.exit(not all(passed))
