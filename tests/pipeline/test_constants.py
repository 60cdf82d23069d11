"""--set NAME=VALUE"""

import numpy as np
import onnx
import pytest

from tests.models import assert_refused, build, normal, run_plainly, save

BY_RATE = """g (float[2,4] x, int64 sr) => (float[2,4] y) {
    is_wide = Equal(sr, wide)
    y = If(is_wide) <then_branch = a () => (float[2,4] p) { p = Relu(x) },
                     else_branch = b () => (float[2,4] q) { q = Neg(x) }> }"""


@pytest.fixture
def file(workdir):
    return save(build(BY_RATE, wide=np.int64(16000)), "net.onnx")


@pytest.mark.parametrize(("rate", "branch"), [(16000, lambda x: np.maximum(x, 0)), (8000, np.negative)])
def test_the_input_goes_and_its_branch_stays(command, file, rate, branch):
    outcome = command("optimize", file, "--set", f"sr={rate}", "--no-simplify", "-o", "out")
    model, x = onnx.load("out/model.onnx"), normal(2, 4)
    assert (outcome.code, [each.name for each in model.graph.input]) == (0, ["x"])
    np.testing.assert_array_equal(run_plainly(model, {"x": x})[0], branch(x))
    assert "not run on an AMD GPU" in outcome.out.splitlines()[-1]
    assert command("validate", "out").code == 0


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        (["rate=1"], "no such input"),
        (["sr=0.5"], "does not fit"),
        (["x=[1,2,3]"], "gives 3 values"),
        (["sr=1", "x=0"], "without any input"),
        (["sr"], "NAME=VALUE"),
    ],
)
def test_a_bad_constant_is_refused(command, file, stated, cause):
    assert_refused(command("optimize", file, *(f"--set={each}" for each in stated)), 2, cause)
