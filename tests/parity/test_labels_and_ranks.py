"""A choice may differ where the reference nearly ties, and nowhere else."""

import numpy as np
import pytest

import convert
from tests.models import build, compare, normal, optimize

LABEL_MAPS = {
    "argmax": ("int64[1,1,32,32]", "y = ArgMax<axis=1>(s)"),
    "argmax, cast": ("uint8[1,32,32]", "i = ArgMax<axis=1, keepdims=0>(s)  y = Cast<to=2>(i)"),
    "threshold": ("bool[1,5,32,32]", "p = Sigmoid(s)  y = Greater(p, half)"),
    "threshold, as floats": ("float[1,5,32,32]", "m = Greater(s, half)  y = Cast<to=1>(m)"),
}
FEED = {"x": normal(4, 1, 8, 32, 32, seed=3)}


def segmenter(name, bias=0.0, scale=1.0):
    port, tail = LABEL_MAPS[name]
    text = (
        f"g (float[1,8,32,32] x) => ({port} y) {{ c = Conv(x, w)  r = Relu(c)  s = Conv(r, v, b)  {tail} }}"
    )
    weights = {"w": normal(16, 8, 1, 1), "v": normal(5, 16, 1, 1, seed=1, scale=0.1 * scale)}
    return build(text, **weights, b=np.float32([bias, 0, 0, 0, 0]), half=0.5)


@pytest.mark.parametrize("name", LABEL_MAPS)
def test_a_label_map_passes_in_fp16_and_reports_its_real_agreement(tmp_path, name):
    result = optimize(tmp_path, segmenter(name), FEED, fp16=True)
    assert result.passed and result.manifest["fp16"]["weight_share"] > 0.9
    assert 0.99 < result.parity.near_ties[0].same_share < 1
    assert convert.validate(result.bundle).passed
    if "floats" not in name:
        assert 0.99 < result.parity.outputs[0].agreement < 1
        assert not convert.validate(result.bundle, agreement=1, record=False).passed


@pytest.mark.parametrize("name", LABEL_MAPS)
@pytest.mark.parametrize("fault", [{"bias": 0.5}, {"scale": 0.0}])
def test_labels_that_differ_beyond_ties_fail(tmp_path, name, fault):
    assert not compare(tmp_path, segmenter(name, **fault), segmenter(name), FEED, tolerance=2e-2).passed


def test_agreement_sets_the_share(command, workdir):
    compare(workdir, segmenter("argmax", bias=0.3), segmenter("argmax"), FEED)
    line = ["validate", "model.onnx", "--against", "reference.onnx", "--samples", "samples.npz"]
    assert [command(*line, *more).code for more in ([], ["--agreement", 0.5], ["--agreement", 0.99])] == [
        1,
        0,
        1,
    ]


def ranking(order, nudge=0.0, name="j"):
    return build(
        f"""g (float[1,10] x) => (int64[1,4] y) {{
            s = Add(x, nudge)  v, {name} = TopK(s, k)  y = Gather<axis=1>({name}, order) }}""",
        k=np.array([4]), order=np.array(order), nudge=np.linspace(0, nudge, 10, dtype=np.float32),
    )  # fmt: skip


def test_order_matters_in_a_ranking_unless_the_scores_tie(tmp_path):
    right, tied = ranking([0, 1, 2, 3]), {"x": np.float32([[9, 5, 5, 5, 1, 0, 0, 0, 0, 0]])}
    assert not compare(tmp_path, ranking([0, 2, 1, 3]), right).passed
    parity = compare(tmp_path, ranking([0, 1, 2, 3], nudge=1e-5, name="other"), right, tied)
    assert parity.passed and parity.outputs[0].agreement == 0.5
    apart = {"x": np.float32([[9, 5.2, 5.1, 5, 1, 0, 0, 0, 0, 0]])}
    assert not compare(tmp_path, ranking([0, 1, 2, 3], nudge=2.0), right, apart).passed


def shifted(shape, name="y", by=0.0):
    port = f"float[{','.join(map(str, shape))}]"
    return build(f"g ({port} x) => ({port} {name}) {{ {name} = Add(x, b) }}", b=np.float32(by))


def test_a_changed_class_fails_within_the_limit_on_the_error(tmp_path):
    feed, options = {"x": np.float32([[100, 99, 98]])}, {"task": "classification", "tolerance": 2e-2}
    parity = compare(tmp_path, shifted([1, 3], by=[0, 1.5, 0]), shifted([1, 3]), feed, **options)
    assert parity.outputs[0].relative_error < 2e-2
    assert [each.code for each in parity.failures] == ["disagreement"]
    feed = {"x": np.float32([[100, 99.9, 0]])}
    assert compare(tmp_path, shifted([1, 3], by=[0, 0.2, 0]), shifted([1, 3]), feed, **options).passed


@pytest.mark.parametrize(
    ("shape", "name", "task", "measure"),
    [
        ([1, 384], "y", None, None),
        ([1, 16000], "audio", None, None),
        ([1, 384], "embedding", "classification", None),
        ([1, 10], "logits", None, "top-1"),
        ([1, 10], "y", "classification", "top-1"),
        ([1, 3, 16, 16], "y", None, None),
        ([1, 84, 64], "y", "detection", None),
        ([1, 16, 16, 2], "y", None, "pixels"),
    ],
)
def test_a_measure_is_given_only_for_an_output_of_its_kind(tmp_path, shape, name, task, measure):
    (output,) = compare(tmp_path, shifted(shape, name), shifted(shape, name), task=task).outputs
    assert (output.measure, output.agreement) == (measure, measure and 1)


def test_a_channels_last_mask_is_measured_on_its_own_axis(tmp_path):
    shape = [1, 8, 8, 2]
    feed = {"x": normal(*shape, scale=0.1) + np.float32([1, 0])}
    parity = compare(tmp_path, shifted(shape, by=[0, 3]), shifted(shape), feed, task="segmentation")
    assert parity.outputs[0].agreement == 0
