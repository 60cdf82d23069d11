import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import build, error_in_real_fp16, normal, optimize, run_plainly

# Each step reads {a} and {b}, two earlier tensors, and writes {out}; {c} is its own constant.
STEPS = {
    "{out} = MatMul({a}, {c})": lambda seed: normal(8, 8, seed=seed, scale=0.35),
    "{out} = Mul({a}, {c})": lambda seed: np.float32([1e-3, 0.5, 40, 3e3, 1e5][seed % 5]),
    "{out} = Add({a}, {c})": lambda seed: normal(8, seed=seed),
    "{out} = Add({a}, {b})": None,
    "{out} = Max({a}, {b})": None,
    "{out} = LeakyRelu({a})": None,
    "{out}_t = Transpose({a})  {out} = Transpose({out}_t)": None,
    "{out}_d = Cast<to=11>({a})  {out} = Cast<to=1>({out}_d)": None,
    "{out}_s = SplitToSequence({a})  {out} = ConcatFromSequence<axis=0>({out}_s)": None,
    "{out} = LayerNormalization<epsilon=1e-9>({a}, {c})": lambda seed: normal(8, seed=seed),
    "{out}_q = Mul({a}, {a})  {out}_m = ReduceMean<axes=[1]>({out}_q)  {out}_e = Add({out}_m, {c}) "
    "{out}_r = Sqrt({out}_e)  {out} = Div({a}, {out}_r)": lambda seed: np.float32(10.0 ** -(4 + seed % 9)),
    "{out} = If(flag) <then_branch = t () => (float[4,8] {out}_t) {{ {out}_t = MatMul({a}, {c}) }}, "
    "else_branch = e () => (float[4,8] {out}_e) {{ {out}_e = Neg({b}) }}>": lambda seed: normal(
        8, 8, seed=seed
    ),
}
picks = st.integers(0, 1000)


@st.composite
def models(draw):
    tensors, lines, constants = ["x"], [], {}
    for number in range(draw(st.integers(1, 9))):
        step, out = draw(st.sampled_from(list(STEPS))), f"t{number}"
        lines.append(step.format(a=tensors[-1], b=draw(st.sampled_from(tensors)), c=f"c{number}", out=out))
        if STEPS[step]:
            constants[f"c{number}"] = STEPS[step](draw(picks))
        tensors.append(out)
    outputs = ", ".join(
        f"float[4,8] {name}" for name in sorted({tensors[-1], draw(st.sampled_from(tensors[1:]))})
    )
    return build(f"g (float[4,8] x, bool flag) => ({outputs}) {{ {' '.join(lines)} }}", **constants)


def signature(model):
    return [value.SerializeToString() for value in (*model.graph.input, *model.graph.output)]


@settings(max_examples=80)
@given(models(), picks, st.booleans())
def test_any_graph_stays_valid_loadable_and_within_tolerance(tmp_path_factory, model, seed, flag):
    feed = {"x": normal(4, 8, seed=seed), "flag": np.array(flag)}
    result = optimize(tmp_path_factory.mktemp("case"), model, feed, fp16=True)

    assert [failure for failure in result.parity.failures if "vanishes" not in failure.detail] == []
    assert signature(onnx.load(result.model)) == signature(model)
    assert len(run_plainly(result.model, feed)) == len(model.graph.output)
    assert error_in_real_fp16(result, model, feed) <= 2e-2
