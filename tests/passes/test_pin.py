import numpy as np
import onnx
import pytest

import convert
from tests.models import build, normal, optimize, small_cnn

DYNAMIC = """g (float[batch,tokens,4] x, float[batch,tokens,1] gain) => (float[batch,tokens,4] y) {
    y = Mul(x, gain) }"""


def versions(result):
    model = onnx.load(result.model)
    return {entry.domain: entry.version for entry in model.opset_import}, model.ir_version


def shapes(result):
    return [port["shape"] for port in (*result.manifest["inputs"], *result.manifest["outputs"])]


def test_the_opset_is_kept_and_the_ir_version_is_the_oldest_that_holds_it(tmp_path):
    model = small_cnn()
    model.ir_version = onnx.IR_VERSION
    model.opset_import.add(domain="ai.onnx.ml", version=5)
    assert versions(optimize(tmp_path, model)) == ({"": 17}, 8)


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (13, 7), (19, 9), (21, 10)])
def test_a_stated_opset_is_what_the_file_has(tmp_path, opset, ir_version):
    result = optimize(tmp_path, small_cnn(), opset=opset)
    assert result.passed
    assert versions(result) == ({"": opset}, ir_version)


def test_the_opset_is_lowered_to_what_the_target_loads(tmp_path):
    model = build("g (float[2,4] x) => (float[2,4] y) { y = Sin(x) }", opset=22)
    assert versions(optimize(tmp_path, model, target="rocm-6.1")) == ({"": 20}, 9)


def test_the_opset_is_lowered_where_that_mends_the_placement(tmp_path):
    model = build(
        "g (float[1,1,4,4] x) => (float[1,1,8,8] y) { y = Resize(x, , , sizes) }",
        opset=18,
        sizes=np.array([1, 1, 8, 8]),
    )
    assert optimize(tmp_path, model, opset=18, target="ort-1.27-migraphx").audit.outcome == "fails"
    result = optimize(tmp_path, model, target="ort-1.27-migraphx")
    assert (result.opset, result.audit.outcome, result.passed) == (17, "gpu", True)


@pytest.mark.parametrize("opset", [11, 17])
def test_an_uneven_split_is_lowered(tmp_path, opset):
    model = build("g (float[7] x) => (float[4] a, float[3] b) { a, b = Split<num_outputs=2>(x) }", opset=18)
    result = optimize(tmp_path, model, opset=opset)
    assert (result.passed, versions(result)[0]) == (True, {"": opset})


def test_grid_sample_is_lowered(tmp_path):
    model = build(
        'g (float[1,1,4,4] x, float[1,2,2,2] g) => (float[1,1,2,2] y) { y = GridSample<mode="cubic">(x, g) }',
        opset=20,
    )
    result = optimize(tmp_path, model, opset=17)
    assert (result.passed, result.opset) == (True, 17)


def test_an_opset_that_cannot_be_honoured_is_an_error(tmp_path):
    model = build("g (float[4] x) => (float[4] y) { y = Gelu(x) }", opset=20)
    with pytest.raises(convert.ConversionError, match=r"from opset 20 to 17.*Gelu"):
        optimize(tmp_path, model, opset=17)
    assert not list(tmp_path.glob("bundle*"))


def test_one_stated_input_fixes_the_symbols_of_the_others(tmp_path):
    assert shapes(optimize(tmp_path, build(DYNAMIC), inputs=["x:2x5x4"])) == [[2, 5, 4], [2, 5, 1], [2, 5, 4]]


def test_samples_fix_dynamic_sizes(tmp_path):
    result = optimize(tmp_path, build(DYNAMIC), {"x": normal(3, 6, 4), "gain": normal(3, 6, 1)})
    assert shapes(result) == [[3, 6, 4], [3, 6, 1], [3, 6, 4]]


@pytest.mark.parametrize(("batch", "expected"), [(None, 1), (8, 8)])
def test_a_dynamic_batch_alone_needs_no_option(tmp_path, batch, expected):
    model = build("g (float[-1,4] x) => (float[-1,4] y) { y = Neg(x) }")
    assert shapes(optimize(tmp_path, model, batch=batch)) == [[expected, 4]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--input x:1xNx4"),
        ({"inputs": ["x:2x5x9"]}, "does not fit"),
        ({"inputs": ["x:2x5x4:int64"]}, "does not fit"),
        ({"inputs": ["gains:2x5x1"]}, "Did you mean gain"),
    ],
)
def test_shapes_are_not_guessed(tmp_path, options, message):
    with pytest.raises(convert.BadInputError, match=message):
        optimize(tmp_path, build(DYNAMIC), **options)


def test_a_batch_that_the_file_fixes_otherwise_is_an_error(tmp_path):
    with pytest.raises(convert.BadInputError, match="--batch 4 cannot be honoured"):
        optimize(tmp_path, small_cnn(), batch=4)
