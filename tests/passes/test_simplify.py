import numpy as np
import onnx
import pytest

from convert.graph.store import store_model
from convert.passes.postconditions import violated_postcondition
from convert.passes.simplify.hidden_weights import hide
from convert.passes.simplify.linear_layers import with_gemms
from convert.passes.simplify.masked_fills import with_masked_fills
from convert.passes.simplify.simplifier import Simplifier, simplify
from tests.models import build, normal, optimize, small_cnn, without_stamp

SHAPE_ARITHMETIC = """g (float[2,3,4] x) => (float[2,12] y) {
    same = Identity(x)  shape = Shape(same)  rows = Gather(shape, zero)  target = Concat<axis=0>(rows, rest)
    y = Reshape(same, target) }"""


def shape_arithmetic():
    return build(SHAPE_ARITHMETIC, zero=np.array([0]), rest=np.array([-1]))


def operators(result):
    return [node.op_type for node in onnx.load(result.model).graph.node]


def test_shape_arithmetic_is_folded_and_the_metadata_is_the_users_own(tmp_path):
    model = shape_arithmetic()
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    result = optimize(tmp_path, model, simplify=True)
    assert operators(result) == ["Reshape"]
    assert {entry.key: entry.value for entry in without_stamp(result.model).metadata_props} == {
        "labels": "cat,dog"
    }


def test_a_large_tile_is_not_folded(tmp_path):
    model = build(
        """g (float[1,1024] x) => (float[1024,1024] y) {
            same = Identity(x)  big = Tile(w, times)  y = Add(same, big) }""",
        w=normal(16, 16), times=np.array([64, 64]),
    )  # fmt: skip
    assert operators(optimize(tmp_path, model, simplify=True)) == ["Tile", "Add"]


def test_any_other_blow_up_keeps_the_graph_and_says_so(tmp_path):
    model = build(
        "g (float[1,512] x) => (float[1,512] y) { outer = Mul(column, row)  y = MatMul(x, outer) }",
        column=normal(512, 1), row=normal(1, 512, seed=1),
    )  # fmt: skip
    result = optimize(tmp_path, model, simplify=True)
    assert (result.passed, operators(result)) == (True, ["Mul", "MatMul"])
    assert "grew the model" in result.manifest["notes"][0]


def test_the_time_limit_keeps_the_graph_and_says_so(tmp_path):
    result = optimize(tmp_path, shape_arithmetic(), simplify=True, simplify_timeout=0.001)
    assert (result.passed, len(operators(result))) == (True, 5)
    assert "did not finish in 0.001 s" in result.manifest["notes"][0]


def test_a_failure_keeps_the_graph_and_says_so(tmp_path):
    model = store_model(build("g (float[2] x) => (float[2] y) { y = Add(x, nowhere) }"), tmp_path)
    result = simplify(model, lambda _: None, 60, Simplifier(tmp_path))
    assert result.model is model
    assert "onnxsim failed" in result.notes[0]


def test_one_worker_serves_several_graphs_and_is_replaced_after_a_failure(tmp_path):
    good = store_model(shape_arithmetic(), tmp_path)
    bad = store_model(build("g (float[2] x) => (float[2] y) { y = Add(x, nowhere) }"), tmp_path)
    results, workers = [], []
    with Simplifier(tmp_path, graphs=6) as simplifier:
        for model, seconds in [(good, 60), (good, 1e30), (bad, 60), (good, 0.001), (good, 60), (good, 60)]:
            results.append(simplify(model, lambda _: None, seconds, simplifier))
            workers.append(simplifier._worker and simplifier._worker[0])
    assert [bool(each.notes) for each in results] == [False, False, True, True, False, False]
    assert results[0].model.proto == results[1].model.proto == results[5].model.proto != good.proto
    assert workers == [workers[0], workers[0], None, None, workers[4], None]
    assert workers[0].pid != workers[4].pid and workers[4].returncode == 0


def test_changed_results_keep_the_graph_and_say_so(tmp_path):
    # Folding BatchNorm into Conv changes the last digits, which this tolerance does not allow.
    channel = {
        name: np.abs(normal(4, seed=seed)) for seed, name in enumerate(["gain", "shift", "mean", "variance"])
    }
    model = build(
        """g (float[1,3,8,8] x) => (float[1,4,6,6] y) {
            c = Conv(x, w)  y = BatchNormalization(c, gain, shift, mean, variance) }""",
        w=normal(4, 3, 3, 3), **channel,
    )  # fmt: skip
    result = optimize(tmp_path, model, simplify=True, tolerances={"fp32": 1e-12})
    assert (result.passed, operators(result)) == (True, ["Conv", "BatchNormalization"])
    assert "changed the output y" in result.manifest["notes"][0]


