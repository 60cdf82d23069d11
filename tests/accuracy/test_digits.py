"""A network trained on real data, from its checkpoint to the verdict on its accuracy."""

import json
import shutil

import numpy as np
import onnx
import pytest
from sklearn.metrics import accuracy_score, top_k_accuracy_score

import convert
from tests.accuracy.real_data import DIGITS, train_on_digits
from tests.models import assert_refused, save

pytestmark = pytest.mark.xdist_group("digits")


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    inputs, labels, logits = train_on_digits(folder)
    convert.export(folder / "digits.toml", output=folder / "fp32", batch=7, cache=False)
    return folder, inputs, labels, logits


def damaged(folder, place):
    """It takes many sevens for ones."""
    model = onnx.load(folder / "fp32/model.onnx")
    (bias,) = (tensor for tensor in model.graph.initializer if tensor.dims == [10])
    bias.raw_data = (onnx.numpy_helper.to_array(bias) - 12 * np.eye(10, dtype=np.float32)[7]).tobytes()
    return save(model, place)


def test_the_figures_are_scikit_learns_whatever_fills_the_last_batch(digits, command):
    folder, _, labels, logits = digits
    outcome = command("evaluate", folder / "fp32", "--data", folder / "test", "--json")
    found, (first, five) = outcome.json, outcome.json["metrics"]
    assert (outcome.code, found["schema"], found["passed"], found["examples"]) == (0, 1, True, 360)
    assert (first["name"], first["reference"], first["drop"]) == ("top1", None, None)
    assert first["value"] == accuracy_score(labels, logits.argmax(1)) > 0.9
    assert (five["name"], five["value"]) == ("top5", top_k_accuracy_score(labels, logits, k=5))
    binomial = 1.96 * np.sqrt(first["value"] * (1 - first["value"]) / 360)
    assert first["margin"] == pytest.approx(binomial, rel=0.5)


def test_a_damaged_model_fails_and_a_better_one_passes(digits, command):
    folder, broken = digits[0], damaged(digits[0], "broken.onnx")
    data = "--data", folder / "test"
    worse = command("evaluate", broken, *data, "--against", folder / "fp32", "--json", "--junit", "out.xml")
    found = worse.json
    assert (worse.code, found["classes"][0]["name"]) == (1, "seven") and found["metrics"][0]["drop"] > 0.02
    assert found["changed"] >= 360 * found["metrics"][0]["drop"] - 1e-9
    assert {(each["truth"], each["reference"]) for each in found["changes"][:5]} == {("seven", "seven")}
    assert "over the limit of 1.00 points" in worse.err and "so it was fed as" in worse.err
    assert "<failure" in (folder.cwd() / "out.xml").read_text()
    assert command("evaluate", broken, *data, "--against", folder / "fp32", "--max-drop", 0.2).code == 0
    better = command("evaluate", folder / "fp32", *data, "--against", broken, "--json")
    assert better.code == 0 and better.json["metrics"][0]["drop"] == -found["metrics"][0]["drop"]
    assert_refused(command("evaluate", broken, *data, "--max-drop", 0.2), 2, "--against")


@pytest.mark.parametrize("precision", ["int8", "bf16", "fp16"])
def test_a_lower_precision_passes_within_one_point(digits, command, precision):
    folder, _, labels, logits = digits
    data = "--data", folder / "test"
    manifest = command("export", folder / "digits.toml", "--precision", precision, *data, "--json").json
    accuracy, bundle = manifest["accuracy"], f"artifacts/digits-{precision}"
    assert (manifest["passed"], manifest["precision"], manifest["model"]) == (
        True,
        precision,
        f"{bundle}/model.onnx",
    )
    assert accuracy["metrics"][0]["reference"] == accuracy_score(labels, logits.argmax(1))
    assert abs(accuracy["metrics"][0]["drop"]) <= 0.01 and (accuracy["examples"], accuracy["basis"]) == (
        360,
        "emulated",
    )
    assert (
        command("evaluate", bundle, *data, "--json").json["metrics"][0]["value"]
        == accuracy["metrics"][0]["value"]
    )
    assert command("validate", bundle).code == 0
    picture = next((folder / "test/zero").iterdir())
    for answers in (convert.run(bundle, picture), convert.load(bundle).predict(picture)):
        assert answers[0].classes[0].label == "zero"


def test_a_conversion_that_loses_accuracy_fails_for_good(digits, command):
    """With all the allowance that parity can get, only the data shows it."""
    folder, inputs, labels, _ = digits
    np.savez("data.npz", pixels=inputs, target=labels)
    np.save("dark.npy", inputs[:70] / 30)
    loose = "--samples", "dark.npy", "--data", "data.npz", "--precision", "int8", "-o", "out"
    outcome = command("optimize", folder / "fp32/model.onnx", *loose)
    assert outcome.code == 1 and "FAILED  accuracy: out.failed/model.onnx" in outcome.out
    assert "found no layers" in outcome.out
    replayed = command("validate", "out.failed")
    assert replayed.code == 1 and "Its accuracy failed" in replayed.out
    assert command("package", "out.failed", "--format", "triton", "-o", "models").code == 2


def test_each_model_is_matched_by_its_own_names(digits, command, workdir):
    folder = digits[0]
    shutil.copytree(folder / "test", "data")
    (workdir / "data/one/torn.png").write_bytes(b"\x89PNG")
    (workdir / "data/one/notes.doc").write_text("")
    (workdir / "data/one/Thumbs.db").write_text("")
    (workdir / "data/two").rename("data/TWO")
    found = command("evaluate", folder / "fp32", "--data", "data", "--json").json
    assert (found["examples"], found["skipped"]) == (360, 2)
    assert [each["example"] for each in found["skipped_examples"]] == ["one/notes.doc", "one/torn.png"]
    exported = command("export", folder / "digits.toml", "--data", "data", "--precision", "int8")
    assert exported.code == 0 and "one/torn.png: Cannot read the image" in exported.out
    (workdir / "data/TWO").rename("data/deux")
    assert_refused(command("evaluate", folder / "fp32", "--data", "data"), 2, "'deux'", "--labels")
    (workdir / "names.json").write_text(json.dumps([name.replace("two", "deux") for name in DIGITS]))
    named = command("evaluate", folder / "fp32", "--data", "data", "--labels", "names.json", "--json").json
    assert named["metrics"][0]["value"] == found["metrics"][0]["value"]
