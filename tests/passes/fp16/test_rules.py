"""Each rule on the smallest graph that needs it. Where the plain conversion can show the fault, it must."""

import numpy as np
import pytest

import convert
from tests.models import build, error_in_real_fp16, kept, normal, optimize, run_plainly

W = normal(8, 8, seed=9, scale=0.3)


def convert_and_check(folder, model, feed, **options):
    result = optimize(folder, model, feed, fp16=True, **options)
    assert result.passed, result.parity.failures
    assert result.manifest["fp16"]["search_rounds"] == 0, "the rules alone must be enough"
    assert error_in_real_fp16(result, model, feed) < 2e-2
    return result


def plain_fails(folder, model, feed):
    return not optimize(folder, model, feed, fp16_mode="plain").passed


def test_a_healthy_graph_keeps_nothing(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  y = Tanh(m) }", w=W)
    result = convert_and_check(tmp_path, model, {"x": normal(2, 8)})
    assert kept(result) == {}
    tensors = {"m": normal(2, 8) @ W, "y": np.tanh(normal(2, 8) @ W)}
    assert result.manifest["fp16"] | {"kept": 0} == {
        "mode": "safe",
        "weight_share": 1.0,
        "casts": 2,
        "search_rounds": 0,
        "held_out": None,
        "peaks": [[name, pytest.approx(abs(value).max()), False] for name, value in tensors.items()],
        "kept": 0,
    }


RMS_NORM = """g (float[2,8] x) => (float[2,8] y) {
    m = MatMul(x, w)  square = Mul(m, m)  mean = ReduceMean<axes=[-1]>(square)
    safe = Add(mean, eps)  root = Sqrt(safe)  unit = Div(m, root)  y = MatMul(unit, w) }"""


def test_overflow_keeps_the_producer_and_the_readers(tmp_path):
    model, feed = build(RMS_NORM, w=W, eps=1e-3), {"x": normal(2, 8, scale=600)}
    reasons = kept(convert_and_check(tmp_path, model, feed))
    assert reasons == dict.fromkeys(["square", "mean", "safe", "root"], "overflow")
    assert plain_fails(tmp_path, model, feed)


@pytest.mark.parametrize(
    ("peak", "expected"), [(16_000, {}), (17_000, {"big": "overflow", "small": "overflow"})]
)
def test_overflow_leaves_fourfold_headroom(tmp_path, peak, expected):
    model = build(
        "g (float[1,8] x) => (float[1,8] y) { big = Mul(x, k)  small = Div(big, k)  y = MatMul(small, w) }",
        k=100.0,
        w=W,
    )
    feed = {"x": np.linspace(0, peak / 100, 8, dtype=np.float32)[None]}
    assert kept(convert_and_check(tmp_path, model, feed)) == expected


def test_a_vanishing_epsilon_keeps_its_whole_normalisation(tmp_path):
    model = build(RMS_NORM, w=W, eps=1e-12)
    feed = {"x": normal(2, 8) * np.float32([[1], [1e-3]])}
    reasons = kept(convert_and_check(tmp_path, model, feed))
    assert reasons == dict.fromkeys(["square", "mean", "safe", "root", "unit"], "epsilon")
    assert plain_fails(tmp_path, model, feed)


@pytest.mark.parametrize(
    ("epsilon", "scale", "expected"),
    [(1e-5, 1, {}), (1e-12, 1, {"n": "epsilon"}), (1e-5, 300, {"n": "inner-overflow"})],
)
def test_a_fused_normalisation_is_judged_by_what_it_computes_inside(tmp_path, epsilon, scale, expected):
    text = f"""g (float[2,8] x) => (float[2,8] y) {{
        n = LayerNormalization<epsilon={epsilon:e}>(x, g)  y = MatMul(n, w) }}"""
    model = build(text, g=np.ones(8, np.float32), w=W)
    assert kept(convert_and_check(tmp_path, model, {"x": normal(2, 8, scale=scale)})) == expected


