import subprocess
import sys
from pathlib import Path

from tests.amd.oracle import Oracle
from tests.amd.real_migraphx import computing_python
from tests.fuzz.cases import pruned
from tests.fuzz.shrink import shrink
from tests.models import build, normal, run_plainly


def test_a_short_run_finds_nothing(tmp_path):
    computing_python()
    options = ["--graphs", "40", "--torch", "3", "--seed", "1", "--jobs", "1", "--output", tmp_path]
    line = [sys.executable, "-m", "tests.fuzz", *options, "--no-shrink"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0 and int(done.stdout.splitlines()[-1].split()[0]) > 40, (
        done.stdout + done.stderr
    )


def test_a_failure_shrinks_to_its_cause():
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        a = Relu(x)  b = Tanh(a)  c = Softmax<axis=1>(b)  d = Neg(c)  y = Abs(d) }"""
    oracle = Oracle()

    def fails(case):
        return oracle.fault(case.model, [case.feed], [run_plainly(case.model, case.feed)]) is not None

    smallest = shrink(pruned(build(text, opset=11), {"x": normal(2, 3, 4)}, False), fails)
    oracle.close()
    assert smallest.operators == ["Softmax"]
