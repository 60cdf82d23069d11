"""The whole path on a real AMD card. CONVERT_TEST_RUNTIME names the interpreter, as --runtime does."""

import os

import pytest

import convert
from convert.data.images import PHOTOGRAPHS
from convert.runtime.doctor.machine import this_machine
from tests.models import build, optimize

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not this_machine().gpus(), reason="there is no AMD GPU")]
ON_GPU = {"runtime": os.environ.get("CONVERT_TEST_RUNTIME"), "require_gpu": True}


def test_the_machine_is_ready():
    result = convert.doctor(runtime=ON_GPU["runtime"])
    assert result.passed, [each for each in result.findings if each.level == "error"]


@pytest.mark.parametrize("fp16", [False, True])
def test_resnet50_from_export_to_a_photograph(workdir, needs_hub, fp16):
    needs_hub("hf:timm/resnet50.a1_in1k")
    result = convert.export("resnet50", fp16=fp16, **ON_GPU)
    assert (result.passed, result.parity.basis) == (True, "observed"), result.parity.failures
    audit = convert.audit(result.bundle, live=True, **ON_GPU)
    assert (audit.outcome, audit.live.agrees) == ("gpu", True), audit.live.differences
    validation = convert.validate(result.bundle, **ON_GPU)
    assert (validation.passed, validation.recorded) == (True, True)
    cat = next(path for path in PHOTOGRAPHS if path.stem == "cat")
    assert convert.run(result.bundle, cat, **ON_GPU).results[0].classes[0].label in (
        "tabby",
        "tiger cat",
        "Egyptian cat",
    )
    (bench,) = convert.bench(result.bundle, runs=10, **ON_GPU)
    assert (bench.passed, bench.timings[0].placement) == (True, "gpu")


def test_rewritten_operators_compute_the_same_there(workdir):
    text = """g (float[1,2,6,6] x, float[1,4,4,2] grid) => (float[1,2,4,4] y) {
        missing = IsNaN(x)  clean = Where(missing, zero, x)  y = GridSample(clean, grid) }"""
    result = optimize(workdir, build(text, zero=0.0), rewrite=True, placement_gate=True, **ON_GPU)
    assert (result.passed, result.parity.placement["outcome"]) == (True, "gpu"), result.parity.failures


def test_pytorch_computes_the_reference_there(workdir):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch is no ROCm build")
    result = convert.export("resnet18", weights="random", reference_device="cuda", **ON_GPU)
    assert (result.passed, " on cuda (" in result.parity.reference) == (True, True)
