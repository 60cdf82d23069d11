"""Placement before and after: python benchmarks/rewrites.py [MODEL...]

Before is the model as PyTorch exports it by default. After is `convert optimize` on that file, in FP32
and FP16. For torchvision's detectors, which only TorchScript exports, after is `convert export`.
Prints the README's table, and exits 1 when a model's verdict is not the one that it shows. Needs the hub.
"""

import contextlib
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision

import convert
from convert.recipe.load import find_recipe, with_options
from convert.sources.opening import open_source

TARGET = "ort-1.27-migraphx"
# The source, and its weights where they are not the hub's.
MODELS = {
    "BERT-base": ("hf:google-bert/bert-base-uncased", None),
    "DistilBERT": ("hf:distilbert/distilbert-base-uncased", None),
    "DINOv2-small": ("hf:facebook/dinov2-small", None),
    "DETR": ("hf:facebook/detr-resnet-50", None),
    "RT-DETR": ("rtdetr", "random"),
    "RAFT-small": ("raft_small", "random"),
    "DeepLabV3": ("deeplabv3_resnet50", "random"),
}
DETECTORS = {"SSDlite": "ssdlite320_mobilenet_v3_large", "RetinaNet": "retinanet_resnet50_fpn"}
# No FP16 form of its default export is within the limit, and `convert` must say so.
FAIL_IN_FP16 = {"DETR"}
_OUTCOMES = {"gpu": "all on the GPU", "cpu": "all on the CPU", "fails": "does not load"}


def export_with_defaults(
    reference: str, weights: str | None, folder: Path, **changes: object
) -> tuple[Path, Path]:
    """The model's file, and its samples."""
    source = open_source(with_options(find_recipe(reference), {"weights": weights}), folder)
    module = source.trace.__self__
    for part in module.modules():
        if getattr(part, "_supports_sdpa", False):
            part.config._attn_implementation_internal = "sdpa"  # transformers' default
    feed = source.samples[0].feed
    model, samples = folder / "default.onnx", folder / "samples.npz"
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        torch.onnx.export(
            module, tuple(map(torch.tensor, feed.values())), model, input_names=list(feed), **changes
        )
    np.savez(samples, **{key: np.stack([each.feed[key] for each in source.samples]) for key in feed})
    return model, samples


def export_detector(name: str, folder: Path) -> Path:
    module = torchvision.models.get_model(DETECTORS[name], weights_backbone=None).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.rand(1, 3, 320, 320),), folder / "default.onnx", dynamo=False)
    return folder / "default.onnx"


def placement(audit: convert.AuditResult) -> str:
    on_cpu = sum(node.placement == "cpu" for node in audit.nodes)
    return _OUTCOMES.get(audit.outcome, f"{on_cpu} nodes on the CPU")


def measure(name: str, folder: Path) -> bool:
    if name in DETECTORS:
        model = export_detector(name, folder)
        fix = partial(convert.export, DETECTORS[name], weights="random")
    else:
        model, samples = export_with_defaults(*MODELS[name], folder)
        fix = partial(convert.optimize, model, samples=samples)
    before = convert.audit(model, target=TARGET)
    fp32, fp16 = (fix(target=TARGET, fp16=half, output=folder / f"fp16-{half}") for half in (False, True))
    causes = ", ".join(f"{cause.count} × {cause.op}" for cause in before.causes[:2])
    causes += ", …" if before.causes[2:] else ""
    after = " / ".join(dict.fromkeys(placement(result.audit) for result in (fp32, fp16)))
    errors = [
        f"{max(output.relative_error for output in result.parity.outputs):.1e}"
        + ("" if result.passed else " FAILED")
        for result in (fp32, fp16)
    ]
    label = name + ("*" if name in DETECTORS or MODELS[name][1] else "")
    cells = [label, placement(before), causes, after, *errors, f"{fp16.manifest['fp16']['weight_share']:.0%}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return fp32.passed and fp16.audit.passed and fp16.passed != (name in FAIL_IN_FP16)


if __name__ == "__main__":
    print("| Model | Before | Cause | After | FP32 error | FP16 error | Weight bytes in FP16 |")
    print("|---|---|---|---|---|---|---|")
    passed = []
    for chosen in sys.argv[1:] or [*MODELS, *DETECTORS]:
        with tempfile.TemporaryDirectory() as temporary:
            passed.append(measure(chosen, Path(temporary)))
    sys.exit(not all(passed))
