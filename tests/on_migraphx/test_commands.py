"""The commands on providers that compute: both PyPI wheels, and MIGraphX's own reference target."""

import json

import numpy as np
import pytest

import convert
from tests.amd.real_migraphx import WHEELS, computing_python
from tests.models import assert_refused, build, normal, optimize, run_plainly, save, small_cnn

NO_GPU = "not run on an AMD GPU"


def wrong_bundle(folder):
    """It passes on the CPU, and MIGraphX computes it wrongly."""
    text = """g (float[1,2,6,6] x) => (float[1,2,12,12] y) {
        y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w) }"""
    return optimize(folder, build(text, w=normal(2, 2, 3, 3))).bundle


@pytest.fixture(params=WHEELS)
def on_provider(request):
    return "--require-gpu", "--runtime", computing_python(request.param)


def test_validation_passes_a_sound_bundle_and_fails_a_wrong_one(command, workdir, on_provider):
    sound = command("validate", optimize(workdir, small_cnn()).bundle, *on_provider, "--json")
    parity = json.loads(sound.out)["parity"]
    assert (sound.code, parity["basis"], parity["provider"]) == (0, "observed", "migraphx")
    wrong = command("validate", wrong_bundle(workdir), *on_provider)
    assert wrong.code == 1 and "only on the migraphx provider" in " ".join(wrong.out.split())


@pytest.mark.parametrize("target", WHEELS)
def test_the_live_audit_agrees(command, target):
    file = save(small_cnn(), "net.onnx")
    seen = json.loads(command("audit", file, "--live", "--runtime", computing_python(target), "--json").out)
    assert (seen["basis"], seen["outcome"], seen["live"]["agrees"]) == ("observed", "gpu", True)


def test_run_and_bench_use_the_provider(command, workdir, on_provider):
    bundle, feed = optimize(workdir, small_cnn()).bundle, {"x": normal(1, 3, 8, 8)}
    np.savez("x.npz", **feed)
    provider = {"require_gpu": True, "runtime": on_provider[-1]}
    ran = convert.run(bundle, "x.npz", **provider)
    assert ran.provider == "migraphx"
    np.testing.assert_allclose(ran.results[0].outputs["y"], run_plainly(small_cnn(), feed)[0], atol=1e-4)
    timed = command("bench", bundle, *on_provider, "--runs", 2, "--warmup", 1, "--json")
    assert timed.code == 0 and '"migraphx"' in timed.out


def test_the_reference_target_finds_a_fault_and_is_no_gpu(command, workdir):
    reference = "--provider", "migraphx-ref", "--runtime", computing_python()
    bundle = optimize(workdir, small_cnn(), fp16=True).bundle
    sound = command("validate", bundle, *reference)
    assert sound.code == 0 and NO_GPU in sound.out.splitlines()[-1]
    parity = json.loads(command("validate", bundle, *reference, "--json").out)["parity"]
    assert parity["basis"] == "reference" and "cutting bits off" in " ".join(parity["notes"])
    assert_refused(command("validate", bundle, *reference, "--require-gpu"), 2, "migraphx-ref")
    assert command("validate", wrong_bundle(workdir), *reference).code == 1


def test_the_reference_target_sorts_many_rows_rightly(workdir):
    text = "g (float[4000,16] x) => (float[4000,4] y) { y, chosen = TopK(x, k) }"
    bundle = optimize(workdir, build(text, k=[4])).bundle
    assert convert.validate(bundle, provider="migraphx-ref", runtime=computing_python()).passed
