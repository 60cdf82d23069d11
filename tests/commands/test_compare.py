"""`validate --against`: the samples that it uses, and the signatures."""

import numpy as np
import pytest

import convert
from tests.models import build, compare, normal, optimize, save

W = normal(6, 4)
LEAKS = "m = ReduceMean<axes=[0]>(l)  s = Shape(l)  y = Expand(m, s)"


def dense(tail="y = Identity(l)", batch="N", outputs=None, **constants):
    outputs = outputs or f"float[{batch},4] y"
    return build(f"g (float[{batch},6] x) => ({outputs}) {{ l = MatMul(x, w)  {tail} }}", w=W, **constants)


@pytest.mark.parametrize("feed", [None, {"x": normal(6)}, {"x": normal(5, 1, 6)}])
@pytest.mark.parametrize("batch", [None, 4])
def test_rows_that_leak_fail(tmp_path, feed, batch):
    assert not compare(tmp_path, dense(LEAKS), dense(), feed, batch=batch).passed
    assert compare(tmp_path, dense(), dense(), feed, batch=batch).passed


def test_a_batch_that_is_open_only_in_name(tmp_path):
    fixed = dense("y = Reshape(l, s)", s=np.array([1, 4]))
    assert [each.code for each in compare(tmp_path, fixed, dense()).failures] == ["signature-mismatch"]
    same = compare(tmp_path, fixed, fixed)
    assert same.passed and any("tried with one" in note for note in same.notes)


@pytest.mark.parametrize(
    ("outputs", "tail", "passes"),
    [
        ("float[1,4] y, int32[1,1] i", "y = Identity(l)  j = ArgMax<axis=1>(l)  i = Cast<to=6>(j)", False),
        ("double[1,4] y, int64[1,1] i", "y = Cast<to=11>(l)  i = ArgMax<axis=1>(l)", False),
        ("int64[1,1] i, float[1,4] y", "y = Identity(l)  i = ArgMax<axis=1>(l)", False),
        ("float16[1,4] y, int64[1,1] i", "y = Cast<to=10>(l)  i = ArgMax<axis=1>(l)", True),
    ],
)
def test_the_signatures_are_compared(tmp_path, outputs, tail, passes):
    reference = dense("y = Identity(l)  i = ArgMax<axis=1>(l)", 1, "float[1,4] y, int64[1,1] i")
    parity = compare(tmp_path, dense(tail, 1, outputs), reference)
    assert [each.code for each in parity.failures] == ([] if passes else ["signature-mismatch"])
    assert not passes or any("float16 where the reference has" in note for note in parity.notes)


def test_two_bundles_are_compared_on_the_samples_that_they_hold(tmp_path):
    """The two differ only beyond the range of synthetic samples."""
    folders = [tmp_path / name for name in "ab"]
    for folder, limit, seed in zip(folders, (50.0, 1e6), (0, 1), strict=True):
        folder.mkdir()
        optimize(folder, dense("y = Min(l, k)", 1, k=limit), {"x": normal(2, 1, 6, seed=seed, scale=100)})
    parity = convert.validate(folders[0] / "bundle", against=folders[1] / "bundle").parity
    assert (parity.passed, [each["kind"] for each in parity.samples]) == (False, ["user"] * 4)
    assert convert.validate(folders[0] / "source.onnx", against=folders[1] / "source.onnx").passed


def test_named_dimensions_print_legibly(tmp_path):
    model = build("g (float[batch,3,max_height] x) => (float[batch,3,max_height] y) { y = Neg(x) }")
    with pytest.raises(convert.BadInputError, match=r"x:\[batch, 3, max_height\]:float32"):
        convert.optimize(save(model, tmp_path / "open.onnx"))


def test_a_model_that_was_edited_in_its_bundle_is_still_compared(tmp_path):
    result = optimize(tmp_path, dense(batch=1))
    save(dense("y = Neg(l)", 1), result.model)
    assert not convert.validate(result.model, against=tmp_path / "source.onnx").passed
