import pytest

from tests.placement.graphs import NMS_PADDED_ROWS, ROCM, audit, one_node

IMAGE = "float[1,2,4,4] x"
CONSTANTS = (
    "float[4] down = {1,1,0.5,0.5}, float[4] up = {1,1,2,2}, float r = {0.5}, bool on = {1}, bool off = {0}"
)
POOL = "y = MaxPool<ceil_mode = 1, strides = [2,2], kernel_shape ="
SMOOTH = 'y = Resize<antialias = 1, mode = "linear">'

# code: (opset, computed differently, computed alike)
CASES = [
    ("resize-antialias-ignored", 18, f"{SMOOTH}(x, , down)", f"{SMOOTH}(x, , up)"),
    ("pool-ceil-mode-window", 17, f"{POOL} [1,1]>(x)", f"{POOL} [3,3]>(x)"),
    ("attribute-ignored", 17, "y = Dropout(x, r, on)", "y = Dropout(x, r, off)"),
    ("computed-differently", 11, "y = Softmax<axis = 1>(x)", "y = Softmax<axis = 3>(x)"),
    ("computed-differently", 10, 'y = Resize<mode = "linear">(x, up)', "y = Resize(x, up)"),
]


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(("code", "opset", "differs", "agrees"), CASES)
def test_a_node_that_is_computed_differently_fails_the_check(code, opset, differs, agrees):
    result = audit(one_node(IMAGE, differs, CONSTANTS, opset))
    assert (result.outcome, codes(result), result.warnings[0].node, result.passed) == (
        "gpu",
        [code],
        "y",
        False,
    )
    assert audit(one_node(IMAGE, agrees, CONSTANTS, opset)).warnings == ()


def test_padded_detections_are_a_fault_of_migraphx_alone():
    assert codes(audit(NMS_PADDED_ROWS)) == ["nms-padded-output"]
    assert codes(audit(NMS_PADDED_ROWS, ROCM)) == []


def test_only_the_plugin_claims_and_pads_non_zero():
    assert codes(audit(one_node(IMAGE, "y = NonZero(x)", output="int64"), "plugin")) == [
        "nonzero-padded-output"
    ]


def test_an_omitted_unsigned_zero_point_is_taken_as_128():
    inputs = "uint8[1,1,3,3] x, uint8 zero"
    assert not audit(one_node(inputs, "y = ConvInteger(x, x, zero)", output="int32")).passed
    assert audit(one_node(inputs, "y = ConvInteger(x, x, zero, zero)", output="int32")).passed


def test_a_loop_of_unknown_length_is_cut_short():
    loop = """y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] next) {
        more = Identity(c)\n next = Neg(v) }>"""
    assert codes(audit(one_node("float[2] x, bool go", loop), "plugin")) == ["computed-differently"]


def test_a_scalar_output_that_gains_a_dimension_is_mentioned_but_passes():
    result = audit(one_node(IMAGE, "y = ReduceMean<keepdims = 0>(x)"))
    assert (codes(result), result.passed) == (["scalar-output-reshaped"], True)


def test_only_the_oldest_release_rounds_halves_away_from_zero():
    model = one_node(IMAGE, "y = Round(x)")
    assert (codes(audit(model, "rocm-6.0")), codes(audit(model, "rocm-6.1"))) == (
        ["computed-differently"],
        [],
    )
