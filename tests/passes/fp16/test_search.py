import numpy as np

from tests.models import build, error_in_real_fp16, kept, normal, optimize


def test_the_search_finds_a_cancellation_that_no_range_shows(tmp_path):
    model = build(
        """g (float[2,8] x) => (float[2,8] y) {
            m = MatMul(x, w)  shifted = Add(m, k)  back = Sub(shifted, k)  y = MatMul(back, w) }""",
        w=normal(8, 8, seed=9, scale=0.3), k=3000.0,
    )  # fmt: skip
    feed = {"x": normal(2, 8)}
    result = optimize(tmp_path, model, feed, fp16=True)
    assert result.passed
    assert kept(result) == {"shifted": "search", "back": "search"}
    assert error_in_real_fp16(result, model, feed) < 2e-3


def test_the_search_gives_up_before_the_model_is_fp32_again(tmp_path):
    weights = {name: normal(128, 128, seed=seed, scale=0.1) for seed, name in enumerate(["u", "v", "w"])}
    model = build(
        "g (float[2,128] x) => (float[2,128] y) { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w) }",
        **weights,
    )
    result = optimize(tmp_path, model, fp16=True, tolerances={"fp16": 1e-6})
    assert not result.passed
    assert result.bundle.name == "bundle.failed"
    assert "found no wider FP32 region" in result.manifest["notes"][0]
    assert (result.parity.diagnosis.stage, result.manifest["fp16"]["weight_share"]) == ("fp16", 1)
    assert "--min-fp16-share 0" in result.parity.diagnosis.fix


def test_a_narrow_pass_is_widened_without_moving_weights(tmp_path):
    model = build(
        """g (float[2,256] x) => (float[2,256] y) {
            m = MatMul(x, w)  shifted = Add(m, k)  y = Sub(shifted, k) }""",
        w=normal(256, 256, scale=0.06), k=150.0,
    )  # fmt: skip
    feed = {"x": normal(2, 256, seed=1)}
    narrow = optimize(tmp_path, model, feed, fp16_mode="plain")
    assert narrow.passed and narrow.parity.outputs[0].relative_error > 1e-2
    result = optimize(tmp_path, model, feed, fp16=True)
    assert result.parity.outputs[0].relative_error < 1e-2
    assert kept(result).keys() == {"shifted", "y"}


def test_the_search_finds_where_an_error_is_made_not_where_it_shows(tmp_path):
    """The first layer rounds a small signal on a large offset, which only the next node takes off."""
    weights = {f"w{n}": np.linalg.qr(normal(160, 160, seed=n))[0] for n in range(5)}
    layers = "  ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(1, 5))
    model = build(
        f"g (float[2,160] x) => (float[2,160] t5) {{ m = MatMul(x, w0)  t1 = Sub(m, offset)  {layers} }}",
        offset=np.full(160, 300, np.float32) @ weights["w0"], **weights,
    )  # fmt: skip
    result = optimize(tmp_path, model, {"x": 300 + normal(2, 160)}, fp16=True)
    assert result.passed
    assert kept(result).keys() == {"m", "t1"}
    assert result.manifest["fp16"]["weight_share"] >= 0.5


def test_a_weight_that_many_nodes_share_counts_once(tmp_path):
    """Keeping one of its readers keeps all of it, which is more than the search may."""
    steps = "  ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(1, 8))
    w = np.linalg.qr(normal(160, 160))[0]
    model = build(
        f"g (float[2,160] x) => (float[2,160] t8) {{ m = MatMul(x, w)  t1 = Sub(m, offset)  {steps} }}",
        w=w, offset=np.full(160, 300, np.float32) @ w,
    )  # fmt: skip
    result = optimize(tmp_path, model, {"x": 300 + normal(2, 160)}, fp16=True)
    assert (result.passed, result.manifest["fp16"]["weight_share"]) == (False, 1)
