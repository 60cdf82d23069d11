"""INT8 and BF16 on the real MIGraphX: what its GPU compiler fuses, and what it then computes."""

import subprocess

import numpy as np
import onnx
import pytest

import convert
from convert.graph.store import load_model
from convert.runtime.as_compiled import as_compiled
from convert.runtime.child import reference
from tests.accuracy.quantized_files import FEEDS, FORMS, quantized_by_the_runtime, residual
from tests.amd.gpu_program import compiled
from tests.amd.oracle import error_of
from tests.amd.real_migraphx import TARGET, computing_python, driver
from tests.models import build, normal, optimize, run_plainly, save
from tests.on_migraphx.test_faults import graph, mended

_RUN = """
import ctypes, runpy, sys, numpy as np
library = runpy.run_path(sys.argv[1])["Migraphx"]()
program = library.get("load", sys.argv[2].encode(), library.get("file_options_create"))
target = library.get("target_create", b"ref")
library.call("program_compile", program, target, library.get("compile_options_create"))
np.save(sys.argv[2], [library.run(program, {"x": each})[0] for each in np.load(sys.argv[3])])
"""


def after_the_gpus_pass(file, folder):
    """The reference kernels' outputs, once the compiler's own pass has fused and deleted the pairs."""
    np.save(folder / "feeds.npy", FEEDS)
    done = driver(
        "read", "--onnx", file, "--apply-pass", "simplify_qdq", "--binary", "-o", folder / "program"
    )
    assert done.returncode == 0, done.stderr
    subprocess.run(
        [computing_python(), "-c", _RUN, reference.__file__, folder / "program", folder / "feeds.npy"],
        check=True,
    )
    return np.load(folder / "program.npy")


def typical_error(outputs, model):
    """The median: a value that lies between two steps can round either way."""
    return np.median(
        [error_of([got], run_plainly(model, {"x": x})) for got, x in zip(outputs, FEEDS, strict=True)]
    )


@pytest.mark.parametrize("opset", [17, 21])
def test_our_int8_is_fused_whole_and_computes_what_the_cpu_does(tmp_path, opset):
    result = optimize(
        tmp_path, residual(opset), {"x": FEEDS}, precision="int8", target=TARGET, placement_gate=True
    )
    assert result.passed and result.audit.warnings == () and len(result.audit.quantization.fused) == 4
    program = compiled(result.model)
    assert (program.count("quant_convolution"), program.count("quant_gemm")) == (3, 1)
    outputs = after_the_gpus_pass(result.model, tmp_path)
    assert typical_error(outputs, result.model) < 1e-5 < 1e-3 < typical_error(outputs, residual())
    for provider in ("migraphx", "migraphx-ref"):
        parity = convert.validate(result.bundle, runtime=str(computing_python()), provider=provider).parity
        assert parity.passed and parity.outputs[0].noise == pytest.approx(
            parity.on_cpu.outputs[0].noise, rel=0.1
        )


@pytest.mark.parametrize("form", FORMS)
def test_the_audit_knows_what_fuses_and_optimize_makes_the_rest_fuse(tmp_path, form):
    file = quantized_by_the_runtime(tmp_path, form)
    before = convert.audit(file, target=TARGET)
    assert before.precision == "int8" and len(before.quantization.fused) == (
        4 if form in ("default", "symmetric") else 0
    )
    if form != "operators":  # MIGraphX cannot read that file
        assert bool(compiled(file).count("quant_")) == bool(before.quantization.fused)
        emulated, outputs = (
            as_compiled(load_model(file, tmp_path)).save(),
            after_the_gpus_pass(file, tmp_path),
        )
        assert typical_error(outputs, emulated) < 1e-5 < 1e-3 < typical_error(outputs, file)
    result = convert.optimize(file, samples=tmp_path / "feeds.npy", target=TARGET, output=tmp_path / "bundle")
    assert result.passed and (result.precision, result.parity.tolerance) == ("int8", 1e-4)
    assert (len(result.audit.quantization.fused), result.audit.quantization.in_float) == (4, ())
    program = compiled(result.model)
    assert program.count("quant_convolution") >= 3 and "gpu::convolution" not in program.kernels
    assert program.count("quant_gemm") and "gpu::gemm" not in program.kernels


