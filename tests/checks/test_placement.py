import pytest

from convert.errors import BadInputError
from tests.placement.graphs import IF_BRANCH_SHAPES, NMS_PADDED_ROWS, ROCM, audit, parse

CONV_THEN_HARDMAX = parse(
    "g (float[1,3,16,16] x) => (float[1,3,16,16] y) { c = Conv(x, w)\n y = Hardmax(c) }", w=(3, 3, 1, 1)
)


def test_real_work_on_the_cpu_fails_until_its_operator_is_allowed():
    result = audit(CONV_THEN_HARDMAX, ROCM)
    assert result.summary == "Fails on ort-1.22-rocm: 1 of 2 nodes runs on the CPU."
    (failure,) = result.failures
    assert failure.startswith("1 × Hardmax: ")
    assert failure.endswith("--allow-cpu Hardmax")
    allowed = audit(CONV_THEN_HARDMAX, ROCM, allow_cpu=["Hardmax"])
    assert (allowed.passed, allowed.outcome, allowed.failures) == (True, "split", ())
    assert allowed.summary.endswith(", as allowed.")


def test_allowing_a_cause_does_not_allow_the_nodes_that_it_drags_along():
    cause, dragged = audit(CONV_THEN_HARDMAX, allow_cpu=["Hardmax"]).failures
    assert "Hardmax" in cause
    assert "1 more node follows to the CPU (Conv)" in dragged
    assert audit(CONV_THEN_HARDMAX, allow_cpu=["Hardmax", "Conv"]).passed


def test_nothing_allows_a_model_that_will_not_load():
    result = audit(IF_BRANCH_SHAPES, allow_cpu=["If", "Conv", "Reshape", "Squeeze", "Identity"])
    assert (result.passed, result.summary) == (
        False,
        "Fails on ort-1.27-migraphx: the model will not load or run.",
    )


def test_a_warning_fails_until_its_own_code_is_allowed():
    assert not audit(
        NMS_PADDED_ROWS, allow_warnings=["attribute-ignored"], allow_cpu=["NonMaxSuppression"]
    ).passed
    allowed = audit(NMS_PADDED_ROWS, allow_warnings=["nms-padded-output"])
    assert (allowed.passed, len(allowed.warnings)) == (True, 1)


def test_a_misspelt_warning_code_is_refused():
    with pytest.raises(BadInputError, match="Did you mean nms-padded-output"):
        audit(NMS_PADDED_ROWS, allow_warnings=["nms-padded"])


def test_a_model_that_folds_away_passes():
    result = audit("g (float[2] x) => (int64[1] y) { y = Shape(x) }")
    assert (result.passed, result.summary) == (True, "Passes on ort-1.27-migraphx: no node is left to run.")
