"""What the GPU compiler does in and beside 16-bit floats, which the emulation on the CPU cannot show."""

import numpy as np
import onnx
import pytest

import convert
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET
from tests.models import normal, run_plainly, save
from tests.on_migraphx.test_faults import MATRIX, graph, mended

W, KERNEL = normal(6, 6, seed=1), normal(6, 6, 1, 1, seed=1)
NEAR_ONE = np.float32([1.12, 0.88, 1.1, 0.9, 1.13, 0.87])
SCALED = {
    "Mul": graph(MATRIX, "a = MatMul(x, w)  b = Tanh(a)  c = Mul(b, g)  y = Relu(c)", w=W, g=0.87),
    "LayerNormalization": graph(
        MATRIX, "a = MatMul(x, w)  b = LayerNormalization(a, g)  c = Relu(b)  y = MatMul(c, w)",
        w=W, g=NEAR_ONE,
    ),
    "BatchNormalization": graph(
        "float[1,6,4,4] x",
        "a = Conv(x, w)  b = Relu(a)  c = BatchNormalization(b, g, g, g, v)  d = Abs(c)  y = Conv(d, w)",
        w=KERNEL, g=NEAR_ONE, v=np.ones(6, np.float32),
    ),
}  # fmt: skip
WIDE = np.float16(np.linspace(1.01, 1.018, 768))
HIDDEN = {
    "a wide factor": graph("float16[4,768] x", "a = Mul(x, k)  y = Cast<to=1>(a)", k=WIDE),
    "a wide scale": graph("float16[4,768] x", "a = LayerNormalization(x, k)  y = Cast<to=1>(a)", k=WIDE),
    "a factor that the file computes": graph(
        "float16[4,768] x", "s = Add(k, o)  g = Cast<to=10>(s)  a = Mul(x, g)  y = Cast<to=1>(a)",
        k=np.float32(WIDE) - 1, o=1.0,
    ),
    "a scale over a deviation": graph(
        "float16[1,768,2,2] x", "a = BatchNormalization(x, g, z, z, d)  y = Cast<to=1>(a)",
        g=2 * WIDE, z=WIDE / 8, d=np.full(768, 4, np.float16),
    ),
}  # fmt: skip
INCOME = np.float32([12000, *[1] * 5])
BEFORE_A_PRODUCT = {
    "overflow": graph(
        MATRIX, "e = Exp(x)  a = Mul(e, k)  y = MatMul(a, w)", scale=0.1, offset=13, k=1e-5, w=W
    ),
    "cancellation": graph(MATRIX, "a = Sub(x, k)  y = MatMul(a, w)", offset=300, k=300.0, w=W),
}
MERGED_FACTORS = {
    "before a product": graph(MATRIX, "a = Div(x, k)  y = MatMul(a, w)", scale=4e3, k=12000.0, w=W / 500),
    "of one feature": graph(
        MATRIX, "a = Div(x, k)  y = MatMul(a, w)", scale=INCOME / 3, k=INCOME, w=W / 500,
    ),
    "behind a product": graph(MATRIX, "a = MatMul(x, w)  y = Div(a, k)", scale=4e3, k=12000.0, w=W / 500),
    "that overflows": graph(MATRIX, "a = MatMul(x, w)  y = Mul(a, k)", scale=1e-3, k=900.0, w=W * 90),
    "of a channel that never varies": graph(
        "float[1,6,4,4] x", "y = BatchNormalization(x, g, g, m, v)", scale=0, offset=3,
        g=2 * NEAR_ONE, m=np.full(6, 3, np.float32), v=np.zeros(6, np.float32),
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def step_at_fault():
    oracle = Oracle()

    def step(model, source, feed, limit):
        fault = oracle.fault(model, [feed], [run_plainly(source, feed)], limit)
        return fault and fault.step

    yield step
    oracle.close()


@pytest.mark.parametrize("op", SCALED)
def test_a_factor_near_one_stays_in_fp32(tmp_path, step_at_fault, op):
    model, feed = SCALED[op]
    result = mended(tmp_path, model, feed, precision="bf16")
    kept = [each["op"] for each in result.manifest["bf16"]["kept"] if each["reason"] == "near-one"]
    assert (result.passed, kept) == (True, [op]) and step_at_fault(result.model, model, feed, 0.03) is None


@pytest.mark.parametrize(("node", "factor"), [("Mul", 1.018), ("Mul", -0.985), ("Div", 1.018), ("Div", 1e-5)])
def test_a_factor_that_an_fp16_file_would_lose_is_widened(tmp_path, step_at_fault, node, factor):
    nodes = f"a = {node}(x, k)  y = Cast<to=1>(a)"
    model, feed = graph("float16[4,6] x", nodes, scale=0.01, k=np.float16(factor))
    assert step_at_fault(model, model, feed, 5e-3) == "passes"
    assert not convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET).passed
    result = mended(tmp_path, model, feed)
    assert result.passed and step_at_fault(result.model, model, feed, 5e-3) is None


@pytest.mark.parametrize("name", HIDDEN)
def test_a_factor_is_found_among_the_weights(tmp_path, step_at_fault, name):
    model, feed = HIDDEN[name]
    assert step_at_fault(model, model, feed, 8e-3) == "passes"
    assert not convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET).passed
    result = mended(tmp_path, model, feed)
    assert result.passed and step_at_fault(result.model, model, feed, 8e-3) is None