@pytest.mark.parametrize(("step", "saturates"), [(1 / 127, True), (1 / 8, False)])
def test_a_clip_that_was_folded_into_a_deleted_pair_is_put_back(tmp_path, step, saturates):
    nodes = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Abs(d)"
    model, _ = graph(f"float{list(FEEDS[0].shape)} x", nodes, s=np.float32(step), z=np.int8(0))
    original = save(model, tmp_path / "original.onnx")
    assert (typical_error(after_the_gpus_pass(original, tmp_path), model) > 0.1) == saturates
    assert mended(tmp_path, model, {"x": FEEDS[0]}, rewrite=False).passed != saturates
    result = mended(tmp_path, model, {"x": FEEDS[0]})
    assert result.passed and typical_error(after_the_gpus_pass(result.model, tmp_path), model) < 0.05
    assert ("Min" in {node.op_type for node in onnx.load(result.model).graph.node}) == saturates


def test_our_own_int8_may_saturate_since_parity_sees_that(tmp_path):
    text = """g (float[1,4,256,256] x) => (float[1,4,256,256] y) {
        skip = Relu(x)  c = Conv(skip, w)  y = Add(c, skip) }"""
    feeds = normal(8, 1, 4, 256, 256)
    feeds[..., 0, 0, 0] = 20  # an outlier, which calibration cuts off
    model = build(text, w=normal(4, 4, 1, 1, seed=1))
    result = optimize(tmp_path, model, {"x": feeds}, precision="int8", target=TARGET)
    assert result.audit.warnings == ()


def test_a_zero_point_that_is_left_out_is_put_in(tmp_path):
    model = onnx.load(optimize(tmp_path, residual(), {"x": FEEDS}, precision="int8").model)
    weights = {tensor.name for tensor in model.graph.initializer}
    for node in (
        each for each in model.graph.node if each.op_type == "DequantizeLinear" and each.input[0] in weights
    ):
        del node.input[2]
    file = save(model, tmp_path / "bare.onnx")
    (warning, *_) = convert.audit(file).warnings
    assert "zero point" in warning.detail and "convert optimize rewrites it" in warning.fix
    assert compiled(file).count("quant_") == 0
    assert compiled(optimize(tmp_path, model, {"x": FEEDS[:2]}, rewrite=True).model).count("quant_") == 4


def test_bf16_compiles_and_agrees(tmp_path):
    result = optimize(
        tmp_path, residual(), {"x": FEEDS[:3]}, precision="bf16", target=TARGET, placement_gate=True
    )
    assert (
        result.passed
        and compiled(result.model).constants < 0.6 * compiled(tmp_path / "source.onnx").constants
    )
    for provider in ("migraphx", "migraphx-ref"):
        assert convert.validate(result.bundle, runtime=str(computing_python()), provider=provider).passed


@pytest.mark.parametrize(
    ("provider", "basis"), [("migraphx", "observed"), ("migraphx-ref", "reference"), ("cpu", "cpu")]
)
def test_evaluate_streams_through_one_session_of_any_provider(tmp_path, provider, basis, monkeypatch):
    from convert.runtime import child_process

    started, start = [], child_process.started
    monkeypatch.setattr(
        child_process, "started", lambda *given, **more: started.append(1) or start(*given, **more)
    )
    rows = np.tile(FEEDS[:, 0], (6, 1, 1, 1))
    labels = np.array([run_plainly(residual(), {"x": each[None]})[0].argmax() for each in rows])
    np.savez(tmp_path / "data.npz", x=rows, labels=np.where(np.arange(144) < 36, (labels + 1) % 8, labels))
    options = {"runtime": str(computing_python()), "provider": provider, "data": tmp_path / "data.npz"}
    result = convert.evaluate(save(residual(), tmp_path / "net.onnx"), **options)
    assert (result.basis, result.examples, result.metrics[0].value) == (basis, 144, 0.75)
    assert len(started) == 2  # one of them only asks what the interpreter has
