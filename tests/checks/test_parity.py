"""Ways to fool a parity check, none of which may work."""

import numpy as np
import pytest

from tests.models import build, compare, normal, small_cnn

AFFINE = "g (float[1,4] x) => (float[1,4] y) { scaled = Mul(x, k)  y = Add(scaled, b) }"


def codes(parity):
    return [failure.code for failure in parity.failures]


def test_the_figures_are_the_stated_ones(tmp_path):
    feed = {"x": np.float32([[3, 0, 0, -4]])}
    pair = build(AFFINE, k=1.0, b=np.float32([0, 5, 0, 0])), build(AFFINE, k=1.0, b=0.0)
    parity = compare(tmp_path, *pair, feed, task="classification")
    (output,) = parity.outputs
    assert (output.max_abs_error, output.relative_error, output.non_finite) == (5, 1.25, 0)
    assert output.cosine == pytest.approx(0.5**0.5)
    assert (output.measure, output.agreement, output.top5_agreement) == ("top-1", 0, 1)


@pytest.mark.parametrize(("factor", "passes"), [(1.00009, True), (1.00011, False)])
def test_the_fp32_limit_is_1e_4(tmp_path, factor, passes):
    assert compare(tmp_path, build(AFFINE, k=factor, b=0.0), build(AFFINE, k=1.0, b=0.0)).passed == passes


@pytest.mark.parametrize(("factor", "passes"), [(1.018, True), (1.022, False)])
def test_the_fp16_limit_is_2e_2(tmp_path, factor, passes):
    half = build("g (float16[1,4] x) => (float16[1,4] y) { y = Mul(x, k) }", k=np.float16(factor))
    parity = compare(tmp_path, half, build(AFFINE, k=1.0, b=0.0), {"x": normal(1, 4)})
    assert (parity.passed, parity.fp16_emulated, parity.tolerance) == (passes, True, 2e-2)


@pytest.mark.parametrize(
    ("k", "b", "reason"),
    [
        (1e-9, 0.0, "vanishes"),
        (0.0, 0.0, "vanishes"),
        (0.0, 1.0, "the same for different samples"),
        (1.0, np.float32("nan"), "NaN"),
    ],
)
def test_a_model_does_not_pass_on_nothing_even_against_itself(tmp_path, k, b, reason):
    parity = compare(tmp_path, build(AFFINE, k=k, b=b), build(AFFINE, k=k, b=b))
    assert codes(parity) == ["uninformative"]
    assert reason in parity.failures[0].detail
    assert "--samples" in parity.diagnosis.fix


def test_an_empty_output_is_not_excused_by_an_informative_one(tmp_path):
    model = build(
        """g (float[4] x) => (float[4] y, float[n] found) {
            y = Neg(x)  hit = Greater(x, k)  found = Compress(x, hit) }""",
        k=99.0,
    )
    assert [(failure.code, failure.output) for failure in compare(tmp_path, model, model).failures] == [
        ("uninformative", "found")
    ]


def test_an_output_that_is_constant_by_design_is(tmp_path):
    model = build(
        "g (float[4] x) => (float[4] y, float[4] anchors) { y = Neg(x)  anchors = Abs(w) }", w=normal(4)
    )
    assert compare(tmp_path, model, model).passed


def test_a_large_offset_does_not_hide_a_model_that_ignores_its_input(tmp_path):
    parity = compare(tmp_path, build(AFFINE, k=0.0, b=1e5), build(AFFINE, k=1.0, b=1e5))
    assert parity.outputs[0].relative_error < 1e-4
    assert codes(parity) == ["error-hides-signal"]


def test_masked_entries_do_not_set_the_scale(tmp_path):
    mask = np.float32([0, 0, 0, np.finfo(np.float32).min])
    feed = {"x": normal(1, 4)}
    assert compare(tmp_path, build(AFFINE, k=1.0, b=mask), build(AFFINE, k=1.0, b=mask), feed).passed
    assert codes(compare(tmp_path, build(AFFINE, k=2.0, b=mask), build(AFFINE, k=1.0, b=mask), feed)) == [
        "over-tolerance"
    ]


