"""BF16 goes the way of FP16, with other limits."""

import ml_dtypes
import numpy as np
import onnx

from convert.data.samples import Sample
from convert.graph.store import load_model
from convert.runtime.evaluate import evaluate
from tests.models import build, normal, optimize, save, small_cnn

FEED = {"x": normal(4, 1, 64)}


def large_values():
    text = "g (float[1,64] x) => (float[1,64] y) { big = MatMul(x, w)  y = MatMul(big, back) }"
    return build(text, w=normal(64, 64, scale=3000), back=normal(64, 64, seed=1, scale=1e-3))


def test_the_emulation_rounds_as_numpy_does(tmp_path):
    def rounded(values):
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    model = build(
        "g (float[1,64] x) => (float[1,64] y) { s = Mul(x, w)  y = Add(s, x) }", w=abs(normal(64, seed=2))
    )
    result, x = optimize(tmp_path, model, FEED, precision="bf16"), rounded(FEED["x"][0])
    (got,) = evaluate(load_model(result.model, tmp_path), [Sample("", "user", {"x": FEED["x"][0]})])
    assert np.array_equal(got["y"], rounded(rounded(x * rounded(abs(normal(64, seed=2)))) + x))


def test_it_holds_what_overflows_fp16_which_suggests_it(tmp_path):
    model = large_values()
    assert "--precision bf16" in " ".join(optimize(tmp_path, model, FEED, fp16=True).manifest["notes"])
    assert "--precision bf16" in optimize(tmp_path, model, FEED, fp16_mode="plain").parity.diagnosis.fix
    result = optimize(tmp_path, model, FEED, precision="bf16")
    assert (result.passed, result.precision, result.opset, result.parity.tolerance) == (True, "bf16", 22, 0.1)
    assert (result.manifest["bf16"]["weight_share"], result.manifest["fp16"]) == (1, None)
    assert 1e-3 < result.parity.outputs[0].relative_error < 2e-2


def test_what_migraphx_cannot_do_in_it_stays_fp32(tmp_path):
    text = """g (float[1,300] x) => (float[1,1] y) {
        a = MatMul(x, w)  p = Pow(a, two)  b = MatMul(p, w)  y = ReduceSum(b) }"""
    model = build(text, w=normal(300, 300, scale=0.1), two=2.0)
    kept = optimize(tmp_path, model, {"x": normal(3, 1, 300)}, precision="bf16").manifest["bf16"]["kept"]
    assert {(it["op"], it["reason"]) for it in kept} >= {("Pow", "target"), ("ReduceSum", "long-sum")}


def test_a_recipes_opset_gives_way_and_the_file_is_taken_everywhere(workdir, command):
    save(small_cnn(), "net.onnx")
    (workdir / "net.toml").write_text('source = "net.onnx"\nopset = 17')
    file = command("optimize", "net.toml", "--precision", "bf16", "--keep-fp32", "Gemm", "--json").json[
        "model"
    ]
    assert onnx.TensorProto.BFLOAT16 in {tensor.data_type for tensor in onnx.load(file).graph.initializer}
    assert command("audit", file, "--json").json["precision"] == "bf16"
    assert command("audit", file, "--target", "rocm-6.3").code == 1
    assert command("validate", file, "--against", "net.onnx").code == 0
    assert command("optimize", file, "-o", "again").code == 0
    assert command("bench", file, "--runs", 1, "--warmup", 0).code == 0
