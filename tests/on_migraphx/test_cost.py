"""Each kind of waste is real in MIGraphX's GPU compiler, warned of, and removed without changing results."""

import numpy as np
import pytest

import convert
from tests.amd.gpu_program import compiled
from tests.amd.real_migraphx import TARGET
from tests.models import build, kept, normal, optimize, save


def resizing(mode, shape, scales):
    sides = [int(size * scale) for size, scale in zip(shape, scales, strict=True)]
    return build(
        f"""g (float{list(shape)} x) => (float{sides} y) {{
            r = Relu(x)  y = Resize<mode="{mode}", nearest_mode="floor">(r, , scales) }}""",
        scales=np.float32(scales),
    )


def bottleneck(between="middle = Identity(narrow)", wide=64):
    return build(
        f"""g (float[1,8,32,32] x) => (float[1,{wide},32,32] y) {{
            narrow = Conv(x, w1, b1)  {between}  wide = Conv(middle, w2, b2)  y = Relu(wide) }}""",
        w1=normal(8, 8, 1, 1),
        b1=normal(8, seed=1),
        w2=normal(wide, 8, 1, 1, seed=2),
        b2=normal(wide, seed=3),
    )


def projections():
    return build(
        """g (float[1,1024,16] x) => (float[1,1024,64] y) {
            normed = LayerNormalization(x, scale, bias)
            q = MatMul(normed, wq)  k = MatMul(normed, wk)  y = Mul(q, k) }""",
        scale=normal(16),
        bias=normal(16, seed=1),
        wq=normal(16, 64, seed=2),
        wk=normal(16, 64, seed=3),
    )


# The model, and the most that it may still move.
WASTEFUL = {
    "linear": (resizing("linear", (1, 8, 48, 48), (1, 1, 2, 2)), 0.2),
    "channels last": (resizing("linear", (1, 48, 48, 8), (1, 2, 2, 1)), 0.25),
    "from one pixel": (resizing("linear", (1, 64, 1, 1), (1, 1, 32, 32)), 0.2),
    "a long axis": (resizing("linear", (1, 2, 16, 600), (1, 1, 2, 2)), 0.6),
    "nearest": (resizing("nearest", (1, 16, 48, 48), (1, 1, 1.5, 1.5)), 0.8),
    "bottleneck": (bottleneck(), 0.9),
    "residual": (bottleneck("r = Relu(narrow)  next = Conv(r, w1, b1)  middle = Add(next, narrow)"), 0.85),
    "projections": (projections(), 0.9),
}


def slow(audit):
    return [each for each in audit.warnings if each.code == "slow-on-gpu"]


def feed_for(model):
    return {"x": normal(*(each.dim_value for each in model.graph.input[0].type.tensor_type.shape.dim))}


@pytest.mark.parametrize("name", WASTEFUL)
def test_waste_is_warned_of_and_removed(name, tmp_path, fault_of):
    model, share = WASTEFUL[name]
    result = optimize(tmp_path, model, rewrite=True, placement_gate=True, target=TARGET)
    audit = convert.audit(tmp_path / "source.onnx", target=TARGET)
    assert audit.passed and slow(audit)
    assert all(each.fix.startswith("convert optimize rewrites it.") for each in slow(audit))
    assert result.passed and not slow(result.audit)
    assert "slow-on-gpu" in {each["reason"] for each in result.manifest["rewrites"]["nodes"]}
    before, after = compiled(tmp_path / "source.onnx"), compiled(result.model)
    assert after.moved <= share * before.moved and after.constants <= 0.25 * before.constants
    assert fault_of(result.model, model, feed_for(model)) is None


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (bottleneck("middle = Relu(narrow)"), TARGET),
        (bottleneck("middle = Add(narrow, x)"), TARGET),
        (bottleneck(wide=32), TARGET),
        (resizing("nearest", (1, 8, 48, 48), (1, 1, 2, 2)), TARGET),
        (WASTEFUL["linear"][0], "rocm-7.14"),
        (WASTEFUL["bottleneck"][0], "ort-1.22-rocm"),
    ],
    ids=["activated", "one bias", "small", "whole factor", "has a resize kernel", "no MIGraphX"],
)
def test_what_is_cheap_already_is_left(model, target, tmp_path):
    result = optimize(tmp_path, model, rewrite=True, target=target)
    assert result.manifest["rewrites"] is None and not slow(result.audit)


