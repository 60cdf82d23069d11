"""Faults that lie in a constant's values, at sizes that the audit does not load with the graph."""

import numpy as np
import pytest

import convert
from tests.amd.real_migraphx import TARGET
from tests.models import save
from tests.on_migraphx.test_faults import graph, mended

SQUARE = "float[32,32] x"
ELEMENTS, MASKED = "y = GatherElements<axis=1>(x, i)", "m = Add(x, k)  y = Trilu(m)"
PLACES = np.random.default_rng(0).integers(32, size=(32, 31))
PAIRS = np.tile(np.arange(32).repeat(2), (32, 1))
BELOW = np.tri(32, k=-1, dtype=bool)
CASES = {
    "negative indices": (graph(SQUARE, ELEMENTS, i=PLACES - 32), False),
    "positive indices": (graph(SQUARE, ELEMENTS, i=PLACES), True),
    "indices in reversed pairs": (graph(SQUARE, ELEMENTS, i=31 - PAIRS), False),
    "indices that are not in pairs": (graph(SQUARE, ELEMENTS, i=np.roll(PAIRS, 1, 1)), True),
    "an infinite mask": (graph(SQUARE, MASKED, k=np.float32(np.where(BELOW, np.inf, 0))), False),
    "a finite mask": (graph(SQUARE, MASKED, k=np.float32(np.where(BELOW, 1e4, 0))), True),
}


@pytest.mark.parametrize("name", CASES)
def test_the_audit_fails_just_what_goes_wrong_and_optimize_mends_it(tmp_path, fault_of, name):
    (model, feed), is_sound = CASES[name]
    assert (fault_of(model, model, feed) is None) == is_sound
    assert convert.audit(save(model, tmp_path / "before.onnx"), target=TARGET).passed == is_sound
    result = mended(tmp_path, model, feed)
    assert result.passed and fault_of(result.model, model, feed) is None