def test_softplus_is_kept_where_its_exponential_overflows(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { s = Softplus(x)  y = MatMul(s, w) }", w=W)
    assert kept(convert_and_check(tmp_path, model, {"x": normal(2, 8, scale=15)})) == {"s": "inner-overflow"}


def test_constants_are_never_clamped(tmp_path):
    text = "g (float[1,2,4] x) => (float[1,2,4] y) { y = BatchNormalization(x, one, zero, zero, variance) }"
    constants = {"one": np.ones(2, np.float32), "zero": np.zeros(2, np.float32)}
    feed = {"x": normal(1, 2, 4, scale=300)}
    fits, too_large = (build(text, **constants, variance=np.float32([1e4, last])) for last in (4e4, 2.5e5))
    assert kept(convert_and_check(tmp_path, fits, feed)) == {}
    result = convert_and_check(tmp_path, too_large, feed)
    assert kept(result) == {"y": "constant-range"}
    assert "still wholly FP32" in result.manifest["notes"][0]
    plain = optimize(tmp_path, fits, feed, fp16_mode="plain")
    assert not plain.passed
    assert "clamped 1 of the stored values" in plain.manifest["notes"][0]


def test_a_tensor_too_small_for_fp16_is_kept(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[2,8] y) {
            a = Mul(x, k)  b = Mul(a, k)  c = Div(b, k)  d = Div(c, k)  y = MatMul(d, w) }""",
        k=2e-4,
        w=W,
    )
    feed = {"x": normal(2, 8)}
    assert kept(convert_and_check(tmp_path, model, feed)) == {
        "b": "underflow",
        "c": "underflow",
        "a": "joined",
    }
    assert plain_fails(tmp_path, model, feed)


@pytest.mark.parametrize("fill", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_a_mask_is_kept_even_when_the_samples_mask_nothing(tmp_path, fill):
    model = build(
        """g (float[8,8] x, float[8,8] keep) => (float[8,8] y) {
            scores = MatMul(x, w)  hidden = Sub(one, keep)  mask = Mul(hidden, fill)
            masked = Add(scores, mask)  weights = Softmax(masked)  y = MatMul(weights, w) }""",
        w=W, one=1.0, fill=fill,
    )  # fmt: skip
    feed = {"x": normal(8, 8), "keep": np.ones((8, 8), np.float32)}
    result = convert_and_check(tmp_path, model, feed)
    assert kept(result).items() >= dict.fromkeys(["mask", "masked", "weights"], "mask").items()
    assert not {"scores", "y"} & kept(result).keys()
    feed["keep"][3] = 0
    assert error_in_real_fp16(result, model, feed) < 2e-2


def test_floats_that_become_indices_are_kept_back_to_the_input(tmp_path):
    model = build(
        """g (float[4] x) => (float[4,8] y) {
            scaled = Mul(x, k)  index = Cast<to=7>(scaled)
            rows = Gather(table, index)  y = MatMul(rows, w) }""",
        k=5000.0, table=normal(5000, 8), w=W,
    )  # fmt: skip
    feed = {"x": np.float32([0.6003, 0.7007, 0.8011, 0.9015])}
    assert kept(convert_and_check(tmp_path, model, feed)) == {"scaled": "index"}
    assert plain_fails(tmp_path, model, feed)


def test_grid_coordinates_are_kept(tmp_path):
    model = build(
        """g (float[1,1,2,1920] x, float[1,1,16,2] flow) => (float[1,1,1,16] y) {
            grid = Add(flow, base)  y = GridSample(x, grid) }""",
        opset=20, base=np.float32([0.8, 0]),
    )  # fmt: skip
    feed = {"x": normal(1, 1, 2, 1920), "flow": normal(1, 1, 16, 2, scale=0.05)}
    assert kept(convert_and_check(tmp_path, model, feed)) == {"grid": "index", "y": "index"}


def test_large_phases_are_kept(tmp_path):
    model = build(
        "g (float[2,8] x) => (float[2,8] y) { phase = Mul(x, k)  s = Sin(phase)  y = MatMul(s, w) }",
        k=500.0,
        w=W,
    )
    assert kept(convert_and_check(tmp_path, model, {"x": normal(2, 8)})) == {"phase": "index", "s": "index"}


def test_an_input_that_the_schema_fixes_stays_fp32_all_the_way(tmp_path):
    model = build(
        """g (float[1,1,24,24] x) => (float[1,1,32,32] y) {
            scales = Div(target, size)  y = Resize(x, , scales) }""",
        target=np.float32([1, 1, 32, 32]), size=np.float32([1, 1, 24, 24]),
    )  # fmt: skip
    assert kept(convert_and_check(tmp_path, model, {"x": normal(1, 1, 24, 24)})) == {"scales": "schema"}


def test_long_sums_are_kept(tmp_path):
    model = build("g (float[4096] x) => (float[4096] y) { y = CumSum(x, axis) }", axis=np.int64(0))
    assert kept(convert_and_check(tmp_path, model, {"x": np.abs(normal(4096))})) == {"y": "long-sum"}


@pytest.mark.parametrize("last", ["Log(e)", "ReduceLogSum<axes=[0]>(e)", "Pow(e, power)"])
@pytest.mark.parametrize(("least", "reasons"), [(-12, {"e": "underflow", "y": "underflow"}), (-6, {})])
def test_a_subnormal_that_is_magnified_keeps_its_digits(tmp_path, last, least, reasons):
    model = build(
        f"g (float[1,4] x) => (float[1,4] y) {{ h = MatMul(x, w)  e = Exp(h)  y = {last} }}",
        w=np.eye(4, dtype=np.float32), power=np.float32(-0.5),
    )  # fmt: skip
    assert kept(convert_and_check(tmp_path, model, {"x": np.float32([[1, 0, -2, least]])})) == reasons


def test_a_tiny_score_stays_on_its_side_of_a_threshold(tmp_path):
    model = build(
        "g (float[1,4] x) => (bool[1,4] y) { h = MatMul(x, w)  e = Exp(h)  y = Greater(e, zero) }",
        w=np.eye(4, dtype=np.float32), zero=np.float32(0),
    )  # fmt: skip
    result = convert_and_check(tmp_path, model, {"x": np.float32([[1, 0, -20, -200]])})
    assert (kept(result), result.parity.near_ties) == ({"e": "threshold", "y": "threshold"}, [])


JUMPS = {
    "Where": "m = Greater(s, half)  j = Where(m, s, zero)",
    "Equal": "m = Equal(s, half)  j = Where(m, zero, s)",
    "Shrink": "j = Shrink(s)",
    "ThresholdedRelu": "j = ThresholdedRelu<alpha=0.5>(s)",
    "Sign": "d = Sub(s, half)  j = Sign(d)",
}


def jumping(first, jump, threshold=0.5):
    text = f"g (float[1,4] x) => (float[1,4] y) {{ s = {first}  {JUMPS[jump]}  y = MatMul(j, w) }}"
    return build(text, w=np.eye(4, dtype=np.float32), half=np.float32(threshold), zero=np.float32(0))


@pytest.mark.parametrize("jump", JUMPS)
def test_an_input_that_no_sample_holds_stays_on_its_side_of_a_threshold(tmp_path, jump):
    model, near = jumping("Abs(x)", jump), {"x": np.float32([[0.5001, 0.4999, 0.5, 1]])}
    result = convert_and_check(tmp_path, model, {"x": np.float32([[1, 0.25, -2, 3]])})
    assert kept(result)["s"] == "jump"
    assert "y" not in kept(result)
    np.testing.assert_allclose(run_plainly(result.model, near)[0], run_plainly(model, near)[0], atol=1e-3)


def test_values_that_differ_by_less_than_a_rounding_stay_unequal(tmp_path):
    model, near = jumping("MatMul(x, w)", "Equal", 0.5001), {"x": np.float32([[0.1, 0.5, 1, 2]])}
    result = convert_and_check(tmp_path, model, {"x": np.float32([[1, 0.25, -2, 3]])})
    assert kept(result)["m"] == "jump" and "s" not in kept(result)
    np.testing.assert_allclose(run_plainly(result.model, near)[0], run_plainly(model, near)[0], atol=1e-3)


def test_a_threshold_on_a_value_that_is_already_rounded_keeps_nothing(tmp_path):
    model = jumping("MatMul(x, w)", "Where")
    assert kept(convert_and_check(tmp_path, model, {"x": np.float32([[1, 0.25, -2, 3]])})) == {}


def test_an_operator_that_has_no_fp16_form_is_kept(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  y = Celu(m) }", w=W)
    assert kept(optimize(tmp_path, model, fp16=True)) == {"y": "schema"}


def test_an_operator_of_another_domain_is_kept_and_the_nodes_behind_it_convert(tmp_path):
    model = build(
        "g (float[2,8] x) => (float[2,8] y) { a = com.microsoft.Gelu(x)  b = Relu(a)  y = MatMul(b, w) }", w=W
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    result = optimize(tmp_path, model, fp16=True)
    assert result.passed
    assert kept(result) == {"a": "unknown-operator"}


@pytest.mark.parametrize("pattern", ["Tanh", "node_t", "*_t"])
def test_users_can_keep_nodes_by_operator_name_or_pattern(tmp_path, pattern):
    model = build(
        "g (float[2,8] x) => (float[2,8] y) { m = MatMul(x, w)  t = Tanh(m)  y = MatMul(t, w) }", w=W
    )
    assert kept(optimize(tmp_path, model, keep_fp32=[pattern])) == {"t": "user"}


def test_a_name_to_keep_that_matches_nothing_is_an_error(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { y = Tanh(x) }")
    with pytest.raises(convert.BadInputError, match="Did you mean Tanh"):
        optimize(tmp_path, model, keep_fp32=["tanh"])


@pytest.mark.parametrize(("target", "reason"), [("ort-1.22-rocm", "target"), ("ort-1.27-migraphx", "index")])
def test_a_missing_fp16_kernel_is_the_reason_on_that_target_only(tmp_path, target, reason):
    model = build(
        """g (float[1,1,8,8] x) => (float[1,1,4,4] y) {
            m = MatMul(x, w)  y = RoiAlign<output_height=4, output_width=4>(m, box, image) }""",
        opset=13, w=W, box=np.array([[1, 1, 5, 6]], np.float32), image=np.array([0]),
    )  # fmt: skip
    assert kept(optimize(tmp_path, model, fp16=True, target=target)) == {"y": reason}


def test_a_difference_of_kept_coordinates_is_taken_before_the_cast(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[2,8] y, float[2,8] pixel) {
            moved = Add(x, origin)  pixel = Floor(moved)
            motion = Sub(moved, origin)  y = MatMul(motion, w) }""",
        w=W, origin=1000.0,
    )  # fmt: skip
    result = optimize(tmp_path, model, fp16=True)
    assert (kept(result)["motion"], result.manifest["fp16"]["search_rounds"]) == ("joined", 0)