def test_the_switch_leaves_the_waste_and_its_warning(command, workdir):
    save(bottleneck(), "net.onnx")
    assert command("optimize", "net.onnx", "--no-cost-rewrites", "--no-simplify", "-o", "out").code == 0
    outcome = command("audit", "out/model.onnx")
    assert outcome.code == 0 and "slow-on-gpu" in outcome.out


def test_keep_fp32_still_finds_the_nodes_that_were_rewritten_for_cost(tmp_path):
    shielded = optimize(tmp_path, bottleneck(), rewrite=True, keep_fp32=["node_narrow"])
    assert kept(shielded)["narrow"] == "user"
    for pattern in ("Resize", "node_y"):
        resized = optimize(tmp_path, WASTEFUL["linear"][0], rewrite=True, keep_fp32=[pattern])
        assert [kept(resized).get(name) for name in ("y/MatMul", "y/MatMul_1")] == ["user", "user"]


def test_a_rewrite_for_cost_that_spreads_a_nan_gives_way_and_the_needed_ones_stay(tmp_path):
    model = build(
        """g (float[1,8,48,48] x) => (float[1,8,96,96] y, float[1,8,48,48] z) {
            y = Resize<mode="linear">(x, , scales)  z = Shrink(x) }""",
        scales=np.float32([1, 1, 2, 2]),
    )
    x = normal(1, 8, 48, 48)
    x[0, 0, 20, 20] = np.nan
    result = optimize(tmp_path, model, {"x": x}, rewrite=True, placement_gate=True)
    assert result.passed
    assert [each["op"] for each in result.manifest["rewrites"]["nodes"]] == ["Shrink"]
    assert any(note.startswith("The rewrites for cost were skipped") for note in result.manifest["notes"])


def test_roi_align_before_a_box_head_moves_under_80_mb(tmp_path):
    model = build(
        """g (float[1,256,50,50] x, float[100,4] boxes) => (float[100,256,7,7] y) {
            pooled = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, boxes, images)
            y = Relu(pooled) }""",
        images=np.zeros(100, np.int64),
    )
    corners = np.sort(np.random.default_rng(0).uniform(-2, 52, (100, 2, 2)), axis=1)
    feed = {"x": normal(1, 256, 50, 50), "boxes": np.float32(corners).reshape(100, 4)}
    result = optimize(tmp_path, model, feed, rewrite=True, placement_gate=True, target=TARGET)
    by_the_relu = 2 * 4 * 100 * 256 * 7 * 7
    assert result.passed and compiled(result.model).moved - by_the_relu <= 80e6


def test_a_pooled_head_compiles_without_a_copy(tmp_path, fault_of):
    model = build(
        """g (float[1,7,7,8] x) => (float[1,1,1,8] y) {
            planes = Transpose<perm=[0,3,1,2]>(x)  active = Relu(planes)  pooled = GlobalAveragePool(active)
            last = Transpose<perm=[0,2,3,1]>(pooled)  y = LayerNormalization(last, scale) }""",
        scale=normal(8),
    )
    result = optimize(tmp_path, model, rewrite=True, target=TARGET)
    assert result.manifest["rewrites"] is None and fault_of(result.model, model, feed_for(model)) is None


def test_lp_pool_is_one_pool_between_two_elementwise_kernels(tmp_path):
    model = build(
        "g (float[1,4,8,8] x) => (float[1,4,4,4] y) { y = LpPool<kernel_shape=[2,2], strides=[2,2]>(x) }"
    )
    assert len(compiled(optimize(tmp_path, model, rewrite=True).model).kernels) == 3
