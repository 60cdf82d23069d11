"""What MIGraphX's GPU compiler makes of our FP16 files: python benchmarks/gpu_cost.py [NAME...]

These are counts, not times. Exits 1 when ours moves over 5% more bytes than a stock file that runs on the
GPU, or when a model is past its own limits. Needs the hub, and Debian's MIGraphX as the tests unpack it.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxsim
from onnxconverter_common.float16 import convert_float_to_float16
from rewrites import export_with_defaults

import convert

sys.path.append(str(Path(__file__).parent.parent))
from tests.amd.gpu_program import CompileError, compiled
from tests.amd.real_migraphx import TARGET

MODELS = {
    "ResNet50": "resnet50",
    "MobileNetV3-Large": "mobilenet_v3_large",
    "EfficientNet-B0": "efficientnet_b0",
    "ConvNeXt-tiny": "convnext_tiny",
    "ViT-B/32": "vit_b_32",
    "LR-ASPP": "lraspp_mobilenet_v3_large",
    "DeepLabV3-MobileNet": "deeplabv3_mobilenet_v3_large",
    "SSDlite": "ssdlite320_mobilenet_v3_large",
    "MiniLM": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "DistilBERT SST-2": "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "Keras MobileNetV2": "keras:MobileNetV2",
    "Keras EfficientNetB0": "keras:EfficientNetB0",
}
MOST_MOVED = 1.05
LIMITS = {"LR-ASPP": {"moved": 370e6, "constants": 40e6, "scratch": 25e6}}
PLAIN_KERAS = """
import sys, keras, tensorflow as tf, tf2onnx
model = getattr(keras.applications, sys.argv[1])(weights=None)
for each in model.weights:
    each.assign(each + 0.01)  # as in a trained model, no bias is zero
spec = [tf.TensorSpec((1, 224, 224, 3))]
tf2onnx.convert.from_function(tf.function(model), spec, opset=17, output_path=sys.argv[2])
"""


@dataclass(frozen=True)
class Cost:
    kernels: int
    moved: int
    scratch: int
    constants: int
    seconds: float  # of CPU time in the compiler


def cost_of(file: Path) -> Cost:
    start, program = sum(os.times()[2:4]), compiled(file)
    seconds = sum(os.times()[2:4]) - start
    return Cost(len(program.kernels), program.moved, program.scratch, program.constants, seconds)


def stock_file(source: str, weights: str | None, folder: Path, **changes: object) -> Path:
    if source.startswith("keras:"):
        command = [sys.executable, "-c", PLAIN_KERAS, source.removeprefix("keras:"), folder / "default.onnx"]
        subprocess.run(command, check=True, capture_output=True)
    else:
        export_with_defaults(source, weights, folder, **changes)
    simple = onnxsim.simplify(onnx.load(folder / "default.onnx"))[0]
    onnx.save(convert_float_to_float16(simple, keep_io_types=True), file := folder / "stock.onnx")
    return file


def mend_casts(file: Path) -> None:
    """onnxconverter-common declares FP32 Casts FP16, and lets FP16 nodes read an output's FP32 copy."""
    model = onnx.load(file)
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.value_info}
    outputs, halves = {each.name for each in model.graph.output}, {}
    for node in model.graph.node:
        node.input[:] = [halves.get(name, name) for name in node.input]
        if node.op_type == "Cast" and node.output[0] in outputs:
            halves[node.output[0]] = node.input[0]
        elif node.op_type == "Cast":
            target = next(each for each in node.attribute if each.name == "to")
            target.i = types.get(node.output[0], target.i)
    onnx.save(model, file)


def stock_cost(source: str, weights: str | None, folder: Path) -> tuple[Cost | None, bool]:
    """And whether the file runs on the GPU. If not, it is mended as its users would, to compare."""
    audit = convert.audit(file := stock_file(source, weights, folder), target=TARGET)
    if any(cause.op == "Resize" for cause in audit.causes):
        stock_file(source, weights, folder, dynamo=False, opset_version=17)
    mend_casts(file)
    try:
        return cost_of(file), audit.outcome == "gpu"
    except CompileError:
        return None, False


def measure(name: str, folder: Path) -> bool:
    source = MODELS[name]
    weights = None if source.startswith("hf:") else "random"
    result = convert.export(source, weights=weights, fp16=True, target=TARGET, output=folder / "ours")
    ours, (stock, is_on_gpu) = cost_of(result.model), stock_cost(source, weights, folder)
    shown = [str(ours.kernels), *(f"{it / 1e6:.0f} MB" for it in (ours.moved, ours.scratch, ours.constants))]
    cells = [
        figure + (f" ({getattr(ours, field) / getattr(stock, field):.2f})" if stock else "")
        for figure, field in zip([*shown, f"{ours.seconds:.0f} s"], vars(ours), strict=True)
    ]
    print(f"| {name}{'' if is_on_gpu else '†'} | {' | '.join(cells)} |", flush=True)
    is_within = all(getattr(ours, field) <= limit for field, limit in LIMITS.get(name, {}).items())
    return result.passed and is_within and not (is_on_gpu and ours.moved > MOST_MOVED * stock.moved)


if __name__ == "__main__":
    print("| Model | Kernels | Moved | Scratch | Constants | Compile time |\n|---|---|---|---|---|---|")
    passed = []
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as temporary:
            passed.append(measure(chosen, Path(temporary)))
    print("In brackets: against the stock file. †: the provider would not run that file wholly on the GPU.")
    sys.exit(not all(passed))
