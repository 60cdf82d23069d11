"""`convert.load`, in programs and environments such as a server has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convert
from tests.amd.real_migraphx import WHEELS, computing_python
from tests.models import assert_refused, build, half_declined, normal, optimize, run_plainly, small_cnn
from tests.serving.serving_python import served
from tests.serving.tiny_models import bert, new_picture


def test_run_maps_arrays_to_arrays_from_many_threads(workdir):
    model, feeds = convert.load(optimize(workdir, small_cnn()).bundle), normal(16, 1, 3, 8, 8)
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(lambda x: model.run({"x": x.tolist()})["y"], feeds))
    np.testing.assert_allclose(got, [run_plainly(small_cnn(), {"x": x})[0] for x in feeds], atol=1e-5)
    assert (model.provider, str(model.inputs[0]), len(model.predict([]))) == ("cpu", "x:1x3x8x8:float32", 0)


@pytest.mark.parametrize(
    ("feed", "phrase"),
    [
        ({}, "no array for 'x'"),
        ({"X": 1}, "no input 'X'"),
        ({"x": normal(2, 3, 8, 8)}, "2x3x8x8"),
        (normal(1, 3, 8, 8), "not a dict"),
        ({"x": np.full((1, 3, 8, 8), "a")}, "'x'"),
    ],
)
def test_a_bad_feed_is_refused(workdir, feed, phrase):
    with pytest.raises(convert.BadInputError, match=phrase):
        convert.load(optimize(workdir, small_cnn()).bundle).run(feed)


def test_a_text_for_a_picture_model_is_refused(command, workdir):
    bundle = optimize(workdir, small_cnn()).bundle
    assert_refused(command("run", bundle, "--text", "a cat"), 2, "this bundle takes pictures")
    for item in ("a cat", 7, normal(8, 8, 3), b"no picture", None):
        with pytest.raises(convert.BadInputError, match="this bundle takes pictures"):
            convert.load(bundle).predict([item])


def test_a_changed_or_failed_bundle_does_not_load_in_silence(workdir):
    failed = optimize(workdir, half_declined(), placement_gate=True).bundle
    with pytest.warns(UserWarning, match="has failed its placement check"):
        convert.load(failed)
    (failed / "model.onnx").write_bytes(small_cnn().SerializeToString())
    with pytest.raises(convert.BadInputError, match="not the file that the manifest records"):
        convert.load(failed)
    with pytest.raises(convert.MissingRequirementError):
        convert.load(optimize(workdir, small_cnn()).bundle, require_gpu=True)


def test_serving_needs_no_framework_and_no_onnx(workdir):
    new_picture((50, 40)).save("new.png")
    text = convert.export(bert("bert", "BertForSequenceClassification"), simplify=False).bundle
    script = f"""
        import importlib.util
        assert not any(map(importlib.util.find_spec, ["onnx", "torch", "transformers"]))
        print(convert.load("{optimize(workdir, small_cnn()).bundle}").predict("new.png")[0].classes)
        print(convert.load("{text}").predict("the rain")[0].classes)"""
    want = convert.load("bundle").predict("new.png"), convert.load(text).predict("the rain")
    assert served(script).splitlines() == [str(each[0].classes) for each in want]


@pytest.mark.parametrize("target", WHEELS)
def test_a_fallback_on_the_real_provider_is_loud(workdir, target):
    """In the provider's own process, whose environment holds neither onnx nor a framework."""
    text = "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { c = Conv(x, w)  y = Hardmax(c) }"
    sound = optimize(workdir, small_cnn(), output="sound")
    split = optimize(workdir, build(text, w=normal(3, 3, 1, 1)))
    new_picture((50, 40)).save("new.png")
    script = f"""
        model = convert.load("{sound.bundle}")
        print(model.provider, model.predict("new.png")[0].classes[0].index)
        try:
            convert.load("source.onnx")
        except convert.ConvertError as error:
            print(error.cause)
        print(convert.load("source.onnx", allow_cpu=["Hardmax"]).provider, end=" ")
        print(convert.load("{split.bundle}").provider)"""
    best = convert.run(sound.bundle, "new.png")[0].classes[0].index
    first, refusal, allowed = served(script, computing_python(target)).splitlines()
    assert (first, allowed) == (f"migraphx {best}", "migraphx migraphx")
    assert refusal.endswith("fall back to the CPU: Hardmax.")
