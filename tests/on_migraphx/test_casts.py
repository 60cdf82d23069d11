"""Rows of steps that the GPU compiler computes in another type, and quotients that are then cut off."""

import numpy as np
import pytest

import convert
from tests.amd.real_migraphx import TARGET
from tests.models import build, normal, save
from tests.on_migraphx.test_graph_passes import assert_found_and_avoided, assert_left_alone

X = np.abs(normal(4, 6, scale=6))
NARROWED = "a = Cast<to=6>(x)  b = Mod(a, n)  c = Cast<to=3>(b)  d = Abs(c)  e = Cast<to=1>(d)"


def row(result, nodes, x=X, **constants):
    return build(f"g (float[4,6] x) => ({result}[4,6] y) {{ {nodes} }}", **constants), {"x": x}


WRONG = {
    "a comparison before integers": row("int32", "a = GreaterOrEqual(x, k)  y = Cast<to=6>(a)", k=3.6),
    "a negated comparison": row("uint8", "a = Less(x, k)  b = Not(a)  y = Cast<to=2>(b)", k=3.6),
    "a product before two integer types": row(
        "int32", "a = Mul(x, k)  b = Cast<to=2>(a)  c = Add(b, n)  y = Cast<to=6>(c)", k=2.75, n=np.uint8(3)
    ),
    "a product behind two integer types": row(
        "float", f"{NARROWED}  y = Mul(e, k)", k=2.75, n=np.int32(9)
    ),
    "a normalisation behind two integer types": row(
        "float", f"{NARROWED}  y = LayerNormalization(e, g)", n=np.int32(9), g=np.full(6, 3, np.float32)
    ),
    "integers raised to a float": row("int32", "a = Cast<to=6>(x)  y = Pow(a, k)", k=2.0),
    "integers before two float types": row(
        "float", "a = Cast<to=6>(x)  b = Mod(a, n)  c = Cast<to=10>(b)  d = Add(c, h)  y = Cast<to=1>(d)",
        n=np.int32(7), h=np.float16(0.5),
    ),
}  # fmt: skip
DOUBTED = {
    "a comparison before int64": row("int64", "a = GreaterOrEqual(x, k)  y = Cast<to=7>(a)", k=3.6),
    "a difference that needs its wrap": row(
        "bool", "a = Cast<to=6>(x)  b = Mod(a, m)  c = Cast<to=2>(b)  d = Sub(c, n)  y = Equal(d, n)",
        m=np.int32(9), n=np.uint8(1),
    ),
    "integers before FP16 and a DequantizeLinear": row(
        "float", """a = Cast<to=6>(x)  b = Div(a, n)  c = Cast<to=10>(b)  d = Abs(c)  e = Cast<to=3>(d)
        y = DequantizeLinear(e, k)""", n=np.int32(3), k=0.75,
    ),
    "a whole quotient": row(
        "float", "a = Div(x, k)  y = Floor(a)", np.float32(np.arange(24).reshape(4, 6) * 41), k=41.0
    ),
}  # fmt: skip
SOUND = {
    "two integer types in a row": row("int32", "a = Cast<to=7>(x)  y = Cast<to=6>(a)"),
    "a plain comparison": row("int32", "a = Greater(x, k)  y = Cast<to=6>(a)", k=3.6),
    "a comparison before floats": row("float", "a = GreaterOrEqual(x, k)  y = Cast<to=1>(a)", k=3.6),
    "a threshold for each column": row(
        "int32", "a = GreaterOrEqual(x, k)  y = Cast<to=6>(a)", k=np.linspace(1, 5, 6, dtype=np.float32)
    ),
    "a quotient by a power of two": row("float", "a = Div(x, k)  y = Floor(a)", k=0.25),
    "a quotient that stays a float": row("float", "a = Div(x, k)  y = Relu(a)", k=41.0),
}


@pytest.mark.parametrize("name", WRONG | DOUBTED)
def test_a_change_is_real_and_found_and_avoided(tmp_path, fault_of, name):
    model, feed = (WRONG | DOUBTED)[name]
    assert fault_of(model, model, feed).step == "passes"
    assert_found_and_avoided(tmp_path, fault_of, model, feed, is_doubted=name in DOUBTED)


@pytest.mark.parametrize("name", SOUND)
def test_a_row_that_is_left_alone_gets_no_finding(tmp_path, fault_of, name):
    model, feed = SOUND[name]
    assert_left_alone(tmp_path, fault_of, model, feed)


@pytest.mark.parametrize(
    ("target", "is_affected"), [("rocm-6.4", False), (TARGET, True), ("rocm-7.14", False)]
)
def test_only_some_releases_promote_across_integers_and_floats(tmp_path, target, is_affected):
    model, _ = WRONG["a comparison before integers"]
    assert convert.audit(save(model, tmp_path / "model.onnx"), target=target).passed != is_affected
