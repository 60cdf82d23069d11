"""Faults that show only at some values or in FP16, and what the CPU provider must not be trusted with."""

import numpy as np
import onnx
import pytest

import convert
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET, computing_python
from tests.models import build, kept, normal, optimize, run_plainly, save
from tests.on_migraphx.test_faults import graph

CHECKED = {"placement_gate": True, "target": TARGET}


@pytest.mark.parametrize(("largest", "passes"), [(2**20, True), (2**25, False)])
def test_integers_that_float32_cannot_hold_fail(tmp_path, largest, passes):
    model = build("g (int64[4] x) => (int64[4] y) { y = Add(x, one) }", one=np.int64(1))
    result = optimize(tmp_path, model, {"x": np.arange(4) + largest}, **CHECKED)
    codes = [each.code for each in result.audit.warnings if each.changes_results]
    assert (result.passed, codes) == (passes, [] if passes else ["value-out-of-range"])


@pytest.mark.parametrize(
    ("nodes", "is_mended"),
    [
        ('y = Resize<mode="linear">(x, , s)', True),
        ('a = Abs(x)  m = Min(a, large)  e = Exp(m)  y = Resize<mode="linear">(e, , s)', False),
        ('t = Squeeze(x)  "", y = LSTM<hidden_size=2>(t, w, r, b)', False),
    ],
)
def test_infinities_that_migraphx_turns_into_nan_do_not_pass(tmp_path, fault_of, nodes, is_mended):
    model, finite = graph(
        "float[1,2,4,6] x", nodes,
        s=np.float32([1, 1, 0.5, 0.5]), large=99.0, w=normal(1, 8, 6), r=normal(1, 8, 2), b=normal(1, 16),
    )  # fmt: skip
    feed = {"x": np.where(np.arange(6) < 4, 200 if "Exp" in nodes else np.inf, finite["x"])}
    assert fault_of(model, model, feed).step == "values"
    assert "holds infinities" in optimize(tmp_path, model, feed, **CHECKED).audit.failures[0]
    assert optimize(tmp_path, model, finite, **CHECKED).passed
    result = optimize(tmp_path, model, feed, rewrite=True, **CHECKED)
    assert result.passed == is_mended == (fault_of(result.model, model, feed) is None)


def test_an_infinity_in_a_dynamic_quantization_does_not_pass(tmp_path, fault_of):
    model, finite = graph("float[2,3] x", "q, s, z = DynamicQuantizeLinear(x)  y = Cast<to=1>(q)", offset=8)
    masked = {"x": np.where([True, False, False], -np.inf, finite["x"])}
    assert fault_of(model, model, masked).step == "values"
    assert "holds infinities" in optimize(tmp_path, model, masked, rewrite=True, **CHECKED).audit.failures[0]
    assert optimize(tmp_path, model, finite, **CHECKED).passed


def test_an_infinity_that_a_cast_would_clamp_does_not_pass(tmp_path, fault_of):
    model, feed = graph("double[2,3] x", "c = Cast<to=1>(x)  y = Mul(c, tenth)", tenth=0.1)
    large = {"x": feed["x"] * [1, 1e300, 1]}
    assert fault_of(model, model, large).step == "values"
    assert "largest float32" in optimize(tmp_path, model, large, **CHECKED).audit.failures[0]
    assert optimize(tmp_path, model, feed, **CHECKED).passed


ZEROS = {"zero": 0.0, "one": 1.0, "odd": -3.0, "even": -2.0}


@pytest.mark.parametrize(
    ("nodes", "step"),
    [
        ("n = Neg(x)  d = Add(n, zero)  q = Div(one, d)", "values"),
        ("n = Neg(x)  d = Add(n, zero)  q = Pow(d, odd)", "values"),
        ("d = Sub(zero, x)  q = Reciprocal(d)", "passes"),
        ("d = Mul(x, zero)  q = Div(one, d)", "passes"),
    ],
)
def test_a_result_that_depends_on_the_sign_of_a_zero_fails(tmp_path, fault_of, nodes, step):
    model = build(f"g (float[4] x) => (float[4] y) {{ {nodes}  y = Atan(q) }}", **ZEROS)
    feed = {"x": np.float32([0, 1, -2, 3])}
    assert fault_of(model, model, feed).step == step
    result = optimize(tmp_path, model, feed, rewrite=True, **CHECKED)
    assert not result.passed and "the sign of that zero" in result.audit.failures[0]


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("d = Sub(zero, x)  y = Reciprocal(d)", 4),
        ("d = Sub(zero, x)  y = Pow(d, even)", 0),
        ("d = Sub(zero, x)  q = Reciprocal(d)  c = Equal(d, zero)  y = Where(c, one, q)", 0),
        ("d = Abs(x)  y = Reciprocal(d)", 0),
        ("d = Relu(x)  y = Div(one, d)", 4),
        ("d = Sub(x, one)  y = Div(one, d)", 4),
        ("y = Div(one, x)", 0),
    ],
)
def test_a_division_passes_if_no_doubtful_zero_shows_in_the_outputs(tmp_path, fault_of, nodes, first):
    model = build(f"g (float[4] x) => (float[4] y) {{ {nodes} }}", **ZEROS)
    result = optimize(tmp_path, model, feed := {"x": np.float32([first, 1, -2, 3])}, rewrite=True, **CHECKED)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("side", [64, 300])
