"""One folder of compiled programs for many models, on the real MIGraphX."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import convert
from tests.amd.real_migraphx import WHEELS, computing_python
from tests.models import assert_refused, build, half_declined, normal, optimize, save, small_cnn
from tests.serving.serving_python import served

VARIABLE = "ORT_MIGRAPHX_MODEL_CACHE_PATH"
RELEASED = Path(__file__).parents[1] / "released/bundle-format-1"


def plain_answer(bundle, cache, model="model.onnx"):
    """By the manifest's own example."""
    example = json.loads((bundle / "manifest.json").read_text())["serving"]["example"]
    script = example.replace("model.onnx", str(model)) + "print(outputs[0].ravel().tolist())"
    environment = os.environ | {VARIABLE: str(cache)}
    return json.loads(
        subprocess.check_output([computing_python(), "-c", script], cwd=bundle, env=environment)
    )


def split(weights):
    text = "g (float[2,4] x) => (float[2,4] y) { a = Relu(x)  b = Shrink(a)  y = MatMul(b, w) }"
    return build(text, w=weights)


@pytest.mark.parametrize(
    "models",
    [
        [small_cnn(), small_cnn(w2=normal(4, 5, seed=9))],
        [
            small_cnn("LeakyRelu<alpha=0.1>", b1=-9 + normal(4)),
            small_cnn("LeakyRelu<alpha=0.5>", b1=-9 + normal(4)),
        ],
        [split(normal(4, 4)), split(normal(4, 4, seed=1))],
    ],
    ids=["weights", "attributes", "second partition"],
)
def test_bundles_that_share_a_folder_give_their_own_answers(workdir, models):
    (cache := workdir / "cache").mkdir()
    for at, model in enumerate(models):
        bundle = optimize(workdir, model, output=workdir / str(at)).bundle
        want = np.load(bundle / "reference.npz")["0/y"].ravel()
        np.testing.assert_allclose(plain_answer(bundle, cache), want, atol=1e-4)


def test_files_without_a_stamp_do_collide_but_not_in_our_commands(workdir, monkeypatch):
    (cache := workdir / "cache").mkdir()
    bundle, answers = optimize(workdir, small_cnn()).bundle, []
    for seed in (2, 9):
        (workdir / str(seed)).mkdir()
        file = save(small_cnn(w2=normal(4, 5, seed=seed)), workdir / f"{seed}/bare.onnx")
        answers.append(plain_answer(bundle, cache, file))
    assert answers[0] == answers[1]
    monkeypatch.setenv(VARIABLE, str(cache))
    before, options = set(cache.iterdir()), {"runtime": computing_python(), "require_gpu": True}
    assert (
        convert.validate(file, against=file, **options).passed and convert.validate(bundle, **options).passed
    )
    assert set(cache.iterdir()) == before
    script = f"try:\n    convert.load('{file}')\nexcept convert.BadInputError as error:\n    print(error)"
    assert "has no stamp" in served(script, computing_python())


def test_a_stamp_follows_the_content_and_leaves_the_ports_alone(workdir):
    def stamp(result):
        graph = onnx.load(result.model).graph
        assert [it.name for it in (*graph.input, *graph.output)] == ["x", "y"]
        return graph.node[0].output[0].rpartition(".")[2]

    first = optimize(workdir, small_cnn(), output="first")
    again = optimize(workdir, onnx.load(first.model), cache=False)
    assert first.model.read_bytes() == again.model.read_bytes()
    assert stamp(first) != stamp(optimize(workdir, small_cnn(), fp16=True))


def test_a_warm_up_fills_the_folder_that_a_server_then_uses(command, workdir):
    model = build("g (float[N,4] x) => (float[N,4] y) { y = MatMul(x, w) }", w=normal(4, 4))
    bundle = optimize(workdir, model, buckets=["batch=1,2"]).bundle
    line = ["validate", bundle, "--runtime", computing_python(), "--compile-cache", "cache"]
    first = command(*line, "--json").json
    assert (first["passed"], first["warm_up"]["new_programs"]) == (True, 2) and first["warm_up"][
        "saved_seconds"
    ] >= 0
    programs = set(Path("cache").iterdir())
    plain_answer(bundle, workdir / "cache")
    assert set(Path("cache").iterdir()) == programs
    script = f"""for folder in ("cache", "new"):
        print(convert.load("{bundle}", compile_cache=folder).warm_up.new_programs)"""
    assert served(script, computing_python()).split() == ["0", "2"]
    assert_refused(command("validate", bundle, "--compile-cache", "cache"), 3, "needs the MIGraphX provider")
    assert_refused(command("validate", shutil.copytree(RELEASED, "old"), *line[2:]), 2, "has no stamp")


@pytest.mark.parametrize("target", WHEELS)
def test_an_input_of_unknown_rank_does_not_crash_the_live_audit(workdir, target):
    (model := small_cnn()).graph.input[0].type.tensor_type.ClearField("shape")
    options = {"live": True, "runtime": computing_python(target)}
    file = save(model, "m.onnx")
    assert convert.audit(file, **options).outcome == convert.audit(file, cache=False, **options).outcome


def test_the_provider_list_holds_the_rocm_provider_where_the_verdict_needs_it(command):
    outcome = command(
        "optimize", save(half_declined(), "m.onnx"), "--target", "rocm-6.4", "--no-rewrite", "-o", "out"
    )
    names = ["MIGraphXExecutionProvider", "ROCMExecutionProvider", "CPUExecutionProvider"]
    assert json.loads(Path("out/manifest.json").read_text())["serving"]["providers"] == names
    assert ", ".join(names) in outcome.out and "run on the ROCm provider" in outcome.out
    assert_refused(
        command("package", "out", "--format", "triton", "-o", "models"), 2, "needs the ROCm provider"
    )
