import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.amd.gpu_program import compiled
from tests.amd.oracle import Oracle, error_of
from tests.amd.real_migraphx import computing_python
from tests.fuzz.cases import Case, chained_case, pruned
from tests.fuzz.judge import is_rounding
from tests.fuzz.rounding import with_noise, written_out
from tests.fuzz.shrink import shrink
from tests.models import build, normal, run_plainly, save


@pytest.mark.parametrize(
    "kinds",
    [
        ("--graphs", "40", "--torch", "3"),
        *(("--graphs", "41", each) for each in ("--casts", "--scales", "--webs")),
    ],
)
def test_a_short_run_finds_nothing(tmp_path, kinds):
    computing_python()
    options = [*kinds, "--seed", "1", "--jobs", "1", "--output", tmp_path]
    line = [sys.executable, "-m", "tests.fuzz", *options, "--no-shrink"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0 and int(done.stdout.splitlines()[-1].split()[0]) > 40, (
        done.stdout + done.stderr
    )


def test_a_chain_has_its_operators_in_order():
    chain = [["transpose"], ["tile", "triangle"], ["pad"]]
    drawn = {tuple(chained_case(seed, chain).operators) for seed in range(12)}
    assert drawn == {("Transpose", "Tile", "Pad"), ("Transpose", "Trilu", "Pad")}


def test_a_failure_shrinks_to_its_cause():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        a = Relu(x)  b = Tanh(a)  c = Softmax<axis=1>(b)  d = Neg(c)  y = Abs(d) }"""
    oracle = Oracle()

    def fails(case):
        return oracle.fault(case.model, [case.feed], [run_plainly(case.model, case.feed)]) is not None

    smallest = shrink(pruned(build(text, opset=11), {"x": normal(2, 3, 4)}, False), fails)
    oracle.close()
    assert smallest.operators == ["Softmax"]


@pytest.mark.parametrize(("step", "is_merged"), [("Identity(p)", True), ("Add(p, zero)", False)])
def test_a_pad_is_merged_into_a_pool_only_where_the_gpu_compiler_does_that(tmp_path, step, is_merged):
    text = f"""g (float[1,1,2,2] x) => (float[1,1,4,3] y) {{
        p = Pad(x, pads)  s = {step}  y = MaxPool<kernel_shape=[1,2]>(s) }}"""
    model, feed = build(text, pads=[0, 0, 1, 1] * 2, zero=0.0), {"x": -np.ones((1, 1, 2, 2), np.float32)}
    assert compiled(save(model, tmp_path / "model.onnx")).count("pad") == (not is_merged)
    oracle = Oracle()
    outputs, _ = oracle.run(model, [feed])
    oracle.close()
    assert (outputs["passes"][0][0].max() < 0) == is_merged


def test_rounding_excuses_only_what_it_can_cause():
    text = "g (float[3] x) => (float[3] y) { t = Tanh(x)  d = Sub(t, c)  y = Reciprocal(d) }"
    x = np.float32([0.5, 1, 2])
    case = pruned(build(text, c=np.tanh(x) - np.float32([2e-7, 1, 1])), {"x": x}, False)
    (expected,) = run_plainly(case.model, case.feed)
    noisy = [run_plainly(with_noise(case, 2e-7, seed), case.feed) for seed in range(12)]

    def is_excused(*values):
        return is_rounding([np.float32(values)], [expected], noisy, 1e-4)

    assert is_excused(np.inf, 1, 1)
    assert not is_excused(expected[0], np.inf, 1) and not is_excused(expected[0], 1, np.nan)
    assert not is_excused(expected[0], 1)


def test_the_cpus_closed_gate_excuses_no_more_than_its_own_error():
    text = 'g (float[1,1,1] x) => (float[1,1,1] y) { "", "", y = LSTM<hidden_size=1>(x, w, w) }'
    case = pruned(build(text, w=np.float32([[[-1], [1], [1], [1]]])), {"x": np.float32([[[17]]])}, False)
    expected, exact = run_plainly(case.model, case.feed), np.float32([[[1 / (1 + np.exp(17))]]])
    noisy = [run_plainly(with_noise(case, 2e-7, seed), case.feed) for seed in range(12)]
    assert error_of([exact], expected) > 1e-4 and is_rounding([exact], expected, noisy, 1e-4)
    assert not is_rounding([exact + 2e-6], expected, noisy, 1e-4)


def test_noise_reaches_a_tensor_for_which_onnx_infers_too_few_axes():
    text = """g (float[1,3,2,2,5] x) => (float[1,3,4,4,4] y) {
        t = ConvTranspose<auto_pad="SAME_UPPER", group=3, output_shape=[4,4,4], strides=[2,2,1]>(x, w)
        a = Abs(t)  y = Gather<axis=2>(a, i) }"""
    case = Case(build(text, w=normal(3, 1, 2, 2, 2), i=[3, 2, 1, 0]), {"x": normal(1, 3, 2, 2, 5)})
    error = error_of(run_plainly(with_noise(case, 1e-3, 0), case.feed), run_plainly(case.model, case.feed))
    assert 0 < error < 1e-2


@pytest.mark.parametrize(
    "node", ["Sigmoid(x)", "InstanceNormalization<epsilon=0.1>(x, s, b)", "MeanVarianceNormalization(x)"]
)
@pytest.mark.parametrize("opset", [13, 18])
def test_a_written_out_operator_gives_its_kernels_values(node, opset):
    text = f"g (float[2,3,4,5] x) => (float[2,3,4,5] y) {{ y = {node} }}"
    model, feed = build(text, opset, s=normal(3), b=normal(3, seed=1)), {"x": normal(2, 3, 4, 5)}
    assert len((plain := written_out(Case(model, feed))).graph.node) > 1
    assert error_of(run_plainly(plain, feed), run_plainly(model, feed)) < 1e-5
