"""`convert package`. The slow group gives the same configurations to a real Triton server."""

import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import onnx
import pytest

import convert
from convert.sources.onnx_file import RANDOM_WEIGHTS_KEY
from tests.amd.real_migraphx import computing_python
from tests.deployment.bundles import bundle_of_kind
from tests.models import assert_refused, half_declined, normal, optimize, run_plainly, small_cnn
from tests.watching import listing

RELEASED = Path(__file__).parents[1] / "released"


def triton(bundle, **options):
    return convert.package(bundle, format="triton", output="models", **options)


def test_a_repository_selects_migraphx_and_holds_the_warm_up_and_the_labels(workdir):
    bundle = bundle_of_kind(workdir, "labels")
    (model,) = triton(bundle, compile_cache="/var/cache/amd").models
    config = (model.folder / "config.pbtxt").read_text()
    for line in (
        'input { name: "x" data_type: TYPE_FP16 dims: [1, 3, 8, 8] }',
        'output { name: "y" data_type: TYPE_FP16 dims: [1, 5] label_filename: "labels.txt" }',
        'parameters { key: "precision_mode" value: "FP32" }',
        'parameters { key: "migraphx_model_cache_dir" value: "/var/cache/amd" }',
        'name: "migraphx"',
        "max_batch_size: 0",
    ):
        assert line in config
    assert (model.folder / "1/model.onnx").read_bytes() == (bundle / "model.onnx").read_bytes()
    assert (model.folder / "labels.txt").read_text().splitlines() == ["cat", "two lines", "c", "d", "é"]
    sample = np.load(bundle / "inputs.npz")["x"][0]
    assert (model.folder / "warmup/input0").read_bytes() == sample.astype(np.float16).tobytes()


def test_an_open_batch_is_batched_and_each_bucket_is_a_model(command, workdir):
    config = (
        triton(bundle_of_kind(workdir, "open"), max_batch=16).models[0].folder / "config.pbtxt"
    ).read_text()
    for line in (
        "max_batch_size: 16",
        "dynamic_batching",
        "dims: [6, 4]",
        "dims: [1] reshape",
        'batch" value: "16"',
    ):
        assert line in config
    assert_refused(
        command("package", "open", "--format", "triton", "-o", "m", "--max-batch", 6), 2, "powers of two"
    )
    with pytest.raises(convert.BadInputError, match="takes no scalar"):
        triton(bundle_of_kind(workdir, "scalar"))
    triton(bundle_of_kind(workdir, "buckets"))
    assert listing(Path("models")) == ["buckets-batch1", "buckets-batch4", "open"]
    assert run_plainly("models/buckets-batch4/1/model.onnx", {"x": normal(4, 6, 4)})[1].shape == (4,)


def test_a_new_version_stands_beside_the_old_one(workdir):
    def packaged(model):
        return triton(optimize(workdir, model).bundle)

    assert [(it.version, it.is_new) for _ in "12" for it in packaged(small_cnn()).models] == [
        (1, True),
        (1, False),
    ]
    first, config = Path("models/source/1/model.onnx").read_bytes(), Path("models/source/config.pbtxt")
    config.write_text(edited := config.read_text().replace("count: 1", "count: 3"))
    second = packaged(small_cnn("Elu"))
    assert second.models[0].version == 2 and "has been edited" in second.notes[-1]
    with pytest.raises(convert.BadInputError, match="other inputs, outputs or labels"):
        packaged(half_declined())
    assert (Path("models/source/1/model.onnx").read_bytes(), config.read_text()) == (first, edited)
    assert listing(Path("models/source")) == ["1", "2", "config.pbtxt", "warmup"]
    assert listing(workdir) == ["bundle", "models", "source.onnx"]


@pytest.mark.parametrize("form", ["triton", "mlflow"])
def test_what_must_not_be_deployed_is_refused_unless_allowed(command, workdir, form):
    def package(bundle, *flags):
        return command("package", bundle, "--format", form, "-o", f"out-{Path(bundle).name}", *flags)

    failed = optimize(workdir, half_declined(), placement_gate=True).bundle
    onnx.helper.set_model_props(model := small_cnn(), {RANDOM_WEIGHTS_KEY: "seed 0"})
    random, sound = (
        optimize(workdir, it, output=name).bundle for name, it in (("r", model), ("s", small_cnn()))
    )
    assert_refused(package(failed), 2, "failed its placement", "--allow-failed")
    assert_refused(package(random), 2, "random weights", "--allow-random")
    convert.validate(sound)
    assert_refused(package(sound, "--require-gpu"), 2, "not passed a validation on an AMD GPU")
    assert not list(workdir.glob("out-*"))
    convert.validate(sound, runtime=computing_python())
    flags = {failed: "--allow-failed", random: "--allow-random", sound: "--require-gpu"}
    assert [package(*each).code for each in flags.items()] == [0, 0, 0]
    (sound / "model.onnx").write_bytes(b"")
    assert_refused(package(sound), 2, "not the file that the manifest records")


@pytest.mark.parametrize("form", ["triton", "mlflow"])
def test_someones_files_are_never_replaced(command, workdir, form):
    (mine := workdir / "out/source/notes.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    bundle = optimize(workdir, small_cnn()).bundle
    for output in ("out", mine, bundle / "inside"):
        assert_refused(command("package", bundle, "--format", form, "-o", output), 2)
    assert mine.read_text() == "mine" and listing(workdir / "out") == ["source"]


@pytest.mark.parametrize("kind", ["labels", "names", "scalar", "open", "released"])
def test_mlflow_gives_the_stored_outputs(workdir, kind):
    bundle = (
        shutil.copytree(RELEASED / "bundle-format-1", workdir / kind)
        if kind == "released"
        else bundle_of_kind(workdir, kind)
    )
    for _ in "12":
        convert.package(bundle, format="mlflow", output="model")
    model, want = mlflow.pyfunc.load_model("model"), np.load(bundle / "reference.npz")
    types = {it.name: it.type for it in model.metadata.get_input_schema().inputs}
    got = model.predict(
        {name: np.asarray(each[0], types[name]) for name, each in np.load(bundle / "inputs.npz").items()}
    )
    for name, each in got.items():
        np.testing.assert_allclose(each, want[f"0/{name}"], atol=0.02 * abs(want[f"0/{name}"]).max())
    assert model.metadata.flavors["onnx"]["providers"][0] == ["MIGraphXExecutionProvider", {"device_id": "0"}]
    assert model.metadata.metadata["convert"]["parity"]["passed"] is True
    assert json.loads(next(Path("model").rglob("manifest.json")).read_text())["passed"]
    assert "convert.stamp" in [it.key for it in onnx.load("model/model.onnx").metadata_props]


def test_mlflow_says_what_it_cannot_serve(command, workdir):
    line = ["--format", "mlflow", "-o", "model"]
    assert_refused(command("package", bundle_of_kind(workdir, "buckets"), *line), 2, "holds 2 graphs")
    assert command("package", "buckets/batch4.onnx", *line).code == 0
    assert_refused(
        command("package", optimize(workdir, small_cnn(), target="plugin").bundle, *line), 2, "plugin"
    )
