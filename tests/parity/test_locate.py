"""Mutations: each is caught, and laid at the node where it was made."""

import numpy as np
import onnx
import pytest

from tests.models import build, compare, normal

NETWORK = """g (float[1,4,6,6] x) => (float[1,4,12,12] y) {{
    stem = Conv<pads=[1,1,1,1]>(x, w0)
    norm = InstanceNormalization<epsilon={epsilon}>(stem, gain, shift)
    active = {activation}(norm)
    mixed = Conv(active, w1{bias})
    last = Conv(mixed, w2)
    sum = Add(last, stem)
    large = Resize<mode="{mode}">(sum, , scales)
    y = Tanh(large) }}"""
W2 = normal(4, 4, 1, 1, seed=2, scale=0.3)
MUTATIONS = {
    "swapped activation": ({"activation": "Sigmoid"}, "active"),
    "transposed weight": ({"w2": W2.transpose(1, 0, 2, 3)}, "last"),
    "dropped bias": ({"bias": ""}, "mixed"),
    "wrong epsilon": ({"epsilon": "1e-3"}, "norm"),
    "wrong Resize mode": ({"mode": "nearest"}, "large"),
}


def network(w2=W2, **changes):
    text = NETWORK.format(
        **{"epsilon": "1e-5", "activation": "Relu", "bias": ", b1", "mode": "linear"} | changes
    )
    return build(
        text, w0=normal(4, 4, 3, 3, scale=0.05), gain=np.ones(4, np.float32), shift=normal(4, seed=3),
        w1=normal(4, 4, 1, 1, seed=1), b1=normal(4, seed=4), w2=w2, scales=np.float32([1, 1, 2, 2]),
    )  # fmt: skip


def renamed(model):
    """As another exporter would write it: no tensor inside has the same name."""
    return onnx.compose.add_prefix(
        model, "other/", rename_nodes=False, rename_inputs=False, rename_outputs=False
    )


@pytest.mark.parametrize("rename", [lambda model: model, renamed], ids=["same names", "other names"])
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_mutation_is_caught_and_located(tmp_path, mutation, rename):
    changes, tensor = MUTATIONS[mutation]
    parity = compare(tmp_path, rename(network(**changes)), network())
    assert not parity.passed
    divergence = parity.diagnosis.divergence
    assert (divergence.node, divergence.tensor.removeprefix("other/")) == (f"node_{tensor}", tensor)
    assert divergence.range[0] < divergence.range[1]
    assert f"node_{tensor}" in parity.diagnosis.detail


def test_the_unmutated_network_passes(tmp_path):
    parity = compare(tmp_path, renamed(network()), network())
    assert (parity.passed, parity.diagnosis) == (True, None)


def test_a_decomposed_operator_before_the_fault_is_not_blamed(tmp_path):
    reference = build("g (float[2,8] x) => (float[2,8] y) { a = Softsign(x)  b = Relu(a)  y = Exp(b) }")
    model = build(
        """g (float[2,8] x) => (float[2,8] y) {
            m = Abs(x)  d = Add(m, one)  q = Div(x, d)  r = Elu(q)  y = Exp(r) }""",
        one=1.0,
    )
    assert compare(tmp_path, model, reference).diagnosis.divergence.tensor == "r"


def test_an_overflow_is_named_with_both_ranges(tmp_path):
    reference = build(
        "g (float[2] x) => (float[2] y) { square = Mul(x, x)  root = Sqrt(square)  y = Div(x, root) }"
    )
    model = build(
        """g (float[2] x) => (float[2] y) {
            h = Cast<to=10>(x)  square = Mul(h, h)  root = Sqrt(square)
            unit = Div(h, root)  y = Cast<to=1>(unit) }"""
    )
    parity = compare(tmp_path, model, reference, {"x": np.float32([3, 300])})
    divergence = parity.diagnosis.divergence
    assert (parity.basis, divergence.tensor, divergence.symptom) == ("emulated", "square", "overflow")
    assert (divergence.range, divergence.reference_range) == ((9, 9), (9, 90_000))
    assert "optimize --fp16" in parity.diagnosis.fix
