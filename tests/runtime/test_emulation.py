import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from convert.data.samples import Sample
from convert.graph.store import store_model
from convert.runtime.evaluate import evaluate
from tests.models import build, normal, run_plainly


def emulate(folder, model, feed):
    (outputs,) = evaluate(store_model(model, folder), [Sample("", "user", feed)])
    return outputs["y"]


def test_overflow_that_the_cpu_provider_hides_is_seen(tmp_path):
    model = build(
        """g (float[2] x) => (float[2] y) {
            h = Cast<to=10>(x)  square = Mul(h, h)  root = Sqrt(square)
            unit = Div(h, root)  y = Cast<to=1>(unit) }"""
    )
    feed = {"x": np.float32([3, 300])}
    assert emulate(tmp_path, model, feed).tolist() == [1, 0]
    if run_plainly(model, feed)[0].tolist() == [1, 0]:
        pytest.skip("this CPU computes in real half precision, so it hides nothing")
    assert run_plainly(model, feed)[0].tolist() == [1, 1]


@pytest.mark.parametrize("scale", [1e-4, 1, 200])
def test_it_equals_real_half_precision_bit_for_bit(tmp_path, scale):
    model = build(
        """g (float16[512] x) => (float16[512] y) {
            c = Constant<value=float16 {15361}>()  a = Mul(x, w)  b = Add(a, c)
            d = Mul(a, x)  e = Sub(b, c)  y = Add(d, e) }""",
        w=normal(512, seed=1).astype(np.float16),
    )
    x = normal(512, scale=scale)
    with np.errstate(over="ignore"):
        (want,) = ReferenceEvaluator(model).run(None, {"x": x.astype(np.float16)})
    np.testing.assert_array_equal(emulate(tmp_path, model, {"x": x}), want.astype(np.float32))


def test_it_reaches_into_subgraphs(tmp_path):
    model = build(
        """g (float16[1] x, bool flag) => (float16[1] y) { y = If(flag) <
            then_branch = yes () => (float16[1] a) { square = Mul(x, x)  a = Sqrt(square) },
            else_branch = no () => (float16[1] b) { b = Neg(x) } > }"""
    )
    assert emulate(tmp_path, model, {"x": np.float32([300]), "flag": np.array(True)}) == np.inf
