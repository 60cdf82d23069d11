import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import convert
from convert.recipe.load import find_recipe, with_options
from convert.sources.opening import open_source
from tests.models import run_plainly

QUICK = {"simplify": False, "target": "ort-1.27-migraphx"}
SUBCLASSED = """
import keras

class Net(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.dense, self.norm = keras.layers.Dense(width), keras.layers.BatchNormalization()

    def call(self, inputs, training=False):
        hidden = self.norm(self.dense(inputs["left"] * inputs["right"]), training=training)
        return {"hidden": hidden, "summary": {"mean": keras.ops.mean(hidden, axis=1)}}
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    subprocess.run([sys.executable, Path(__file__).with_name("tensorflow_files.py"), folder], check=True)
    return folder


def slow(*case):
    """Each case imports TensorFlow anew, so the default group has only one or two of a kind."""
    return pytest.param(*case, marks=pytest.mark.slow)


def ports(result):
    sides = (result.manifest[side] for side in ("inputs", "outputs"))
    return [{port["name"]: port["shape"] for port in side} for side in sides]


@pytest.mark.parametrize(
    ("source", "options", "names"),
    [
        ("sequential.keras", {}, ("image", "classes")),
        slow("sequential.h5", {}, ("image", "classes")),
        ("exported", {}, ("image", "output_0")),
        ("model.tflite", {}, ("image", "output_0")),
        slow("frozen.pb", {}, ("pixels", "Identity")),
        ("frozen.pb", {"outputs": ["classes"], "inputs": ["1x16x16x3"]}, ("pixels", "classes")),
    ],
)
def test_each_format_gives_the_saved_models_own_results(files, workdir, source, options, names):
    result = convert.export(files / source, **QUICK, **options)
    assert (result.passed, result.opset, result.audit.outcome) == (True, 17, "gpu")
    assert ports(result) == [{names[0]: [1, 16, 16, 3]}, {names[1]: [1, 5]}]
    assert result.parity.reference.startswith("TensorFlow")
    known = np.load(files / "known.npz")
    np.testing.assert_allclose(
        run_plainly(result.model, {names[0]: known["image"]})[0], known["classes"], atol=1e-5
    )
    assert str(files).encode() not in result.model.read_bytes()


def test_nchw_removes_the_layout_transposes(files, command):
    outcome = command("export", files / "sequential.keras", "--nchw", "--fp16", "--batch", 2, "--json")
    assert (outcome.code, outcome.json["layout_transposes"]) == (0, 0)
    assert outcome.json["inputs"][0]["shape"] == [2, 3, 16, 16]
    assert outcome.json["model"] == "artifacts/sequential-fp16-b2/model.onnx"
    assert "Transpose" not in {node.op_type for node in onnx.load(outcome.json["model"]).graph.node}


@pytest.mark.slow
def test_several_inputs_and_outputs_keep_their_names_and_order(files, workdir):
    result = convert.export(files / "functional.keras", **QUICK)
    assert result.passed
    assert [list(side.items()) for side in ports(result)] == [
        [("tokens", [1, 6]), ("extra", [1, 4])],
        [("topic", [1, 2]), ("score", [1, 1])],
    ]


def test_a_saved_model_by_its_default_signature(files, workdir):
    result = convert.export(files / "served", batch=3, **QUICK)
    assert result.passed
    assert ports(result) == [{"features": [3, 4]}, {"logits": [3, 3], "scores": [3, 3]}]


def test_a_subclassed_model_from_a_callable_with_random_weights(workdir):
    (workdir / "net.py").write_text(SUBCLASSED)
    result = convert.export(
        "net.py:Net",
        arguments={"width": 7},
        inputs={"left": [2, 4], "right": [2, 4]},
        weights="random",
        **QUICK,
    )
    assert (result.passed, str(result.bundle)) == (True, "artifacts/net-fp32-b2-random")
    assert ports(result)[1] == {"hidden": [2, 7], "summary.mean": [2]}


@pytest.mark.slow
def test_an_application_by_name_has_the_preprocessing_of_its_recipe(workdir):
    result = convert.export(
        "keras:mobilenetv2", weights="random", inputs=["1x96x96x3"], arguments={"alpha": 0.35}, **QUICK
    )
    assert (result.passed, result.manifest["layout_transposes"]) == (True, 1)
    steps, stated = (
        result.manifest["recipe"]["preprocessing"],
        find_recipe("keras_mobilenet_v2").preprocessing,
    )
    assert (set(steps["mean"]), set(steps["std"]), steps["bgr"]) == (set(stated.mean), set(stated.std), False)


@pytest.mark.slow
def test_an_operator_without_an_onnx_form_is_exit_4_and_no_file(files, command, workdir):
    outcome = command("export", files / "served", "--signature", "special")
    assert (outcome.code, "1 × BesselI0e" in outcome.err) == (4, True)
    assert not list(workdir.iterdir())


@pytest.mark.parametrize("source", ["lambda.keras", slow("lambda.h5"), "writer"])
def test_a_file_that_would_run_code_is_refused(files, workdir, source):
    with pytest.raises(convert.BadInputError, match=r"would run code.*--trust-code"):
        convert.export(files / source)
    assert not list(workdir.iterdir())


@pytest.mark.slow
def test_trusted_code_is_run(files, workdir):
    assert convert.export(files / "lambda.keras", trust_code=True, **QUICK).passed


@pytest.mark.parametrize(
    ("source", "options", "phrase"),
    [
        ("served", {"signature": "serve"}, "--signature: serving_default, special"),
        slow(
            "sequential.keras", {"inputs": ["image:1x3x16x16"]}, r"does not fit the model's image:\?x16x16x3"
        ),
        slow("frozen.pb", {"outputs": ["clases"]}, "Did you mean classes"),
    ],
)
def test_a_bad_request_says_what_the_model_has(files, workdir, source, options, phrase):
    with pytest.raises(convert.BadInputError, match=phrase):
        convert.export(files / source, **options)


@pytest.mark.parametrize("name", ["sequential.keras", slow("frozen.pb"), slow("model.tflite")])
def test_a_truncated_file(files, workdir, name):
    (workdir / name).write_bytes((files / name).read_bytes()[:700])
    with pytest.raises(convert.BadInputError, match="cannot load"):
        convert.export(name)


@pytest.mark.slow
def test_the_same_source_gives_the_same_bytes(files, workdir):
    first, second = (convert.export(files / "exported", output=name, **QUICK) for name in ("one", "two"))
    assert first.model.read_bytes() == second.model.read_bytes()


@pytest.mark.slow
def test_a_source_runs_an_input_that_it_has_not_seen(workdir):
    (workdir / "net.py").write_text(
        "import keras\n"
        "build = lambda: keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Rescaling(2.0, 1.0)])\n"
    )
    source = open_source(with_options(find_recipe("net.py:build"), {"nchw": True}), workdir)
    ((name, known),) = source.samples[0].feed.items()
    outputs = source.run([{name: known + 5}, {name: known}])
    for (output,), x in zip((each.values() for each in outputs), (known + 5, known), strict=True):
        np.testing.assert_allclose(output, 2 * x.transpose(0, 2, 3, 1) + 1, 1e-6)


@pytest.mark.slow
def test_made_up_integers_span_their_own_tables(workdir):
    (workdir / "net.py").write_text(
        """import keras
def build():
    words, kinds = (keras.Input((12,), dtype="int32", name=name) for name in ("words", "kinds"))
    total = keras.layers.Embedding(300, 4)(words) + keras.layers.Embedding(3, 4)(kinds)
    return keras.Model([words, kinds], total)
"""
    )
    inputs = np.load(convert.export("net.py:build").bundle / "inputs.npz")
    assert {name: each.max() for name, each in inputs.items()} == {"words": 299, "kinds": 2}
