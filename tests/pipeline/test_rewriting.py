import numpy as np
import onnx
import pytest

import convert
from convert.passes.rewrites import rules
from convert.targets.registry import TARGETS
from convert.targets.rewritable import CONDITIONS
from tests.models import build, error_in_real_fp16, kept, normal, optimize, save

MIGRAPHX = "ort-1.27-migraphx"
KERNEL = normal(8, 8, 3, 3, scale=0.1)


def between_convs(middle, opset=17, inputs="", size=12, **constants):
    """`middle` takes `a` to `b`. The Convs are large enough to follow a declined node to the CPU."""
    return build(
        f"""g (float[1,8,12,12] x{inputs}) => (float[1,8,{size},{size}] y) {{
            a = Conv<pads=[1,1,1,1]>(x, w)  {middle}  y = Conv<pads=[1,1,1,1]>(b, w) }}""",
        opset=opset, w=KERNEL, **constants,
    )  # fmt: skip


def rewrite(folder, model, feed=None, **options):
    return optimize(
        folder, model, feed, **{"rewrite": True, "placement_gate": True, "target": MIGRAPHX} | options
    )


def rewritten_ops(result):
    return [node["op"] for node in (result.manifest["rewrites"] or {"nodes": []})["nodes"]]


def operators(result):
    return {node.op_type for node in onnx.load(result.model).graph.node}


NAN_GUARD = "bad = IsNaN(a)  b = Where(bad, zero, a)"
SIZES = np.array([1, 8, 6, 6])
TROUBLED = {
    "IsNaN": between_convs(NAN_GUARD, zero=0.0),
    "IsInf": between_convs("bad = IsInf(a)  b = Where(bad, zero, a)", zero=0.0),
    "GridSample": between_convs("b = GridSample(a, grid)", inputs=", float[1,12,12,2] grid"),
    "Hardmax": between_convs("b = Hardmax<axis=1>(a)"),
    "LpPool": between_convs("b = LpPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)"),
    "MaxPool": between_convs("b = MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]>(a)"),
    "Mish": between_convs("b = Mish(a)", 18),
    "Pad": between_convs('b = Pad<mode="wrap">(a, pads)', 19, size=14, pads=np.array([0, 0, 1, 1] * 2)),
    "Resize": between_convs('b = Resize<mode="linear", antialias=1>(a, , , sizes)', 18, size=6, sizes=SIZES),
    "Shrink": between_convs("b = Shrink(a)"),
}


def test_the_manifest_lists_each_rewrite_with_its_placement_and_cost(tmp_path):
    result = rewrite(tmp_path, TROUBLED["IsNaN"])
    entry = result.manifest["rewrites"]
    assert (result.passed, result.audit.outcome, result.opset) == (True, "gpu", 17)
    assert (entry["basis"], entry["before"]["outcome"], entry["after"]["outcome"]) == (
        "predicted",
        "cpu",
        "gpu",
    )
    assert entry["nodes"] == [
        {
            "node": "node_bad",
            "op": "IsNaN",
            "rule": "is-nan",
            "reason": "op-not-listed",
            "new_nodes": 4,
            "bytes_written_before": 8 * 12 * 12,
            "bytes_written_after": 4 * 8 * 12 * 12,
            "largest_tensor_bytes": 8 * 12 * 12,
            "placement_before": "cpu",
            "placement_after": "migraphx",
        }
    ]
    assert "1 × IsNaN → 4 nodes" in (result.bundle / "report.html").read_text()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", TROUBLED)
def test_what_the_audit_promises_holds_on_every_target(tmp_path, op, target):
    before = convert.audit(save(TROUBLED[op], tmp_path / "before.onnx"), target=target)
    result = rewrite(tmp_path, TROUBLED[op], target=target)
    whole = [op, *["Softplus"] * (op == "Mish")]
    if before.passed:
        is_promised = any("convert optimize rewrites it" in each.fix for each in before.warnings)
        assert rewritten_ops(result) == whole * is_promised, "only what the audit names is touched"
    if before.passed or any("convert optimize rewrites it" in line for line in before.failures):
        assert result.passed, result.manifest["notes"]
    assert target != MIGRAPHX or rewritten_ops(result) == whole


def test_the_audit_knows_the_operators_that_have_rules():
    made_by_others = {
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SplitToSequence",
    }
    assert CONDITIONS.keys() == rules.RULES.keys() | made_by_others


@pytest.mark.parametrize("op", sorted(TROUBLED.keys() - {"Hardmax", "Shrink"}))  # those two jump
def test_a_rewrite_holds_in_real_half_precision(tmp_path, op):
    feed = {"x": normal(1, 8, 12, 12), "grid": normal(1, 12, 12, 2, seed=1, scale=0.5)}
    feed = {port.name: feed[port.name] for port in TROUBLED[op].graph.input}
    result = rewrite(tmp_path, TROUBLED[op], feed, fp16=True)
    assert (result.passed, result.audit.outcome) == (True, "gpu")
    assert result.manifest["fp16"]["weight_share"] > 0.5
    assert error_in_real_fp16(result, TROUBLED[op], feed) < 5e-3


def test_coordinates_stay_in_fp32_in_a_later_run_too(tmp_path):
    model = build(
        "g (float[1,1,2,1920] x, float[1,1,64,2] grid) => (float[1,1,1,64] y) { y = GridSample(x, grid) }"
    )
    feed = {"x": normal(1, 1, 2, 1920), "grid": normal(1, 1, 64, 2, seed=1, scale=0.3)}
    result = rewrite(tmp_path, onnx.load(rewrite(tmp_path, model, feed).model), feed, fp16=True)
    assert result.manifest["fp16"]["search_rounds"] == 0
    assert set(kept(result).values()) <= {"index", "coordinates", "joined"}
    assert 0 < error_in_real_fp16(result, model, feed) < 2e-3


