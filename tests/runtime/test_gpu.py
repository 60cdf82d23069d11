"""No test has a GPU. The worker runs the real CPU provider under an AMD provider's name instead."""

import sys

import numpy as np
import onnxruntime
import pytest

from convert.runtime import gpu
from tests.models import assert_refused, build, compare, optimize, run_plainly, save, small_cnn


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setitem(gpu._PROVIDERS, "rocm", "CPUExecutionProvider")


@pytest.mark.skipif(
    "MIGraphXExecutionProvider" in onnxruntime.get_available_providers(), reason="the provider is here"
)
@pytest.mark.parametrize("options", [["--provider", "migraphx"], ["--runtime", sys.executable]])
def test_a_provider_that_is_asked_for_is_never_replaced_by_the_cpu(command, workdir, options):
    assert_refused(
        command("optimize", save(small_cnn(), "m.onnx"), "--no-simplify", *options), 3, "not available"
    )
    assert list(workdir.glob("artifacts/*")) == []


def test_an_observed_result_is_kept_apart_from_the_emulated_one(tmp_path, cpu_as_gpu):
    parity = optimize(tmp_path, small_cnn(), fp16=True, provider="rocm").parity
    assert (parity.passed, parity.provider, parity.basis, parity.fp16_emulated) == (
        True,
        "rocm",
        "observed",
        False,
    )
    assert (parity.on_cpu.passed, parity.on_cpu.basis) == (True, "emulated")


def test_a_provider_that_hides_overflow_cannot_pass_a_model_alone(tmp_path, cpu_as_gpu):
    reference = build("g (float[2] x) => (float[2] y) { s = Mul(x, x)  r = Sqrt(s)  y = Div(x, r) }")
    model = build(
        """g (float[2] x) => (float[2] y) {
            h = Cast<to=10>(x)  s = Mul(h, h)  r = Sqrt(s)  u = Div(h, r)  y = Cast<to=1>(u) }"""
    )
    feed = {"x": np.float32([3, 300])}
    parity = compare(tmp_path, model, reference, feed, provider="rocm")
    hidden = run_plainly(model, feed)[0].tolist() == [1, 1]
    assert (parity.passed, parity.failures == [], parity.diagnosis.divergence.tensor) == (False, hidden, "s")


def test_a_crash_of_the_provider_fails_the_check(tmp_path):
    crashing = tmp_path / "python"
    crashing.write_text("#!/bin/sh\nkill -SEGV $$\n")
    crashing.chmod(0o755)
    parity = optimize(tmp_path, small_cnn(), runtime=crashing).parity
    assert (parity.passed, parity.failures[0].code, parity.diagnosis.stage) == (
        False,
        "provider-failed",
        "provider",
    )
    assert "SIGSEGV" in parity.failures[0].detail
