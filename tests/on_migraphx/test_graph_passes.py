"""Graphs that MIGraphX's parser reads rightly, and its GPU compiler then turns into other arithmetic."""

import numpy as np
import pytest

import convert
from convert.targets.reasons import DOUBTS
from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import TARGET
from tests.models import normal, run_plainly, save
from tests.on_migraphx.test_faults import MATRIX, graph, mended


def picks(below, *shape):
    return np.random.default_rng(0).integers(1, below, shape)


ELEMENTS, PARTS = "y = GatherElements<axis=1>(x, i)", "float[4,6] x, float[4,6] z"
CHANGED = {
    "GatherElements that keeps the shape": graph(MATRIX, ELEMENTS, i=picks(6, 4, 6)),
    "GatherElements by a large table": graph("float[90,80] x", ELEMENTS, i=picks(80, 90, 80)),
    "GatherElements that repeats its picks": graph(MATRIX, ELEMENTS, i=picks(6, 4, 6).repeat(2, 1)),
    "GatherElements that restores a shape": graph(
        MATRIX, "r = Reshape(x, s)  y = GatherElements<axis=1>(r, i)", s=[12, 2], i=picks(2, 4, 6)
    ),
    "GatherElements behind a reshape that is not merged": graph(
        MATRIX, "r = Reshape(x, s)  y = GatherElements<axis=1>(r, i)", s=[6, 4], i=picks(4, 6, 4)
    ),
    "a shuffle of the flattened tensor": graph(
        MATRIX, "r = Reshape(x, s)  y = Gather(r, i)", s=[-1], i=picks(24, 4, 6)
    ),
    "GatherElements of two joined tensors": graph(
        PARTS, "c = Concat<axis=0>(x, z)  y = GatherElements(c, i)", i=picks(8, 4, 6)
    ),
    "columns of two stacked vectors": graph(
        "float[4] x, float[4] z",
        "c = Concat<axis=0>(x, z)  r = Reshape(c, s)  y = Gather<axis=1>(r, i)", s=[2, 4], i=picks(4, 4),
    ),
}  # fmt: skip
KEPT = {
    "fewer elements": graph(MATRIX, ELEMENTS, i=picks(6, 4, 5)),
    "more elements, not in blocks": graph(MATRIX, ELEMENTS, i=picks(6, 4, 12)),
    "elements of a vector": graph("float[4] x", "y = GatherElements(x, i)", i=picks(4, 4)),
    "rows by a table": graph(MATRIX, "y = Gather(x, i)", i=picks(4, 4, 6)),
}


@pytest.mark.parametrize("name", CHANGED)
def test_a_change_is_real_and_fails_the_audit_and_is_avoided(tmp_path, fault_of, name):
    model, feed = CHANGED[name]
    assert fault_of(model, model, feed).step == "passes"
    assert not convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET).passed
    result = mended(tmp_path, model, feed)
    assert result.passed and not result.audit.warnings and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("name", KEPT)
def test_a_graph_that_is_left_alone_gets_no_finding(tmp_path, fault_of, name):
    model, feed = KEPT[name]
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert audit.passed and not audit.warnings and fault_of(model, model, feed) is None


def test_a_later_release_gathers_rightly(tmp_path):
    model, _ = CHANGED["GatherElements that keeps the shape"]
    assert convert.audit(save(model, tmp_path / "before.onnx"), target="rocm-7.14").passed


def test_a_gather_that_becomes_a_broadcast_compiles_before_a_reduction(tmp_path, fault_of):
    model, feed = graph(
        "float[2,1] x",
        "e = Expand(x, s)  t = GatherElements<axis=1>(e, i)  u = Unsqueeze(t, a)  y = Softmax<axis=1>(u)",
        s=[2, 4], i=picks(4, 2, 4), a=[0],
    )  # fmt: skip
    assert fault_of(model, model, feed).step == "compiler"
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None


@pytest.mark.parametrize("step", ["MatMul(x, w)", "Mul(x, w)"])
def test_a_relu_that_was_folded_into_a_quantization_is_kept(tmp_path, step):
    model, feed = graph(
        "float[6,6] x",
        f"t = {step}  q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z)",
        w=normal(6, 6, seed=1), s=0.05, z=np.uint8(0),
    )  # fmt: skip
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert any("ReLU" in each.detail and (each.code in DOUBTS) == audit.passed for each in audit.warnings)
    result, oracle = mended(tmp_path, model, feed), Oracle(skipped_passes=())
    # The GPU still does not round, which is worth half a step.
    faults = [oracle.fault(each, [feed], [run_plainly(model, feed)], 0.01) for each in (model, result.model)]
    oracle.close()
    assert faults[0].step == "passes" and (result.passed, faults[1]) == (True, None)