def test_a_finding_that_others_hid_is_mended_too(tmp_path):
    guards = "  ".join(f"n{i} = IsNaN(a{i})  a{i + 1} = Where(n{i}, zero, a{i})" for i in range(11))
    model = between_convs(
        f"a0 = Neg(a)  {guards}  b = Resize(a11, , , sizes)", 18, size=6, zero=0.0, sizes=SIZES
    )
    assert [
        cause.op for cause in convert.audit(save(model, tmp_path / "m.onnx"), target=MIGRAPHX).causes
    ] == ["IsNaN"]
    result = rewrite(tmp_path, model)
    assert (result.passed, result.opset, rewritten_ops(result)) == (True, 18, ["IsNaN"] * 11 + ["Resize"])


@pytest.mark.parametrize(
    ("op", "middle", "opset"),
    [
        ("Gelu", "b = Gelu(a)", 20),
        ("RMSNormalization", "b = RMSNormalization(a, gain)", 23),
        ("Attention", "b = Attention(a, a, a)", 23),
        ("Pad", 'b = Pad<mode="wrap">(a, pads)', 19),
    ],
)
def test_what_an_older_opset_lacks_is_rewritten_before_lowering(tmp_path, op, middle, opset):
    model = between_convs(middle, opset, gain=normal(12), pads=np.array([0, 0, 1, 0, 0, 0, -1, 0]))
    result = rewrite(tmp_path, model, opset=17)
    assert (result.passed, result.opset, result.manifest["ir_version"]) == (True, 17, 8)
    assert (rewritten_ops(result), result.manifest["rewrites"]["nodes"][0]["reason"]) == (
        [op],
        "needs-newer-opset",
    )


def test_a_dynamic_model_is_pinned_and_its_computed_shapes_are_followed(tmp_path):
    model = build(
        """g (float[n,2,h,w] x) => (float[n,2,a,b] y) {
            shape = Shape(x)  twice = Mul(shape, factors)  half = Div(twice, factors)
            same = Reshape(x, half)
            y = Resize<mode="cubic">(same, , , twice) }""",
        factors=np.array([1, 1, 2, 2]),
    )
    result = rewrite(tmp_path, model, inputs=["x:3x2x5x7"])
    assert (result.passed, rewritten_ops(result)) == (True, ["Resize"])
    assert result.manifest["outputs"][0]["shape"] == [3, 2, 10, 14]


def test_shapes_behind_a_dropped_ceil_mode_window_are_not_trusted(tmp_path):
    model = build(
        """g (float[1,2,12,12] x) => (float[1,2,a,b] y) {
            p = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)
            y = Pad<mode="edge">(p, pads) }""",
        pads=np.array([0, 0, 1, 1] * 2),
    )
    result = rewrite(tmp_path, model)
    assert (result.passed, sorted(rewritten_ops(result))) == (True, ["MaxPool", "Pad"])
    assert result.manifest["outputs"][0]["shape"] == [1, 2, 8, 8]


def test_a_node_without_an_exact_form_is_left_and_named(tmp_path):
    model = build("g (int64[4] a, int64[4] b) => (int64[4] y) { y = BitwiseOr(a, b) }", opset=18)
    result = rewrite(tmp_path, model)
    assert (result.audit.passed, result.manifest["rewrites"]) == (False, None)
    assert result.manifest["notes"] == [
        "1 × BitwiseOr could not be rewritten: its inputs can hold other values than 0 and 1.",
        "The placement of this model is predicted to fail on every other target too.",
    ]
    assert "convert optimize rewrites" not in result.audit.failures[0]


def test_rewrites_that_change_the_results_are_given_up(tmp_path, monkeypatch):
    monkeypatch.setitem(rules.RULES, "Shrink", lambda site: [site[0] * 2])
    result = rewrite(tmp_path, TROUBLED["Shrink"])
    assert (result.parity.passed, result.audit.outcome, "Shrink" in operators(result)) == (True, "cpu", True)
    assert "rewrites were skipped, because it changed the output y" in result.manifest["notes"][0]


def test_a_model_that_runs_is_not_rewritten_into_one_that_does_not_load(tmp_path):
    model = between_convs(
        """bad = IsNaN(a)  safe = Where(bad, zero, a)  top = ReduceMax<keepdims=0>(a)
        none = Mul(top, zero)  axis = Cast<to=7>(none)  b = CumSum(safe, axis)""",
        zero=0.0,
    )
    result = rewrite(tmp_path, model)
    assert (result.audit.outcome, rewritten_ops(result)) == ("cpu", [])
    assert "a node that it refuses" in result.manifest["notes"][0]


def test_the_same_file_gives_the_same_bytes(tmp_path, process):
    source = save(TROUBLED["GridSample"], tmp_path / "source.onnx")
    for folder in ("one", "two"):
        assert process("optimize", source, "--no-simplify", "--target", MIGRAPHX, "-o", folder).code == 0
    assert (tmp_path / "one/model.onnx").read_bytes() == (tmp_path / "two/model.onnx").read_bytes()


def test_stray_float64_is_narrowed_where_no_provider_takes_it(tmp_path):
    model = between_convs("s = Shrink(a)  wide = Cast<to=11>(s)  wave = Cos(wide)  b = Cast<to=1>(wave)")
    before = convert.audit(save(model, tmp_path / "before.onnx"), target=MIGRAPHX)
    assert (before.outcome, "convert optimize can rewrite it if" in before.failures[0]) == ("fails", True)
    result = rewrite(tmp_path, model)
    assert (result.passed, rewritten_ops(result)) == (True, ["Shrink", "Cos"])
