"""`bench`. No test here depends on how long anything takes."""

import json

import pytest

import convert
from convert.runtime.child.timing import time_calls
from tests.models import assert_refused, build, copying, optimize, save, small_cnn

QUICK = ["--runs", 7, "--warmup", 1]


def test_models_are_compared_across_providers_and_with_the_first(command, stand_in):
    wide = build("g (float[64,6] x) => (float[64,2,3] y) { y = Reshape(x, shape) }", shape=[64, 2, 3])
    files = [save(copying(), "b2.onnx"), save(wide, "b64.onnx")]
    outcome = command("bench", *files, "--runtime", stand_in("rocm").python, *QUICK, "--json")
    small, large = map(json.loads, outcome.out.splitlines())
    gpu, cpu = large["timings"]
    assert (outcome.code, small["batch"], large["batch"]) == (0, 2, 64)
    assert (gpu["provider"], gpu["placement"], gpu["runs"], cpu["provider"]) == ("rocm", "gpu", 7, "cpu")
    assert gpu["compile_seconds"] > 0 < gpu["median_ms"] <= gpu["p95_ms"]
    assert (gpu["speedup"], cpu["speedup"]) == (pytest.approx(gpu["throughput"] / cpu["throughput"]), 1)
    assert gpu["against_first_model"] == pytest.approx(gpu["throughput"] / small["timings"][0]["throughput"])


@pytest.mark.parametrize(
    ("op", "phrase"), [("Hardmax", "left every node to the CPU"), ("Relu", "Failed to call")]
)
def test_a_provider_that_does_not_run_the_model_gets_no_figure(command, stand_in, op, phrase):
    model = save(build(f"g (float[2,4] x) => (float[2,4] y) {{ y = {op}(x) }}"), "m.onnx")
    outcome = command("bench", model, "--runtime", stand_in("migraphx").python, *QUICK, "--json")
    gpu, cpu = outcome.json["timings"]
    assert (outcome.code, gpu["median_ms"], phrase in gpu["error"], cpu["error"]) == (1, None, True, None)


def test_a_table_and_markdown_and_a_bad_file_does_not_stop_the_rest(command, workdir):
    bundle = optimize(workdir, small_cnn(), fp16=True, output=workdir / "a|b").bundle
    outcome = command("bench", "missing.onnx", "source.onnx", "--provider", "cpu", *QUICK)
    assert (outcome.code, outcome.out.splitlines()[1].split()[:4]) == (2, ["source.onnx", "FP32", "cpu", "1"])
    lines = command(
        "bench", bundle.name, "--provider", "cpu", *QUICK, "--format", "markdown"
    ).out.splitlines()
    assert lines[0].startswith("| Model | Precision | Provider | Batch | Compile s |")
    assert lines[2].startswith(r"| a\|b | FP16 | cpu | 1 |")
    assert "in FP32" in lines[-2] and lines[-1] == "- No time here was measured on an AMD GPU."


def test_the_source_framework_stands_beside_it_but_a_manifest_runs_no_code(workdir):
    (workdir / "net.py").write_text("import torch\nopen('ran', 'w')\nbuild = lambda: torch.nn.Linear(4, 3)\n")
    bundle = convert.export("net.py:build", inputs=["x:2x4"], simplify=False, trust_code=True).bundle
    (workdir / "ran").unlink()
    (refused,) = convert.bench(bundle, providers=["cpu"], runs=5)
    assert (len(refused.timings), "--trust-code" in refused.notes[0], (workdir / "ran").exists()) == (
        1,
        True,
        False,
    )
    (result,) = convert.bench(bundle, providers=["cpu"], runs=5, trust_code=True)
    assert [(each.provider, each.runs) for each in result.timings] == [("cpu", 5), ("pytorch-cpu", 5)]


def test_the_first_call_and_the_warm_up_are_not_among_the_latencies():
    calls = []
    figures = time_calls(lambda: calls.append(1), runs=20, warmup=3, seconds=60)
    assert (len(calls), len(figures["latencies"])) == (24, 20)
    assert len(time_calls(lambda: None, runs=20, warmup=3, seconds=0)["latencies"]) == 5


def test_bad_options(command):
    assert_refused(command("bench", "m.onnx", "--runs", 0), 2, "--runs")
    assert_refused(command("bench", "m.onnx", "--provider", "tpu"), 2, "migraphx")
