"""`validate` on the real AMD wheels, and in the oldest interpreter that it supports."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import convert
from tests.amd.runtimes import oldest_runtime
from tests.models import (
    assert_refused,
    build,
    compare,
    copying,
    half_declined,
    optimize,
    run_plainly,
    small_cnn,
)


def codes(parity):
    return {failure.code for failure in parity.failures}


def validations(bundle):
    return json.loads((bundle / "manifest.json").read_text())["validations"]


@pytest.mark.parametrize("provider", ["migraphx", "rocm"])
def test_a_provider_that_computes_nothing_fails(command, workdir, stand_in, provider):
    bundle = optimize(workdir, small_cnn(), fp16=True).bundle
    outcome = command(
        "validate", bundle, "--provider", provider, "--runtime", stand_in(provider).python, "--json"
    )
    parity = outcome.json["parity"]
    assert (outcome.code, parity["passed"], parity["provider"], parity["basis"]) == (
        1,
        False,
        provider,
        "observed",
    )
    assert (parity["placement"]["outcome"], parity["diagnosis"]["stage"]) == ("gpu", "provider")
    assert (parity["on_cpu"]["passed"], parity["on_cpu"]["basis"], parity["fp16_emulated"]) == (
        True,
        "emulated",
        False,
    )
    assert command("validate", bundle, "--provider", "cpu").code == 0
    assert [entry["passed"] for entry in validations(bundle)] == [False, True]
    assert "failed validation" in (bundle / "report.html").read_text()


def test_a_provider_that_computes_passes_and_export_takes_its_target(tmp_path, stand_in):
    result = optimize(
        tmp_path, copying(), runtime=stand_in("rocm").python, require_gpu=True, placement_gate=True
    )
    parity = result.parity
    assert (result.passed, parity.basis, parity.provider, parity.on_cpu.basis) == (
        True,
        "observed",
        "rocm",
        "cpu",
    )
    assert (result.audit.basis, result.audit.target) == ("predicted", "ort-1.22-rocm")
    assert (parity.runtime["onnxruntime"], parity.placement["agrees"]) == ("1.22.2", True)


@pytest.mark.parametrize("provider", ["migraphx", "rocm"])
def test_right_results_from_the_cpu_are_no_validation_on_the_gpu(tmp_path, stand_in, provider):
    model = build("g (float[2,4] x) => (float[2,4] y) { y = Hardmax(x) }")
    bundle = optimize(tmp_path, model, allow_cpu=["Hardmax"]).bundle
    parity = convert.validate(bundle, runtime=stand_in(provider).python).parity
    assert (parity.passed, codes(parity), parity.outputs[0].relative_error) == (False, {"not-on-gpu"}, 0)


def test_a_node_on_the_cpu_fails_unless_the_bundle_or_the_caller_allows_it(tmp_path, stand_in):
    python = stand_in("rocm").python
    bundle = optimize(tmp_path, half_declined("Hardmax"), placement_gate=True, target="rocm-7.2").bundle
    parity = convert.validate(bundle, runtime=python).parity
    assert (codes(parity), parity.placement["on_cpu"]) == (
        {"not-on-gpu"},
        [{"name": "node_middle", "op": "Hardmax"}],
    )
    assert convert.validate(bundle, runtime=python, allow_cpu=["Hardmax"]).passed
    optimize(tmp_path, half_declined("Hardmax"), placement_gate=True, allow_cpu=["Hardmax"])
    assert convert.validate(bundle, runtime=python).passed


def test_a_runtime_that_hides_overflow_cannot_pass_a_model_alone(tmp_path):
    reference = build("g (float[2] x) => (float[2] y) { s = Mul(x, x)  r = Sqrt(s)  y = Div(x, r) }")
    model = build(
        """g (float[2] x) => (float[2] y) {
            h = Cast<to=10>(x)  s = Mul(h, h)  r = Sqrt(s)  u = Div(h, r)  y = Cast<to=1>(u) }"""
    )
    feed = {"x": np.float32([3, 300])}
    parity = compare(tmp_path, model, reference, feed, runtime=sys.executable, provider="cpu")
    hidden = run_plainly(model, feed)[0].tolist() == [1, 1]
    assert (parity.passed, parity.failures == [], parity.diagnosis.divergence.tensor) == (False, hidden, "s")


def test_the_oldest_runtime_needs_no_onnx_and_no_torch(command, workdir):
    python = oldest_runtime().python
    for module in ("onnx", "torch", "convert"):
        assert subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode
    outcome = command(
        "validate", optimize(workdir, small_cnn(), fp16=True).bundle, "--runtime", python, "--json"
    )
    parity = outcome.json["parity"]
    assert (outcome.code, parity["runtime"]["onnxruntime"], parity["provider"]) == (0, "1.17.0", "cpu")
    assert (parity["basis"], parity["on_cpu"]["basis"]) == ("cpu", "emulated")
    assert convert.bench("bundle", runtime=python, runs=5)[0].passed
    too_new = convert.validate(optimize(workdir, small_cnn(), opset=22).bundle, runtime=python).parity
    assert (codes(too_new), "--target" in too_new.diagnosis.fix) == ({"provider-failed"}, True)


def test_an_install_without_a_runtime_or_a_framework_borrows_the_other_one(workdir):
    hidden = "import sys; sys.modules.update(onnxruntime=None, torch=None); import convert.__main__"
    line = [
        sys.executable,
        "-c",
        hidden,
        "validate",
        optimize(workdir, small_cnn(), fp16=True).bundle,
        "--json",
    ]
    done = subprocess.run([*line, "--runtime", oldest_runtime().python], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["parity"]["on_cpu"]["outputs"][0]["relative_error"] > 1e-5


def test_results_are_added_to_the_bundle_and_none_is_lost(tmp_path):
    released = shutil.copytree(Path(__file__).parent.parent / "released/bundle-format-1", tmp_path / "bundle")
    before = json.loads((released / "manifest.json").read_text())
    assert not convert.validate(released, record=False).recorded
    assert json.loads((released / "manifest.json").read_text()) == before
    with ThreadPoolExecutor(4) as pool:
        assert all(result.recorded for result in pool.map(convert.validate, [released] * 4))
    after = json.loads((released / "manifest.json").read_text())
    assert (len(after.pop("validations")), after) == (4, before)
    assert len(list(released.iterdir())) == 5


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_bundle_is_validated_all_the_same(tmp_path):
    bundle = optimize(tmp_path, small_cnn()).bundle
    bundle.chmod(0o555)
    result = convert.validate(bundle)
    bundle.chmod(0o755)
    assert (result.passed, result.recorded, "not added" in result.parity.notes[-1]) == (True, False, True)


def test_a_manifest_cannot_name_the_program_to_run(tmp_path):
    manifest = optimize(tmp_path, small_cnn()).bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"runtime": null', '"runtime": "/no/such/program"', 1))
    assert convert.validate(manifest.parent).passed


def test_a_reference_device_that_is_not_there_is_refused(command):
    line = ["export", "squeezenet1_1", "--weights", "random", "--reference-device"]
    assert_refused(command(*line, "cuda:99"), 3, "has no cuda:99")
    assert_refused(command(*line, "tpu"), 2, "cpu, cuda or cuda:N")
    assert_refused(command("export", "keras:ResNet50", "--reference-device", "cuda"), 2, "only to PyTorch")
