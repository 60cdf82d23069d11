"""Calibration, the gate on held-out samples, and the search."""

import numpy as np
import onnx
import pytest

import convert
from convert.passes.int8.calibration import Range
from convert.system.arrays import load_arrays
from tests.accuracy.quantized_files import FEEDS, quantized_by_the_runtime, residual
from tests.models import assert_refused, build, compare, normal, optimize, save

ROWS = normal(40, 1, 16, seed=3)


def fragile():
    """Its middle layer reads a signal that rides on a large offset, which eight bits lose."""
    text = """g (float[1,16] x) => (float[1,16] y) {
        a = MatMul(x, wa)  high = Add(a, offset)  b = MatMul(high, wb)  low = Sub(b, back)
        y = MatMul(low, wc) }"""
    wa, wb, wc = (normal(16, 16, seed=seed, scale=0.25) for seed in range(3))
    return build(text, wa=wa, wb=wb, wc=wc, offset=300.0, back=300 * wb.sum(0))


def test_the_harmful_layer_goes_back_to_float_and_is_named(tmp_path):
    result = optimize(tmp_path, fragile(), {"x": ROWS}, precision="int8")
    record = result.manifest["int8"]
    assert result.passed and [(it["node"], it["reason"]) for it in record["kept"]] == [("node_b", "search")]
    assert (record["layers"], record["calibration_samples"], len(result.parity.samples)) == (2, 30, 10)
    assert "node_b" in (result.bundle / "report.html").read_text() and not result.parity.fp16_emulated


def test_a_model_that_no_bounded_search_mends_fails(tmp_path):
    result = optimize(tmp_path, fragile(), {"x": ROWS}, precision="int8", keep_fp32=["node_a", "node_y"])
    assert not result.passed and (result.precision, result.parity.diagnosis.stage) == ("int8", "int8")
    assert "the noise is" in result.parity.failures[0].detail


def test_the_samples_that_judge_play_no_part_in_calibration(tmp_path):
    model = build("g (float[1,16] x) => (float[1,16] y) { y = MatMul(x, w) }", w=normal(16, 16))
    first = optimize(tmp_path, model, {"x": ROWS}, precision="int8")
    weights, held = first.model.read_bytes(), load_arrays(first.bundle / "inputs.npz")["x"]
    is_held = (ROWS[:, None] == held).all((2, 3)).any(1)
    second = optimize(
        tmp_path, model, {"x": np.where(is_held[:, None, None], 9 * ROWS, ROWS)}, precision="int8"
    )
    assert first.passed and not second.passed and second.model.read_bytes() == weights


def test_a_rare_outlier_does_not_set_the_range():
    seen = Range(())
    for values in (*normal(40, 100_000), np.float32([12]), np.zeros(1_000_000, np.float32)):
        seen.add(values, with_histogram=True)
    assert seen.peaks.max() == 12 and 4 < seen.best_limit < 10


def test_attentions_products_stay_float(tmp_path):
    text = """g (float[1,4,16] x) => (float[1,4,16] y) {
        q = MatMul(x, wq)  k = MatMul(x, wk)  t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)
        p = Softmax(s)  y = MatMul(p, x) }"""
    model = build(text, wq=normal(16, 16, scale=0.1), wk=normal(16, 16, seed=1, scale=0.1))
    result = optimize(tmp_path, model, {"x": normal(12, 1, 4, 16)}, precision="int8")
    assert vars(result.audit.quantization) == {"fused": ("node_q", "node_k"), "in_float": (), "deleted": ()}


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--precision", "int8"], "--samples"),
        (["--precision", "int8", "--samples", "few.npy"], "too few"),
        (["--precision", "int8", "--samples", "same.npy"], "too few"),
        (["--precision", "int8", "--samples", "all.npy", "--opset", "12"], "opset 13"),
        (
            ["--precision", "int8", "--samples", "all.npy", "--target", "ort-1.22-rocm"],
            "does not compute in INT8",
        ),
        (["--precision", "bf16", "--target", "rocm-6.4"], "rocm-7.0"),
        (["--precision", "bf16", "--opset", "17"], "--opset 22"),
        (["--precision", "bf16", "--fp16-io"], "--fp16-io"),
        (["--max-drop", "0.1"], "--data"),
        (["--data", "gone"], "does not exist"),
    ],
)
def test_refusals(command, flags, phrase):
    for name, rows in {"few": FEEDS[:3], "same": FEEDS[[0] * 20], "all": FEEDS}.items():
        np.save(name, rows)
    assert_refused(command("optimize", save(residual(), "net.onnx"), *flags), 2, phrase)


@pytest.mark.parametrize("factor", [1, 0, -1, 1.6])
def test_the_wide_limit_still_fails_a_wrong_int8_file(tmp_path, factor):
    model = onnx.load(quantized_by_the_runtime(tmp_path, "symmetric"))
    (scale,) = (each for each in model.graph.initializer if each.name == "table_scale")
    scale.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(factor), scale.name)
    )
    parity = compare(tmp_path, model, residual(), {"x": FEEDS})
    assert (parity.passed, parity.precision) == (factor == 1, "int8")


def test_a_stray_pair_does_not_loosen_the_limit(tmp_path):
    text = """g (float[1,16] x) => (float[1,16] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Tanh(d) }"""
    plain = build("g (float[1,16] x) => (float[1,16] y) { y = Tanh(x) }")
    parity = compare(tmp_path, build(text, s=0.03, z=np.int8(0)), plain, {"x": ROWS})
    assert (parity.passed, parity.tolerance) == (False, 1e-4)


def test_the_audit_warns_of_a_file_that_runs_in_float(command, workdir):
    outcome = command("audit", quantized_by_the_runtime(workdir, "mixed"))
    assert "3 × Conv: it runs in float, because its operands are uint8" in outcome.out
    assert "INT8" in outcome.out and "0 in integers, 4 in float" in outcome.out
    assert convert.audit("float.onnx").precision == "fp32"