def test_a_constant_node_that_migraphx_refuses_does_not_stay_in_the_file(tmp_path, fault_of, side):
    model = build(
        f"""g (float[1,2,{side},{side}] x) => (float[1,2,{side},{side}] y) {{
        t = Tile(c, repeats)  u = ConvTranspose<auto_pad="SAME_UPPER">(t, w)  y = Add(x, u) }}""",
        c=normal(1, 3, 1, 1), repeats=[1, 1, side, side], w=normal(3, 2, 3, 3),
    )  # fmt: skip
    feed = {"x": normal(1, 2, side, side)}
    assert fault_of(model, model, feed).step == "compiler"
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed and [each.op for each in audit.nodes if each.fix] == ["ConvTranspose"]
    result = optimize(tmp_path, model, feed, rewrite=True, **CHECKED)
    assert result.passed and fault_of(result.model, model, feed) is None


def test_a_variance_stays_in_fp32(tmp_path):
    text = """g (float[2,64] x) => (float[2,1] y) {
        m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  q = Mul(d, d)  y = ReduceMean<axes=[1]>(q) }"""
    model, feed = build(text), {"x": normal(2, 64) + 30}
    result = optimize(tmp_path, model, feed, fp16=True, **CHECKED)
    oracle = Oracle()
    fault = oracle.fault(result.model, [feed], [run_plainly(model, feed)], 2e-2)
    oracle.close()
    assert (result.passed, kept(result)["y"], fault) == (True, "variance", None)


@pytest.mark.parametrize("nodes", ["y = LpNormalization(x)", "n = ReduceL2<axes=[1]>(x)  y = Div(x, n)"])
def test_a_small_row_is_not_normalised_in_fp16(tmp_path, nodes):
    model, feed = graph("float[2,8] x", nodes)
    feed = {"x": feed["x"] * np.float32([[1], [1e-4]])}
    plain = optimize(tmp_path, model, feed, fp16_mode="plain", output=tmp_path / "plain", **CHECKED)
    safe = optimize(tmp_path, model, feed, fp16=True, **CHECKED)
    oracle, expected = Oracle(), [run_plainly(model, feed)]
    faults = [oracle.fault(each.model, [feed], expected, 2e-2) for each in (plain, safe)]
    oracle.close()
    assert faults[0].step == "values" and (safe.passed, faults[1]) == (True, None)
    assert not plain.passed and "row's squares" in plain.audit.failures[0]


def test_a_scalar_that_comes_back_with_one_axis_passes(tmp_path):
    bundle = optimize(
        tmp_path, build("g (float[2,4] x) => (float y) { y = ReduceMax<keepdims=0>(x) }")
    ).bundle
    parity = convert.validate(bundle, require_gpu=True, runtime=computing_python()).parity
    assert (parity.passed, parity.basis) == (True, "observed")


def test_a_signal_of_rank_two_is_a_valid_stft(tmp_path):
    text = "g (float[1,64] x) => (float[1,7,9,2] y) { y = STFT(x, step, window) }"
    model = build(text, step=np.int64(8), window=normal(16))
    assert convert.audit(save(model, tmp_path / "m.onnx"), target=TARGET).outcome == "cpu"
    assert optimize(tmp_path, model, rewrite=True, **CHECKED).audit.outcome == "gpu"


def test_a_tiny_probability_keeps_its_digits_in_the_reference(tmp_path):
    x = np.float32([[-30, -20, -17, -25]])
    bundle = optimize(
        tmp_path, build("g (float[1,4] x) => (float[1,4] y) { y = Sigmoid(x) }"), {"x": x}
    ).bundle
    np.testing.assert_allclose(np.load(bundle / "reference.npz")["0/y"], np.exp(x), 1e-5)


@pytest.mark.parametrize(("target", "warns"), [("rocm-6.3", True), ("rocm-6.4", False), ("rocm-7.14", False)])
def test_old_releases_do_not_find_external_weights(tmp_path, target, warns):
    model = build("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    audit = convert.audit(tmp_path / "m.onnx", target=target)
    assert ("external-data-not-found" in [each.code for each in audit.warnings]) == warns


def test_a_model_that_fails_names_the_targets_that_take_it(tmp_path):
    model = build("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }", 11)
    result = optimize(tmp_path, model, **CHECKED)
    named = result.manifest["notes"][-1].partition("to pass on ")[2].partition(". ")[0].split(", ")
    assert not result.passed and TARGET not in named
    assert all(convert.audit(result.model, target=name).passed for name in named)
