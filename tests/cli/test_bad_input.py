import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.models import assert_refused, build, normal, save, small_cnn


def external(path, location):
    model = build("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (path.parent.parent / "secret.bin").write_bytes(bytes(8))
    path.write_bytes(model.SerializeToString())


BAD_FILES = {
    "missing": (lambda path: None, "not exist"),
    "empty": (lambda path: path.write_bytes(b""), "empty"),
    "truncated": (lambda path: path.write_bytes(small_cnn().SerializeToString()[:400]), "truncated"),
    "not ONNX": (lambda path: path.write_text("name,score\ncat,1\n"), "not an ONNX"),
    "Git LFS pointer": (
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "git lfs pull",
    ),
    "folder": (lambda path: path.mkdir(), "folder"),
    "missing data": (lambda path: external(path, "weights.bin"), "weights.bin"),
    "data above": (lambda path: external(path, "../secret.bin"), "outside"),
    "data elsewhere": (lambda path: external(path, str(path.parent.parent / "secret.bin")), "outside"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_model_file(command, workdir, case):
    write, phrase = BAD_FILES[case]
    (workdir / "models").mkdir()
    write(workdir / "models/bad.onnx")
    good = save(small_cnn(), "good.onnx")
    assert_refused(command("optimize", "models/bad.onnx"), 2, "bad.onnx", phrase)
    assert_refused(command("validate", "models/bad.onnx", "--against", good), 2, "bad.onnx", phrase)
    assert_refused(command("validate", good, "--against", "models/bad.onnx"), 2, "bad.onnx", phrase)
    assert not (workdir / "artifacts").exists()


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) { y = NoSuchOperator(x) }",
        "g (float[2] x) => (float[2] y) { y = Add(x, nowhere) }",
        "g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }",
        "g (float[2] x, int64[2] n) => (float[2] y) { y = Add(x, n) }",
        "g (float[2,3] x) => (float[2,3] y) { y = MatMul(x, x) }",
        "g (float[2] x) => (float[2] y) { y = Gather(x) }",
        "g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }",
        "g () => (float y) { y = Constant<value_float=1.0>() }",
    ],
)
def test_a_graph_that_cannot_run(command, text):
    assert_refused(command("optimize", save(build(text), "bad.onnx"), "--fp16"), 2)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["resnet05"], "Did you mean resnet50"),
        (["ResNet-50"], "Did you mean resnet50"),
        (["r3d_18"], "a video or a quantized model"),
        (["model.onnx"], "convert optimize model.onnx"),
        (["net.py:build"], "net.py does not exist"),
        (["net.py"], "net.py:build"),
        (["model.xyz"], "what kind of source"),
        (["gone.keras"], "No such file"),
        (["timm:resnet51"], "Did you mean"),
        (["resnet18", "--nchw"], "only to TensorFlow"),
        (["nowhere.toml"], "No such file"),
        (["hf:not a name"], "hf:ORG/NAME"),
        (["resnet18", "--weights", "IMAGENET1K_V9"], "Did you mean IMAGENET1K_V1"),
        (["resnet18", "--input", "input:1x3xHxW"], "NAME:1x3x224x224"),
        (["resnet18", "--input", "input:1x224x224x3"], "batch x 3 x height x width"),
        (["resnet18", "--input", "input:2x3x8x8", "--batch", "4"], "contradicts"),
        (["resnet18", "--batch", "0"], "1 or more"),
        (["resnet18", "--batch", "1000000"], "the limit"),
        (
            ["squeezenet1_1", "--weights", "random", "--input", "input:1x3x2x2"],
            "does not accept input:1x3x2x2",
        ),
        (["resnet18", "--opset", "21", "--target", "rocm-6.0"], "rocm-6.0 cannot load opset 21"),
        (["resnet18", "--opset", "99"], "--opset 17"),
        (["resnet18", "--target", "rocm6.4"], "Did you mean rocm-6.4"),
        (["resnet18", "--provider", "tensorrt"], "one of auto, cpu, migraphx, rocm, cuda"),
        (["resnet18", "--runtime", "no-such-python"], "is not a program"),
        (["resnet18", "--samples", "nowhere"], "do not exist"),
        (["resnet18", "--tolerance", "nan"], "a number above 0"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_bad_request(command, workdir, arguments, phrase):
    assert_refused(command("export", *arguments), 2, phrase)
    assert list(workdir.iterdir()) == []


def test_an_unknown_recipe_key(command, workdir):
    (workdir / "mine.toml").write_text('source = "resnet18"\npercision = "fp16"')
    assert_refused(command("export", "mine.toml"), 2, "mine.toml", "'percision'", "Did you mean precision")


@pytest.mark.parametrize("folder", ["/proc/bundle", "file/bundle", "x" * 300])
def test_an_unwritable_output_folder_is_refused_before_any_work(command, workdir, folder):
    (workdir / "file").touch()
    outcome = command("export", "resnet18", "-o", folder)
    assert_refused(outcome, 2, "Cannot write to", "-o")
    assert outcome.err.startswith("Error")


def test_files_with_other_inputs_cannot_be_compared(command):
    other = save(build("g (float[2] a) => (float[2] y) { y = Neg(a) }"), "other.onnx")
    assert_refused(command("validate", save(small_cnn(), "m.onnx"), "--against", other), 2, "takes x:1x3x8x8")


def test_samples_that_the_model_rejects(command):
    model = save(build("g (int64[2] x) => (float[2] y) { y = Gather(table, x) }", table=normal(3)), "m.onnx")
    np.save("x.npy", [0, 7])
    assert_refused(command("optimize", model, "--samples", "x.npy"), 2, "out of data bounds", "--samples")


def test_with_json_an_error_is_one_object(command):
    outcome = command("optimize", "nowhere.onnx", "--json")
    assert (outcome.code, list(outcome.json), outcome.json["model"]) == (
        2,
        ["model", "error"],
        "nowhere.onnx",
    )


@pytest.mark.parametrize(
    ("absent", "arguments", "extra"),
    [
        ("torchvision", ["export", "resnet18"], "torch"),
        ("onnxruntime", ["optimize", "m.onnx"], "cpu"),
        ("torch", ["export", "hf:./m"], "hub"),
    ],
)
def test_a_missing_extra_gives_exit_3_and_the_command(workdir, absent, arguments, extra):
    script = f"import sys; sys.modules[{absent!r}] = None; from convert.cli.main import main; main()"
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (run.returncode, len(run.stderr.splitlines())) == (3, 2)
    assert f"pip install 'onnx-amd-convert[{extra}]'" in run.stderr