@pytest.mark.parametrize("factors", [WIDE, WIDE + np.float16(0.5)], ids=["lost", "kept"])
@pytest.mark.parametrize("form", ["numbers", "node", "external", "missing"])
def test_a_wide_factor_is_read_however_the_file_stores_it(tmp_path, form, factors):
    model, _ = graph("float16[4,768] x", "a = Mul(x, k)  y = Cast<to=1>(a)", k=factors)
    (tensor,) = (each for each in model.graph.initializer if each.name == "k")
    if form == "numbers":
        tensor.CopyFrom(onnx.helper.make_tensor("k", tensor.data_type, [768], factors))
    elif form == "node":
        constant = onnx.helper.make_node("Constant", [], ["k"], value=onnx.numpy_helper.from_array(factors))
        model.graph.node.insert(0, constant)
        model.graph.initializer.remove(tensor)
    is_apart = form in ("external", "missing")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_apart, location="weights")
    if form == "missing":
        (tmp_path / "weights").unlink()
    codes = {each.code for each in convert.audit(tmp_path / "model.onnx", target=TARGET).warnings}
    assert ("miscompiled" in codes) == (factors is WIDE and form != "missing")


@pytest.mark.parametrize("harm", BEFORE_A_PRODUCT)
def test_a_step_that_is_kept_in_fp32_stays_before_its_cast(tmp_path, step_at_fault, harm):
    model, feed = BEFORE_A_PRODUCT[harm]
    plain = mended(tmp_path, model, feed, fp16=True, rewrite=False)
    assert [each.code for each in plain.audit.warnings] == ["may-be-miscompiled"]
    assert step_at_fault(plain.model, model, feed, 0.02) == "passes"
    result = mended(tmp_path, model, feed, fp16=True)
    assert (result.passed, result.precision, result.audit.warnings) == (True, "fp16", ())
    assert step_at_fault(result.model, model, feed, 0.02) is None


@pytest.mark.parametrize(("spread", "is_shielded"), [(0.015, True), (0.5, False)])
def test_a_normalisation_is_shielded_only_if_its_scale_could_be_lost(tmp_path, spread, is_shielded):
    scale = np.float32(1 + spread * np.linspace(-1, 1, 6))
    model, feed = graph(MATRIX, "n = LayerNormalization<epsilon=1e-12>(x, g)  y = MatMul(n, w)", g=scale, w=W)
    result = mended(tmp_path, model, feed, fp16=True, keep_fp32=["LayerNormalization"])
    operators = [node.op_type for node in onnx.load(result.model).graph.node]
    assert result.passed and ("Neg" in operators) == is_shielded


@pytest.mark.parametrize("name", MERGED_FACTORS)
def test_an_extreme_factor_is_kept_out_of_the_weights(tmp_path, step_at_fault, name):
    model, feed = MERGED_FACTORS[name]
    plain = mended(tmp_path, model, feed, fp16=True, rewrite=False)
    assert [each.code for each in plain.audit.warnings] == ["may-be-miscompiled"]
    assert step_at_fault(plain.model, model, feed, 3e-3) == "passes"
    result = mended(tmp_path, model, feed, fp16=True)
    assert (result.passed, result.audit.warnings) == (True, ())
    assert step_at_fault(result.model, model, feed, 3e-3) is None


@pytest.mark.parametrize("zeros", [[0, 0], [0, 3]], ids=["one zero point", "one for each channel"])
def test_the_integers_of_a_quantized_layer_are_added_in_fp32(tmp_path, step_at_fault, zeros):
    model, feed = graph(
        "int8[2,6,4,4] x",
        "c = QLinearConv(x, s, z, w, sw, zw, so, z, b)  y = Cast<to=1>(c)",
        scale=40, w=np.int8(KERNEL[:2] * 12), b=np.int32([646, -472]),
        s=0.01, z=np.int8(0), sw=np.float32([0.01, 0.02]), zw=np.int8(zeros), so=0.01,
    )  # fmt: skip
    result = mended(tmp_path, model, feed, fp16=True)
    kept = {each["op"]: each["reason"] for each in result.manifest["fp16"]["kept"]}
    assert result.passed and kept["Conv"] == "integers"
    assert step_at_fault(result.model, model, feed, 0) is None
