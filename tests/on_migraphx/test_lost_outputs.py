"""The provider loses a model's output if the other outputs of its node have many readers."""

import pytest

import convert
from tests.amd.real_migraphx import TARGET
from tests.models import build, normal, save
from tests.on_migraphx.test_faults import mended
from tests.on_migraphx.test_graph_passes import assert_left_alone

THRICE = "s = Mul(a, a)  y = Add(s, a)"
FEED = {"x": normal(4, 2, 6)}


def model_of(outputs, nodes, **constants):
    return build(f"g (float[4,2,6] x) => ({outputs}) {{ {nodes} }}", 17, **constants)


LOST = {
    "Split": model_of("float[2,2,6] y, float[2,2,6] b", f"a, b = Split(x)  {THRICE}"),
    "behind an Identity": model_of(
        "float[2,2,6] y, float[2,2,6] c", f"a, b = Split(x)  c = Identity(b)  {THRICE}"
    ),
    "readers behind a Transpose": model_of(
        "float[2,6,4] y, float[2,2,6] b",
        "a, b = Split(x)  t = Transpose<perm=[0,2,1]>(a)  s = Add(t, t)  y = Concat<axis=2>(t, s)",
    ),
    "TopK": model_of("float[4,2,3] y, int64[4,2,3] b", f"a, b = TopK(x, k)  {THRICE}", k=[3]),
    "a recurrent state": model_of(
        "float[4,1,2,2] y, float[1,2,2] b",
        f"a, b = GRU<hidden_size=2>(x, w, r)  {THRICE}",
        w=normal(1, 6, 6, seed=1),
        r=normal(1, 6, 2, seed=2),
    ),
}


@pytest.mark.parametrize("name", LOST)
def test_a_lost_output_is_real_and_found_and_kept(tmp_path, fault_of, name):
    model = LOST[name]
    assert "Failed to find node output" in fault_of(model, model, FEED).detail
    audit = convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET)
    assert not audit.passed and any("convert optimize rewrites it" in each.fix for each in audit.causes)
    result = mended(tmp_path, model, FEED)
    assert result.passed and fault_of(result.model, model, FEED) is None


@pytest.mark.parametrize("readers", ["y = Mul(a, a)", "s = Mul(a, a)  t = Add(s, a)  y = Add(t, b)"])
def test_an_output_with_few_neighbours_or_a_reader_is_not_lost(tmp_path, fault_of, readers):
    model = model_of("float[2,2,6] y, float[2,2,6] b", f"a, b = Split(x)  {readers}")
    assert_left_alone(tmp_path, fault_of, model, FEED)
