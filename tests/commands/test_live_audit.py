"""`audit --live`, on the real AMD wheels."""

import json

import numpy as np
import pytest

import convert
from tests.models import assert_refused, build, half_declined, normal, save, small_cnn

TARGETS = {"migraphx": "ort-1.27-migraphx", "rocm": "ort-1.22-rocm"}


def unnamed(model):
    for node in model.graph.node:
        node.name = ""
    return model


def models():
    fused = """g (float[2,4] x) => (float[2,3] y) {
        same = Identity(x)  product = MatMul(same, w)  biased = Add(product, b)  y = Hardmax(biased) }"""
    sizes = """g (float[N,6] x) => (float[N,2,3] y) {
        shape = Shape(x)  rows = Gather(shape, first)  wanted = Concat<axis=0>(rows, rest)
        r = Relu(x)  y = Reshape(r, wanted) }"""
    half = "g (float[2,4] x) => (float[2,4] y) { h = Cast<to=10>(x)  m = Hardmax(h)  y = Cast<to=1>(m) }"
    return {
        "whole": small_cnn(),
        "split": half_declined("Hardmax"),
        "unnamed": unnamed(half_declined("Hardmax")),
        "nothing": build("g (float[2,4] x) => (float[2,4] y) { y = Hardmax(x) }"),
        "fused": build(fused, w=normal(4, 3), b=normal(3)),
        "sizes": build(sizes, first=np.int64([0]), rest=np.int64([2, 3])),
        "function": build("g (float[2,4] x) => (float[2,4] y) { y = Mish(x) }", opset=18),
        "half": build(half),
        "too-new": build("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=40),
    }


@pytest.mark.parametrize("provider", TARGETS)
def test_the_live_placement_agrees_with_the_prediction(command, stand_in, provider):
    files = [save(model, f"{name}.onnx") for name, model in models().items()]
    outcome = command("audit", *files, "--live", "--runtime", stand_in(provider).python, "--json")
    audits = [json.loads(line) for line in outcome.out.splitlines()]
    for file, seen in zip(files, audits, strict=True):
        predicted = convert.audit(file, target=TARGETS[provider]).to_json()
        assert (seen["basis"], seen["live"]["agrees"], seen["live"]["differences"]) == (
            "observed",
            True,
            [],
        ), file
        for key in ("model", "target", "outcome", "partitions", "passed"):
            assert seen[key] == predicted[key], (file, key)
        for now, was in zip(seen["nodes"], predicted["nodes"], strict=True):
            assert now == was or (now["op"], now["placement"]) == ("Cast", "folded"), file
    assert (outcome.code, {audit["outcome"] for audit in audits}) == (1, {"gpu", "split", "cpu", "fails"})


def test_a_wrong_prediction_is_overruled_and_listed_for_a_bug_report(command, stand_in):
    """AMD's own build takes Shrink, so that target is the wrong one for this wheel."""
    line = ["audit", save(half_declined(), "m.onnx"), "--target", "rocm-7.2"]
    assert command(*line).code == 0
    outcome = command(*line, "--live", "--runtime", stand_in("migraphx").python)
    assert outcome.code == 1
    for phrase in (
        "[not-predicted] at node_middle",
        "Observed on migraphx in ONNX Runtime 1.27.1",
        "Stand-in GPU (gfx1100)",
        "outcome: predicted gpu, observed split; partitions: predicted 1, observed 2",
        "1 × Shrink: predicted migraphx, observed cpu; first at node_middle",
    ):
        assert phrase in outcome.out
    assert "without a GPU" not in outcome.out


def test_a_model_that_the_provider_refuses_fails(stand_in, tmp_path):
    model = small_cnn()
    model.graph.node[0].name = "stand_in_refuses"
    audit = convert.audit(save(model, tmp_path / "m.onnx"), live=True, runtime=stand_in("migraphx").python)
    assert (audit.passed, audit.outcome, audit.live.agrees) == (False, "fails", False)
    assert "the stand-in refuses this graph" in audit.failures[0]


def test_loading_alone_does_not_refute_a_predicted_failure(stand_in, tmp_path):
    text = "g (float[1,1,4,4] x) => (float[1,1,8,8] y) { y = Resize(x, , , sizes) }"
    file = save(build(text, opset=18, sizes=np.int64([1, 1, 8, 8])), tmp_path / "m.onnx")
    audit = convert.audit(file, live=True, runtime=stand_in("migraphx").python)
    assert (audit.outcome, [cause.reason for cause in audit.causes]) == (
        "fails",
        ["provider-failed", "parser-rejects"],
    )


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--provider", "rocm"], "Add --live"),
        (["--live", "--provider", "cpu"], "AMD's providers"),
        (["--live", "--target", "all"], "one build"),
        (["--live", "--input", "x:1x3x8x8"], "as it is"),
    ],
)
def test_options_that_would_be_ignored_are_refused(command, options, phrase):
    assert_refused(command("audit", save(small_cnn(), "m.onnx"), *options), 2, phrase)