def test_the_all_zero_input_exposes_a_lost_epsilon(tmp_path):
    text = "g (float[1,4] x) => (float[1,4] y) { n = ReduceL2(x)  safe = Add(n, eps)  y = Div(x, safe) }"
    parity = compare(tmp_path, build(text, eps=0.0), build(text, eps=1e-12))
    assert [(failure.code, failure.sample) for failure in parity.failures] == [("non-finite", "zeros")]
    assert parity.diagnosis.divergence.tensor == "safe"


def test_the_all_zero_input_is_judged_on_the_other_samples_scale(tmp_path):
    assert compare(tmp_path, build(AFFINE, k=1.0, b=2e-6), build(AFFINE, k=1.0, b=1e-6)).passed


def test_an_all_zero_input_alone_proves_nothing(tmp_path):
    assert codes(compare(tmp_path, small_cnn(), small_cnn(), {"x": np.zeros((1, 3, 8, 8))})) == [
        "uninformative"
    ]


def test_a_repeated_sample_is_not_taken_for_a_deaf_model(tmp_path):
    assert compare(tmp_path, small_cnn(), small_cnn(), {"x": np.repeat(normal(1, 3, 8, 8), 2, axis=0)}).passed


def test_other_shapes_are_not_broadcast_into_agreement(tmp_path):
    flat = build("g (float[1,4] x) => (float[4] y) { y = Squeeze(x) }")
    assert codes(compare(tmp_path, flat, build(AFFINE, k=1.0, b=0.0))) == ["shape-mismatch"]


@pytest.mark.parametrize("swap", [False, True])
def test_an_output_that_one_side_lacks_is_a_fault(tmp_path, swap):
    models = [
        build("g (float[4] x) => (float[4] y) { y = Neg(x) }"),
        build("g (float[4] x) => (float[4] y, float[4] z) { y = Neg(x)  z = Abs(x) }"),
    ]
    failure = compare(tmp_path, *(models[::-1] if swap else models)).failures[0]
    assert (failure.code, failure.output) == ("shape-mismatch", "z")


def test_integers_must_be_equal_however_large(tmp_path):
    text = "g (int64[3] x) => (int64[3] y) { y = Add(x, k) }"
    parity = compare(
        tmp_path,
        build(text, k=np.array([10**7, 0, 1])),
        build(text, k=np.array([10**7, 0, 0])),
        {"x": np.arange(3)},
    )
    assert codes(parity) == ["disagreement"]


def test_pixel_agreement(tmp_path):
    text = "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Add(x, b) }"
    x, flip = np.zeros((1, 2, 4, 4), np.float32), np.zeros((1, 2, 4, 4), np.float32)
    x[0, 0], flip[0, 1, 0] = 1, 2
    (output,) = compare(tmp_path, build(text, b=flip), build(text, b=flip * 0), {"x": x}).outputs
    assert (output.measure, output.agreement) == ("pixels", 0.75)


def test_random_operators_are_named_and_given_the_same_seeds(tmp_path):
    reference = build("g (float[4] x) => (float[4] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }")
    model = build(
        """g (float[4] x) => (float[4] y) {
            same = Identity(x)  noise = RandomNormalLike(same)  y = Add(same, noise) }"""
    )
    parity = compare(tmp_path, model, reference)
    assert (parity.passed, parity.random_nodes) == (True, ["node_noise (RandomNormalLike)"])
    assert any("random operators" in note for note in parity.notes)


def test_synthetic_samples_are_declared(tmp_path):
    assert "only as good as the samples" in compare(tmp_path, small_cnn(), small_cnn()).notes[0]
    assert compare(tmp_path, small_cnn(), small_cnn(), {"x": normal(1, 3, 8, 8)}).notes == []
