"""Asks the real MIGraphX whether it takes a whole model, compiles it for the GPU, and computes it rightly."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tests.amd.real_migraphx import TARGET, computing_python


@dataclass(frozen=True)
class Fault:
    step: str  # provider, placement, compiler, blas, values or passes
    detail: str


class Oracle:
    def __init__(self, target=TARGET, skipped_passes=("simplify_qdq",)):
        """That pass deletes pairs of quantizing nodes on purpose, so its results are not the model's."""
        server = Path(__file__).with_name("oracle_server.py")
        command = [computing_python(target), "-P", server, *skipped_passes]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self._server.communicate()

    def run(self, model, feeds):
        """The outputs for each feed, and the fault if there is one. `model` is a proto or a path.

        The outputs come twice: "values" from the provider, and "passes" after the compiler's graph passes.
        """
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            onnx.save(
                model if isinstance(model, onnx.ModelProto) else onnx.load(model), folder / "model.onnx"
            )
            for at, feed in enumerate(feeds):
                np.savez(folder / f"in-{at}.npz", **feed)
            print(folder, file=self._server.stdin, flush=True)
            fault = json.loads(self._server.stdout.readline())
            outputs = {
                step: [list(np.load(path).values()) for path in sorted(folder.glob(f"{step}-*.npz"))]
                for step in ("values", "passes")
            }
        return outputs, fault and Fault(*fault)

    def fault(self, model, feeds, expected, limit=1e-4):
        """None for a sound model. `expected` has a list of outputs for each feed."""
        outputs, fault = self.run(model, feeds)
        if fault:
            return fault
        for step, results in outputs.items():
            if (worst := max(map(error_of, results, expected))) > limit:
                return Fault(step, f"the error is {worst:.2g}")
        return None


def error_of(outputs, expected):
    """The largest max|difference| / max|reference|. Other shapes or non-finite values count as infinite."""
    worst = 0.0
    for got, want in zip(outputs, expected, strict=True):
        got, want = (np.atleast_1d(each).astype(np.float64) for each in (got, want))
        # Runtimes differ in whether a mask is an infinity or the largest number.
        got, want = (np.where(np.abs(each) > 1e38, np.copysign(np.inf, each), each) for each in (got, want))
        finite = np.isfinite(want)
        if got.shape != want.shape or not np.array_equal(np.isfinite(got), finite):
            return np.inf
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return np.inf
        gap = np.abs(got[finite] - want[finite]).max(initial=0)
        worst = max(worst, gap / np.abs(want[finite]).max(initial=1e-6))
    return worst
