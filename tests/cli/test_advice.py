"""Following the fix that a failure proposes makes the run pass."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import convert
from tests.models import build, normal, optimize, save


def follow(command, line, *, without=(), pattern=None):
    """Runs the line, which must fail; then runs it again as its fix says."""
    failed = command(*line, "--json")
    assert failed.code == 1, failed.err
    fix = " ".join(
        [(failed.json["parity"]["diagnosis"] or {}).get("fix", ""), *failed.json["audit"]["failures"]]
    )
    assert all(re.search(f"(?i)leave out {each}(?!-)", fix) for each in without), fix
    added = shlex.split(" ".join(re.findall(pattern, fix))) if pattern else []
    again = command(*(word for word in line if word not in without), *added, "--json")
    assert again.code == 0, again.err
    return fix, again.json


def cancelling():
    """The first layer rounds a small signal on a large offset, and holds most of the weights."""
    w = np.linalg.qr(normal(200, 200))[0]
    model = build(
        "g (float[2,200] x) => (float[2,90] y) { m = MatMul(x, w)  t = Sub(m, offset)  y = MatMul(t, v) }",
        w=w, offset=np.full(200, 300, np.float32) @ w, v=normal(200, 90, seed=1),
    )  # fmt: skip
    return save(model, "model.onnx")


def test_a_mostly_fp32_model_is_named_and_can_be_asked_for(command):
    np.save("x.npy", 300 + normal(2, 200))
    line = ["optimize", cancelling(), "--fp16", "--samples", "x.npy"]
    fix, manifest = follow(command, line, pattern=r"--min-fp16-share [\d.]*\d")
    assert "node_m" in fix and "18% of the weight bytes" in fix and "--keep-fp32" not in fix
    assert 0.18 <= manifest["fp16"]["weight_share"] < 0.19


def test_fp16_ports_are_named_when_no_node_is_to_blame(command):
    np.save("x.npy", 300 + normal(2, 200))
    follow(
        command,
        ["optimize", cancelling(), "--fp16", "--fp16-io", "--samples", "x.npy"],
        without=["--fp16-io"],
        pattern=r"--min-fp16-share [\d.]*\d",
    )


def test_synthetic_noise_is_named_as_the_cause(command):
    """Real inputs are far from zero, where the division is harmless."""
    text = "g (float[64,200] x) => (float[64,200] y) { m = MatMul(x, w)  y = Reciprocal(m) }"
    save(build(text, w=abs(normal(200, 200)) / 100), "model.onnx")
    fix = command("optimize", "model.onnx", "--fp16", "--json").json["parity"]["diagnosis"]["fix"]
    assert fix.startswith("No samples were given") and "--samples" in fix and "--keep-fp32" not in fix
    np.save("real.npy", 1 + abs(normal(64, 200)))
    assert command("optimize", "model.onnx", "--fp16", "--samples", "real.npy").code == 0


def test_plain_mode_points_to_the_safe_one(command):
    save(
        build("g (float[8] x) => (float[8] y) { m = Mul(x, k)  s = Mul(m, m)  y = Sqrt(s) }", k=999.0),
        "m.onnx",
    )
    fix = command("optimize", "m.onnx", "--fp16-mode", "plain", "--json").json["parity"]["diagnosis"]["fix"]
    assert "--fp16-mode" in fix and command("optimize", "m.onnx", "--fp16").code == 0


def test_samples_that_prove_nothing_ask_for_others(command):
    save(build("g (float[8] x) => (float[8] y) { s = Sub(x, k)  y = Relu(s) }", k=50.0), "m.onnx")
    np.save("real.npy", 50 + normal(8))
    assert "--samples" in command("optimize", "m.onnx", "--json").json["parity"]["diagnosis"]["fix"]
    assert command("optimize", "m.onnx", "--samples", "real.npy").code == 0


@pytest.mark.parametrize("target", ["rocm-7.2", "ort-1.27-migraphx"])
def test_the_allowance_that_a_placement_failure_names(command, target):
    save(build("g (float[1,8] x) => (int64[2,n] y) { p = Greater(x, k)  y = NonZero(p) }", k=0.0), "m.onnx")
    follow(command, ["optimize", "m.onnx", "--target", target], pattern=r"--allow-(?:warning|cpu) \S*\w")


def test_each_other_target_that_a_note_names_passes(command):
    save(build("g (float[1,8] x) => (int64[2,n] y) { p = Greater(x, k)  y = NonZero(p) }", k=0.0), "m.onnx")
    notes = command("optimize", "m.onnx", "--target", "rocm-7.2", "--json").json["notes"]
    targets = re.search(r"predicted to pass on (.*)\. Choose", " ".join(notes))[1].split(", ")
    assert {command("optimize", "m.onnx", "--target", each).code for each in targets} == {0}


def test_an_overflow_in_another_tools_file_points_to_optimize(command):
    text = "g (float[8] x) => (float[8] y) { m = Mul(x, k)  s = Mul(m, m)  y = Sqrt(s) }"
    theirs = convert.optimize(save(build(text, k=999.0), "m.onnx"), fp16_mode="plain").model
    fix = command("validate", theirs, "--against", "m.onnx", "--json").json["parity"]["diagnosis"]["fix"]
    assert "convert optimize --fp16" in fix
    assert command("validate", convert.optimize("m.onnx", fp16=True).model, "--against", "m.onnx").code == 0


def test_a_fault_that_samples_show_is_removed_as_its_fix_says(command):
    save(build("g (float[4] x) => (float[4] y) { y = Softplus(x) }"), "m.onnx")
    np.save("x.npy", np.float32([1, 2, 3, 200]))
    line = ["optimize", "m.onnx", "--samples", "x.npy", "--no-rewrite"]
    follow(command, line, pattern=r"--allow-warning \S*\w")
    assert command(*line[:-1]).code == 0


def test_no_finding_asks_for_another_export():
    """`convert export` shows these for a file that it has just written itself."""
    root = convert.__path__[0]
    files = [path for package in ("targets", "placement") for path in Path(root, package).rglob("*.py")]
    assert [
        it.name for it in files if re.search(r'"Export\b|export (it|again|the model)', it.read_text())
    ] == []


def test_the_search_reports_its_error_on_samples_that_it_did_not_fit(tmp_path):
    text = """g (float[2,8] x) => (float[2,8] y) {
        m = MatMul(x, w)  s = Add(m, k)  b = Sub(s, k)  y = MatMul(b, w) }"""
    model = build(text, w=normal(8, 8, seed=9, scale=0.3), k=3000.0)
    result = optimize(tmp_path, model, {"x": normal(12, 2, 8)}, fp16=True)
    held = result.manifest["fp16"]["held_out"]
    errors = [
        each.relative_error for each in result.parity.outputs[0].samples if each.name in held["samples"]
    ]
    assert (result.passed, len(errors), max(errors)) == (True, 3, held["error"])
    assert "3 samples that it did not fit" in (result.bundle / "report.html").read_text()
    assert optimize(tmp_path, model, {"x": normal(4, 2, 8)}, fp16=True).manifest["fp16"]["held_out"] is None
