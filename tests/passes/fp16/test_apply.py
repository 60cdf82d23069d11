"""The structures on which FP16 converters write invalid or wasteful graphs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from convert.graph.walk import all_nodes
from tests.models import build, error_in_real_fp16, kept, normal, optimize, run_plainly, without_stamp

W = normal(8, 8, seed=9, scale=0.3)
X = {"x": normal(2, 8)}


def converted(folder, model, feed=X, **options):
    result = optimize(folder, model, feed, fp16=True, **options)
    assert result.passed, result.parity.failures
    assert error_in_real_fp16(result, model, feed) < 2e-2
    return result, onnx.shape_inference.infer_shapes(without_stamp(result.model))


def halves(graph):
    return {
        value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16
    }


def test_neighbouring_fp32_nodes_are_joined_without_a_round_trip(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[2,8] y) {
            m = MatMul(x, w)  a = Tanh(m)  b = Neg(a)  c = Abs(b)  d = Tanh(c)  y = MatMul(d, w) }""",
        w=W,
    )
    result, _ = converted(tmp_path, model, keep_fp32=["Tanh"])
    assert kept(result) == {"a": "user", "d": "user", "b": "joined", "c": "joined"}
    assert result.manifest["fp16"]["casts"] == 4


def test_a_model_of_light_nodes_gets_no_round_trip_and_still_holds_fp16(tmp_path):
    model = build(
        "g (float[2,8] x) => (float[2,8] y) { a = Tanh(x)  b = Abs(a)  c = Tanh(b)  y = Sigmoid(c) }"
    )
    result, _ = converted(tmp_path, model, keep_fp32=["Tanh"])
    assert kept(result) == {"a": "user", "c": "user", "b": "joined"}


def test_an_initializer_shared_by_both_precisions_keeps_its_fp32_value(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { a = MatMul(x, w)  y = MatMul(a, w) }", w=W)
    _, graph = converted(tmp_path, model, keep_fp32=["node_y"])
    (stored,) = graph.graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(stored), W)
    assert "a" in halves(graph.graph)


def test_an_output_that_is_used_again_needs_no_cast_back(tmp_path):
    model = build(
        "g (float[2,8] x) => (float[2,8] e, float[2,8] y) { e = MatMul(x, w)  y = MatMul(e, w) }", w=W
    )
    result, _ = converted(tmp_path, model)
    assert result.manifest["fp16"]["casts"] == 3
    assert [port["dtype"] for port in result.manifest["outputs"]] == ["float32", "float32"]


def test_an_existing_cast_goes_straight_to_fp16(tmp_path):
    model = build("g (uint8[2,8] x) => (float[2,8] y) { f = Cast<to=1>(x)  y = MatMul(f, w) }", w=W)
    result, graph = converted(tmp_path, model, {"x": np.arange(16, dtype=np.uint8).reshape(2, 8)})
    assert "f" in halves(graph.graph)
    assert result.manifest["fp16"]["casts"] == 2


@pytest.mark.parametrize("fill", ["", "<value=float[1] {0.5}>"])
def test_attributes_that_set_a_type_follow(tmp_path, fill):
    model = build(
        f"""g (float[2,8] x) => (float[2,8] y) {{
            m = MatMul(x, w)  shape = Shape(m)  filled = ConstantOfShape{fill}(shape)
            k = Constant<value_float=2.0>()  scaled = Mul(m, k)  y = Add(scaled, filled) }}""",
        w=W,
    )
    assert {"filled", "k"} <= halves(converted(tmp_path, model)[1].graph)


