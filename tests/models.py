"""Tiny models in ONNX's text syntax, and short ways to run the pipeline on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import convert
from convert.graph.stamp import unstamped
from convert.graph.store import StoredModel
from convert.system.arrays import save_arrays

HOSTILE = '"><script>alert(1)</script><img src=x>]]>&amp; [a](b) **c** `d` | [red]\x1b[2J\n# e'
LINEAR_NET = """
import torch

def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
"""


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def build(text, opset=17, **weights):
    """Nodes are named after their first output, and keyword arguments become initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    for name, value in weights.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    return model


def save(model, path):
    onnx.save(model, path)
    return path


def without_stamp(path):
    """A written model, with the tensors' names that its reports use."""
    return unstamped(StoredModel(onnx.load(path), path.parent)).proto


def small_cnn(activation="Relu", **changes):
    weights = {
        "w1": normal(4, 3, 3, 3, scale=0.3),
        "b1": normal(4, seed=1),
        "w2": normal(4, 5, seed=2),
        "b2": normal(5, seed=3),
    }
    return build(
        f"""cnn (float[1,3,8,8] x) => (float[1,5] y) {{
            conv = Conv(x, w1, b1)
            active = {activation}(conv)
            pooled = GlobalMaxPool(active)
            flat = Flatten(pooled)
            y = Gemm(flat, w2, b2)
        }}""",
        **weights | changes,
    )


def optimize(folder, model, feed=None, **options):
    """Without onnxsim, rewrites and the placement gate unless asked, so that a test sees one stage alone."""
    if feed is not None:
        save_arrays(folder / "samples.npz", feed)
        options["samples"] = folder / "samples.npz"
    defaults = {"simplify": False, "rewrite": False, "placement_gate": False, "output": folder / "bundle"}
    return convert.optimize(save(model, folder / "source.onnx"), **defaults | options)


def compare(folder, model, reference, feed=None, **options):
    if feed is not None:
        save_arrays(folder / "samples.npz", feed)
        options["samples"] = folder / "samples.npz"
    against = save(reference, folder / "reference.onnx")
    return convert.validate(save(model, folder / "model.onnx"), against=against, **options).parity


def kept(result):
    return {node["node"].removeprefix("node_"): node["reason"] for node in result.manifest["fp16"]["kept"]}


def run_plainly(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feed)


def error_in_real_fp16(result, source, feed):
    """By NumPy's own float16 arithmetic, which shares no code with the emulation."""
    model = onnx.load(result.model)
    onnx.checker.check_model(model, full_check=True)
    pairs = zip(ReferenceEvaluator(model).run(None, feed), run_plainly(source, feed), strict=True)
    return np.max([np.abs(got.astype(float) - want).max() / np.abs(want).max() for got, want in pairs])


def assert_refused(outcome, code, *phrases):
    """One or two lines that name the cause and the fix, and no traceback."""
    lines = outcome.err[outcome.err.find("Error: ") :].splitlines()
    assert (outcome.code, outcome.out) == (code, ""), outcome.err
    assert lines[0].startswith("Error: ") and len(lines) == 2, outcome.err
    assert "Traceback" not in outcome.err
    for phrase in phrases:
        assert phrase in outcome.err


def copying():
    """The ROCm provider runs a Reshape by copying memory, which is all that its stand-in libraries can do."""
    return build("g (float[2,6] x) => (float[2,2,3] y) { y = Reshape(x, shape) }", shape=np.int64([2, 2, 3]))


def half_declined(op="Shrink"):
    """Neither MIGraphX nor, for Hardmax, the ROCm provider takes the node in the middle."""
    return build(
        f"""g (float[2,6] x) => (float[12] y) {{
            r = Reshape(x, wide)  middle = {op}(r)  y = Reshape(middle, flat) }}""",
        wide=np.int64([3, 4]),
        flat=np.int64([12]),
    )


def with_hostile_names(model):
    for node in model.graph.node:
        node.name += HOSTILE
        node.output[0] += HOSTILE
        node.input[0] += HOSTILE
    for port in (*model.graph.input, *model.graph.output):
        port.name += HOSTILE
    return model