def test_arithmetic_is_not_fused_into_operators_that_fall_back(tmp_path):
    model = build("g (float[2,8] x) => (float[2,8] y) { norm = ReduceL2<axes=[1]>(x)  y = Div(x, norm) }")
    assert optimize(tmp_path, model, simplify=True).audit.outcome == "gpu"


def test_the_runner_sees_each_kind_of_broken_promise(tmp_path):
    def promise(change):
        after = small_cnn()
        change(after)
        return violated_postcondition(store_model(small_cnn(), tmp_path), store_model(after, tmp_path))

    assert promise(lambda model: None) is None
    assert "com.microsoft" in promise(lambda model: setattr(model.graph.node[1], "domain", "com.microsoft"))
    assert "opset" in promise(lambda model: setattr(model.opset_import[0], "version", 18))
    assert "outputs" in promise(lambda model: setattr(model.graph.output[0], "name", "flat"))
    assert "inputs" in promise(lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", 10))
    assert "not valid" in promise(lambda model: model.graph.node.pop(1))


def test_many_small_tiles_do_not_cost_the_simplification(tmp_path):
    steps = "  ".join(f"big{n} = Tile(w{n}, times)  t{n + 1} = Max(t{n}, big{n})" for n in range(4))
    model = build(
        f"g (float[1,64] x) => (float[64,64] t4) {{ t0 = Identity(x)  {steps} }}",
        times=np.array([16, 16]), **{f"w{n}": normal(4, 4, seed=n) for n in range(4)},
    )  # fmt: skip
    result = optimize(tmp_path, model, simplify=True)
    assert (sorted(set(operators(result))), result.manifest["notes"]) == (["Max", "Tile"], [])


def test_only_weights_that_nothing_can_be_folded_into_are_hidden_from_onnxsim(tmp_path):
    model = build(
        """g (float[1,32,8,8] x) => (float[1,32,2,2] y) {
            first = Conv(x, alone)  active = Relu(first)  second = Conv(active, before_norm)
            normed = BatchNormalization(second, one, one, one, one)  again = Relu(normed)
            turned = Neg(computed)  y = Conv(again, turned) }""",
        **{
            name: normal(32, 32, 3, 3, seed=at)
            for at, name in enumerate(("alone", "before_norm", "computed"))
        },
        one=np.ones(32, np.float32),
    )
    result = optimize(tmp_path, model, simplify=True)
    assert (result.passed, [node.op for node in result.audit.nodes]) == (
        True,
        ["Conv", "Relu", "Conv", "Relu", "Conv"],
    )
    assert [tensor.name for tensor in hide(store_model(model, tmp_path))[1]] == ["alone"]


@pytest.mark.parametrize(
    ("body", "is_hidden", "gemms"),
    [
        ("p = MatMul(x, w)  y = Add(b, p)", True, 1),
        ("p = MatMul(x, w)  s = Add(p, b)  y = Mul(s, x)", True, 1),
        ("n = Neg(b)  p = MatMul(x, w)  y = Add(p, n)", False, 1),
        ("p = MatMul(x, w)  s = Add(p, b)  y = Mul(s, p)", False, 0),
        ("p = MatMul(x, w)  s = Add(p, x)  y = Mul(s, b)", False, 0),
    ],
    ids=["at the output", "inside", "a computed bias", "a product with two readers", "a residual"],
)
def test_a_large_linear_layer_becomes_one_gemm_whether_or_not_onnxsim_sees_it(
    tmp_path, body, is_hidden, gemms
):
    model = build(
        f"g (float[1,4,128] x) => (float[1,4,128] y) {{ {body} }}", w=normal(128, 128), b=normal(128)
    )
    result = optimize(tmp_path, model, simplify=True)
    assert (result.passed, result.manifest["notes"], operators(result).count("Gemm")) == (True, [], gemms)
    assert bool(hide(with_gemms(store_model(model, tmp_path)))[1]) == is_hidden


@pytest.mark.parametrize(
    ("scatter", "mask", "values", "last"),
    [
        ("ScatterND", "2,3", np.float32(7), "Where"),
        ('ScatterND<reduction="add">', "2,3", np.float32(7), "ScatterND"),
        ("ScatterND", "1,3", np.float32(7), "ScatterND"),  # it reaches the first row alone
        ("ScatterND", "2,3", np.float32([7, 8]), "ScatterND"),
    ],
)
def test_only_one_number_through_a_whole_mask_becomes_a_where(tmp_path, scatter, mask, values, last):
    model = build(
        f"""g (float[2,3] x, bool[{mask}] mask) => (float[2,3] y) {{
            found = NonZero(mask)  places = Transpose(found)  count = Shape<end=1>(places)
            updates = Expand(values, count)  y = {scatter}(x, places, updates) }}""",
        values=values,
    )
    assert with_masked_fills(store_model(model, tmp_path)).proto.graph.node[-1].op_type == last