def test_sequences_hold_fp32_between_fp16_nodes(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[1,8] y) {
            m = MatMul(x, w)  rows = SplitToSequence(m)
            row = SequenceAt(rows, last)  y = MatMul(row, w) }""",
        w=W, last=np.int64(-1),
    )  # fmt: skip
    assert kept(converted(tmp_path, model)[0]) == {"rows": "container", "row": "container"}


BRANCHES = """g (float[2,8] x, bool flag) => (float[2,8] y) {
    m = MatMul(x, w)
    y = If(flag) <
        then_branch = yes () => (float[2,8] out) { inner = MatMul(m, w)  out = Relu(inner) },
        else_branch = no () => (float[2,8] out) { inner = Mul(m, k)  out = Div(inner, k) } > }"""


def test_a_branch_that_no_sample_takes_stays_fp32(tmp_path):
    model = build(BRANCHES, w=W, k=5e4)
    result, _ = converted(tmp_path, model, X | {"flag": np.array(True)})
    assert sorted(
        (node["op"], node["reason"]) for node in result.manifest["fp16"]["kept"] if node["op"] != "Relu"
    ) == [
        ("Div", "not-measured"),
        ("If", "container"),
        ("Mul", "not-measured"),
    ]
    assert error_in_real_fp16(result, model, X | {"flag": np.array(False)}) < 2e-2


def test_ranges_are_measured_inside_both_branches(tmp_path):
    result = optimize(tmp_path, build(BRANCHES, w=W, k=5e4), fp16=True)
    reasons = {node["op"]: node["reason"] for node in result.manifest["fp16"]["kept"]}
    assert result.passed
    assert (reasons["Mul"], reasons["Div"], "MatMul" in reasons) == ("overflow", "overflow", False)


LOOP = """g (float[2,8] x, int64 n) => (float[2,8] y) {
    y = Loop(n, go, x) <body = step (int64 i, bool c, float[2,8] state) => (bool c2, float[2,8] next) {
        c2 = Identity(c)  mixed = MatMul(state, w)  next = Mul(mixed, k) } > }"""


@pytest.mark.parametrize(("steps", "reason"), [(2, None), (9, "overflow"), (0, "not-measured")])
def test_a_loop_is_judged_by_its_largest_iteration(tmp_path, steps, reason):
    model = build(LOOP, w=W, k=8.0, go=np.array(True))
    result = optimize(tmp_path, model, X | {"n": np.array(steps)}, fp16=True)
    assert result.passed
    assert {node["op"]: node["reason"] for node in result.manifest["fp16"]["kept"]}.get("MatMul") == reason


def test_a_scan_body_is_converted(tmp_path):
    model = build(
        """g (float[3,2,8] x) => (float[2,8] last, float[3,2,8] all) {
            last, all = Scan(start, x) <num_scan_inputs=1, scan_output_axes=[0], body = step
                (float[2,8] state, float[2,8] item) => (float[2,8] next, float[2,8] out) {
                    mixed = MatMul(item, w)  next = Add(state, mixed)  out = Tanh(next) } > }""",
        w=W, start=np.zeros((2, 8), np.float32),
    )  # fmt: skip
    _, graph = converted(tmp_path, model, {"x": normal(3, 2, 8)})
    body = next(attribute.g for attribute in graph.graph.node[-1].attribute if attribute.name == "body")
    assert "mixed" in halves(body)


def test_local_functions_are_converted(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[2,8] y) { y = mine.Layer(x, w) }
        <domain: "mine", opset_import: ["": 17]> Layer (a, b) => (c) { m = MatMul(a, b)  c = Relu(m) }""",
        w=W,
    )
    model.opset_import.add(domain="mine", version=1)
    result, graph = converted(tmp_path, model)
    assert result.manifest["fp16"]["weight_share"] == 1
    assert "MatMul" in {node.op_type for node in all_nodes(graph.graph)}


def test_fp16_inputs_and_outputs_on_request(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  y = Tanh(m) }", w=W)
    result = optimize(tmp_path, model, X, fp16_io=True, keep_fp32=["Tanh"])
    assert result.passed
    (got,), (want,) = run_plainly(result.model, {"x": X["x"].astype(np.float16)}), run_plainly(model, X)
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, want, atol=5e-3)


def test_a_model_that_is_fp16_already_goes_through_again(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }", w=W)
    once = onnx.load(optimize(tmp_path, model, fp16=True).model)
    for options in ({}, {"fp16": True}):
        twice = optimize(tmp_path, once, **options)
        assert (twice.passed, twice.precision, twice.parity.basis) == (True, "fp16", "emulated")
