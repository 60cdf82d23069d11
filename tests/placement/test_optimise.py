"""The graph that the audit places is compared with the one that the installed ONNX Runtime saves."""

from collections import Counter

import onnx
import onnxruntime
import pytest

from convert.placement.load.model import load
from convert.placement.optimise.basic import optimise
from convert.targets.registry import TARGETS
from tests.placement.graphs import audit, parse, placements, reasons

WEIGHTS = {"w": (2, 2, 1, 1), "c": (2,), "per_channel": (2, 1, 1), "m": (4, 4), "b": (4,)}
CONSTANTS = """float zero = {0}, float one = {1}, float half = {0.5}, float two = {2},
    float root = {1.4142135},
    int64[1] i0 = {0}, int64[1] rest = {-1}, int64[1] most = {9223372036854775807}, int64 first = {0},
    int64[8] pads = {0,0,1,1,0,0,1,1}, int64[2] matrix = {8,4}, bool yes = {1}"""
BRANCHES = (
    "then_branch = t () => (float[] n) { n = Neg(r) }, else_branch = e () => (float[] p) { p = Abs(r) }"
)

# Each reads r, which is Relu(x), and gives v.
CASES = {
    "identity": "v = Identity(r)",
    "dropout": "v = Dropout(r)",
    "whole slice": "v = Slice(r, i0, most)",
    "cast to the same type": "v = Cast<to = 1>(r)",
    "plus zero": "v = Add(r, zero)",
    "plus one stays": "v = Add(r, one)",
    "reciprocal times": "d = Div(one, r)\n v = Mul(d, x)",
    "relu before clip": "v = Clip(r, zero, two)",
    "not before where": "g = Greater(r, one)\n n = Not(g)\n v = Where(n, r, x)",
    "conv and batch norm": "k = Conv(r, w)\n v = BatchNormalization(k, c, c, c, c)",
    "conv and scale": "k = Conv(r, w)\n v = Mul(k, per_channel)",
    "conv with two readers stays": "k = Conv(r, w)\n s = Mul(k, per_channel)\n v = Add(s, k)",
    "pad before conv": "p = Pad(r, pads)\n v = Conv(p, w)",
    "reflecting pad stays": 'p = Pad<mode = "reflect">(r, pads)\n v = Conv(p, w)',
    "matrix product and bias": "f = Reshape(r, matrix)\n p = MatMul(f, m)\n v = Add(p, b)",
    "batched product and bias": "p = MatMul(r, m)\n v = Add(p, b)",
    "transpose before gemm": "f = Reshape(r, matrix)\n t = Transpose(f)\n v = Gemm(m, t)",
    "duplicates": "p = Softmax(r)\n q = Softmax<axis = -1>(r)\n v = Add(p, q)",
    "constants": "e = Exp(b)\n v = Add(r, e)",
    "shape": "s = Shape(r)\n n = Gather(s, i0)\n to = Concat<axis = 0>(n, rest)\n v = Reshape(r, to)",
    "reshapes in a row": "f = Reshape(r, matrix)\n v = Reshape(f, rest)",
    "cancelling transposes": "t = Transpose<perm = [0,2,3,1]>(r)\n v = Transpose<perm = [0,3,1,2]>(t)",
    "constant condition": f"v = If(yes) <{BRANCHES}>",
    "gelu": "d = Div(r, root)\n e = Erf(d)\n a = Add(e, one)\n p = Mul(r, a)\n v = Mul(p, half)",
    "layer norm": """u = ReduceMean(r, rest)\n d = Sub(r, u)\n p = Pow(d, two)\n s = ReduceMean(p, rest)
        a = Add(s, half)\n q = Sqrt(a)\n n = Div(d, q)\n k = Mul(n, b)\n v = Add(k, b)""",
}


def model_of(case, batch=1):
    nodes = f"r = Relu(x)\n {CASES[case]}\n y = Tanh(v)"
    text = f"g (float[{batch},2,4,4] x) => (float[] y) <{CONSTANTS}> {{ {nodes} }}"
    return parse(text, opset=20, ir=9, **WEIGHTS)


@pytest.mark.parametrize("batch", [1, "N"])
@pytest.mark.parametrize("case", CASES)
def test_the_same_operators_remain_as_in_onnx_runtime(case, batch, tmp_path):
    model = model_of(case, batch)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    session = load(model, tmp_path / "model.onnx", TARGETS["plugin"], ())
    optimise(session)
    saved = onnx.load(tmp_path / "saved.onnx").graph.node
    assert Counter(node.op for node in session.graph.nodes) == Counter(node.op_type for node in saved)


@pytest.mark.parametrize(
    ("case", "gone"),
    [
        ("identity", {"v": "removed"}),
        ("conv and batch norm", {"v": "fused"}),
        ("constants", {"e": "constant-folded"}),
        ("constant condition", {"v": "constant-folded", "p": "constant-folded"}),
        ("matrix product and bias", {}),  # both have the placement of the Gemm that replaces them
    ],
)
def test_a_node_that_is_gone_says_why(case, gone):
    result = audit(model_of(case))
    assert reasons(result) == gone
    assert {name for name, placement in placements(result).items() if placement == "folded"} == set(gone)


def test_declined_nodes_count_only_if_they_survive_folding():
    guards = "".join(f"n{i} = IsNaN(b)\n x{i + 1} = Where(n{i}, b, x{i})\n" for i in range(11))
    assert audit(parse(f"g (float[4] x0) => (float[4] x11) {{ {guards} }}", b=(4,))).outcome == "gpu"


@pytest.mark.parametrize(("target", "outcome"), [("rocm-7.2", "fails"), ("ort-1.27-migraphx", "gpu")])
def test_an_older_runtime_cannot_fold_a_node_that_omits_an_output(target, outcome):
    text = 'g (float[1,1,2] x) => (float[1,1,2] y) { "", h = GRU<hidden_size=2>(c, w, r)\n y = Add(x, h) }'
    assert audit(parse(text, c=(3, 1, 1), w=(1, 6, 1), r=(1, 6, 2)), target).outcome == outcome


def test_a_cast_before_a_spelled_out_layer_norm_breaks_the_runtimes_own_fusion():
    result = audit("""g (float[2,4] x) => (float16[2,4] y) <float16 two = {16384}, float16[4] b = {1,1,1,1}> {
        r = Cast<to = 10>(x)\n u = ReduceMean<axes = [-1]>(r)\n d = Sub(r, u)\n p = Pow(d, two)
        s = ReduceMean<axes = [-1]>(p)\n a = Add(s, two)\n q = Sqrt(a)\n n = Div(d, q)\n k = Mul(n, b)
        y = Add(k, b) }""")
    assert (result.outcome, result.passed) == ("fails", False)
    assert [(cause.reason, cause.first_node) for cause in result.causes] == [("runtime-fault", "u")]
