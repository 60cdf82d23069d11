"""Formulas that MIGraphX's GPU compiler takes for a variance, a GELU or a layer normalisation."""

import numpy as np
import pytest

import convert
from tests.amd.gpu_program import compiled
from tests.models import save
from tests.on_migraphx.test_faults import graph, mended
from tests.on_migraphx.test_graph_passes import assert_found_and_avoided, assert_left_alone

NUMBERS = {
    "three": 3.0,
    "two": 2.0,
    "one": 1.0,
    "half": 0.5,
    "k": 0.044715,
    "u": 0.7978845608,
    "uk": 0.035677,
}
CENTRED = "m = ReduceMean<axes=[-1]>(x)  n = ReduceMean<axes=[-1]>(z)  a = Sub(x, m)  b = Sub(z, n)"
TANH = "p = Pow(x, three)  q = Mul(p, k)  r = Add(x, q)  s = Mul(r, u)  t = Tanh(s)"
DEVIATION = f"{CENTRED}  p = Pow(a, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)  d = Sqrt(e)"
OLD = "rocm-6.4"


def formula(nodes, eps=1e-5):
    return graph("float[2,4,6] x, float[2,4,6] z", nodes, eps=eps, **NUMBERS)


MISTAKEN = {
    "a covariance": formula(f"{CENTRED}  p = Mul(a, b)  y = ReduceMean<axes=[-1]>(p)"),
    "a covariance by pooling": formula(
        """m = GlobalAveragePool(x)  n = GlobalAveragePool(z)  a = Sub(x, m)  b = Sub(z, n)  p = Mul(a, b)
        y = GlobalAveragePool(p)"""
    ),
    "one tensor less its means along two axes": formula(
        f"""{CENTRED}  o = ReduceMean<axes=[1]>(x)  c = Sub(x, o)  p = Mul(c, a)
        y = ReduceMean<axes=[-1], keepdims=0>(p)"""
    ),
    "half of another tensor times GELU's gate": formula(
        f"{TANH}  g = Add(t, one)  h = Mul(z, half)  y = Mul(h, g)"
    ),
    "another tensor times GELU's gate": formula(f"{TANH}  h = Mul(t, half)  g = Add(h, half)  y = Mul(g, z)"),
    "a GELU with another offset": formula(f"{TANH}  h = Mul(t, half)  g = Add(h, one)  y = Mul(g, x)"),
    "a GELU with the cube of another tensor": formula(
        """p = Pow(z, three)  q = Mul(p, uk)  l = Mul(x, u)  s = Add(l, q)  t = Tanh(s)  g = Add(t, one)
        h = Mul(x, half)  y = Mul(h, g)"""
    ),
}
GENUINE = {
    "one tensor less two means": formula(
        f"{CENTRED}  c = Sub(x, n)  p = Mul(c, a)  y = ReduceMean<axes=[-1], keepdims=0>(p)"
    ),
    "a variance": formula(f"{CENTRED}  p = Mul(a, a)  y = ReduceMean<axes=[-1]>(p)"),
    "a covariance as a sum": formula(f"{CENTRED}  p = Mul(a, b)  y = ReduceSum(p)"),
    "a gated GELU": formula(f"{TANH}  g = Add(t, one)  h = Mul(x, half)  i = Mul(h, g)  y = Mul(i, z)"),
    "a GELU with a halved gate": formula(f"{TANH}  h = Mul(t, half)  g = Add(h, half)  y = Mul(g, x)"),
}
LIKE_LAYER_NORM = {
    "another tensor": formula(f"{DEVIATION}  c = Sub(z, m)  y = Div(c, d)"),
    "another mean": formula(f"{DEVIATION}  i = Reciprocal(d)  c = Sub(x, n)  y = Mul(i, c)"),
    "an epsilon for each row": formula(f"{DEVIATION}  y = Div(a, d)", eps=np.float32([[1], [2], [3], [4]])),
}


@pytest.mark.parametrize("name", MISTAKEN)
def test_a_mistaken_formula_is_real_and_found_and_avoided(tmp_path, fault_of, name):
    model, feed = MISTAKEN[name]
    assert fault_of(model, model, feed).step == "passes"
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=False)


@pytest.mark.parametrize("name", GENUINE)
def test_a_genuine_formula_gets_no_finding(tmp_path, fault_of, name):
    assert_left_alone(tmp_path, fault_of, *GENUINE[name])


@pytest.mark.parametrize("name", LIKE_LAYER_NORM)
def test_older_releases_get_no_formula_that_looks_like_a_layer_norm(tmp_path, monkeypatch, fault_of, name):
    model, feed = LIKE_LAYER_NORM[name]
    assert_left_alone(tmp_path, fault_of, model, feed)
    monkeypatch.setenv("MIGRAPHX_ENABLE_LAYERNORM_FUSION", "1")  # as it is in those releases
    file = save(model, tmp_path / "before.onnx")
    assert compiled(file).count("layernorm") and not convert.audit(file, target=OLD).passed
    result = mended(tmp_path, model, feed, target=OLD)
    assert result.passed and not compiled(result.model).count("layernorm")


def test_older_releases_keep_a_genuine_layer_norm(tmp_path):
    model, _ = formula(f"{DEVIATION}  y = Div(a, d)")
    audit = convert.audit(save(model, tmp_path / "model.onnx"), target=OLD)
    assert audit.passed and not audit.warnings
