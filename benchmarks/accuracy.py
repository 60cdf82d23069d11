"""The error and the size of pretrained models in FP16: python benchmarks/accuracy.py [SOURCE...]

Prints a table for docs/performance.md, and exits 1 when a model fails a check. Needs the hub.
"""

import sys
import tempfile

import convert

SOURCES = [
    *("resnet50", "hf:google/vit-base-patch16-224", "hf:distilbert/distilbert-base-uncased"),
    *("hf:google-bert/bert-base-uncased", "hf:google/flan-t5-small", "hf:facebook/dinov2-small"),
    "hf:facebook/detr-resnet-50",
]


def measure(source: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        result = convert.export(source, fp16=True, provider="cpu", cache=False, output=f"{folder}/bundle")
    error = max(output.relative_error for output in result.parity.outputs)
    share, size = result.manifest["fp16"]["weight_share"], result.manifest["size"]
    print(
        f"| `{source}` | {error:.1e} | {share:.0%} | {size['bytes'] / size['fp32_bytes']:.0%} |", flush=True
    )
    return result.passed


if __name__ == "__main__":
    verdicts = [measure(source) for source in sys.argv[1:] or SOURCES]
    sys.exit(not all(verdicts))
