"""What a bundle has failed, no later command forgets."""

import json

import numpy as np

import convert
from convert.commands import validate
from tests.models import build, normal, optimize, save, small_cnn

FOUND = "g (float[1,8] x) => (int64[2,n] y) { p = Greater(x, k)  y = NonZero(p) }"


def verdict_of(bundle):
    return (bundle / "report.html").read_text().partition("</h1>")[0].rpartition("<h1>")[2]


def test_a_bundle_that_failed_placement_does_not_validate(command, workdir):
    result = optimize(workdir, build(FOUND, k=0.0), placement_gate=True)
    outcome = command("validate", result.bundle, "--junit", "tests.xml")
    assert (outcome.code, "Its placement failed" in outcome.out) == (1, True)
    assert "<failure" in (workdir / "tests.xml").read_text()
    assert command("validate", result.bundle, "--no-placement-gate").code == 0


def test_a_bundle_that_failed_parity_does_not_validate_at_a_looser_limit(tmp_path):
    failed = optimize(tmp_path, small_cnn(), fp16_mode="plain", tolerance=1e-9)
    again = convert.validate(failed.bundle, tolerance=1)
    assert (again.passed, again.parity.passed) == (False, True)
    assert "over-tolerance" in again.to_json()["earlier_failures"][0]


def test_a_looser_validation_does_not_erase_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(validate, "MOST_VALIDATIONS", 2)
    bundle = optimize(tmp_path, small_cnn(), fp16=True).bundle
    assert not convert.validate(bundle, tolerance=1e-9).passed
    for _ in range(3):
        looser = convert.validate(bundle, tolerance=100)
    assert any("failed, at a limit of 1e-09" in note for note in looser.parity.notes)
    assert "failed validation" in verdict_of(bundle)
    recorded = json.loads((bundle / "manifest.json").read_text())["validations"]
    assert [each["passed"] for each in recorded] == [False, True, True]


def test_the_audit_of_a_bundle_uses_its_target_and_allowances(tmp_path):
    model = build("g (float[4,8] x) => (float[4,8] y) { m = MatMul(x, w)  y = Hardmax(m) }", w=normal(8, 8))
    result = optimize(
        tmp_path, model, target="rocm-6.4", allow_cpu=["Hardmax", "MatMul"], placement_gate=True
    )
    for path in (result.bundle, result.model):
        assert (convert.audit(path).target, convert.audit(path).passed) == ("rocm-6.4", True)
    assert convert.audit(result.bundle, target="rocm-7.2").target == "rocm-7.2"
    assert not convert.audit(tmp_path / "source.onnx", target="rocm-6.4").passed


def test_the_audit_of_a_bundle_keeps_what_its_samples_showed(tmp_path):
    model = build("g (float[4] x) => (float[4] y) { y = Softplus(x) }")
    result = optimize(tmp_path, model, {"x": np.float32([1, 2, 3, 200])}, placement_gate=True)
    assert not result.passed and not convert.audit(result.bundle).passed


def test_an_output_stays_open_only_if_it_depends_on_the_data(tmp_path):
    text = """g (float[1,8] x) => (float[a,b] y, int64[2,n] found) {
        s = Shape(x)  f = Cast<to=1>(s)  r = Floor(f)  t = Cast<to=7>(r)  y = Reshape(x, t)
        p = Greater(x, k)  found = NonZero(p) }"""
    manifest = optimize(tmp_path, build(text, k=0.0), {"x": normal(1, 8)}).manifest
    assert [port["shape"] for port in manifest["outputs"]] == [[1, 8], [2, "n"]]
    assert [note for note in manifest["notes"] if "depends on the data" in note and "found" in note]


def test_a_bundle_for_other_shapes_is_not_replaced_in_silence(workdir):
    save(build("g (float[1,n] x) => (float[1,n] y) { y = Neg(x) }"), "open.onnx")
    notes = [convert.optimize("open.onnx", inputs=[f"x:1x{size}"]).manifest["notes"] for size in (4, 4, 6, 4)]
    assert notes[:2] == [[], []]
    assert "other inputs, x:1x4:float32" in notes[2][0] and "other inputs, x:1x6:float32" in notes[3][0]
