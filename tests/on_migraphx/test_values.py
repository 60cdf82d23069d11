"""Faults that show only at some values or in FP16, and what the CPU provider must not be trusted with."""

import numpy as np
import onnx
import pytest

import convert
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET, computing_python
from tests.models import build, kept, normal, optimize, run_plainly, save

CHECKED = {"placement_gate": True, "target": TARGET}


@pytest.mark.parametrize(("largest", "passes"), [(2**20, True), (2**25, False)])
def test_integers_that_float32_cannot_hold_fail(tmp_path, largest, passes):
    model = build("g (int64[4] x) => (int64[4] y) { y = Add(x, one) }", one=np.int64(1))
    result = optimize(tmp_path, model, {"x": np.arange(4) + largest}, **CHECKED)
    codes = [each.code for each in result.audit.warnings if each.changes_results]
    assert (result.passed, codes) == (passes, [] if passes else ["value-out-of-range"])


def test_a_variance_stays_in_fp32(tmp_path):
    text = """g (float[2,64] x) => (float[2,1] y) {
        m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  q = Mul(d, d)  y = ReduceMean<axes=[1]>(q) }"""
    model, feed = build(text), {"x": normal(2, 64) + 30}
    result = optimize(tmp_path, model, feed, fp16=True, **CHECKED)
    oracle = Oracle()
    fault = oracle.fault(result.model, [feed], [run_plainly(model, feed)], 2e-2)
    oracle.close()
    assert (result.passed, kept(result)["y"], fault) == (True, "variance", None)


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
