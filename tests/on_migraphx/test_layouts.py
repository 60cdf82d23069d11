"""A tensor that `convert` takes to be in the standard layout is so in the real parser."""

import contextlib
import json
import re

import numpy as np
import pytest

from convert.placement.predict import simulate
from convert.targets.migraphx.layout import Layout, Layouts
from convert.targets.registry import get_target
from tests.amd.real_migraphx import TARGET, driver
from tests.fuzz.builder import Builder, UnfitError
from tests.fuzz.cases import BY_NAME, pruned
from tests.models import save

KEEP_AN_ORDER = "conv conv_transpose dynamically_quantized normalise pad pool reduce reverse_sequence unary"


def models(view, operator):
    for seed in range(12):
        b = Builder(np.random.default_rng(seed), 17)
        x = b.input(b.normal(2, b.pick(1, 3), b.pick(1, 4), 5))
        with contextlib.suppress(UnfitError):
            yield pruned(b.model([BY_NAME[operator](b, BY_NAME[view](b, x))]), b.feed, False).model


def parsed_layout(path):
    """Of the instruction that the program returns."""
    text = driver("read", path).stdout
    returned = re.search(r"@return\((.*)\)", text)[1]
    shape = re.search(rf"^{returned} = .*-> \w+, \{{(.*)\}}, \{{(.*)\}}", text, re.MULTILINE)
    return Layout(*(tuple(json.loads(f"[{each}]")) for each in shape.groups()))


@pytest.mark.parametrize("view", ["expand", "transpose"])
def test_no_layout_is_wrongly_called_standard(tmp_path, view):
    compared = 0
    for model in (each for operator in KEEP_AN_ORDER.split() for each in models(view, operator)):
        path = save(model, tmp_path / "model.onnx")
        session = simulate(model, path, get_target(TARGET))
        nodes = session.graph.all_nodes()
        layout = Layouts(nodes)[session.graph.outputs[0]]
        is_whole = all(node in session.partitions for node in nodes) and not session.fatal
        if is_whole and layout and layout.is_standard and not session.hazards:
            assert parsed_layout(path).is_standard, [node.op for node in nodes]
            compared += 1
    assert compared
